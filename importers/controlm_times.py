"""When in its day a Control-M job starts, and how it repeats."""

import re

from ..schema.definitions import DAY_SECONDS
from ..schema.scalars import show_duration
from .clock import Clock, earliest, latest, not_before, seconds_of
from .controlm_items import Item
from .controlm_variables import Variables
from .controlm_work import watch_file
from .draft import DraftJob
from .parts import Part, UnconvertibleError

_LIMIT_FROM_AT = "the time limit of its watch counts from `at`"


def time_window(items: list[Item], clock: Clock) -> tuple[int | None, int | None]:
    at = until = None
    for item in items:
        first = None
        if item["TIMEFROM"]:
            first = clock.offset(seconds_of(item["TIMEFROM"]), item.number("FROM_DAYSOFFSET"))
        if item["TIMETO"] not in ("", ">"):
            last = clock.offset(seconds_of(item["TIMETO"]), item.number("TO_DAYSOFFSET"))
            until = earliest(until, not_before(last or DAY_SECONDS, first))
        at = latest(at, first)
    return at, until


def watch_window(
    job: DraftJob, variables: Variables, clock: Clock, at: int | None, until: int | None
) -> tuple[int | None, int | None]:
    start, stop, minutes = watch_file(job, variables)
    if start:
        at = latest(at, clock.offset(seconds_of(start)))
    if stop:
        until = earliest(until, not_before(clock.offset(seconds_of(stop)), at))
    elif minutes and at is not None:
        until = at + minutes * 60
        job.note(_LIMIT_FROM_AT)
    elif minutes:
        job.gap(f"its watch gave up after {minutes} minutes; with no `until`, it goes on waiting")
    return at, until


def check_watch(job: DraftJob) -> None:
    """Once its waits are known: a watch that waits for something else began later than `at`."""
    waits = ("after", "after_any", "wait_for", "wait_for_any", "confirm")
    if _LIMIT_FROM_AT in job.notes and any(map(job.keys.get, waits)):
        job.notes.remove(_LIMIT_FROM_AT)
        job.gap(f"{_LIMIT_FROM_AT}, not from the end of its other waits")


def interval_seconds(interval: str) -> int:
    if not (match := re.fullmatch(r"\+?([0-9]{1,6}) *([MHD]?)[A-Z]*", interval.strip().upper())):
        raise UnconvertibleError(f"the interval {interval}")
    return int(match[1]) * {"H": 3600, "D": DAY_SECONDS}.get(match[2], 60)


def cycle_times(item: Item) -> list[int]:
    return sorted({seconds_of(each) for each in item["CYCLIC_TIMES_SEQUENCE"].split(",")})


def cycle_interval(item: Item, part: Part) -> str:
    varies = item.word("CYCLIC_TYPE") in ("V", "INTERVALSEQUENCE")
    text = item["CYCLIC_INTERVAL_SEQUENCE"] if varies else item["INTERVAL"] or "0"
    intervals = set(map(interval_seconds, text.split(",")))
    if len(intervals) > 1 or max(intervals) > DAY_SECONDS:
        raise UnconvertibleError(f"its cycles come after {text}")
    if not (seconds := intervals.pop()):
        part.gap("it started again as soon as it ended; choose an interval for `every`")
    elif item.word("IND_CYCLIC").startswith("E"):
        part.gap("its interval ran from the end of a cycle; `every` counts from the start")
    return show_duration(seconds or 60)


def repeat(job: DraftJob, item: Item, clock: Clock) -> None:
    if not item.flag("CYCLIC"):
        return
    if item.word("CYCLIC_TYPE").startswith("S"):
        times = cycle_times(item)
        hours, minutes = (
            sorted({t // 3600 % 24 for t in times}),
            sorted({t // 60 % 60 for t in times}),
        )
        if len(hours) * len(minutes) != len(times):
            listed = ", ".join(clock.text(clock.offset(each)) for each in times)
            raise UnconvertibleError(
                f"no cron line starts it at just {listed}; use a stream's `starts`"
            )
        job.keys["cron"] = f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"
        return
    job.keys["every"] = cycle_interval(item, job)
    if limit := item.number("MAXRERUN"):
        raise UnconvertibleError(f"it stops after {limit} reruns; give it an `until` instead")
