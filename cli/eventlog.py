"""Showing events, and following the event log for `up` in the foreground."""

import os
import sys
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from .options import given
from .terminal import STYLES, moment, show_styled, write

_LEADING = ("event", "workstation", "run", "message")
_IMPLIED = ("time", "level", "seq", *_LEADING)
_EVENT_STYLES = {"run.ok": STYLES["ok"], "run.started": STYLES["running"]}
_TAIL_BYTES = 1024 * 1024


class Follower:
    """Shows the lines that are written after it was made, also across a rotation."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = self._open()
        if self._file:
            self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            _whole_lines(self._file)

    def show_news(self) -> None:
        # Opened before the old file is drained, so that none of its last lines is missed.
        newest = self._open()
        if self._file:
            _show_lines(_whole_lines(self._file))
        if self._file and newest and os.path.sameopenfile(self._file.fileno(), newest.fileno()):
            newest.close()
        elif newest:
            if self._file:
                self._file.close()
            self._file = newest
            _show_lines(_whole_lines(newest))

    def _open(self) -> BinaryIO | None:
        try:
            return self._path.open("rb", buffering=0)
        except FileNotFoundError:
            return None


def _whole_lines(file: BinaryIO) -> bytes:
    """It stays before an unfinished line, which the logger may complete or write afresh."""
    whole, end, rest = file.read().rpartition(b"\n")
    file.seek(-len(rest), os.SEEK_CUR)
    return whole + end


def _show_lines(lines: bytes) -> None:
    if given.json or not sys.stdout.isatty():
        write(lines)
        return
    for line in lines.splitlines():
        try:
            event = msgspec.json.decode(line, type=dict[str, Any])
        except msgspec.DecodeError:
            continue  # damaged by a crash
        if event.get("event") != "watchdog.heartbeat":
            show_event(event, day=str(event.get("time"))[:10])


def show_event(event: dict[str, Any], *, day: str | None = None) -> None:
    style = STYLES.get(str(event.get("level"))) or _EVENT_STYLES.get(event.get("event", ""), "")
    show_styled(readable(event, day), style)


def readable(event: dict[str, Any], day: str | None = None) -> str:
    """Without the date, if that is `day`."""
    name, workstation, run, message = (str(event.get(key) or "") for key in _LEADING)
    rest = (
        f"{key}={value}"
        for key, value in event.items()
        if key not in _IMPLIED and value is not None and not (key == "day" and run)
    )
    parts = [moment(event.get("time"), day), f"{name:<20}", workstation, run, message, *rest]
    return "  ".join(filter(None, parts))
