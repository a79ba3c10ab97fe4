"""Requesting transfers, and looking at their queue."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import takewhile
from typing import Annotated

import typer

from ..plan import words
from ..schema.errors import InvalidError, RefusedError, UnreachableError
from ..schema.locations import is_text
from ..schema.requests import ListTransfers, RequestTransfer
from ..schema.views import TransferView
from .client import Client
from .completing import offer
from .options import given
from .terminal import answer, answer_table, console, count, duration, printable, say, show, some
from .waiting import FIRST_POLL_SECONDS, Timeout

_LAST_POLL_SECONDS = 0.25
_MOST_BARS = 12
_WINDOW = 100


def transfer(
    action: Annotated[
        str,
        typer.Argument(metavar="ACTION", help="One of `actions`.", autocompletion=offer("actions")),
    ],
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Files, folders or globs under its `from`."),
    ],
    priority: Annotated[int, typer.Option(min=0, max=100, help="Higher goes first.")] = 50,
    wait: Annotated[bool, typer.Option("--wait", help="Until they have ended.")] = False,
    timeout: Timeout = None,
) -> None:
    """Request a transfer of each path, in order.

    Example: `daybreak transfer upload news/a.mxf 'sport/*.mxf' --wait`
    """
    if timeout is not None and not wait:
        raise InvalidError("--timeout limits --wait; add that, or leave this out")
    if odd := next((path for path in paths if not is_text(path)), None):
        raise InvalidError(f"the path {odd!r} is not UTF-8; request its folder, or use a glob")
    client = Client()
    ids = client.post(
        "transfers", RequestTransfer(action=action, paths=paths, priority=priority), list[str]
    )
    if not given.json:
        show(ids)
    if not (wait or given.json):
        return
    found = _await(client, ids, timeout if wait else 0)
    answer(found, [])
    if not wait:
        return
    if stuck := [f"{it.path}: {it.error or _state(it)}" for it in found if _is_stuck(it)]:
        raise RefusedError(
            "\n  ".join([f"{count(len(stuck), 'transfer')} not done:", *some(stuck)])
        )
    if any(it.state != "done" for it in found):
        raise UnreachableError("timed out, and the transfers go on; see `daybreak transfers`")
    files, size = sum(it.files or 0 for it in found), sum(it.size or 0 for it in found)
    say(f"{count(files, 'file')}, {words.size(size)}, verified")


def _is_stuck(it: TransferView) -> bool:
    return it.state in ("failed", "cancelled") or it.held


def _has_ended(it: TransferView) -> bool:
    return it.state == "done" or _is_stuck(it)


def _await(client: Client, ids: list[str], timeout: float | None) -> list[TransferView]:
    """Looks only at the head of the queue, so that a long one costs no more for each request."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    ended: list[TransferView] = []
    pause = FIRST_POLL_SECONDS
    with _bars(len(ids)) as draw:
        while left := len(ids) - len(ended):
            is_late = time.monotonic() >= deadline
            wanted = left if is_late else min(left, _WINDOW)
            request = ListTransfers(first=ids[len(ended)], limit=wanted)
            try:
                found = client.get("transfers", request, list[TransferView])
            except UnreachableError:  # a restart does not end a transfer
                if is_late:
                    raise
                time.sleep(_LAST_POLL_SECONDS)
                continue
            if len(found) < wanted:
                raise RefusedError("the master no longer has these requests; was it restored?")
            if is_late:
                return ended + found
            draw(len(ended), found)
            ended += (head := list(takewhile(_has_ended, found)))
            if len(head) < wanted:
                time.sleep(pause)
                pause = min(pause * 1.2, _LAST_POLL_SECONDS)
    return ended


@contextmanager
def _bars(total: int) -> Iterator[Callable[[int, list[TransferView]], None]]:
    """Draws the requests that have not ended, given how many before them have."""
    if not sys.stderr.isatty():
        yield lambda before, found: None
        return
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    screen = console(stderr=True)
    with Live(console=screen, transient=True, auto_refresh=False) as live:

        def draw(before: int, found: list[TransferView]) -> None:
            going = [it for it in found if not _has_ended(it)]
            path = Column(no_wrap=True, max_width=screen.width // 4)
            table = Table.grid(path, "", Column(no_wrap=True), padding=(0, 1))
            width = screen.width // 6
            for it in sorted(going, key=lambda it: it.state != "active")[:_MOST_BARS]:
                bar = ProgressBar(it.size or 1, it.bytes, width)
                note = "  ".join(filter(None, [it.mover or it.state, _progress(it), _outlook(it)]))
                table.add_row(Text(printable(it.path)), bar, Text(printable(note)))
            if total > 1:
                done = before + len(found) - len(going)
                table.add_row("in all", ProgressBar(total, done, width), f"{done:,} of {total:,}")
            live.update(table, refresh=True)

        yield draw


def transfers(
    action: Annotated[
        str | None,
        typer.Argument(
            metavar="[ACTION]", help="Only its requests.", autocompletion=offer("actions")
        ),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many that have ended.")] = 1000,
) -> None:
    """List the queue, the active transfers and the past ones. `log ID` lists a request's files.

    Example: `daybreak transfers upload`
    """
    found = Client().get("transfers", ListTransfers(action=action, limit=limit), list[TransferView])
    rows = (
        (it.id, it.path, _state(it), it.priority, it.mover, _progress(it), _outlook(it))
        for it in found
    )
    columns = "request path state priority mover size note"
    answer_table(found, columns, rows, empty="no transfer has been requested")


def host_key(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="As in sftp://host:2222/, or host:2222.")
    ],
) -> None:
    """Print an SFTP server's host key, to pin as an action's `host_key`.

    Example: `daybreak host-key sftp://media.example.com`
    """
    from ..transfer.carrier import fetch_host_key

    key = fetch_host_key(url)
    answer({"host_key": key}, [key])
    say("this is what answered at that address; compare it with the server's own .pub file")


def _state(it: TransferView) -> str:
    return "held" if it.held else it.state


def _progress(it: TransferView) -> str | None:
    if it.size is None:
        return None
    return f"{it.bytes * 100 // (it.size or 1)}% of " * (it.state == "active") + words.size(it.size)


def _outlook(it: TransferView) -> str | None:
    if it.rate:
        return f"{words.size(it.rate)}/s, {duration(it.seconds_left or 0)} left"
    if (
        it.starts_at
        and (left := datetime.fromisoformat(it.starts_at).timestamp() - time.time()) > 0
    ):
        return f"starts in {duration(left)}" + (f", after: {it.error}" if it.error else "")
    return it.error
