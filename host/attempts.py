"""What an attempt leaves on this machine: its marker file and its process group.

The wrapper holds the marker's lock for as long as it lives. It writes one line before the job
starts, "PID SESSION BOOT RELAY", and one when the job is over, with the outcome.
"""

import fcntl
import functools
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ..schema.runs import RunId
from .home import Home

GRACE_SECONDS = 5.0


@functools.cache
def boot_id() -> str:
    """Differs after each start of the machine."""
    kernels = Path("/proc/sys/kernel/random/boot_id")
    return kernels.read_text().strip() if kernels.exists() else str(round(psutil.boot_time()))


def attempt_path(folder: Path, run_id: str, attempt: int) -> str:
    return f"{folder}/{attempt_name(run_id, attempt)}"


def attempt_name(run_id: str, attempt: int) -> str:
    """A name holds no dot and at most 100 characters, so this is unique and fits 255 bytes."""
    stream, job, day, instance = RunId.parse(run_id)
    return f"{day}/{stream}.{job}.{instance}.{attempt}"


def open_appending(path: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    try:
        return os.open(path, flags, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        return os.open(path, flags, 0o600)


def claim(marker: int) -> bool:
    """Lock an open marker. True if no wrapper has it, and none ever started the job."""
    return _lock(marker, fcntl.LOCK_EX) and os.lseek(marker, 0, os.SEEK_END) == 0


def _lock(marker: int, kind: int) -> bool:
    try:
        fcntl.flock(marker, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Marker(NamedTuple):
    locked: bool = False  # the wrapper lives, so `pid` is not a stranger's
    pid: int = 0  # the wrapper's and its group's; 0 until it has written it
    session: int = 0
    boot: str = ""
    relay: int = 0  # the pid of what carries its output
    outcome: str | None = None
    written: float = 0.0

    @classmethod
    def read(cls, path: str) -> Marker:
        try:
            with open(path, encoding="ascii", errors="replace") as file:
                # The lock first: once it is free, the text is final.
                locked = not _lock(file.fileno(), fcntl.LOCK_SH)
                lines = file.read(4096).split("\n")[:-1]
                written = os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            return cls()
        match lines[0].split() if lines else None:
            case [pid, session, boot, relay] if (pid + session + relay).isdigit():
                outcome = lines[1] if len(lines) > 1 else None
                return cls(locked, int(pid), int(session), boot, int(relay), outcome, written)
        return cls(locked)

    def has_processes(self) -> bool:
        """Whether anything of this attempt's process group still runs."""
        if self.locked:
            return True
        if self.pid <= 1 or self.boot != boot_id() or not signal_group(self.pid, 0):
            return False
        # A group's id is not given out again while it has members. So if a process runs under the
        # dead wrapper's pid, ours are all gone.
        return not _runs_a_program(self.pid) and bool(group_members(self.pid, self.session))


def group_members(group: int, session: int | None = None) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            ours = os.getpgid(pid) == group and session in (None, os.getsid(pid))
            # In a container, nothing may ever reap an orphan.
            if ours and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _runs_a_program(pid: int) -> bool:
    """A dying process loses its command line before its locks."""
    try:
        return bool(psutil.Process(pid).cmdline())
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


def signal_group(group: int, number: int) -> bool:
    """False if there is no such group."""
    try:
        os.killpg(group, number)
        if number == signal.SIGTERM:
            os.killpg(group, signal.SIGCONT)  # a stopped process cannot act on TERM
    except ProcessLookupError:
        return False
    except PermissionError:
        pass  # what is left has changed its user
    return True


def kill_jobs(home: Home, grace_seconds: float = GRACE_SECONDS) -> int:
    """End every running job of a home without its agent, and say how many there were. Blocks."""
    markers = {path: Marker.read(path) for path in map(str, home.attempts.glob("*/*"))}
    paths = [path for path, it in markers.items() if it.outcome is None and it.has_processes()]
    for number in (signal.SIGTERM, signal.SIGKILL):
        for marker in map(Marker.read, paths):
            if marker.pid > 1 and marker.has_processes():
                signal_group(marker.pid, number)
        deadline = time.monotonic() + grace_seconds
        while time.monotonic() < deadline and any(Marker.read(p).has_processes() for p in paths):
            time.sleep(0.02)
    return len(paths)
