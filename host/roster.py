"""The supervisor's table of processes, and how to tell this home's processes from strangers.

A process is known by what it was started with, never by its pid alone. That holds through reused
pids, clock changes and copied homes, and for a process that no table ever recorded.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from ..schema.errors import RefusedError
from .home import Home, write_private

# In the environment of the private broker and of all that it starts; the value is the home.
BROKER_MARK = "DAYBREAK_BROKER_OF"

_MODULES = {"gateway": "daybreak.gateway.server"} | {
    role: f"daybreak.consumers.{role}"
    for role in (
        "supervisor",
        "master",
        "agent",
        "logger",
        "watchdog",
        "service",
        "mailman",
        "mover",
    )
}
_ROLES = {module: role for role, module in _MODULES.items()}


class Entry(Struct):
    role: str
    name: str = ""
    pid: int | None = None
    restarts: int = 0
    failures: int = 0  # in a row, each soon after its start
    problem: str | None = None  # the last of them


def roster_file(home: Home) -> Path:
    return home.run / "processes.json"


def write_roster(home: Home, entries: list[Entry]) -> None:
    write_private(roster_file(home), msgspec.json.encode(entries), durable=False)


def read_roster(home: Home) -> list[Entry]:
    try:
        return msgspec.json.decode(roster_file(home).read_bytes(), type=list[Entry])
    except OSError, msgspec.DecodeError:  # never started, or cut short by a power failure
        return []


def role_command(home: Home, role: str, name: str = "") -> list[str]:
    command = [sys.executable, "-P", "-m", _MODULES[role], str(home.path.resolve())]
    return [*command, name] if name else command


def role_of(home: Home, pid: int) -> str | None:
    """The role that the live process `pid` has in this home, if any."""
    try:
        process = psutil.Process(pid)
        match process.cmdline():
            case [_, "-P", "-m", module, path, *_] if module in _ROLES:
                role = _ROLES[module]
            case _:
                role, path = "broker", process.environ().get(BROKER_MARK, "")
        return role if path == str(home.path.resolve()) and _is_here(pid) else None
    except psutil.Error, OSError:
        return None


def _is_here(pid: int) -> bool:
    """A host sees its containers' processes, whose homes may have the same path as its own."""
    with suppress(OSError):  # not Linux, or not ours to look at
        return os.path.samefile("/proc/self/ns/pid", f"/proc/{pid}/ns/pid")
    return True


def find_processes(home: Home) -> dict[psutil.Process, str]:
    """Every live process of this home, with its role. Jobs are not among them."""
    found = {}
    for pid in psutil.pids():
        try:
            # Made first: it refuses to signal a pid that is reused from here on.
            process = psutil.Process(pid)
        except psutil.Error:
            continue
        if pid != os.getpid() and (role := role_of(home, pid)):
            found[process] = role
    return found


def end_processes(home: Home, *, only: str | None = None, gently: bool = True) -> bool:
    """End this home's processes, or those of one role. Returns whether there were any."""
    found = {p: role for p, role in find_processes(home).items() if only in (None, role)}
    if not found:
        return False
    if gently:
        # The supervisor first, or it would start the others again; the broker last, so that no
        # one reports its loss.
        _ask_to_end([p for p, role in found.items() if role == "supervisor"], grace_seconds=10)
        _ask_to_end([p for p, role in found.items() if role != "broker"], grace_seconds=2)
        _ask_to_end([p for p in found if _is_erlang_vm(p)], grace_seconds=3)
    # Looked up afresh: a dying process may have started another.
    _kill([p for p, role in find_processes(home).items() if only in (None, role)])
    return True


def _is_erlang_vm(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.name().startswith("beam")
    return False


def _ask_to_end(processes: list[psutil.Process], grace_seconds: float) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
            process.resume()  # a frozen one would not act on it
    _kill(_outliving(processes, grace_seconds))


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    if stuck := _outliving(processes, 10):
        raise RefusedError(
            f"process {stuck[0].pid} does not end; check that you own it and that its disk answers"
        )


def _outliving(processes: list[psutil.Process], seconds: float) -> list[psutil.Process]:
    deadline = time.monotonic() + seconds
    while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return processes


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        # A zombie holds its ports and files until its last thread is gone.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    return False
