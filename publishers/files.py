"""Watches paths and globs, and says when what they match has stopped changing."""

import asyncio
import glob
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

POLL_SECONDS = 0.5

type Sight = dict[str, tuple[int, int]]  # the size and mtime of each match


@dataclass(slots=True)
class _Watch:
    settle_seconds: float
    sight: Sight | None = None
    since: float = 0.0


class FileWatch:
    """Polls, because a network mount sends no events. A watch ends when it is reported."""

    def __init__(
        self,
        on_settled: Callable[[str], None],
        *,
        poll_seconds: float = POLL_SECONDS,
        look: Callable[[str], Sight] | None = None,
    ) -> None:
        self._on_settled = on_settled
        self._look = look
        self._poll_seconds = poll_seconds
        self._patterns: dict[str, str] = {}  # by run
        self._watches: dict[str, dict[str, _Watch]] = {}  # by pattern, then by run
        self._queue: deque[str] = deque()
        self._looking: set[str] = set()  # queued, or in a thread's hands
        self._wanted = asyncio.Event()

    def watch(self, run_id: str, pattern: str, settle_seconds: float) -> None:
        if self._patterns.get(run_id) != pattern:
            self.unwatch(run_id)
        self._patterns[run_id] = pattern
        watch = self._watches.setdefault(pattern, {}).setdefault(run_id, _Watch(settle_seconds))
        watch.settle_seconds = settle_seconds
        self._wanted.set()

    def unwatch(self, run_id: str) -> None:
        if (pattern := self._patterns.pop(run_id, None)) is None:
            return
        del self._watches[pattern][run_id]
        if not self._watches[pattern]:
            del self._watches[pattern]
        if not self._watches:
            self._wanted.clear()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while await self._wanted.wait():
            due = self._watches.keys() - self._looking
            self._looking |= due
            self._queue.extend(due)
            # A new thread each round: one stuck on a hung mount then holds up one pattern only,
            # and, being a daemon, not the agent's exit either.
            if self._queue:
                threading.Thread(target=self._look_at_queue, args=(loop,), daemon=True).start()
            await asyncio.sleep(self._poll_seconds)

    def _look_at_queue(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(IndexError, RuntimeError):  # the queue is empty, or the loop closed
            while True:
                pattern = self._queue.popleft()
                began = time.monotonic()
                sight = (self._look or look)(pattern)
                loop.call_soon_threadsafe(self._saw, pattern, sight, began, time.monotonic())

    def _saw(self, pattern: str, sight: Sight, began: float, ended: float) -> None:
        self._looking.discard(pattern)
        settled = []
        for run_id, watch in self._watches.get(pattern, {}).items():
            if sight != watch.sight:
                watch.sight, watch.since = sight, ended
            # Time spent in a slow look does not count as time unchanged.
            if sight and max(0.0, began - watch.since) >= watch.settle_seconds:
                settled.append(run_id)
        for run_id in settled:
            if self._patterns.get(run_id) == pattern:
                self.unwatch(run_id)
                self._on_settled(run_id)


def look(pattern: str) -> Sight:
    """A relative pattern counts from the user's home. A file named just so is taken literally."""
    sight: Sight = {}
    with suppress(ValueError):  # a NUL is in no file's name
        home, pattern = os.path.expanduser("~"), os.path.expanduser(pattern)
        literal = os.path.exists(os.path.join(home, pattern))
        for name in [pattern] if literal else glob.iglob(pattern, root_dir=home, recursive=True):
            with suppress(OSError):  # gone meanwhile, or a dangling link
                status = os.stat(os.path.join(home, name))
                sight[name] = (status.st_size, status.st_mtime_ns)
    return sight
