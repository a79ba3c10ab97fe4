"""Sends one notification through Apprise.

That happens in a short-lived process: Apprise is large, and a server that hangs can be cut off.
"""

import asyncio
import re
import signal
import subprocess
import sys
from contextlib import suppress
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from ..schema.definitions import Notify
from ..schema.errors import RefusedError
from ..schema.events import Level
from .home import Home
from .secrets import list_secrets, read_secret

_SECONDS = 90
_NO_URL = (
    "it is no Apprise URL; write jsons://host/path for a webhook (json:// without TLS), "
    "or mailtos://user:password@host?to=ops@example.com"
)


class Notification(Struct):
    title: str
    body: str
    level: Level


def urls_in(home: Home, secret: str) -> list[str]:
    text = read_secret(home, secret).decode("utf-8-sig", errors="replace")
    return re.split(r"[\s,;]+(?=\w+://)", text.strip())


def unset_secrets(home: Home, targets: dict[str, Notify]) -> list[str]:
    known = list_secrets(home)
    return [
        f"no alert reaches {name}, since its secret is not set; "
        f"run `daybreak secret set {target.secret}` on the master, then `daybreak notify test`"
        for name, target in targets.items()
        if target.secret not in known
    ]


async def send(url: str, notification: Notification) -> None:
    """The error that it raises holds no part of the URL."""
    # By standard input, since arguments are there for all to see.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    try:
        sender = await asyncio.create_subprocess_exec(sys.executable, "-P", "-m", __name__, **pipes)  # type: ignore[arg-type]
    except OSError as error:
        raise RefusedError(f"the sender does not start: {error.strerror}") from None
    try:
        said, _ = await sender.communicate(msgspec.json.encode((url, notification)))
    finally:
        with suppress(ProcessLookupError):
            sender.kill()
    if sender.returncode == -signal.SIGALRM:
        raise RefusedError(f"no answer within {_SECONDS} s")
    if sender.returncode:
        raise RefusedError(said.decode(errors="replace") or "the sender failed")


def without(url: str, text: str) -> str:
    """Any word of a URL may be its secret, but for its scheme and the names of its options."""
    values = re.sub(r"^\w+://|[?&]\w+=", " ", url)
    words = set(re.findall(r"\w+", f"{values} {unquote(values)}".lower()))
    return re.sub(r"\w+", lambda word: "*" if word[0].lower() in words else word[0], text)


def _deliver(url: str, notification: Notification) -> str | None:
    """Returns what went wrong."""
    import apprise

    asset = apprise.AppriseAsset(app_id="daybreak", app_desc="daybreak", image_url_mask="")
    service = apprise.Apprise(asset=asset)
    if not service.add(url):
        return _NO_URL
    kind = {"info": "info", "warning": "warning", "error": "failure"}[notification.level]
    result = service.notify(notification.body, notification.title, kind, body_format="text")
    if result:
        return None
    causes = [entry.message for entry in result.logs() if entry.level in ("WARNING", "ERROR")]
    return without(url, " ".join(" ".join(causes).split()))[:300] or "it was not accepted"


if __name__ == "__main__":
    signal.alarm(_SECONDS)  # which holds even if its parent is gone
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, Notification])
    if failure := _deliver(*request):
        sys.stdout.buffer.write(failure.encode(errors="replace"))
        sys.exit(1)
