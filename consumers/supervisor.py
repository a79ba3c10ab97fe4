"""Keeps this workstation's processes running: `python -m ... HOME [LAUNCHER_PID]`.

It needs neither the broker nor a store, and nothing needs it: if it dies, the others work on.
"""

import os
import signal
import sys
import time
from pathlib import Path

from loguru import logger
from msgspec.structs import replace

from ..broker.address import has_private_broker
from ..host.bell import Bell
from ..host.home import Home, file_stamp
from ..host.logs import start_diagnostics
from ..host.roster import Entry, end_processes, write_roster
from ..host.settings import load_settings
from ..host.status import read_crew, read_site_view
from ..schema.errors import DaybreakError
from ..schema.views import Duties
from .children import Broker, Child, announce

_STEP_SECONDS = 0.5
_BOOT_STEP_SECONDS = 0.1
# After a longer gap it was this process, or the whole machine, that stood still.
_LONGEST_STEP_SECONDS = 1.0
_FIRST_MASTER_DUTIES = Duties(gateway=True, services=2, mailmen={"main": {}})


def wanted_roles(master: bool, duties: Duties | None) -> list[tuple[str, str]]:
    """Roles and names, the broker aside. `duties` is None before there is a site view."""
    duties = duties or (_FIRST_MASTER_DUTIES if master else Duties())
    return [
        *([("master", "")] if master else []),
        ("agent", ""),
        *([("gateway", "")] if duties.gateway else []),
        *(("service", str(number + 1)) for number in range(duties.services)),
        *(("mailman", name) for name in duties.mailmen),
        ("logger", ""),
        ("watchdog", ""),
    ]


class Supervisor:
    def __init__(self, home: Home, launcher: int | None) -> None:
        self._home = home
        self._launcher = launcher
        self._master = home.identity().master
        settings = load_settings(home)
        self._broker = Broker(home, settings) if has_private_broker(home, settings) else None
        self._roles: dict[tuple[str, str], Child] = {}
        self._view_stamp: object = None
        self._recorded: list[Entry] = []
        self._stop_reason: str | None = None

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        announce(self._home, "process.started", role="supervisor", message="daybreak started")
        last, bell = time.monotonic(), Bell(self._home.supervisor_bell)
        while not self._stop_reason:
            now = time.monotonic()
            self._step(min(now - last, _LONGEST_STEP_SECONDS))
            last = now
            booting = self._broker and self._broker.booting
            bell.wait(_BOOT_STEP_SECONDS if booting else _STEP_SECONDS)
            if self._launcher and os.getppid() != self._launcher:
                self._stop_reason = "`daybreak up` had ended"
        message = f"daybreak stopped, as {self._stop_reason}"
        announce(self._home, "process.stopped", role="supervisor", message=message)
        end_processes(self._home)
        for child in self._children():
            child.dismiss()

    def _on_signal(self, number: int, frame: object) -> None:
        self._stop_reason = "it was told to"

    def _children(self) -> list[Child]:
        return [*([self._broker] if self._broker else []), *self._roles.values()]

    def _step(self, step_seconds: float) -> None:
        self._follow_duties()
        for child in self._children():
            child.tend(step_seconds)
        self._record()

    def _follow_duties(self) -> None:
        stamp = file_stamp(self._home.site_view), file_stamp(self._home.crew)
        if self._roles and stamp == self._view_stamp:
            return
        self._view_stamp = stamp
        site = read_site_view(self._home)
        if self._roles and site is None:
            return
        wanted = wanted_roles(self._master, site.duties if site else None)
        wanted += [("mover", name) for name in read_crew(self._home).processes]
        for key in self._roles.keys() - wanted:
            logger.info("{} is no longer needed", self._roles[key].label)
            self._roles[key].dismiss()
        self._roles = {key: self._roles.get(key) or Child(self._home, *key) for key in wanted}

    def _record(self) -> None:
        entries = [Entry("supervisor", pid=os.getpid())]
        entries += [replace(child.entry) for child in self._children()]
        if entries != self._recorded:
            try:
                write_roster(self._home, entries)
            except OSError:
                return  # a full disk; the next step tries again
            self._recorded = entries


def main() -> None:
    home = Home(Path(sys.argv[1]))
    start_diagnostics(home, "supervisor")
    try:
        Supervisor(home, int(sys.argv[2]) if sys.argv[2:] else None).run()
    except DaybreakError as error:
        logger.error("{}", error)
        sys.exit(str(error))
    except Exception:
        logger.exception("crashed")
        raise


if __name__ == "__main__":
    main()
