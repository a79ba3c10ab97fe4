"""Waiting for runs to end."""

import math
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ..schema.errors import RefusedError, UnreachableError
from ..schema.requests import GetProgress
from ..schema.views import Progress
from .client import Client, NoGatewayError
from .options import Pattern
from .terminal import answer, console, printable, say

FIRST_POLL_SECONDS = 0.02
LAST_POLL_SECONDS = 0.5
LEAST_ANSWER_SECONDS = 2.0  # so that --timeout 0 still asks once

Timeout = Annotated[
    float | None, typer.Option(min=0, metavar="SECONDS", help="Give up after this, with exit 3.")
]


def wait(pattern: Pattern, timeout: Timeout = None) -> None:
    """Wait until the runs are ok (exit 0), or cannot be without an operator (exit 1).

    Example: `daybreak wait 'nightly/*' --timeout 3600`
    """
    progress = await_runs(Client(), pattern, timeout)
    answer(progress, [tally(progress)])
    insist_on_ok(progress, pattern)


def await_runs(
    client: Client, pattern: str, timeout: float | None, *, was_up: bool = False
) -> Progress:
    """The verdict, or the last progress seen when time ran out. Rides out restarts."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    pause, progress, silent = FIRST_POLL_SECONDS, None, False
    with _progress_bar() as draw:
        while True:
            within = max(LEAST_ANSWER_SECONDS, deadline - time.monotonic())
            try:
                request = GetProgress(pattern=pattern)
                progress = client.get("progress", request, Progress, within=within)
                draw(progress)
                silent = False
            except UnreachableError as error:
                never_up = isinstance(error, NoGatewayError) and not (progress or was_up)
                if never_up or time.monotonic() >= deadline:
                    raise
                if not silent:
                    say(f"still waiting, but {error}")
                silent = True
            left = max(0.0, deadline - time.monotonic())
            if progress and (progress.verdict != "pending" or not left):
                return progress
            time.sleep(min(pause, left))
            pause = min(pause * 1.2, LAST_POLL_SECONDS)


def insist_on_ok(progress: Progress, pattern: str) -> None:
    if progress.verdict == "stuck":
        raise RefusedError(progress.problem or f"{pattern} needs an operator")
    if progress.verdict == "pending":
        raise UnreachableError(
            f"timed out with {tally(progress)}; see `daybreak runs {shlex.quote(pattern)}`"
        )


def tally(progress: Progress) -> str:
    counts = sorted(progress.counts.items())
    return ", ".join(f"{number:,} {state}" for state, number in counts if number)


@contextmanager
def _progress_bar() -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        yield lambda progress: None
        return
    import rich.progress as bars

    with bars.Progress(
        bars.BarColumn(24),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
        console=console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task("", total=None)

        def draw(progress: Progress) -> None:
            counts = progress.counts
            bar.update(
                task,
                total=sum(counts.values()),
                completed=sum(counts.get(state, 0) for state in ("ok", "failed", "skipped")),
                description=printable("  ".join([tally(progress), *progress.running[:1]])),
            )

        yield draw
