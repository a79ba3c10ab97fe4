"""A composer job stream's instances, grouped by their times."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from ..schema.definitions import DAY_SECONDS
from .clock import Clock, not_before
from .composer_days import Cycles, valid
from .composer_matching import Slot
from .composer_syntax import Database, Entry
from .days import DAILY, DaySet, DueDays
from .draft import Draft, DraftJob, DraftStream, Link
from .parts import Part

TIMES = ("AT", "SCHEDTIME", "UNTIL", "DEADLINE", "EVERYENDTIME")


class Timing(NamedTuple):
    """In seconds from the start of the day."""

    at: int | None
    until: int | None
    on_until: str
    deadline: int | None
    every: int | None
    every_end: int | None


@dataclass(eq=False)
class Variant:
    """The instances of a job stream that have the same times. Each variant becomes a stream."""

    entry: Entry
    label: str
    timing: Timing
    slots: list[Slot]
    starts: list[int] = field(default_factory=list)
    stream: DraftStream = field(init=False)
    jobs: list[tuple[DraftJob, Entry]] = field(default_factory=list)
    done: dict[str, Link] = field(default_factory=dict)  # by each job's name in capitals
    cancelled: set[str] = field(default_factory=set)
    gate: DraftJob | None = None


def variants_of(
    entry: Entry, database: Database, draft: Draft, due: DueDays, clock: Clock, part: Part
) -> list[Variant]:
    cycles = Cycles(entry, database, draft, part)
    excepted = []
    for cycle in entry.all("EXCEPT"):
        with part.trying():
            excepted.append(cycles.days(cycle))
    variants: list[Variant] = []
    if entry["DRAFT"]:
        draft.note(f"{entry.name} is a draft, so it is manual")
    for n, cycle in enumerate([] if entry["DRAFT"] else entry.all("ON"), 1):
        days = DAILY  # so that its jobs show in the plan, where they wait to be mended
        with part.trying():
            days = valid(entry, reduce(_without, excepted, cycles.days(cycle)))
        if not days.rules:
            continue
        timing, time = timing_of(Entry("", "", entry.values | cycle.values), clock)
        for variant in variants:
            if variant.timing == timing and _joins(due, variant, Slot(days, time)):
                break
        else:
            variants.append(Variant(entry, cycle.name or str(n), timing, [Slot(days, time)]))
    return variants or [Variant(entry, "", timing_of(entry, clock)[0], [])]


def _joins(due: DueDays, variant: Variant, new: Slot) -> bool:
    """Two cycles on one day are two instances, unless their times are the same."""
    for slot in variant.slots:
        if slot.days.exceptions != new.days.exceptions:
            if slot.time == new.time and due(slot.days) & due(new.days):
                continue  # one instance; the stream's schedule then reports the difficulty
            return False
        if slot.time != new.time and due(slot.days) & due(new.days):
            return False
    variant.slots.append(new)
    return True


def _without(days: DaySet, other: DaySet) -> DaySet:
    if other.rules == DAILY.rules and other.exceptions:  # all but the free days are the workdays
        return days.intersection(DaySet(other.exceptions))
    return days.without(other)


def timing_of(entry: Entry, clock: Clock) -> tuple[Timing, int]:
    """With the scheduled time, by which instances are matched."""
    at, scheduled, until, deadline, end = (
        clock.offset(entry[key].seconds, max(entry[key].days, 0)) if entry[key] else None
        for key in TIMES
    )
    time = scheduled if scheduled is not None else at or 0
    if at is None and time >= DAY_SECONDS:  # it enters the plan on that day
        at = time // DAY_SECONDS * DAY_SECONDS
    until, deadline, end = (t if t is None else not_before(t, at) for t in (until, deadline, end))
    return Timing(at, until, (entry["ONUNTIL"] or "").upper(), deadline, entry["EVERY"], end), time


def as_starts(variants: list[Variant]) -> list[Variant]:
    """Instances that differ only in when they start are one stream."""
    groups: dict[object, list[Variant]] = defaultdict(list)
    for each in variants:
        days = tuple(slot.days for slot in each.slots)
        alone = each.timing.every or each.timing.at is None or each.timing.at >= DAY_SECONDS
        groups[each if alone else (days, each.timing._replace(at=None))].append(each)
    for first, *others in groups.values():
        first.starts = list({each.timing.at or 0 for each in (first, *others)}) if others else []
    return [group[0] for group in groups.values()]
