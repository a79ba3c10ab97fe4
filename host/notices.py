"""Events from processes that have no store. Each waits in a file until the node takes it in."""

import os
import time
from pathlib import Path

import msgspec

from ..schema.events import Detail, Event
from .home import Home, write_private


def post(home: Home, event: str, **details: Detail) -> None:
    notice = Event(time.time(), event, home.identity().workstation, details)
    write_private(home.notices / f"{time.time_ns()}-{os.getpid()}", msgspec.json.encode(notice))


def waiting(home: Home) -> dict[Path, Event]:
    paths = sorted(path for path in home.notices.iterdir() if not path.name.startswith("."))
    return {path: msgspec.json.decode(path.read_bytes(), type=Event) for path in paths}
