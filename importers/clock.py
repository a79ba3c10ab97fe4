"""Times of day as seconds from New Day, in which they can be compared."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from ..schema.definitions import DAY_SECONDS, TimeOfDay
from ..schema.scalars import show_time
from .parts import Keys, Part, UnconvertibleError


def seconds_of(hhmm: str) -> int:
    match = re.fullmatch(r"([01]?[0-9]|2[0-4]):?([0-5][0-9])(?:00)?", hhmm.strip().zfill(3))
    if not match:
        raise UnconvertibleError(f"{hhmm} is not a time of day")
    return int(match[1]) * 3600 + int(match[2]) * 60


class Clock:
    def __init__(self, new_day: TimeOfDay, site_zone: str | None, zone: str) -> None:
        """For a stream whose times are in `zone`, or with none in the site's."""
        self._opens = new_day.seconds
        if zone and site_zone:
            now = datetime.now(UTC)
            here, there = (
                now.astimezone(ZoneInfo(z)).replace(tzinfo=None) for z in (site_zone, zone)
            )
            self._opens = (self._opens + int((there - here).total_seconds())) % DAY_SECONDS

    def offset(self, seconds: int, days: int = 0) -> int:
        if seconds >= DAY_SECONDS and not self._opens:  # 2400 is the day's end
            days += 1
        return (seconds - self._opens) % DAY_SECONDS + days * DAY_SECONDS

    def text(self, offset: int) -> str:
        days, rest = divmod(offset, DAY_SECONDS)
        return show_time(TimeOfDay((rest + self._opens) % DAY_SECONDS, days))

    def window(self, at: int | None, until: int | None) -> Keys:
        times = {"at": at, "until": until}
        return {key: self.text(offset) for key, offset in times.items() if offset is not None}

    def set_window(self, job: Part, at: int | None, until: int | None) -> None:
        if at is None and until is None:
            return
        job.keys |= self.window(at, until)
        if "every" in job.keys and max(at or 0, (until or 1) - 1) >= DAY_SECONDS:
            job.gap("it repeats past New Day, where repeats end here; is --new-day right?")
        # A run must stay in the plan until its time comes.
        days = max(at or 0, (until or 1) - 1) // DAY_SECONDS
        job.keys["carry_days"] = max(job.keys.get("carry_days", 0), days)


def not_before(offset: int, start: int | None) -> int:
    """A window from 23:00 to 01:00 ends the next morning."""
    return offset + DAY_SECONDS if start is not None and offset < start else offset


def latest(*offsets: int | None) -> int | None:
    return max((each for each in offsets if each is not None), default=None)


def earliest(*offsets: int | None) -> int | None:
    return min((each for each in offsets if each is not None), default=None)
