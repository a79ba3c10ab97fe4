"""Writes the event log: each event of this home's store once, in order."""

import asyncio
import os
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from loguru import logger

from ..host.bell import Bell
from ..host.home import Home, write_private
from ..host.logs import literal_path
from ..host.pulse import Pulse
from ..host.status import log_position, read_site_view
from ..schema.events import Event, flatten
from ..store.reading import Reader
from .reader import wait_for_store
from .role import run_role

_BATCH = 5000
_GATHER_SECONDS = 0.05  # so that a busy site wakes this process less often than it commits
_IDLE_SECONDS = 1.0
_TAIL_BYTES = 1024 * 1024
_ROTATION = "100 MB"
_FILES_KEPT = 10


class EventLog:
    def __init__(self, home: Home, store: Reader) -> None:
        self._home, self._store = home, store
        with store.connection.begin():
            self.position = store.last_event_within(*self._last_written())
        logger.add(
            literal_path(home.event_log),
            filter=lambda record: "event" in record["extra"],
            rotation=_ROTATION,
            retention=_FILES_KEPT,
            catch=False,  # a line that was not written must be written after the restart
            diagnose=False,
            encoding="utf-8",
        )
        self._lines = logger.bind(event=True).opt(raw=True)

    def write_more(self) -> bool:
        with self._store.connection.begin():
            events = list(self._store.events(self.position, _BATCH))
        if not events:
            return False
        view = read_site_view(self._home)
        zone = ZoneInfo(view.timezone if view and view.timezone else self._home.identity().timezone)
        self._lines.info(b"".join(_line(*each, zone) for each in events).decode())
        self.position = events[-1][0]
        position = f"{self.position} {events[-1][1].time}"
        write_private(self._home.log_position, position.encode(), durable=False)
        return True

    def _last_written(self) -> tuple[int, float]:
        """The number and the time of the last event in the log. A restored store has others."""
        with suppress(OSError, ValueError, KeyError), self._home.event_log.open("r+b") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            whole = file.read().rpartition(b"\n")[0]
            if whole or not start:
                file.truncate(start + len(whole) + bool(whole))  # a line that a crash cut short
            last = msgspec.json.decode(whole.rpartition(b"\n")[2], type=dict[str, Any])
            return last["seq"], datetime.fromisoformat(last["time"]).timestamp() + 0.002
        return log_position(self._home)  # the file has just been rotated


def _line(number: int, event: Event, zone: tzinfo) -> bytes:
    return msgspec.json.encode(flatten(number, event, zone)) + b"\n"


async def main(home: Home, pulse: Pulse, name: str) -> None:
    log = EventLog(home, await wait_for_store(home, pulse))
    bell = Bell(home.log_bell)
    while True:
        pulse.beat()
        if log.write_more():
            await asyncio.sleep(_GATHER_SECONDS)
        else:
            bell.wait(_IDLE_SECONDS)


if __name__ == "__main__":
    run_role("logger", main)
