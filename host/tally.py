"""Running totals of the events in the log. The logger keeps them, and `/metrics` shows them."""

from bisect import bisect_left

import msgspec
from msgspec import Struct, field

from ..schema.events import Detail, Event
from .home import Home, write_private

BUCKETS = (0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14400.0)
OTHER = "(other)"
_MOST_ACTIONS = 200


class Histogram(Struct):
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    sum: float = 0.0

    def observe(self, seconds: Detail) -> None:
        if isinstance(seconds, int | float):
            self.counts[bisect_left(BUCKETS, seconds)] += 1
            self.sum += max(seconds, 0)


class Tally(Struct):
    events: dict[str, int] = {}
    last_time: float | None = None
    delays: Histogram = field(default_factory=Histogram)
    queueing: Histogram = field(default_factory=Histogram)
    durations: Histogram = field(default_factory=Histogram)
    transfer_bytes: dict[str, int] = {}  # by action
    new_day_seconds: float | None = None

    def count(self, event: Event) -> None:
        name, details = event.event, event.details
        self.events[name] = self.events.get(name, 0) + 1
        self.last_time = event.time
        if name == "run.started":
            self.delays.observe(details.get("delay"))
            self.queueing.observe(details.get("queued"))
        elif name in ("run.ok", "run.failed", "run.retrying", "run.repeat_failed"):
            self.durations.observe(details.get("seconds"))
        elif name == "transfer.done" and isinstance(size := details.get("bytes"), int):
            action, totals = str(details.get("action")), self.transfer_bytes
            action = action if action in totals or len(totals) < _MOST_ACTIONS else OTHER
            totals[action] = totals.get(action, 0) + size
        elif name == "newday.resumed" and isinstance(pause := details.get("seconds"), int | float):
            self.new_day_seconds = pause


def read_tally(home: Home) -> Tally:
    try:
        return msgspec.json.decode((home.run / "tally.json").read_bytes(), type=Tally)
    except OSError, msgspec.DecodeError:  # counters may start again from zero
        return Tally()


def write_tally(home: Home, tally: Tally) -> None:
    write_private(home.run / "tally.json", msgspec.json.encode(tally), durable=False)
