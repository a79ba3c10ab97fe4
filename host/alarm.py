"""One timer for many reasons to wake."""

import asyncio
from collections.abc import Callable


class Alarm:
    def __init__(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def within(self, seconds: float) -> None:
        """The earliest wish wins, and whoever is woken must make the later ones again."""
        when = self._loop.time() + max(0.0, seconds)
        if self._timer is None or when < self._timer.when():
            self.cancel()
            self._timer = self._loop.call_at(when, self._ring)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _ring(self) -> None:
        self._timer = None
        self._wake()
