"""Looking at runs: `runs`, `why` and `log`."""

import sys
import time
from collections.abc import Iterator
from datetime import date, datetime
from itertools import chain
from typing import Annotated, Literal

import typer
from msgspec.json import encode

from ..schema.errors import InvalidError
from ..schema.requests import MOST_COUNTED, MOST_IN_A_PAGE, GetRunPage, ReadOutput, Why
from ..schema.views import Blocker, Explanation, Output, RunPage, RunView
from .client import Client
from .completing import offer
from .options import Pattern, day_option, given
from .terminal import answer, count, duration, moment, say, show_json, show_table, write

FOLLOW_SECONDS = 0.2
SHOWN = 1000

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
    limit: Annotated[
        int | None,
        typer.Option(min=1, help=f"At most so many. Default: {SHOWN:,}, or all with --json."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="However many there are.")] = False,
) -> None:
    """List the runs in the active plan, or those of one day, by day and stream.

    Example: `daybreak runs 'nightly/*' --state failed`
    """
    if every and limit:
        raise InvalidError("--all and --limit contradict each other; give one")
    request = GetRunPage(pattern=pattern, day=day, state=state, domain=domain)
    pages = _Pages(request, limit or (sys.maxsize if every or given.json else SHOWN))
    found = iter(pages)
    first = next(found)
    if given.json:
        write(encode(first)[:-1])
        for page in filter(None, found):
            write(b"," + encode(page)[1:-1])
        write(b"]\n")
    elif first:
        rows = map(_row, chain(first, chain.from_iterable(found)))
        show_table("run state workstation tries exit started took note", rows)
    else:
        say("no run matches")
    if pages.left_out:
        at_least = "at least " if pages.left_out == MOST_COUNTED else ""
        say(
            f"and {at_least}{count(pages.left_out, 'more run')}; list them with --all, "
            "or narrow the list with a pattern or --state"
        )


class _Pages:
    def __init__(self, request: GetRunPage, most: int) -> None:
        self._request, self._most = request, most
        self.left_out = 0

    def __iter__(self) -> Iterator[list[RunView]]:
        client, request, left = Client(), self._request, self._most
        while left:
            request.limit, request.count = min(left, MOST_IN_A_PAGE), left <= MOST_IN_A_PAGE
            page = client.get("runs/page", request, RunPage)
            self.left_out, request.after = page.more or 0, page.next
            left = left - len(page.runs) if page.next else 0
            yield page.runs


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
