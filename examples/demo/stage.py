"""The demo's site: a home for each workstation, driven by the commands that a user would give."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cable import Cable

MASTER = "main"
DAYBREAK = Path(sys.executable).with_name("daybreak")

type Event = dict[str, Any]


class DemoError(Exception):
    pass


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = folder / "files"
        self.files.mkdir()
        self.cables: dict[str, Cable] = {}
        # Settings meant for a real site must not lead the demo to it.
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith("DAYBREAK_")}

    def daybreak(self, *arguments: str | Path, at: str = MASTER, check: bool = True) -> str:
        command = [DAYBREAK, *arguments, "--home", self.folder / at]
        done = subprocess.run(
            command, capture_output=True, text=True, input="", env=self._environment
        )
        if check and done.returncode:
            raise DemoError(f"`daybreak {arguments[0]}` failed on {at}: {done.stderr.strip()}")
        return done.stdout

    def join(self, *names: str) -> None:
        self.cables |= {name: Cable() for name in names}
        _together(self._join, names)

    def _join(self, name: str) -> None:
        ticket = self.folder / f"{name}.ticket"
        ticket.write_text(self.cables[name].reroute(self.daybreak("enroll", name)))
        self.daybreak("up", "--join", ticket, "--detach", at=name)

    def events(self, name: str = MASTER) -> list[Event]:
        """A workstation's own event log."""
        log = self.folder / name / "logs" / "daybreak.jsonl"
        lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
        return [json.loads(line) for line in lines]

    def close(self) -> None:
        for cable in self.cables.values():
            cable.mend()
        names = (MASTER, *self.cables)
        _together(lambda name: self.daybreak("down", "--kill", at=name, check=False), names)
        for cable in self.cables.values():
            cable.close()


def _together(action: Callable[[str], object], names: Iterable[str]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(action, names))
