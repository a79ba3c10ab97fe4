"""What would be ordered on coming days, and why a stream would not be."""

from collections.abc import Hashable, Iterable, Mapping
from datetime import date, datetime, timedelta
from math import inf

from msgspec import Struct

from ..schema.errors import InvalidError
from ..schema.runs import Order, RunId
from ..schema.views import timestamp
from .calendars import WEEKDAYS, RuleDays
from .estimates import duration_of, end_times, start_times
from .likeness import Inputs, cohorts
from .ordering import Planner
from .times import SiteClock, add_days, check_day, cron_fires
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
    table = _Table(planner, durations)
    for n in range((last - first).days + 1):
        table.add_day((first + timedelta(n)).isoformat())
    return table.rows


def _check_range(first: date, last: date) -> None:
    check_day(first)
    check_day(last)
    if last < first:
        raise InvalidError(f"the forecast would end ({last}) before it begins ({first})")
    if (last.year - MAX_YEARS, last.month, last.day) > (first.year, first.month, first.day):
        raise InvalidError(f"a forecast covers at most {MAX_YEARS} years; ask for fewer days")


class _Table:
    """Orders each kind of day once, and repeats its rows on the days that are like it."""

    def __init__(self, planner: Planner, durations: Mapping[str, float] | None) -> None:
        self.rows: list[ForecastRow] = []
        self._planner = planner
        self._clock = planner.clock
        self._durations = durations
        self._places = {name: n for n, name in enumerate(planner.definitions.streams)}
        self._cohorts: list[tuple[Inputs, list[str], dict[Hashable, list[ForecastRow]]]] = [
            (inputs, streams, {}) for inputs, streams in cohorts(planner).items()
        ]
        self._starts = 0
        self._distinct_starts = 0
        # Many runs of a day share their times, and formatting them is the costly part.
        self._planned: dict[object, tuple[tuple[float, ...], tuple[str, ...]]] = {}
        self._moves: dict[tuple[str, int], _Move] = {}

    def add_day(self, day: str) -> None:
        self._planned.clear()
        self._moves.clear()
        rows: list[ForecastRow] = []
        for inputs, streams, known in self._cohorts:
            likeness = inputs.likeness(day)
            if likeness is None or likeness not in known:
                known[likeness] = self._ordered(self._planner.scheduled(day, streams=streams))
                rows += known[likeness]
            elif model := known[likeness]:
                rows += self._repeated(model, inputs, day)
        self.rows += sorted(rows, key=lambda row: self._places[row.stream])

    def _repeated(self, model: list[ForecastRow], inputs: Inputs, day: str) -> list[ForecastRow]:
        key = model[0].day, inputs.reach
        if key not in self._moves:
            self._moves[key] = _Move(self._clock, inputs, model[0].day, day)
        self._count(sum([len(row.starts) or 1 for row in model]), day)
        move = self._moves[key]
        before = move.distinct_starts
        rows = move.rows(model)
        self._count_distinct(move.distinct_starts - before, day)
        return rows

    def _count(self, starts: int, day: str) -> None:
        self._starts += starts
        if self._starts > MAX_STARTS:
            raise _too_long(day)

    def _count_distinct(self, starts: int, day: str) -> None:
        self._distinct_starts += starts
        if self._distinct_starts > MAX_DISTINCT_STARTS:
            raise _too_long(day)

    def _ordered(self, orders: list[Order]) -> list[ForecastRow]:
        starts = start_times(orders, self._clock)
        by_job: dict[tuple[str, str], list[Order]] = {}
        for order in orders:
            by_job.setdefault((order.stream, order.job), []).append(order)
        rows = [self._row(runs, starts) for runs in by_job.values()]
        if self._durations is not None:
            ends = end_times(orders, self._clock, self._durations)
            for row, runs in zip(rows, by_job.values(), strict=True):
                end = max(self._end(run, starts[run.id], ends[run.id]) for run in runs)
                row.estimated_end = None if end == inf else timestamp(end, self._clock.zone)
        return rows

    def _row(self, runs: list[Order], starts: dict[str, float]) -> ForecastRow:
        order = runs[0]
        if len(runs) == 1:
            texts = self._plan(order, starts[order.id])[1]
            after = [each.target for each in order.predecessors]
        else:
            plans = (zip(*self._plan(run, starts[run.id]), strict=True) for run in runs)
            texts = tuple(text for _, text in sorted(pair for plan in plans for pair in plan))
            after = [each.target for run in runs for each in run.predecessors]
        self._count(len(texts) or 1, order.day)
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
            self._count_distinct(len(instants), order.day)
            texts = tuple(timestamp(instant, self._clock.zone) for instant in instants)
            planned = self._planned[key] = instants, texts
        return planned

    def _end(self, order: Order, start: float, first_end: float) -> float:
        instants = self._plan(order, start)[0]
        if not instants:
            return inf
        return max(first_end, instants[-1] + duration_of(order, self._durations or {}))


class _Move:
    """Moves rows from their day to one that is like it."""

    def __init__(self, clock: SiteClock, inputs: Inputs, old: str, new: str) -> None:
        self.distinct_starts = 0
        self._zone = clock.zone
        self._old, self._new = f"@{old}", f"@{new}"
        self._day = new
        self._by = date.fromisoformat(new) - date.fromisoformat(old)
        self._dates = {str(each): str(each + self._by) for each in inputs.dates(old)}
        self._starts: dict[tuple[str, ...], tuple[str, ...]] = {(): ()}

    def rows(self, model: list[ForecastRow]) -> list[ForecastRow]:
        day, starts, target = self._day, self._starts, self._target
        return [
            ForecastRow(
                day,
                row.stream,
                row.job,
                starts.get(row.starts) or self._new_starts(row.starts),
                row.after and tuple([target(each) for each in row.after]),
                row.workstation,
                row.estimated_end and self._time(row.estimated_end),
            )
            for row in model
        ]

    def _new_starts(self, old: tuple[str, ...]) -> tuple[str, ...]:
        self.distinct_starts += len(old)
        new = self._starts[old] = tuple([self._time(each) for each in old])
        return new

    def _time(self, text: str) -> str:
        if day := self._dates.get(text[:10]):
            return day + text[10:]
        # A long job can end beyond the dates on which the clocks are known not to change.
        return timestamp((datetime.fromisoformat(text) + self._by).timestamp(), self._zone)

    def _target(self, run_id: str) -> str:
        if self._old in run_id:
            return run_id.replace(self._old, self._new)
        earlier = RunId.parse(run_id)
        return str(earlier._replace(day=add_days(earlier.day, self._by.days)))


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
