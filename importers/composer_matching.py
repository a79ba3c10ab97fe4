"""Which instance of another stream a FOLLOWS means, and the `after` that waits for it.

Composer matches instances by their scheduled times, and daybreak by their days. So both are
worked out for each day of two years, and compared.
"""

from bisect import bisect_left, bisect_right
from functools import cache
from typing import NamedTuple

from ..schema.definitions import DAY_SECONDS
from .composer_syntax import Matching
from .days import DaySet, DueDays
from .parts import UnconvertibleError

_DIFFERENT = "`after` would not always pick the same instance"


class Slot(NamedTuple):
    """A run cycle: its days, and its scheduled time in seconds from the start of such a day."""

    days: DaySet
    time: int


type Slots = tuple[Slot, ...]


class Match(NamedTuple):
    links: tuple[tuple[int, str], ...]  # which of the target's streams, and `same` or `previous`
    always: bool  # there is an instance to follow on each of the follower's days


class Matcher:
    def __init__(self, due: DueDays) -> None:
        self._due = due
        self.match = cache(self._match)

    def _times(self, slots: Slots) -> dict[int, int]:
        times = {day: day * DAY_SECONDS + s.time for s in slots for day in self._due(s.days)}
        return dict(sorted(times.items()))

    def _match(
        self,
        follower: Slots,
        targets: tuple[Slots, ...],
        own: int | None,
        kind: str,
        first: int,
        last: int,
    ) -> Match:
        """`own` is the follower's place among the targets, if its stream follows itself."""
        times = [self._times(slots) for slots in targets]
        days = [list(each) for each in times]
        instances = sorted((t, n, day) for n, each in enumerate(times) for day, t in each.items())

        def resolved(n: int, mode: str, day: int) -> int | None:
            place = (bisect_right if mode == "same" else bisect_left)(days[n], day)
            return days[n][place - 1] if place else None

        links: dict[tuple[int, str], None] = {}
        latest: dict[int, int] = {}
        always = True
        for day, time in self._times(follower).items():
            start = time // DAY_SECONDS * DAY_SECONDS
            low, high = {
                "SAMEDAY": (start, start + DAY_SECONDS - 1),
                "PREVIOUS": (0, time),
                "RELATIVE": (time + first, time + last),
                "FROM": (start + first, start + last),
            }[kind]
            place = bisect_left(instances, (min(max(time + 1, low), high + 1),))
            near = [*instances[max(place - 2, 0) : place][::-1], *instances[place : place + 1]]
            found = next((i for i in near if low <= i[0] <= high and i[1:] != (own, day)), None)
            latest[day] = max(time, found[0] if found else 0)
            if found is None:
                always = always and kind == "PREVIOUS"
                continue
            modes = [m for m in ("same", "previous") if resolved(found[1], m, day) == found[2]]
            if not modes:
                raise UnconvertibleError(_DIFFERENT)
            links[found[1], modes[-1] if found[2] < day else "same"] = None
        # On a day when its target is not due, `same` and `previous` are one run.
        chosen = [(n, mode) for n, mode in links if mode == "same" or (n, "same") not in links]
        chosen += [
            link for link in links if link not in chosen and self._needed(link, latest, times)
        ]
        for n, mode in chosen:
            for day, limit in latest.items():
                if (other := resolved(n, mode, day)) and times[n][other] > limit:
                    raise UnconvertibleError(_DIFFERENT)
        return Match(tuple(chosen), always)

    @staticmethod
    def _needed(link: tuple[int, str], latest: dict[int, int], times: list[dict[int, int]]) -> bool:
        return any(times[link[0]].get(day, 0) > limit for day, limit in latest.items())


def bounds(matching: Matching, opens: int) -> tuple[str, int, int]:
    """Its kind, and its window in seconds. `opens` is New Day on the clock."""
    first, last = (each.seconds + each.days * DAY_SECONDS for each in matching[1:])
    shift = opens if matching.kind == "FROM" else 0
    return matching.kind, first - shift, last - shift
