"""Follows the event log, for `up` in the foreground."""

import os
import sys
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from .options import given
from .terminal import STYLES, show_styled, write

_LEADING = ("time", "level", "event", "workstation", "run", "message")
_EVENT_STYLES = {"run.ok": STYLES["ok"], "run.started": STYLES["running"]}


class Follower:
    """Shows the lines that are written after it was made, also across a rotation."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unfinished = b""
        self._file = self._open()
        if self._file:
            self._file.seek(0, os.SEEK_END)

    def show_news(self) -> None:
        # Opened before the old file is drained, so that none of its last lines is missed.
        newest = self._open()
        if self._file:
            self._show(self._file.read())
        if self._file and newest and os.path.sameopenfile(self._file.fileno(), newest.fileno()):
            newest.close()
        elif newest:
            if self._file:
                self._file.close()
            self._file, self._unfinished = newest, b""
            self._show(newest.read())

    def _open(self) -> BinaryIO | None:
        try:
            return self._path.open("rb")
        except FileNotFoundError:
            return None

    def _show(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        if given.json or not sys.stdout.isatty():
            write(b"".join(line + b"\n" for line in lines))
            return
        for line in lines:
            try:
                event = msgspec.json.decode(line, type=dict[str, Any])
            except msgspec.DecodeError:
                continue  # cut short by a crash
            level = str(event.get("level")).lower()
            style = STYLES.get(level) or _EVENT_STYLES.get(event.get("event", ""), "")
            show_styled(readable(event), style)


def readable(event: dict[str, Any]) -> str:
    time, _, name, workstation, run, message = (str(event.get(key) or "") for key in _LEADING)
    rest = (
        f"{key}={value}"
        for key, value in event.items()
        if key not in _LEADING and value is not None and not (key == "day" and run)
    )
    return "  ".join(filter(None, [time[11:19], f"{name:<20}", workstation, run, message, *rest]))
