"""Versions of the definitions: `apply` and `versions`."""

import math
import shlex
import time
from pathlib import Path
from typing import Annotated

import typer

from ..schema.errors import InvalidError, UnreachableError
from ..schema.requests import Apply, ListRuns, ListVersions
from ..schema.runs import State
from ..schema.views import Applied, RunView, StatusView, VersionView, WorkstationView
from .client import Client
from .options import RunMissed, Today, given
from .terminal import (
    STYLES,
    answer_table,
    ask,
    count,
    moment,
    say,
    show,
    show_json,
    show_styled,
    some,
)

CONFIRM_SECONDS = 10.0
_STYLED_DIFFERENCES = 200


def apply(
    defs: Annotated[
        Path | None, typer.Argument(metavar="[DEFS]", help="A YAML file, or a folder of them.")
    ] = None,
    version: Annotated[
        int | None, typer.Option(min=1, help="Go back to this version, in place of DEFS.")
    ] = None,
    today: Today = False,
    run_missed: RunMissed = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
) -> None:
    """Show the difference, and store the definitions as a new version for the coming days.

    Example: `daybreak apply site/ --today --reason 'load starts earlier'`
    """
    if (defs is None) == (version is None):
        raise InvalidError("give either DEFS or --version N; `daybreak versions` lists the numbers")
    request = Apply(
        files=_files(defs) if defs else None,
        version=version,
        today=today or run_missed,
        run_missed=run_missed,
        dry_run=dry_run,
        yes=given.yes,
    )
    client = Client()
    applied = client.post("apply", request, Applied)
    removed = [it.what for it in applied.differences if it.kind == "removed"]
    if removed and not (applied.applied or dry_run):
        ask(f"This removes {count(len(removed), 'definition')}. Apply it?", removed)
        request.yes = True
        applied = client.post("apply", request, Applied)
    _show_applied(applied)
    if applied.applied:
        tell_outcome(applied)
        if request.today:
            _tell_of_failed(client, applied)
            _tell_of_repeating(client, applied)
        elif applied.differences and applied.version > 1:
            say(
                "that is for runs, and --today would include today's that have not started; "
                "actions, resources, notify and the tree count at once"
            )
        _await_confirmations(client, applied.version)
    else:
        say("\n".join([*_advice(applied), "nothing was changed"]))


def _files(defs: Path) -> dict[str, str]:
    from ..schema.reading import collect

    return collect(defs)


def _show_applied(applied: Applied) -> None:
    if given.json:
        show_json(applied)
        return
    if not applied.differences:
        say("no difference")
    for it in applied.differences:
        line = f"{it.kind} {it.what}"
        if len(applied.differences) <= _STYLED_DIFFERENCES:
            show_styled(line, STYLES[it.kind])
        else:
            show([line])
        show(f"    {detail}" for detail in it.details)


def _advice(applied: Applied) -> list[str]:
    return [f"advice: {advice}" for advice in applied.advice]


def tell_outcome(applied: Applied) -> None:
    say(
        "\n".join(
            [*_advice(applied), f"version {applied.version} applies from {applied.first_day}"]
        )
    )
    if not applied.missed:
        return
    say(
        f"{count(len(applied.missed), 'run')} held: the start time had passed, and the work may "
        "have been done elsewhere already (--run-missed would have let it go). To release:"
    )
    for run in applied.missed[:10]:
        say(f"  daybreak release {shlex.quote(run)}")
    if len(applied.missed) > 10:
        say("  `daybreak runs --state held` lists the rest; `release` takes patterns too")


def _changed_runs(client: Client, applied: Applied, state: State) -> list[RunView]:
    changed = {it.what for it in applied.differences if it.kind == "changed"}
    jobs = sorted(it.removeprefix("job ") for it in changed if it.startswith("job "))
    asked = (ListRuns(pattern=it, state=state) for it in (jobs if len(jobs) <= 200 else ["*"]))
    runs = (run for request in asked for run in client.get("runs", request, list[RunView]))
    return [it for it in runs if it.attempts and f"job {it.stream}/{it.job}" in changed][:10]


def _order_again(run: RunView) -> str:
    return f"daybreak order {run.stream}/{run.job} --day {run.day} --again  # with any --var"


def _tell_of_repeating(client: Client, applied: Applied) -> None:
    for run in _changed_runs(client, applied, "waiting"):
        say(
            f"{run.id} has started, so its repeats keep the old definition. To replace it:\n"
            f"  daybreak cancel {run.id}\n"
            f"  {_order_again(run)}"
        )


def _tell_of_failed(client: Client, applied: Applied) -> None:
    """Someone who has corrected a job is about to rerun it, and would get the old one."""
    for run in _changed_runs(client, applied, "failed"):
        say(
            f"{run.id} keeps its old definition, also in a rerun. To run the new one:\n"
            f"  {_order_again(run)}\n"
            f"  daybreak set-ok {run.id}  # once that is ok"
        )


def has_confirmed(workstation: WorkstationView, version: int) -> bool:
    return (workstation.version or 0) >= version


def _await_confirmations(client: Client, version: int) -> None:
    deadline, fewest = time.monotonic() + CONFIRM_SECONDS, math.inf
    while True:
        status = client.get("status", None, StatusView)
        behind = [it for it in status.workstations if not has_confirmed(it, version)]
        expected = [it.name for it in behind if it.state in ("active", "drained")]
        # An older status may lack the workstations that this version adds.
        current = (status.version or 0) >= version
        if len(expected) < fewest:  # a large plan is worth waiting for while it keeps arriving
            deadline, fewest = time.monotonic() + CONFIRM_SECONDS, len(expected)
        silent = {it.name for it in behind if it.last_heard}
        if (current and silent.issuperset(expected)) or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    for state, phrase in (("new", "not joined yet"), ("dead", "declared dead")):
        if names := [it.name for it in behind if it.state == state]:
            say(f"not confirmed, as {phrase}: {', '.join(some(names, 50))}")
    if expected:
        raise UnreachableError(
            f"version {version} is stored, but not yet confirmed by {', '.join(some(expected, 50))}"
            "; it arrives when the link allows, and `daybreak status` shows when"
        )


def versions() -> None:
    """List the versions of the definitions. `apply --version N` goes back to one.

    Example: `daybreak versions`
    """
    found = Client().get("versions", ListVersions(), list[VersionView])
    rows = ((it.version, moment(it.time), it.user, it.summary, it.reason) for it in found)
    empty = "nothing has been applied; run `daybreak apply DEFS`"
    answer_table(found, "version time user summary reason", rows, empty=empty)
