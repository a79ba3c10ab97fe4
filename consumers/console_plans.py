"""The console's views of the definitions: the forecast, the streams, and what a version changed."""

from collections import Counter
from collections.abc import Callable
from datetime import date, timedelta
from itertools import islice

from ..plan.estimates import start_times
from ..plan.forecast import absence
from ..plan.ordering import Planner
from ..plan.times import check_day
from ..schema import console as c
from ..schema.definitions import Definitions
from ..schema.differences import compare
from ..schema.errors import RefusedError
from ..schema.views import Difference
from .facts import StoredFacts

_NAMES_IN_A_DAY = 3
_JOBS_OFFERED = 200


def forecast(facts: StoredFacts, planner: Planner | None, request: c.GetForecast) -> c.Forecast:
    today = date.fromisoformat(facts.today or facts.clock.day_at(facts.now))
    check_day(chosen := request.day or today + timedelta(1))
    day = chosen.isoformat()
    if planner is None:
        return c.Forecast(day, [], [], 0)
    if request.stream:
        facts.access.require("viewer", request.stream)
    names = [request.stream] if request.stream else _visible(facts, planner.definitions)
    days = _weeks_around(chosen)
    due: dict[str, list[str]] = {each: [] for each in days}
    for name in names:
        if (scheduled := planner.stream(name).days) is not None:
            for each in days:
                if each in scheduled and planner.instances(name, each):
                    due[each].append(name)
    often = Counter(name for each in due.values() for name in each)
    calendar = [
        c.CalendarDay(each, len(found), sorted(found, key=often.__getitem__)[:_NAMES_IN_A_DAY])
        for each, found in due.items()
    ]
    page = slice((request.page - 1) * c.PAGE_ROWS, request.page * c.PAGE_ROWS)
    if request.stream and due[day]:
        orders = planner.scheduled(day, streams=names)
        starts = start_times(orders, planner.clock)
        shown = sorted(orders, key=lambda order: starts[order.id])[page]
        jobs = [c.Due(it.id, facts.time(starts[it.id]), 1, None) for it in shown]
        return c.Forecast(day, calendar, jobs, len(orders))
    ordered = set(due[day])
    listed = sorted(names, key=lambda name: name not in ordered)
    return c.Forecast(
        day, calendar, [_due(facts, planner, it, day) for it in listed[page]], len(names)
    )


def _weeks_around(day: date) -> list[str]:
    first = day.replace(day=1)
    last = (first + timedelta(31)).replace(day=1) - timedelta(1)
    first, last = first - timedelta(first.weekday()), last + timedelta(6 - last.weekday())
    return [(first + timedelta(n)).isoformat() for n in range((last - first).days + 1)]


def _due(facts: StoredFacts, planner: Planner, stream: str, day: str) -> c.Due:
    if why := absence(planner, stream, day):
        return c.Due(stream, None, 0, why)
    # Jobs with the same days and times share a timetable, so no run need be ordered to count them.
    tables = Counter(job.timetable for job in planner.stream(stream).jobs.values())
    times = [(it, jobs) for table, jobs in tables.items() for it in table.on(day).values()]
    first = min((it.at for it, _ in times if it.at is not None), default=None)
    return c.Due(stream, facts.time(first) if first else None, sum(n for _, n in times), None)


def streams(
    facts: StoredFacts, definitions: Definitions | None, request: c.GetStreams
) -> c.Streams:
    if definitions is None:
        return c.Streams([], 0)
    search = request.search.lower()
    names = [name for name in _visible(facts, definitions) if search in name.lower()]
    names.sort(key=lambda name: name != request.search)
    views = []
    for name in names[(request.page - 1) * c.PAGE_ROWS :][: c.PAGE_ROWS]:
        it = definitions.streams[name]
        jobs = list(islice(it.jobs, _JOBS_OFFERED))
        views.append(
            c.StreamView(name, it.description, not it.schedule, jobs, len(it.jobs), it.vars)
        )
    return c.Streams(views, len(names))


def differences(
    read: Callable[[int], Definitions | None], request: c.GetDifferences
) -> list[Difference]:
    base = request.version - 1 if request.base is None else request.base
    old, new = read(base) if base else None, read(request.version)
    if new is None or (base and old is None):
        missing = base if new else request.version
        raise RefusedError(f"there is no version {missing}; see `daybreak versions`")
    return compare(old, new)


def _visible(facts: StoredFacts, definitions: Definitions) -> list[str]:
    if facts.access.may("viewer"):
        return list(definitions.streams)
    return [name for name in definitions.streams if facts.access.may("viewer", name)]
