"""A job's times within one day: instances, window, repeats and deadlines."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import count, takewhile
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from ..schema.definitions import Late, Starts, TimeOfDay
from .times import SiteClock, cron_fires

# Turns a bound that includes its instant into one that does not.
MOMENT = 0.001


class Times(Struct, frozen=True, gc=False):
    """The instants of one run. They mean the same as in an Order."""

    at: float | None = None
    until: float | None = None
    repeats_end: float | None = None
    late_start: float | None = None
    late_end: float | None = None


class Since(Struct, frozen=True):
    """The instant from which each job's repeats count, on a day that has begun."""

    others: float | None = None
    by_name: dict[str, float] = {}  # `stream/job` and `stream/*`

    def of(self, name: str) -> float | None:
        return self.by_name.get(name, self.others)


WHOLE_DAY = Since()


def beats(first: float, every: float, end: float) -> Iterator[float]:
    """`first` and each `every` seconds of elapsed time after it, short of `end`."""
    return takewhile(lambda beat: beat < end, (first + n * every for n in count()))


@lru_cache(maxsize=256)
def instance_starts(clock: SiteClock, day: str, starts: Starts, timezone: str) -> list[float]:
    """When each of a stream's instances starts, in order."""
    if starts.every is None:
        return sorted(clock.resolve(day, when, timezone) for when in starts.times)
    first = clock.resolve(day, starts.first, timezone) if starts.first else clock.start_of(day)
    if starts.last is None:
        return list(beats(first, starts.every, _end_of_repeats(clock, day, first)))
    last = clock.resolve(day, starts.last, timezone)
    return list(beats(first, starts.every, last + MOMENT))


def _end_of_repeats(clock: SiteClock, day: str, first: float | None) -> float:
    """Repeats end with the day; those from "02:00+1" with the day in which they begin."""
    end = clock.end_of(day)
    return end if first is None or first < end else clock.end_of(clock.day_at(first))


class Timing(Struct, frozen=True, gc=False):
    """The keys of a job and its stream that decide its times, whatever the day."""

    timezone: str
    starts: Starts | None = None
    at: TimeOfDay | None = None
    until: TimeOfDay | None = None
    every: float | None = None
    cron: str | None = None
    late: Late | None = None

    def scheduled(self, clock: SiteClock, day: str, since: float | None) -> dict[int, Times]:
        """The times of each instance in which the job has a start."""
        starts = instance_starts(clock, day, self.starts, self.timezone) if self.starts else [None]
        found = {}
        for instance, start in enumerate(starts, 1):
            window = self._window(clock, day, start)
            if times := self._first_repeat(clock, day, window, since):
                found[instance] = times
        return found

    def by_hand(self, clock: SiteClock, day: str, now: float, at_once: bool) -> Times:
        """The times of a run ordered at `now`. With no repeat left, it does not repeat."""
        timing = replace(self, at=None, until=None) if at_once else self
        window = timing._window(clock, day, None)
        if window.repeats_end is None:
            return window
        if self.every and window.at is None:
            first = window if now < window.repeats_end else None
        else:
            first = self._first_repeat(clock, day, window, now)
        if first is None:
            return replace(window, repeats_end=None)
        return window if at_once else first

    def _window(self, clock: SiteClock, day: str, start: float | None) -> Times:
        def instant(when: TimeOfDay | None) -> float | None:
            return clock.resolve(day, when, self.timezone) if when else None

        at, until, repeats_end = instant(self.at), instant(self.until), None
        if start is not None:
            at = start if at is None else max(at, start)
        if self.every or self.cron:
            repeats_end = _end_of_repeats(clock, day, at)
            if until is not None:
                repeats_end = min(repeats_end, until + MOMENT)
        if self.late is None:
            return Times(at, until, repeats_end)
        return Times(at, until, repeats_end, instant(self.late.start), instant(self.late.end))

    def _first_repeat(
        self, clock: SiteClock, day: str, window: Times, since: float | None
    ) -> Times | None:
        """`window` with `at` on its first repeat from `since`, or None if there is none."""
        if window.repeats_end is None:
            return window
        opens = clock.start_of(day) if window.at is None else window.at
        earliest = opens if since is None else max(opens, since)
        if self.cron:
            fires = cron_fires(self.cron, self.timezone, ceil(earliest) - 1, window.repeats_end)
            first = next(fires, None)
        elif self.every and earliest > opens:
            beat = opens + ceil((earliest - opens) / self.every) * self.every
            first = beat if beat < window.repeats_end else None
        else:
            return window
        return None if first is None else replace(window, at=first)
