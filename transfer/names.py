"""The names that daybreak gives to unfinished files."""

import os
import posixpath
import re
from hashlib import sha256

is_temporary = re.compile(r"\.daybreak-[0-9a-f]{16}-[0-9a-f]{16}\.part(?:\.old)?").fullmatch


def tag(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:16]


def temporary_prefix(token: str) -> str:
    return f".daybreak-{tag(token)}-"


def temporary_path(path: str, token: str) -> str:
    """The same in each attempt, and unlike any other request's.

    It leaves the real name out, which may be too long already, or match a receiver's glob.
    """
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f"{temporary_prefix(token)}{tag(name)}.part")


def is_safe(name: str) -> bool:
    """Whether a listed name stays in its folder, on a Windows server too."""
    return name not in ("", ".", "..") and not ("/" in name or "\\" in name or "\0" in name)
