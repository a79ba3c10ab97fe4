"""Live progress, from the event logs: a table on a terminal, and otherwise a line for each step."""

import time
from collections.abc import Callable
from typing import Any, Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text
from stage import MASTER, DemoError, Event, Stage

PATIENCE_SECONDS = 90
STATES = {
    "run.started": "running",
    "run.retrying": "retrying",
    "run.ok": "ok",
    "run.failed": "failed",
}
STYLES = {"waiting": "dim", "retrying": "yellow", "ok": "green", "failed": "bold red"}


class Board:
    def __init__(self, stage: Stage, console: Console, runs: list[dict[str, Any]]) -> None:
        self._stage, self._console = stage, console
        self._runs = runs
        self._logs: dict[str, list[Event]] = {}
        self._told: dict[str, str] = {}
        self._spinner = Spinner("dots", Text("running", "cyan"), style="cyan")
        self._live = Live(console=console, auto_refresh=False, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def state(self, job: str, *, at: str = MASTER) -> str:
        """What one workstation knows of a job."""
        run = next(run["id"] for run in self._runs if run["job"] == job)
        own = (each["event"] for each in reversed(self._logs[at]) if each.get("run") == run)
        return next((STATES[name] for name in own if name in STATES), "waiting")

    def link(self, name: str) -> str:
        events = (each["event"] for each in self._logs[MASTER] if each["workstation"] == name)
        changes = [event for event in events if event in ("link.up", "link.down")]
        return "down" if changes[-1:] == ["link.down"] else "up"

    def watch_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            self._logs = {name: self._stage.events(name) for name in (MASTER, *self._stage.cables)}
            self._tell_news()
            if self._console.is_terminal:
                self._live.update(self._table(), refresh=True)
            if condition():
                return
            if time.monotonic() > deadline:
                raise DemoError(f"the batch has stalled:\n{self._stage.daybreak('runs')}")
            time.sleep(0.08)

    def _tell_news(self) -> None:
        for run in self._runs:
            job, owner = run["job"], run["workstation"]
            state = self.state(job, at=owner)
            if state == self._told.get(job, "waiting"):
                continue
            self._told[job] = state
            if state in ("retrying", "failed"):
                words = self._stage.daybreak("log", run["id"], "--attempt", "1", check=False)
                self._console.print(f"  {job} failed: {words.strip()}", style="yellow")
            if state == "failed":
                raise DemoError(f"{job} failed on {owner}")
            if not self._console.is_terminal:
                self._console.print(f"  {owner:<7} {job:<15} {state}")

    def _table(self) -> RenderableType:
        table = Table("workstation", "link", "job", "on the spot", "as the master knows", box=None)
        table.columns[3].min_width = 11
        previous = None
        for run in self._runs:
            job, owner = run["job"], run["workstation"]
            link = self.link(owner)
            station = (owner, Text(f"{link:<4}", "green" if link == "up" else "bold red"))
            states = (self._cell(self.state(job, at=name)) for name in (owner, MASTER))
            table.add_row(*(station if owner != previous else ("", "")), job, *states)
            previous = owner
        return Padding(table, (1, 1))

    def _cell(self, state: str) -> RenderableType:
        return self._spinner if state == "running" else Text(state, STYLES[state])
