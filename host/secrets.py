"""This workstation's secrets: one private file each, named as the variable that jobs get."""

import re
from pathlib import Path

from ..schema.errors import InvalidError, RefusedError
from .home import Home, write_private

MAX_SECRET_BYTES = 64 * 1024  # well inside the kernel's limit for one variable
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")


def set_secret(home: Home, name: str, value: bytes) -> None:
    path = _path(home, name)
    if not value:
        raise InvalidError(f"the value of secret {name} is empty; give one, or remove the secret")
    if len(value) > MAX_SECRET_BYTES or b"\0" in value:
        raise InvalidError(
            f"secret {name} must be at most {MAX_SECRET_BYTES // 1024} KiB and hold no NUL byte; "
            "keep it in a file, and make the file's path the secret"
        )
    home.create()
    write_private(path, value)


def remove_secret(home: Home, name: str) -> None:
    try:
        _path(home, name).unlink()
    except FileNotFoundError:
        raise RefusedError(f"there is no secret {name}; see `daybreak secret list`") from None


def list_secrets(home: Home) -> list[str]:
    return sorted(path.name for path in home.secrets.glob("*") if _NAME.fullmatch(path.name))


def read_secret(home: Home, name: str) -> bytes:
    try:
        return _path(home, name).read_bytes()
    except FileNotFoundError:
        raise RefusedError(
            f"secret {name} is not set on this workstation; run `daybreak secret set {name}` there"
        ) from None


def _path(home: Home, name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise InvalidError(
            f"{name[:120]!r} cannot name a secret; use up to 100 letters, digits and _, "
            "and do not start with a digit"
        )
    return home.secrets / name
