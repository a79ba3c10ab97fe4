"""Production days and wall-clock times, as instants.

A wall time that daylight saving removes means the first instant after the gap. One that it
repeats means the first of the two.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from ..schema.cron import Cron, parse_cron
from ..schema.definitions import DAY_SECONDS, TimeOfDay
from ..schema.errors import InvalidError

ONE_DAY = timedelta(1)
YEARS = range(1970, 3000)
# A 29 February that must also be a given weekday can be 40 years from the last.
_CRON_SEARCH_DAYS = 41 * 366


@lru_cache(maxsize=4096)
def add_days(day: str, n: int) -> str:
    return (date.fromisoformat(day) + timedelta(n)).isoformat()


def check_day(day: date) -> None:
    """Refuse a user's date that leaves no room for the arithmetic around it."""
    if day.year not in YEARS:
        raise InvalidError(f"{day} is out of range; give a day from {YEARS[0]} to {YEARS[-1]}")


class SiteClock:
    """Tells which production day an instant is in, and when things happen within a day."""

    def __init__(self, timezone: str, new_day: TimeOfDay) -> None:
        self.timezone = timezone
        self.zone = ZoneInfo(timezone)
        self.new_day = new_day

    def start_of(self, day: str) -> float:
        return _instant(self.zone, day, self.new_day.seconds)

    def end_of(self, day: str) -> float:
        return self.start_of(add_days(day, 1))

    def day_at(self, instant: float) -> str:
        day = datetime.fromtimestamp(instant, self.zone).date().isoformat()
        while instant < self.start_of(day):
            day = add_days(day, -1)
        return day

    def resolve(self, day: str, when: TimeOfDay, timezone: str | None = None) -> float:
        """The first time from `day`'s start that the clock in `timezone` shows `when`."""
        start = self.start_of(day)
        if timezone is None or timezone == self.timezone:
            zone, opens = self.zone, self.new_day.seconds
        else:
            zone = ZoneInfo(timezone)
            wall = datetime.fromtimestamp(start, zone)
            day, opens = wall.date().isoformat(), wall.hour * 3600 + wall.minute * 60 + wall.second
        later = when.days + (when.seconds < opens)
        # The day can begin in the second pass of another zone's repeated hour.
        return max(start, _instant(zone, add_days(day, later), when.seconds))


def next_cron(expression: str, timezone: str, after: float) -> float | None:
    """The first fire that is strictly later than `after`."""
    horizon = after + _CRON_SEARCH_DAYS * DAY_SECONDS
    return next(cron_fires(expression, timezone, after, horizon), None)


def cron_fires(expression: str, timezone: str, after: float, before: float) -> Iterator[float]:
    """The fires strictly between two instants, in order."""
    cron, zone = parse_cron(expression), ZoneInfo(timezone)
    day = datetime.fromtimestamp(after, zone).date()
    last_day = datetime.fromtimestamp(before, zone).date()
    while day <= last_day:
        if cron.fires_on(day):
            base, offsets = _fires_of(cron, zone, day)
            for place in range(bisect_right(offsets, after - base), len(offsets)):
                after = base + offsets[place]
                if after >= before:
                    return
                yield after
        day += ONE_DAY


def _fires_of(cron: Cron, zone: ZoneInfo, day: date) -> tuple[float, Sequence[float]]:
    """One date's fires, as offsets from an instant, so that a plain date builds no list."""
    midnight = plain_midnight(zone, day)
    if midnight is not None:
        return midnight, cron.seconds
    return 0.0, _fires_across_change(cron.seconds, cron.elapsed, zone, day)


@lru_cache(maxsize=4096)
def plain_midnight(zone: ZoneInfo, day: date) -> float | None:
    """When a date begins, unless the clocks change during it."""
    start, start_again = _readings(zone, day, 0)
    end, end_again = _readings(zone, day, DAY_SECONDS)
    plain = start == start_again and end == end_again == start + DAY_SECONDS
    return start if plain else None


@lru_cache(maxsize=256)
def _fires_across_change(
    times: tuple[int, ...], elapsed: bool, zone: ZoneInfo, day: date
) -> list[float]:
    if not elapsed:
        return sorted({_instant(zone, day.isoformat(), seconds) for seconds in times})
    readings = (_readings(zone, day, seconds) for seconds in times)
    return sorted({fire for pair in readings if pair[0] <= pair[1] for fire in pair})


@lru_cache(maxsize=16_384)
def _instant(zone: ZoneInfo, day: str, seconds: int) -> float:
    on = date.fromisoformat(day)
    if (midnight := plain_midnight(zone, on)) is not None:
        return midnight + seconds
    old, new = _readings(zone, on, seconds)
    if old <= new:
        return old
    offset = datetime.fromtimestamp(old, zone).utcoffset()
    return new + bisect_left(
        range(int(new), int(old)),
        True,
        key=lambda instant: datetime.fromtimestamp(instant, zone).utcoffset() == offset,
    )


def _readings(zone: ZoneInfo, day: date, seconds: int) -> tuple[float, float]:
    """A wall time by the old and the new offset: rising if it is repeated, falling in a gap."""
    wall = datetime.combine(day, time(), zone) + timedelta(seconds=seconds)
    return wall.timestamp(), wall.replace(fold=1).timestamp()
