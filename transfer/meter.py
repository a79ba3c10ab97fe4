"""One request's progress, pace and stop signal, shared by its threads."""

import threading
import time
from collections.abc import Iterator

from .errors import CancelledError

SLICES_A_SECOND = 10


class Meter:
    def __init__(self, rate: int | None = None) -> None:
        self.bytes_done = self.bytes_total = self.files_done = self.files_total = 0
        self.last_beat = self._due = time.monotonic()
        self.stop = threading.Event()
        self.rate = rate
        self._lock = threading.Lock()

    def beat(self) -> None:
        """Show that the work goes on, and learn whether it should."""
        if self.stop.is_set():
            raise CancelledError
        self.last_beat = time.monotonic()

    def count(self, size: int = 0, files: int = 0) -> None:
        with self._lock:
            self.bytes_done += size
            self.files_done += files

    def reading(self) -> tuple[int, int, int, int]:
        done = self.bytes_done  # an HTTP server need not say how much will come
        return done, max(done, self.bytes_total), self.files_done, self.files_total

    def paced(self, block: bytes) -> Iterator[bytes]:
        """The block in slices, each when the rate allows."""
        if not self.rate:
            self.beat()
            yield block
            return
        step = max(1, self.rate // SLICES_A_SECOND)
        for start in range(0, len(block), step):
            piece = block[start : start + step]
            with self._lock:
                # A pause earns no more than one slice of credit, so no burst follows it.
                now = time.monotonic()
                due = max(self._due, now - 1 / SLICES_A_SECOND) + len(piece) / self.rate
                self._due = due
            self.stop.wait(due - now)
            self.beat()
            yield piece
