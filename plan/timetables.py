"""On which days, and in which of its stream's instances, a job is due."""

from collections.abc import Callable, Collection
from datetime import date, timedelta
from functools import cache, lru_cache, partial

from ..schema.definitions import Calendar, Job, Stream
from .calendars import SEARCH_DAYS, Calendars, Days
from .times import SiteClock, add_days
from .timing import Times, Timing

type Occurrence = tuple[str, int]  # a day and an instance


class Timetable:
    """Jobs with the same days and times share one. A manual stream has no `stream_days`."""

    def __init__(
        self,
        stream_days: Days | None,
        own_days: Days,
        timing: Timing,
        times_on: Callable[[str, float | None], dict[int, Times]],
    ) -> None:
        self.stream_days = stream_days
        self.own_days = own_days
        self.timing = timing
        self._times_on = times_on
        self._searched_from = ""
        self._found: Occurrence | None = None

    def on(self, day: str, since: float | None = None) -> dict[int, Times]:
        """Its times in each instance in which it is due."""
        if self.stream_days and day in self.stream_days and day in self.own_days:
            return self._times_on(day, since)
        return {}

    def may_be_ordered(self, day: str) -> bool:
        """Whether it is in its stream's scheduled instance or, with none, in one made by hand."""
        if self.stream_days and day in self.stream_days:
            return bool(self.on(day))
        return day in self.own_days

    def previous(self, day: str) -> Occurrence | None:
        """Its last instance before `day`. For a manual stream, the day before's first."""
        if self.stream_days is None:
            return add_days(day, -1), 1
        if day != self._searched_from:
            self._found, self._searched_from = self._search(self.stream_days, day), day
        return self._found

    def _search(self, stream_days: Days, day: str) -> Occurrence | None:
        origin = date.fromisoformat(day)
        for n in range(1, SEARCH_DAYS + 1):
            earlier = origin - timedelta(n)
            text = earlier.isoformat()
            named = stream_days.holds(earlier) and self.own_days.holds(earlier)
            if named and (instances := self._times_on(text, None)):
                return text, max(instances)
            # Days are mostly asked for in order, so the last search has covered the rest.
            if text == self._searched_from:
                return self._found
        return None


class StreamTimetable:
    """The timetable of `stream/*`, which is due whenever one of its jobs is."""

    def __init__(self, timetables: Collection[Timetable]) -> None:
        self._timetables = timetables
        self._known: dict[tuple[str, float | None], set[int]] = {}

    def on(self, day: str, since: float | None = None) -> set[int]:
        if (day, since) not in self._known:
            instances = {n for each in self._timetables for n in each.on(day, since)}
            self._known = {(day, since): instances}
        return self._known[day, since]

    def previous(self, day: str) -> Occurrence | None:
        return max(filter(None, (each.previous(day) for each in self._timetables)), default=None)


class Timetables:
    """Hands out timetables, so that each distinct one is worked out once for a day."""

    def __init__(self, clock: SiteClock, calendars: dict[str, Calendar]) -> None:
        self.clock = clock
        self.calendars = Calendars(calendars)
        self._timetable = cache(self._timetable_for)
        self._times_on = cache(self._times_for)

    def of(self, stream: Stream, stream_days: Days | None, job: Job) -> Timetable:
        timezone = stream.timezone or self.clock.timezone
        timing = Timing(timezone, stream.starts, job.at, job.until, job.every, job.cron, job.late)
        return self._timetable(stream_days, self.calendars.days(job.schedule, job.except_), timing)

    def _timetable_for(self, stream_days: Days | None, own_days: Days, timing: Timing) -> Timetable:
        return Timetable(stream_days, own_days, timing, self._times_on(timing))

    def _times_for(self, timing: Timing) -> Callable[[str, float | None], dict[int, Times]]:
        return lru_cache(maxsize=4)(partial(timing.scheduled, self.clock))
