"""Looking at runs: `runs`, `why` and `log`."""

import time
from collections.abc import Iterator
from datetime import date, datetime
from typing import Annotated, Literal

import typer

from ..schema.requests import ListRuns, ReadOutput, Why
from ..schema.views import Blocker, Explanation, Output, RunView
from .client import Client
from .completing import offer
from .options import Pattern, day_option, given
from .terminal import answer, answer_table, duration, moment, say, show_json, write

FOLLOW_SECONDS = 0.2

Run = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A run id, or stream/job for its newest.", autocompletion=offer("jobs")
    ),
]


def runs(
    pattern: Pattern = "*",
    day: Annotated[date | None, day_option(help="A past or coming day.")] = None,
    state: Annotated[
        Literal["waiting", "held", "running", "ok", "failed", "skipped"] | None,
        typer.Option(help="Only runs in this state."),
    ] = None,
    domain: Annotated[str | None, typer.Option(help="Only runs in this domain.")] = None,
) -> None:
    """List the runs in the active plan, or those of one day.

    Example: `daybreak runs 'nightly/*' --state failed`
    """
    request = ListRuns(pattern=pattern, day=day, state=state, domain=domain)
    found = Client().get("runs", request, list[RunView])
    columns = "run state workstation tries exit started took note"
    answer_table(found, columns, map(_row, found), empty="no run matches")


def _row(run: RunView) -> tuple[object, ...]:
    state = f"{run.state} ({run.reason})" if run.reason else run.state
    took = None
    if run.started and run.ended:
        span = datetime.fromisoformat(run.ended) - datetime.fromisoformat(run.started)
        took = duration(max(0.0, span.total_seconds()))
    started = moment(run.started, run.day)
    return run.id, state, run.workstation, run.attempts, run.exit_code, started, took, run.note


def why(run: Run) -> None:
    """Explain what a run waits for, down to the root cause, and what it waited for.

    Example: `daybreak why nightly/load`
    """
    explanation = Client().get("why", Why(run=run), Explanation)
    answer(explanation, _explain(explanation))


def _explain(it: Explanation) -> Iterator[str]:
    yield it.summary if it.summary.startswith(it.run) else f"{it.run} {it.summary}"
    match it.blockers:
        case [Blocker(cause=None) as only] if it.summary.endswith(only.text) and not it.as_of:
            yield from [f"  to go on: {only.fix}"] if only.fix else []  # the summary said the rest
        case _:
            yield from _blockers(it, "  ")
    for wait in it.waited:
        yield f"  waited {duration(wait.seconds)}: {wait.what}"


def _blockers(it: Explanation, indent: str) -> Iterator[str]:
    if it.as_of:
        yield f"{indent}(as of {moment(it.as_of)}, when its workstation was last heard)"
    for blocker in it.blockers:
        yield f"{indent}- {blocker.text}"
        if blocker.fix:
            yield f"{indent}  to go on: {blocker.fix}"
        if blocker.cause:
            yield from _blockers(blocker.cause, indent + "  ")


def log(
    run: Run,
    attempt: Annotated[int | None, typer.Option(min=1, help="Default: the latest.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the attempt ends.")
    ] = False,
) -> None:
    """Print a run's output as it was written, with secrets masked.

    Example: `daybreak log nightly/load --follow`
    """
    kept = bytearray()
    for piece in _pieces(ReadOutput(run=run, attempt=attempt), follow):
        (kept.extend if given.json else write)(piece.data)
    if given.json:
        text = kept.decode(errors="replace")
        show_json({"run": piece.run, "attempt": piece.attempt, "output": text})
    if not piece.attempt:
        say(f"{piece.run} has not started; see `daybreak why {piece.run}`")


def _pieces(request: ReadOutput, follow: bool) -> Iterator[Output]:
    client = Client()
    while True:
        piece = client.get("output", request, Output)
        yield piece
        if not piece.more:
            if piece.ended or not follow:
                return
            time.sleep(FOLLOW_SECONDS)
        # Pinned, or a newer run or attempt would be read from this one's offset.
        attempt = piece.attempt or request.attempt
        request = ReadOutput(run=piece.run, attempt=attempt, offset=piece.offset)
