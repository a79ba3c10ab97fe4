"""Writes the event log: each event of this home's store once, in order."""

import asyncio
import os
import re
from contextlib import suppress
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from loguru import logger

from ..host.home import Home, write_private
from ..host.logs import literal_path
from ..host.settings import Settings
from ..host.status import log_position
from ..host.tally import read_tally, write_tally
from ..schema.events import Event, flatten
from ..store.reading import Reader
from .feed import Feed

_BATCH = 2000
_TAIL_BYTES = 1024 * 1024
_RETRY_SECONDS = 1.0
# JSON allows these as they are, but some readers end a line at them, and terminals obey others.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


async def keep_log(feed: Feed, settings: Settings) -> NoReturn:
    trouble = ""
    while True:
        try:
            await _write_log(feed, settings)
        except OSError as error:  # the events wait in the store
            if trouble != str(error):
                logger.warning("cannot write the event log: {}", trouble := str(error))
            await asyncio.sleep(_RETRY_SECONDS)


async def _write_log(feed: Feed, settings: Settings) -> NoReturn:
    home, written = feed.home, last_written(feed.home)
    position = await feed.read(lambda store: store.last_event_within(*written))
    sink = logger.add(
        literal_path(home.event_log),
        filter=lambda record: "event" in record["extra"],
        rotation=settings.log_file_mb * 10**6,
        retention=settings.log_files,
        watch=True,  # someone may move or delete it
        catch=False,  # a line that was not written must be written later
        diagnose=False,
        encoding="utf-8",
    )
    lines, tally = logger.bind(event=True).opt(raw=True), read_tally(home)

    def news(store: Reader) -> list[tuple[int, Event]]:
        return list(store.events(position, _BATCH))

    try:
        while True:
            await feed.beyond(position)
            if not (events := await feed.read(news)):  # the feed is about to notice why
                await feed.next_look()
                continue
            lines.info(as_lines(events, feed.zone))
            for _, event in events:
                tally.count(event)
            write_tally(home, tally)
            position, last = events[-1]
            write_private(home.log_position, f"{position} {last.time}".encode(), durable=False)
    finally:
        with suppress(OSError):
            logger.remove(sink)


def as_lines(events: list[tuple[int, Event]], zone: tzinfo) -> str:
    text = msgspec.json.Encoder().encode_lines([flatten(*it, zone) for it in events]).decode()
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def last_written(home: Home) -> tuple[int, float]:
    """The number and the time of the last event in the log. A restored store has others."""
    if found := _last_in(home.event_log):
        return found
    if (found := log_position(home))[0]:  # the file has just been rotated
        return found
    rotated = sorted(home.logs.glob("daybreak.*.jsonl"), key=lambda path: path.stat().st_mtime_ns)
    return (rotated and _last_in(rotated[-1])) or found


def _last_in(path: Path) -> tuple[int, float] | None:
    with suppress(OSError, ValueError, KeyError), path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        start = file.seek(max(0, size - _TAIL_BYTES))
        whole = file.read().rpartition(b"\n")[0]
        if (whole or not start) and (end := start + len(whole) + bool(whole)) < size:
            file.truncate(end)  # a line that a crash cut short
        last = msgspec.json.decode(whole.rpartition(b"\n")[2], type=dict[str, Any])
        return last["seq"], datetime.fromisoformat(last["time"]).timestamp() + 0.002
    return None
