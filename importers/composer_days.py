"""The days that composer's run cycles name."""

import re
from collections.abc import Callable
from datetime import date, timedelta
from functools import reduce

from msgspec.structs import replace

from ..plan.calendars import Workdays
from ..schema.definitions import Calendar, DayRule, Weekday
from ..schema.rrules import ever_matches, parse_rrule
from .composer_syntax import Database, Entry
from .days import DAILY, NEVER, DaySet, calendar_of, on_dates, only
from .draft import Draft
from .parts import Part, UnconvertibleError

_WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_SHIFTS = {"FDIGNORE": "skip", "FDNEXT": "next", "FDPREV": "previous"}
_HOLIDAYS = "HOLIDAYS"


class Cycles:
    """One stream's."""

    def __init__(self, stream: Entry, database: Database, draft: Draft, part: Part) -> None:
        self._stream, self._database, self._draft, self._part = stream, database, draft, part

    def days(self, cycle: Entry, depth: int = 0) -> DaySet:
        self._part.gap(*(f"{key} in a run cycle" for key in cycle.unknown))
        if cycle["JOINT"] == "AND" or cycle["VARTABLE"]:
            raise UnconvertibleError(f"the subset or variable table of run cycle {cycle.name}")
        listed = on_dates(each for each in cycle.all("DAYS") if isinstance(each, date))
        named = (self._named(cycle, e, depth) for e in cycle.all("DAYS") if isinstance(e, tuple))
        days = reduce(DaySet.union, named, listed)
        if cycle["FREE"]:
            days = self._shifted(days, _SHIFTS[cycle["FREE"]])
        return valid(cycle, days)

    def _named(self, cycle: Entry, named: tuple[str, str, int, str], depth: int) -> DaySet:
        kind, text, n, unit = named
        key = text.upper()
        if kind == "rule":
            return self._rule(key, cycle["VALIDFROM"] or self._stream["VALIDFROM"])
        if kind == "group":
            return self._group(text, n, depth)
        words: dict[str, Callable[[], DaySet]] = {
            "REQUEST": lambda: NEVER,
            "EVERYDAY": lambda: DAILY,
            "WEEKDAYS": lambda: only(weekdays=tuple(map(Weekday, range(5)))),
            "WORKDAYS": self._workdays,
            "FREEDAYS": lambda: DAILY.without(self._workdays()),
        }
        days = words.get(key)
        if key in _WEEKDAYS or days:
            if n:
                raise UnconvertibleError(f"an offset from {text}")
            return days() if days else only(weekdays=(Weekday(_WEEKDAYS.index(key)),))
        if not (entry := self._database.calendars.get(key)):
            return only(workdays="all", calendar=self._draft.missing_calendar(key, self._part))
        dates = entry.all("DATES")
        if not dates or (cycle["FREE"] and not n):
            return on_dates(dates)
        if not n:
            calendar = calendar_of(dates, entry["DESCRIPTION"] or "")
            return only(workdays="all", calendar=self._draft.calendar(entry.name, calendar, key))
        if unit == "DAY":
            return on_dates(day + timedelta(n) for day in dates)
        name = self._free_days() if unit == "WORKDAY" else None
        workdays = Workdays(self._draft.calendars[name] if name else Calendar())
        return on_dates(filter(None, (workdays.step(day, n) for day in dates)))

    def _group(self, name: str, offset: int, depth: int) -> DaySet:
        group = self._database.blocks["RUNCYCLEGROUP"].get(name.upper())
        if not group:
            raise UnconvertibleError(f"run cycle group {name} is not in the export")
        cycles = group.all("ON") + group.all("EXCEPT")
        timed = any(each[key] for each in (group, *cycles) for key in ("AT", "UNTIL", "SCHEDTIME"))
        if offset or depth or timed or group["FREEDAYS"]:
            raise UnconvertibleError(f"the times, free days or offset of run cycle group {name}")
        days = reduce(DaySet.union, (self.days(each, 1) for each in group.all("ON")), NEVER)
        return reduce(DaySet.without, (self.days(each, 1) for each in group.all("EXCEPT")), days)

    def _workdays(self) -> DaySet:
        return only(workdays="all", calendar=self._free_days())

    def _free_days(self) -> str | None:
        """Our calendar whose workdays are the stream's."""
        stream, calendars = self._stream, self._database.calendars
        key = (stream["FREEDAYS"] or _HOLIDAYS).upper()
        if key not in calendars:
            # A site need not have this one, which shows only if its calendars were exported.
            return (
                None
                if key == _HOLIDAYS and calendars
                else self._draft.missing_calendar(key, self._part)
            )
        weekend = tuple(day for day, option in ((5, "-SA"), (6, "-SU")) if not stream[option])
        closed = tuple(sorted(set(calendars[key].all("DATES"))))
        calendar = Calendar(weekend=weekend, closed=closed)
        return self._draft.calendar(f"{calendars[key].name}-workdays", calendar, (key, weekend))

    def _shifted(self, days: DaySet, shift: str) -> DaySet:
        calendar = self._free_days()
        if days.exceptions or any(rule.calendar not in (None, calendar) for rule in days.rules):
            raise UnconvertibleError("a rule for free days, on days that another calendar names")
        return DaySet(tuple(replace(rule, calendar=calendar, shift=shift) for rule in days.rules))

    def _rule(self, text: str, first: date | None) -> DaySet:
        given = [part.strip() for part in text.split(";") if part.strip()]
        plain = [part for part in given if part not in ("BYWORKDAY", "BYFREEDAY", "INTERVAL=1")]
        try:
            rule = parse_rrule(";".join(plain))
        except ValueError as error:
            raise UnconvertibleError(f"the rule {text}: {error}") from None
        parts = dict(part.split("=") for part in rule.split(";"))
        if len(set(given) & {"BYWORKDAY", "BYFREEDAY"}):
            if parts != {"FREQ": "DAILY"}:
                raise UnconvertibleError(f"the rule {text} counts in workdays or free days")
            return self._workdays() if "BYWORKDAY" in given else DAILY.without(self._workdays())
        if simple := _simple(parts):
            return DaySet((simple,))
        if not first and (
            parts.keys() & {"INTERVAL", "COUNT"} or not re.search("BY(?!MONTH=)", rule)
        ):
            raise UnconvertibleError(f"the rule {text} has no VALIDFROM to count from")
        first = first or date(2000, 1, 1)
        return only(rrule=rule, first=first) if ever_matches(rule, first) else NEVER


def _simple(parts: dict[str, str]) -> DayRule | None:
    """The same in plainer keys, if there are such."""
    frequency, others = parts["FREQ"], parts.keys() - {"FREQ"}
    if frequency == "DAILY" and not others:
        return DayRule()
    if frequency == "MONTHLY" and others == {"BYMONTHDAY"}:
        return DayRule(days=tuple(map(int, parts["BYMONTHDAY"].split(","))))
    if frequency != "YEARLY" and others == {"BYDAY"}:
        days = parts["BYDAY"].split(",")
        return DayRule(
            weekdays=tuple(Weekday(_WEEKDAYS.index(d[-2:]), int(d[:-2] or 0)) for d in days)
        )
    return None


def valid(entry: Entry, days: DaySet) -> DaySet:
    first, end = entry["VALIDFROM"], entry["VALIDTO"]
    if first and all(rule.first == first and not rule.shift for rule in days.rules):
        first = None
    return days.within(first, end and end - timedelta(1)) if first or end else days
