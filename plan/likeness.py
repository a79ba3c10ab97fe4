"""Which days order the same runs, but for the date. A forecast works out only one of them."""

from collections.abc import Hashable, Iterator
from datetime import date, timedelta
from functools import lru_cache
from itertools import chain
from zoneinfo import ZoneInfo

from msgspec import Struct

from ..schema.cron import parse_cron
from ..schema.definitions import DAY_SECONDS, After
from .blueprints import StreamBlueprint
from .calendars import Days
from .ordering import Planner
from .times import plain_midnight
from .timetables import StreamTimetable, Timetable
from .timing import Timing
from .walking import sources_first

# How far from a day's date its times can lie, beyond any "+N": another zone's date can differ by
# two, a time can fall on the next morning, and repeats go on for a day from there.
_DATES_BEFORE = 2
_DATES_AFTER = 4


class Inputs(Struct, frozen=True):
    """All that changes from day to day and decides some streams' starts and predecessors."""

    days: frozenset[Days]
    crons: frozenset[str]
    zones: frozenset[str]
    reach: int  # the greatest N of "02:00+N"
    # Predecessors that may be of an earlier day: always, or only when they are not due.
    earlier: frozenset[tuple[Timetable | StreamTimetable, bool]]

    def dates(self, day: str) -> tuple[date, ...]:
        """The dates on which `day`'s times can fall."""
        return _dates(day, self.reach)

    def likeness(self, day: str) -> Hashable | None:
        """Equal for days that differ only in their dates. None if the clocks change near it."""
        offsets = [_steady_offset(zone, day, self.reach) for zone in self.zones]
        if None in offsets:
            return None
        return (
            *offsets,
            *[day in each for each in self.days],
            *[_firing_dates(cron, day, self.reach) for cron in self.crons],
            *[_look_back(each, day) for each, always in self.earlier if always or not each.on(day)],
        )


def cohorts(planner: Planner) -> dict[Inputs, list[str]]:
    """The streams, by their inputs. None waits for a stream of another cohort."""
    streams = {name: planner.stream(name) for name in planner.definitions.streams}
    linked: dict[str, set[str]] = {name: set() for name in streams}
    for name, stream in streams.items():
        for link in _links(stream):
            other = link.job.partition("/")[0]
            linked[name].add(other)
            linked[other].add(name)
    found: dict[Inputs, list[str]] = {}
    seen: set[str] = set()
    for name in streams:
        if names := list(sources_first(name, linked.__getitem__, seen)):
            inputs = _inputs(planner, [streams[each] for each in names])
            found.setdefault(inputs, []).extend(names)
    return found


def _links(stream: StreamBlueprint) -> Iterator[After]:
    return chain.from_iterable(job.after + job.after_any for job in stream.definition.jobs.values())


def _inputs(planner: Planner, streams: list[StreamBlueprint]) -> Inputs:
    timetables = {job.timetable for stream in streams for job in stream.jobs.values()}
    timings = {each.timing for each in timetables}
    earlier = set()
    for stream in streams:
        for link in _links(stream):
            name, _, job = link.job.partition("/")
            if link.day == "previous" or name != stream.stream:
                other = planner.stream(name)
                timetable = other.timetable if job == "*" else other.jobs[job].timetable
                earlier.add((timetable, link.day == "previous"))
    return Inputs(
        frozenset(days for it in timetables for days in (it.stream_days, it.own_days) if days),
        frozenset(each.cron for each in timings if each.cron),
        frozenset({planner.clock.timezone, *(each.timezone for each in timings)}),
        max(map(_reach, timings), default=0),
        frozenset(earlier),
    )


def _reach(timing: Timing) -> int:
    starts = timing.starts
    times = (
        timing.at,
        timing.until,
        *((starts.first, starts.last, *starts.times) if starts else ()),
    )
    return max((each.days for each in times if each), default=0)


@lru_cache(maxsize=128)
def _dates(day: str, reach: int) -> tuple[date, ...]:
    today = date.fromisoformat(day)
    return tuple(today + timedelta(n) for n in range(-_DATES_BEFORE, reach + _DATES_AFTER + 1))


@lru_cache(maxsize=1024)
def _steady_offset(timezone: str, day: str, reach: int) -> float | None:
    dates = _dates(day, reach)
    first, *others = (plain_midnight(ZoneInfo(timezone), each) for each in dates)
    return None if first is None or None in others else first - dates[0].toordinal() * DAY_SECONDS


@lru_cache(maxsize=4096)
def _firing_dates(cron: str, day: str, reach: int) -> tuple[bool, ...]:
    return tuple(map(parse_cron(cron).fires_on, _dates(day, reach)))


def _look_back(timetable: Timetable | StreamTimetable, day: str) -> Hashable:
    found = timetable.previous(day)
    return found and (date.fromisoformat(day) - date.fromisoformat(found[0]), found[1])
