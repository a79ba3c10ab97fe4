"""Tells a frozen process from one that is only busy."""

from typing import NamedTuple

import psutil

_LOOK_AFTER_SECONDS = 1.5  # most pulses come sooner, and cost no look at the process
_AT_WORK = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


class Patience(NamedTuple):
    """How long a process may go without a pulse, in seconds."""

    idle: float  # while it does nothing
    busy: float  # while it computes, waits for a core or waits for the disk


class Liveness:
    """Time is added up from the steps that the caller saw, and never read from a clock."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cpu_seconds: float | None = None
        self.silent_seconds = 0.0
        self._idle_seconds = 0.0

    def heard(self) -> None:
        self.silent_seconds = self._idle_seconds = 0.0
        self._cpu_seconds = None

    def is_frozen(self, step_seconds: float, patience: Patience) -> bool:
        """Count one more step without a pulse."""
        self.silent_seconds += step_seconds
        self._idle_seconds += step_seconds
        if self.silent_seconds > _LOOK_AFTER_SECONDS and self._is_at_work():
            self._idle_seconds = 0.0
        return self._idle_seconds > patience.idle or self.silent_seconds > patience.busy

    def _is_at_work(self) -> bool:
        try:
            process = psutil.Process(self._pid)
            times, status = process.cpu_times(), process.status()
        except psutil.Error:
            return False
        before, self._cpu_seconds = self._cpu_seconds, times.user + times.system
        return status in _AT_WORK or (before is not None and self._cpu_seconds > before)
