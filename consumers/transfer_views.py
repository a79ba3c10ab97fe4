"""The view of transfers: the queue, the active requests and the past ones."""

from typing import Literal

from ..schema.errors import InvalidError
from ..schema.movers import mover_name
from ..schema.patterns import Pattern
from ..schema.requests import MOST_PATHS, ListTransfers
from ..schema.runs import Run, RunId
from ..schema.views import TransferView
from ..store.reading import Reader
from ..store.tables import runs
from .facts import StoredFacts


def transfers(store: Reader, facts: StoredFacts, request: ListTransfers) -> list[TransferView]:
    """In order of request."""
    if request.first:
        found = _numbered(store, request.first, request.limit)
        found = [run for run in found if facts.access.may("viewer", run.order.stream)]
    else:
        where = [runs.c.action == request.action] if request.action else []
        found = store.transfers(*where, facts.visible, ended=request.limit)
    return [transfer_view(facts, run) for run in found if is_requested(run)]


def _numbered(store: Reader, first: str, limit: int) -> list[Run]:
    name = Pattern.parse(first)
    if not (name.wants_requests and name.job.isdecimal() and name.day):
        raise InvalidError(f"{first} is not an id that `daybreak transfer` gave")
    numbers = range(int(name.job), int(name.job) + min(limit, MOST_PATHS))
    found = store.runs_by_id(str(RunId(name.stream, str(each), name.day)) for each in numbers)
    return sorted(found, key=lambda run: int(run.order.job))


def is_requested(run: Run) -> bool:
    return run.order.is_request or run.status.queued is not None or run.status.attempts > 0


def _state(run: Run) -> Literal["queued", "active", "done", "failed", "cancelled"]:
    status = run.status
    match status.state:
        case "running":
            return "active" if status.moved else "queued"
        case "ok":
            return "done"
        case "failed":
            return "failed"
        case "skipped":
            return "cancelled"
    between_repeats = status.queued is None and status.due is not None
    return ("failed" if status.failing else "done") if between_repeats else "queued"


def transfer_view(facts: StoredFacts, run: Run) -> TransferView:
    transfer, status, state = run.order.spec.transfer, run.status, _state(run)
    assert transfer
    moved = status.moved
    rate = moved.rate if moved and state == "active" else None
    left = (moved.size - moved.bytes) / rate if moved and moved.size and rate else None
    starts_at = (status.due or status.starts_at) if state == "queued" else None
    begun = moved is not None and state != "queued"
    return TransferView(
        id=run.order.id,
        action=transfer.action,
        path=transfer.path,
        state=state,
        held=status.state == "held",
        mover=mover_name(moved.position) if moved and begun else None,
        priority=run.priority,
        attempts=status.attempts,
        size=moved.size if moved else None,
        bytes=moved.bytes if moved else 0,
        files=moved.files if moved else None,
        sha256=moved.sha256 if moved else None,
        rate=rate,
        seconds_left=left and round(left, 1),
        starts_at=facts.time(starts_at) if starts_at else None,
        started=facts.time(status.started) if status.started and begun else None,
        ended=facts.time(status.ended) if status.ended and state != "queued" else None,
        error=status.note if state == "failed" or status.failing else None,
    )
