"""How one process of a home wakes another that would otherwise poll."""

import os
import select
from contextlib import suppress
from pathlib import Path


def ring(path: Path) -> None:
    with suppress(OSError):  # no one listens, or it has been rung enough
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b".")
        finally:
            os.close(pipe)


class Bell:
    def __init__(self, path: Path) -> None:
        self._pipes: list[int] = []
        with suppress(OSError):  # it is there already, or the disk is full
            os.mkfifo(path, 0o600)
        with suppress(OSError):
            self._pipes.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))

    def wait(self, seconds: float) -> None:
        for pipe in select.select(self._pipes, [], [], seconds)[0]:
            os.read(pipe, 65536)
