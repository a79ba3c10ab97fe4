"""Short texts that only this home can have made: login links and the console's sessions."""

import base64
import hmac
import secrets
import time

from .home import Home

LINK_SECONDS = 3600


def sign(home: Home, purpose: str, subject: str, seconds: float, binding: str = "") -> str:
    """A pass stops being valid when its `binding` changes."""
    expires = int(time.time() + seconds)
    body = f"{subject.encode().hex()}.{expires}.{secrets.token_hex(8)}"
    return f"{body}.{_signature(home, purpose, body, binding)}"


def subject_of(text: str) -> str:
    """Whom a pass names, be it valid or not."""
    try:
        return bytes.fromhex(text.partition(".")[0]).decode()
    except ValueError:
        return ""


def is_valid(home: Home, purpose: str, text: str, binding: str = "") -> bool:
    body, _, signature = text.rpartition(".")
    if not (
        text.isascii() and hmac.compare_digest(signature, _signature(home, purpose, body, binding))
    ):
        return False
    return time.time() < _expiry(text) and not (home.spent_passes / _name(text)).exists()


def spend(home: Home, text: str) -> None:
    """End a valid pass for good."""
    home.spent_passes.mkdir(mode=0o700, exist_ok=True)
    for path in home.spent_passes.iterdir():
        if int(path.name.partition(".")[0]) < time.time():
            path.unlink(missing_ok=True)
    (home.spent_passes / _name(text)).touch()


def login_link(home: Home, url: str) -> str:
    """It logs its holder in as the home's owner, once."""
    return f"{url}/login?code={sign(home, 'link', '', LINK_SECONDS)}"


def _expiry(text: str) -> int:
    return int(text.split(".")[1])


def _name(text: str) -> str:
    return ".".join(text.split(".")[1:3])


def _signature(home: Home, purpose: str, body: str, binding: str) -> str:
    digest = hmac.digest(home.token.read_bytes(), f"{purpose} {body} {binding}".encode(), "sha256")
    return base64.urlsafe_b64encode(digest[:24]).decode()
