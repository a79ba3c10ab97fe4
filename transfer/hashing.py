"""SHA-256 of a stream, beside the copy rather than in its way."""

import hashlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from xxhash import xxh3_128

from .folder import BLOCK, UNKNOWN, Blocks
from .meter import Meter

MARK_BYTES = 4 * BLOCK
BYTES_AHEAD = 3 * BLOCK


class Hasher:
    """`on_mark` gets the checksum so far: at each of the first blocks, then less often."""

    def __init__(self) -> None:
        self.size = 0
        self.on_mark: Callable[[int, str], None] | None = None
        self._hash, self._quick = hashlib.sha256(), xxh3_128()
        self._hashed = 0
        self._thread: ThreadPoolExecutor | None = None
        self._pending: deque[Future[None]] = deque()

    def update(self, data: bytes) -> None:
        self.size += len(data)
        self._quick.update(data)
        if self.size <= MARK_BYTES:  # not yet worth a thread
            self._update(data)
            return
        self._thread = self._thread or ThreadPoolExecutor(1, "hasher")
        self._pending.append(self._thread.submit(self._update, data))
        while self._pending and (self._pending[0].done() or self.size - self._hashed > BYTES_AHEAD):
            self._pending.popleft().result()

    def _update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            step = BLOCK if self._hashed < MARK_BYTES else MARK_BYTES
            room = step - self._hashed % step
            piece, rest = rest[:room], rest[room:]
            self._hash.update(piece)
            self._hashed += len(piece)
            if self.on_mark and len(piece) == room:
                self.on_mark(self._hashed, self._hash.hexdigest())

    def checksum(self) -> str:
        """Of all that came so far. More may follow."""
        while self._pending:
            self._pending.popleft().result()
        if self._thread:
            self._thread.shutdown(wait=False)
            self._thread = None
        return self._hash.hexdigest()

    def fingerprint(self) -> str:
        """XXH3-128, which shows damage as surely as SHA-256 does, in a tenth of the time."""
        return self._quick.hexdigest()


def hash_of(blocks: Blocks, meter: Meter, limit: int = UNKNOWN) -> Hasher:
    hasher = Hasher()
    with closing(blocks):
        for block in blocks:
            meter.beat()
            hasher.update(block if limit == UNKNOWN else block[: limit - hasher.size])
            if hasher.size == limit:
                break
    return hasher


def fingerprint_of(blocks: Blocks, meter: Meter) -> str:
    quick = xxh3_128()
    with closing(blocks):
        for block in blocks:
            meter.beat()
            quick.update(block)
    return quick.hexdigest()
