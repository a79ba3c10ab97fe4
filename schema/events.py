"""Events, and the catalogue of their names."""

from datetime import tzinfo
from typing import Literal

from msgspec import Struct

from .views import timestamp

type Level = Literal["info", "warning", "error"]
type Detail = str | int | float | bool | None

# Warnings and errors are alerts: they stay in `daybreak alerts` until acknowledged.
CATALOGUE: dict[str, Level] = {
    "run.started": "info",
    "run.ok": "info",
    "run.failed": "error",
    "run.skipped": "warning",
    "run.branch_skipped": "info",
    "run.retrying": "info",
    "run.repeat_failed": "info",
    "run.repeats_missed": "info",
    "run.repeats_ended": "info",
    "run.held": "info",
    "run.waiting": "info",
    "run.stopping": "info",
    "run.assigned": "info",
    "run.late": "warning",
    "run.alert": "warning",
    "run.dropped": "warning",
    "runs.held": "warning",
    "runs.missed": "warning",
    "runs.missed_too": "info",
    "runs.steered": "info",
    "transfer.requested": "info",
    "transfer.started": "info",
    "transfer.done": "info",
    "transfer.retrying": "info",
    "transfer.failed": "error",
    "transfer.cancelled": "info",
    "transfer.watch_failed": "warning",
    "stream.ordered": "info",
    "stream.order_failed": "error",
    "definitions.applied": "info",
    "day.staged": "info",
    "day.rolled": "info",
    "condition.added": "info",
    "condition.removed": "info",
    "alerts.acknowledged": "info",
    "clock.jumped": "info",
    "clock.doubted": "error",
    "clock.confirmed": "info",
    "newday.requested": "info",
    "newday.started": "info",
    "newday.suspended": "info",
    "newday.link_stopped": "info",
    "newday.date_changed": "info",
    "newday.agents_told": "info",
    "newday.cleaned": "info",
    "newday.ordered": "info",
    "newday.link_started": "info",
    "newday.resumed": "info",
    "link.up": "info",
    "link.down": "warning",
    "link.reconciled": "info",
    "link.refused": "warning",
    "link.undeliverable": "warning",
    "workstation.enrolled": "info",
    "workstation.joined": "info",
    "workstation.left": "info",
    "workstation.drained": "info",
    "workstation.resumed": "info",
    "workstation.dead": "warning",
    "workstation.duplicate": "error",
    "message.rejected": "warning",
    "messages.settled": "info",
    "publisher.changed": "info",
    "user.changed": "info",
    "user.logged_in": "info",
    "user.guessed": "warning",
    "token.made": "info",
    "token.revoked": "info",
    "master.active": "info",
    "master.took_over": "warning",
    "master.stood_down": "warning",
    "master.switchover": "info",
    "store.backed_up": "info",
    "store.restored": "warning",
    "store.moved": "info",
    "secret.changed": "info",
    "process.started": "info",
    "process.stopped": "info",
    "process.restarted": "warning",
    "watchdog.problem": "warning",
    "watchdog.cleared": "info",
    "watchdog.heartbeat": "info",
    "notify.failed": "warning",
    "notify.recovered": "info",
}


class Event(Struct, array_like=True, gc=False):
    time: float
    event: str
    workstation: str
    details: dict[str, Detail]  # flat; `run`, `day`, `user` and `message` where they apply


def flatten(number: int, event: Event, zone: tzinfo) -> dict[str, Detail]:
    """An event as monitors see it."""
    fixed: dict[str, Detail] = {
        "time": timestamp(event.time, zone),
        "level": CATALOGUE[event.event],
        "event": event.event,
        "workstation": event.workstation,
        "seq": number,
    }
    return fixed | event.details | fixed  # these come first, and no detail can replace them
