"""How a process shows that its main loop still turns."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .home import Home

_WIDTH = 48


class Beat(NamedTuple):
    number: int  # readers watch it change, so no clock is involved
    state: str


def label(role: str, name: str = "") -> str:
    """One process of a home, as files and messages name it: `agent`, `service-2`."""
    return f"{role}-{name}" if name else role


def pulse_file(home: Home, role: str, name: str = "") -> Path:
    return home.run / f"{label(role, name)}.pulse"


class Pulse:
    def __init__(self, home: Home, role: str, name: str = "", *, pid: int | None = None) -> None:
        self._pid = pid or os.getpid()
        self._path = pulse_file(home, role, name)
        self._number = 0

    def beat(self, state: str = "running") -> None:
        self._number += 1
        line = f"{self._pid} {self._number} {state}".ljust(_WIDTH).encode()
        # Written in place, so a beat needs no new space on a full disk.
        with suppress(OSError):
            file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(file, line)
            finally:
                os.close(file)


def last_beat(home: Home, role: str, name: str, pid: int) -> Beat | None:
    """The newest beat of the process `pid`; None before its first."""
    try:
        writer, number, state = pulse_file(home, role, name).read_text("ascii").split()
        return Beat(int(number), state) if int(writer) == pid else None
    except OSError, ValueError:
        return None
