"""What would be ordered on coming days, and why a stream would not be."""

from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from math import inf

from msgspec import Struct

from ..schema.errors import InvalidError
from ..schema.runs import Order
from ..schema.views import timestamp
from .calendars import WEEKDAYS, RuleDays
from .estimates import duration_of, end_times, start_times
from .ordering import Planner
from .times import SiteClock, check_day, cron_fires
from .timing import beats

MAX_YEARS = 10
MAX_STARTS = 10_000_000
MAX_DISTINCT_STARTS = 1_000_000


class ForecastRow(Struct, gc=False):
    """One job on one day, over all of its instances and repeats."""

    day: str
    stream: str
    job: str
    starts: tuple[str, ...]  # the earliest instant of each planned start
    after: tuple[str, ...]  # run ids
    workstation: str | None  # None for a pool's job
    estimated_end: str | None = None  # of its last start


def forecast(
    planner: Planner, first: date, last: date, durations: dict[str, float] | None = None
) -> list[ForecastRow]:
    """The rows from `first` to `last` inclusive. `durations` gives seconds by "stream/job"."""
    _check_range(first, last)
    table = _Table(planner.clock, durations)
    for n in range((last - first).days + 1):
        table.add_day(planner.scheduled((first + timedelta(n)).isoformat()))
    return table.rows


def _check_range(first: date, last: date) -> None:
    check_day(first)
    check_day(last)
    if last < first:
        raise InvalidError(f"the forecast would end ({last}) before it begins ({first})")
    if (last.year - MAX_YEARS, last.month, last.day) > (first.year, first.month, first.day):
        raise InvalidError(f"a forecast covers at most {MAX_YEARS} years; ask for fewer days")


class _Table:
    def __init__(self, clock: SiteClock, durations: Mapping[str, float] | None) -> None:
        self.rows: list[ForecastRow] = []
        self._clock = clock
        self._durations = durations
        self._starts = 0
        self._distinct_starts = 0
        # Many runs of a day share their times, and formatting them is the costly part.
        self._planned: dict[object, tuple[tuple[float, ...], tuple[str, ...]]] = {}

    def add_day(self, orders: list[Order]) -> None:
        self._planned.clear()
        starts = start_times(orders, self._clock)
        first_row = len(self.rows)
        by_job: dict[tuple[str, str], list[Order]] = {}
        for order in orders:
            by_job.setdefault((order.stream, order.job), []).append(order)
        self.rows.extend([self._row(runs, starts) for runs in by_job.values()])
        if self._durations is not None:
            ends = end_times(orders, self._clock, self._durations)
            for row, runs in zip(self.rows[first_row:], by_job.values(), strict=True):
                end = max(self._end(run, starts[run.id], ends[run.id]) for run in runs)
                row.estimated_end = None if end == inf else timestamp(end, self._clock.zone)

    def _row(self, runs: list[Order], starts: dict[str, float]) -> ForecastRow:
        order = runs[0]
        if len(runs) == 1:
            texts = self._plan(order, starts[order.id])[1]
            after = [each.target for each in order.predecessors]
        else:
            plans = (zip(*self._plan(run, starts[run.id]), strict=True) for run in runs)
            texts = tuple(text for _, text in sorted(pair for plan in plans for pair in plan))
            after = [each.target for run in runs for each in run.predecessors]
        self._starts += len(texts) or 1
        if self._starts > MAX_STARTS:
            raise _too_long(order.day)
        targets = tuple(dict.fromkeys(after)) if after else ()
        return ForecastRow(
            order.day, order.stream, order.job, texts, targets, order.workstation or None
        )

    def _plan(self, order: Order, start: float) -> tuple[tuple[float, ...], tuple[str, ...]]:
        """A run's planned starts, as instants and as text."""
        spec = order.spec
        key = start, order.until, order.repeats_end, spec.every, spec.cron, order.timezone
        planned = self._planned.get(key)
        if planned is None:
            instants = tuple(_planned_starts(order, start))
            self._distinct_starts += len(instants)
            if self._distinct_starts > MAX_DISTINCT_STARTS:
                raise _too_long(order.day)
            texts = tuple(timestamp(instant, self._clock.zone) for instant in instants)
            planned = self._planned[key] = instants, texts
        return planned

    def _end(self, order: Order, start: float, first_end: float) -> float:
        instants = self._plan(order, start)[0]
        if not instants:
            return inf
        return max(first_end, instants[-1] + duration_of(order, self._durations or {}))


def _too_long(day: str) -> InvalidError:
    return InvalidError(f"the forecast has too many starts to list; end it before {day}")


def _planned_starts(order: Order, start: float) -> Iterable[float]:
    end = order.repeats_end
    if end is not None and order.spec.cron and order.timezone:
        return start, *cron_fires(order.spec.cron, order.timezone, start, end)
    if end is not None and order.spec.every:
        return beats(start, order.spec.every, end)
    return () if order.until is not None and start > order.until else (start,)


def absence(planner: Planner, stream: str, day: str) -> str | None:
    """One sentence on why a stream is not ordered on `day`, or None if it is."""
    today = date.fromisoformat(day)
    check_day(today)
    days = planner.stream(stream).days
    if days is None:
        return f"{stream} is manual: it runs only when it is ordered."
    if planner.instances(stream, day):
        return None
    if not days.names(today):
        why = "; ".join(dict.fromkeys(_mismatch(rule, today) for rule in days.rules))
    elif day not in days:
        why = "`except` leaves the day out"
    else:
        why = "its schedule names the day, but none of its jobs is due"
    return f"{stream} is not ordered on {day}: {why}."


def _mismatch(days: RuleDays, day: date) -> str:
    rule, key, closure = days.rule, days.failing_key(day), days.workdays.closure(day)
    closed = f"it is {closure}, no workday" + (f" in {rule.calendar}" if rule.calendar else "")
    match key:
        case None if rule.shift == "skip":
            return f"{closed}, and `shift` skips it"
        case None:
            moved = days.workdays.step(day, 1 if rule.shift == "next" else -1)
            return f"{closed}, so it is shifted to {moved}" if moved else closed
        case "workdays" if closure:
            return closed
        case "workdays":
            month = days.workdays.of_month(day)
            place = f"workday {month.index(day.day) + 1} of {len(month)}"
            return f"`workdays` does not name {place} in the month"
        case "weekdays":
            return f"`weekdays` does not name this {WEEKDAYS[day.weekday()]}"
        case "from":
            return f"it is before `from`, {rule.first}"
        case "to":
            return f"it is after `to`, {rule.last}"
        case _:
            return f"`{key}` does not name it"
