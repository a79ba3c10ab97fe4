"""The supervisor's table of processes, and how to tell this home's processes from strangers.

A process is known by what it was started with, never by its pid alone. That holds through reused
pids, clock changes and copied homes, and for a process that no table ever recorded.
"""

import os
import sys
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from .home import Home, write_private

# In the environment of the private broker and of all that it starts; the value is the home.
BROKER_MARK = "DAYBREAK_BROKER_OF"

_MODULES = {"gateway": "daybreak.gateway.server"} | {
    role: f"daybreak.consumers.{role}"
    for role in ("supervisor", "master", "agent", "logger", "watchdog", "service", "mailman")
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
                return _ROLES[module] if path == str(home.path.resolve()) else None
        return "broker" if process.environ().get(BROKER_MARK) == str(home.path.resolve()) else None
    except psutil.Error, OSError:
        return None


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
