"""Requesting transfers, and looking at their queue."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated

import typer

from ..schema.errors import InvalidError, RefusedError, UnreachableError
from ..schema.requests import ListTransfers, RequestTransfer
from ..schema.views import TransferView
from .client import Client
from .options import given
from .terminal import answer, answer_table, console, count, duration, printable, say, show, some
from .waiting import FIRST_POLL_SECONDS, Timeout

_LAST_POLL_SECONDS = 0.25
_MOST_BARS = 20


def transfer(
    action: Annotated[str, typer.Argument(metavar="ACTION", help="One of `actions`.")],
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
    say(f"{count(files, 'file')}, {_size(size)}, verified")


def _is_stuck(it: TransferView) -> bool:
    return it.state in ("failed", "cancelled") or it.held


def _await(client: Client, ids: list[str], timeout: float | None) -> list[TransferView]:
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    request, pause = ListTransfers(first=ids[0], limit=len(ids)), FIRST_POLL_SECONDS
    with _bars() as draw:
        while True:
            try:
                found = client.get("transfers", request, list[TransferView])
                draw(found)
                ended = all(it.state == "done" or _is_stuck(it) for it in found)
                if ended or time.monotonic() >= deadline:
                    return found
            except UnreachableError:  # a restart does not end a transfer
                if time.monotonic() >= deadline:
                    raise
            time.sleep(pause)
            pause = min(pause * 1.2, _LAST_POLL_SECONDS)


@contextmanager
def _bars() -> Iterator[Callable[[list[TransferView]], None]]:
    if not sys.stderr.isatty():
        yield lambda found: None
        return
    import rich.progress as bars

    text = [bars.TextColumn(f"{{task.fields[{name}]}}", markup=False) for name in ("path", "note")]
    columns = (text[0], bars.BarColumn(24), bars.DownloadColumn(binary_units=True), text[1])
    with bars.Progress(*columns, console=console(stderr=True), transient=True) as board:
        tasks = [board.add_task("", visible=False, path="", note="") for _ in range(_MOST_BARS)]

        def draw(found: list[TransferView]) -> None:
            if len(found) > _MOST_BARS:
                found = sorted(found, key=lambda it: (it.state != "active", it.state != "queued"))
            for task, it in zip(tasks, found, strict=False):
                note = printable("  ".join(filter(None, [_state(it), it.mover, _outlook(it)])))
                fields = {"path": printable(it.path), "note": note}
                board.update(task, total=it.size, completed=it.bytes, visible=True, **fields)  # type: ignore[arg-type]

        yield draw


def transfers(
    action: Annotated[
        str | None, typer.Argument(metavar="[ACTION]", help="Only its requests.")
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
    url: Annotated[str, typer.Argument(metavar="URL", help="As in sftp://host:2222/.")],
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
    return f"{it.bytes * 100 // (it.size or 1)}% of " * (it.state == "active") + _size(it.size)


def _outlook(it: TransferView) -> str | None:
    if it.rate:
        return f"{_size(it.rate)}/s, {duration(it.seconds_left or 0)} left"
    if (
        it.starts_at
        and (left := datetime.fromisoformat(it.starts_at).timestamp() - time.time()) > 0
    ):
        return f"starts in {duration(left)}" + (f", after: {it.error}" if it.error else "")
    return it.error


def _size(size: float) -> str:
    power = min(4, max(0, int(size).bit_length() - 1) // 10)
    return f"{size / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{size:.0f} B"
