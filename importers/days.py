"""Sets of days, and the sums that other schedulers do with them."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from ..plan.calendars import Calendars
from ..schema.definitions import Calendar, DayRule, Weekday
from .parts import Keys, UnconvertibleError

EVERY_DAY = DayRule()
_UNSET = asdict(EVERY_DAY)
_TOO_INTRICATE = "its days combine rules in a way that `schedule` and `except` cannot express"


class DaySet(NamedTuple):
    """The days that some rule names and no exception does. With no rule, there are none."""

    rules: tuple[DayRule, ...] = ()
    exceptions: tuple[DayRule, ...] = ()

    def union(self, other: DaySet) -> DaySet:
        if not other.rules or self == DAILY:
            return self
        if not self.rules or other == DAILY:
            return other
        if self.exceptions != other.exceptions:
            raise UnconvertibleError(_TOO_INTRICATE)
        return DaySet(merged(self.rules + other.rules), self.exceptions)

    def intersection(self, other: DaySet) -> DaySet:
        if self == other:
            return self
        rules = (_both(one, another) for one in self.rules for another in other.rules)
        return DaySet(merged(filter(None, rules)), merged(self.exceptions + other.exceptions))

    def without(self, other: DaySet) -> DaySet:
        if other.exceptions:
            raise UnconvertibleError(_TOO_INTRICATE)
        return DaySet(self.rules, merged(self.exceptions + other.rules))

    def within(self, first: date | None, last: date | None) -> DaySet:
        if first and last and last < first:
            return NEVER
        if not any(rule.rrule or rule.shift in ("next", "previous") for rule in self.rules):
            return self.intersection(only(first=first, last=last))
        # Inside such a rule, `from` would move its count, and a shift would pass it.
        before = (DayRule(last=first - timedelta(1)),) if first else ()
        after = (DayRule(first=last + timedelta(1)),) if last else ()
        return self.without(DaySet(before + after))

    def keys(self) -> Keys:
        return {"schedule": self.rules, "except": self.exceptions if self.rules else ()}

    def between(self, first: date, last: date, calendars: dict[str, Calendar]) -> list[date]:
        used = {rule.calendar for rule in self.rules + self.exceptions}
        known = Calendars({name: calendars[name] for name in used if name})
        days = known.days(self.rules, self.exceptions)
        span = (first + timedelta(n) for n in range((last - first).days + 1))
        return [day for day in span if days.holds(day)] if self.rules else []


NEVER = DaySet()
DAILY = DaySet((EVERY_DAY,))


def coming_years() -> tuple[date, date]:
    """The span over which schedules are compared: this year and the next."""
    year = datetime.now(UTC).year
    return date(year, 1, 1), date(year + 1, 12, 31)


class DueDays:
    """The days of that span on which each schedule is due, as ordinals."""

    def __init__(self, calendars: dict[str, Calendar]) -> None:
        self._calendars = calendars
        self._known: dict[DaySet, frozenset[int]] = {}

    def __call__(self, days: DaySet) -> frozenset[int]:
        if days not in self._known:
            due = days.between(*coming_years(), self._calendars)
            self._known[days] = frozenset(map(date.toordinal, due))
        return self._known[days]


def only(**keys: Any) -> DaySet:
    return DaySet((DayRule(**keys),))


def on_dates(dates: Iterable[date]) -> DaySet:
    chosen = tuple(sorted(set(dates)))
    return only(dates=chosen) if chosen else NEVER


def calendar_of(dates: Iterable[date], description: str = "") -> Calendar:
    """A calendar whose workdays are just these dates."""
    chosen = tuple(sorted(set(dates)))
    if not chosen:
        raise UnconvertibleError("it has no dates")
    return Calendar(weekend=tuple(range(7)), open=chosen, description=description)


def merged(rules: Iterable[DayRule]) -> tuple[DayRule, ...]:
    """The same days in fewer rules."""
    kept = list(dict.fromkeys(rules))
    if EVERY_DAY in kept:
        return (EVERY_DAY,)
    for key in ("weekdays", "days", "workdays", "dates"):
        groups: dict[object, DayRule] = {}
        for rule in kept:
            values = getattr(rule, key)
            group = (replace(rule, **{key: ()}),) if values and values != "all" else rule
            if group in groups:
                both = dict.fromkeys(getattr(groups[group], key) + values)
                rule = replace(rule, **{key: tuple(both)})
            groups[group] = rule
        kept = list(groups.values())
    return tuple(map(_whole_weeks, kept))


def _whole_weeks(rule: DayRule) -> DayRule:
    """The first to the fifth Thursday are every Thursday."""
    chosen = set(rule.weekdays)
    for day in {each.day for each in chosen}:
        if Weekday(day) in chosen or all(Weekday(day, n) in chosen for n in range(1, 6)):
            chosen = {each for each in chosen if each.day != day} | {Weekday(day)}
    return replace(rule, weekdays=tuple(sorted(chosen, key=lambda each: (each.day, each.nth))))


def _both(one: DayRule, other: DayRule) -> DayRule | None:
    if EVERY_DAY in (one, other):
        return other if one == EVERY_DAY else one
    # A shift acts after the other keys, so it would carry days past them.
    if {one.shift, other.shift} & {"next", "previous"}:
        raise UnconvertibleError(_TOO_INTRICATE)
    keys = asdict(one)
    for key, theirs in asdict(other).items():
        ours = keys[key]
        if theirs in (ours, _UNSET[key]):
            continue
        if ours in (_UNSET[key], "all") or theirs == "all":
            keys[key] = ours if theirs == "all" and ours else theirs
        elif key in ("first", "last"):
            keys[key] = (max if key == "first" else min)(ours, theirs)
        elif isinstance(ours, tuple) and len({_counting(each) for each in ours + theirs}) == 1:
            if not (common := tuple(each for each in ours if each in theirs)):
                return None
            keys[key] = common
        else:
            raise UnconvertibleError(_TOO_INTRICATE)
    if keys["first"] and keys["last"] and keys["last"] < keys["first"]:
        return None
    return DayRule(**keys)


def _counting(value: object) -> int:
    """Values that count from different ends of the month can be the same day."""
    number = value.nth if isinstance(value, Weekday) else value if isinstance(value, int) else 0
    return (number > 0) - (number < 0)
