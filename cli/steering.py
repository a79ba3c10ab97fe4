"""Operators' commands on runs. Each shows what it would touch, and asks if that is several."""

from typing import Annotated

import typer

from ..schema.errors import RefusedError, UnreachableError
from ..schema.requests import Preview, Steer, Verb
from ..schema.views import Previewed, Steered
from .client import Client
from .options import Pattern
from .terminal import answer, ask, count, say, some


def hold(pattern: Pattern) -> None:
    """Keep runs from starting until they are released. A coming day's runs too.

    Example: `daybreak hold nightly/load --reason 'the database is being moved'`
    """
    _steer("hold", pattern)


def release(pattern: Pattern) -> None:
    """Let held runs go on.

    Example: `daybreak release 'nightly/*' --yes`
    """
    _steer("release", pattern)


def confirm(pattern: Pattern) -> None:
    """Give the go-ahead to runs that wait for an operator.

    Example: `daybreak confirm payroll/pay`
    """
    _steer("confirm", pattern)


def kill(pattern: Pattern) -> None:
    """End running jobs with all their processes. They fail as killed.

    Example: `daybreak kill nightly/load@2027-01-05`
    """
    _steer("kill", pattern)


def cancel(pattern: Pattern) -> None:
    """Skip runs that have not started, and stop transfers.

    Example: `daybreak cancel nightly/report`
    """
    _steer("cancel", pattern)


def priority(
    pattern: Pattern,
    value: Annotated[int, typer.Argument(metavar="N", min=0, max=100, help="Higher goes first.")],
) -> None:
    """Change the priority of runs.

    Example: `daybreak priority nightly/load 90`
    """
    _steer("priority", pattern, priority=value)


def rerun(
    pattern: Pattern,
    downstream: Annotated[
        bool, typer.Option("--downstream", help="And all that follows them.")
    ] = False,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that failed.")] = False,
) -> None:
    """Run ended runs again.

    Example: `daybreak rerun nightly/extract --downstream`
    """
    _steer("rerun", pattern, downstream=downstream, failed=failed)


def set_ok(pattern: Pattern) -> None:
    """Declare runs ok, which releases their successors.

    Example: `daybreak set-ok nightly/load --reason 'loaded by hand'`
    """
    _steer("set-ok", pattern)


def _steer(
    verb: Verb,
    pattern: str,
    *,
    priority: int | None = None,
    downstream: bool = False,
    failed: bool = False,
) -> None:
    client = Client()
    request = Preview(verb=verb, pattern=pattern, downstream=downstream, failed=failed)
    preview = client.get("preview", request, Previewed)
    if not preview.runs:
        raise RefusedError(
            _reasons(f"{verb} applies to no run that matches:", preview.unfit)
            if preview.unfit
            else f"no {'failed ' * failed}run matches {pattern}; see `daybreak runs`"
        )
    if preview.unfit:
        say(_reasons(f"{verb} leaves out:", preview.unfit))
    if len(preview.runs) > 1:
        listed = [f"{run.id}  {run.state}" for run in preview.runs]
        ask(f"Apply {verb} to these {count(len(listed), 'run')}?", listed)
    steer = Steer(verb=verb, runs=[run.id for run in preview.runs], priority=priority)
    steered = client.post("steer", steer, Steered)
    answer(steered, (f"{verb}: {run}" for run in steered.done))
    _insist_on_done(verb, steered)


def _insist_on_done(verb: Verb, steered: Steered) -> None:
    waiting = {run: f"{owner} has not answered" for run, owner in steered.queued.items()}
    queued = _reasons(f"{verb} is queued, and takes effect when the link returns:", waiting)
    if steered.refused:
        if waiting:
            say(queued)
        raise RefusedError(_reasons(f"{verb} was refused:", steered.refused))
    if waiting:
        raise UnreachableError(queued)


def _reasons(heading: str, reasons: dict[str, str]) -> str:
    return "\n  ".join([heading, *some([f"{run}: {why}" for run, why in reasons.items()])])
