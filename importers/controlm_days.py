"""The days on which Control-M orders a job or a folder."""

import re
from calendar import isleap
from collections.abc import Iterator
from datetime import date, timedelta
from functools import reduce

from msgspec.structs import replace

from ..plan.calendars import Workdays
from ..schema.definitions import DayRule, Weekday
from .controlm_items import MONTHS, UNKNOWN, Item, whole_number
from .days import DAILY, NEVER, DaySet, calendar_of, coming_years, merged, on_dates, only
from .draft import Draft
from .parts import Part, UnconvertibleError

ATTRIBUTES = (
    *("DAYS", "WEEKDAYS", "DAYSCAL", "WEEKSCAL", "DATE", "DAYS_AND_OR", "CONFCAL", "SHIFT"),
    *("SHIFTNUM", "ACTIVE_FROM", "ACTIVE_TILL", "INACTIVE", *MONTHS),
)
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_TERM = re.compile(r"([-+<>]?)([DL]?)([0-9]{1,2})(?:W([1-5]))?")
_SHIFTS = {
    spelling: shift
    for shift, spellings in {
        "skip": ("", "IGNOREJOB", "DONOTORDER", "DONOTRUN"),
        "next": ("NEXTDAY", "ORDERONNEXTCONFIRMEDDAY", "RUNONNEXTCONFIRMEDDAY", ">"),
        "previous": ("PREVDAY", "ORDERONPREVIOUSCONFIRMEDDAY", "RUNONPREVIOUSCONFIRMEDDAY", "<"),
        "anyway": ("NOCONFCAL", "ORDERANYWAY", "RUNANYWAY", "@"),
    }.items()
    for spelling in spellings
}


class Schedules:
    def __init__(self, draft: Draft, items: list[Item]) -> None:
        self._draft = draft
        self._calendars = {item["NAME"]: item for item in items if item.tag == "CALENDAR"}
        self._rules = {item["NAME"]: item for item in items if item.tag == "RULE_BASED_CALENDAR"}
        self._names: dict[str, str] = {}
        self._known: dict[tuple[str | None, ...], tuple[DaySet | None, list[str]]] = {}

    def days(self, item: Item, folders: list[Item], parent: DaySet | None, part: Part) -> DaySet:
        """`parent` is the days of the smart folder that it is in."""
        own = self._own(item, part)
        included: list[DaySet] = []
        excluded: list[DaySet] = []
        for each in item.each("RULE_BASED_CALENDAR", "RULE_BASED_CALENDARS"):
            if each.flag("ONLY_DEFINES"):
                continue
            name = each["NAME"].removeprefix("!")
            days = (parent or DAILY) if name == "*" else self._named(name, [*folders, item], part)
            (excluded if name != each["NAME"] else included).append(days)
        if own is None and not included:
            # An export spells out the months even of a job that is never ordered.
            inherits = parent and not any(map(item.attributes.get, MONTHS))
            own = parent if inherits else NEVER
        if included:
            named = reduce(DaySet.union, included)
            both = item.word("RULE_BASED_CALENDAR_RELATIONSHIP").startswith("A")
            own = named if own is None else own.intersection(named) if both else own.union(named)
        return _active(item, reduce(DaySet.without, excluded, own or NEVER))

    def _named(self, name: str, holders: list[Item], part: Part) -> DaySet:
        nearest = (each for holder in reversed(holders) for each in holder.children)
        # One that has only a name refers to the server's.
        defined = (each for each in nearest if each.tag == "RULE_BASED_CALENDAR")
        found = (e for e in defined if e["NAME"].removeprefix("!") == name and self._own(e, Part()))
        if rule := next(found, None) or self._rules.get(name):
            part.gap(*(each["WHAT"] for each in rule.each(UNKNOWN)))
            return _active(rule, self._own(rule, part) or NEVER)
        return only(workdays="all", calendar=self._calendar(name, part))

    def _own(self, item: Item, part: Part) -> DaySet | None:
        key = tuple(map(item.attributes.get, ATTRIBUTES))
        if key not in self._known:
            found, days = Part(), None
            with found.trying():
                days = self._work_out(item, found)
            self._known[key] = (days or DAILY) if found.gaps else days, found.gaps
        days, gaps = self._known[key]
        if gaps:
            part.gap(*gaps)
        return days

    def _work_out(self, item: Item, part: Part) -> DaySet | None:
        if item["DATE"]:
            return self._confirmed(item, _each_year(item.word("DATE")), part)
        monthly, not_monthly = self._field(item, "DAYS", "DAYSCAL", part)
        weekly, not_weekly = self._field(item, "WEEKDAYS", "WEEKSCAL", part)
        if monthly and weekly:
            both = item.word("DAYS_AND_OR").startswith("A")
            days = monthly.intersection(weekly) if both else monthly.union(weekly)
        elif monthly or weekly or not_monthly or not_weekly:
            days = monthly or weekly or DAILY
        else:
            return None
        months = tuple(n for n, month in enumerate(MONTHS, 1) if item.flag(month))
        if len(months) < 12 and any(map(item.attributes.get, MONTHS)):
            rules = tuple(replace(rule, months=months) for rule in days.rules)
            days = DaySet(rules if months else ())
        return self._confirmed(item, DaySet(days.rules, merged(not_monthly + not_weekly)), part)

    def _field(
        self, item: Item, key: str, calendar_key: str, part: Part
    ) -> tuple[DaySet | None, list[DayRule]]:
        """The days that DAYS or WEEKDAYS names, if it says anything, and those that it negates."""
        original = item["CONFCAL"] if item[calendar_key] == "*" else item[calendar_key]
        calendar = self._calendar(original, part) if original else None
        everything = DayRule(workdays="all", calendar=calendar) if calendar else DayRule()
        chosen: list[DayRule] = []
        added: list[DayRule] = []
        negated: list[DayRule] = []
        terms = list(_terms(item.word(key)))
        if terms == ["NONE"] and not calendar:
            return NEVER, []
        for term in terms:
            if term == "ALL":
                chosen.append(everything)
            elif term != "NONE":
                sign, rule = _rule(key, term, calendar)
                (negated if sign == "-" else added if sign == "+" else chosen).append(rule)
        if calendar and not chosen:
            chosen = [everything]
        if negated and any(rule.shift in ("next", "previous") for rule in chosen):
            raise UnconvertibleError(f"{key} {item[key]} shifts past negated days")
        return DaySet(merged(chosen + added)) if chosen or added else None, negated

    def _confirmed(self, item: Item, days: DaySet, part: Part) -> DaySet:
        if not item["CONFCAL"]:
            return days
        shift = _SHIFTS.get(re.sub(r"[ _]", "", item.word("SHIFT")))
        if shift is None:
            raise UnconvertibleError(f"SHIFT {item['SHIFT']}")
        calendar, steps = self._calendar(item["CONFCAL"], part), item.number("SHIFTNUM")
        if shift == "anyway" and not steps:
            return days
        plain = all(rule.calendar in (None, calendar) and not rule.shift for rule in days.rules)
        if plain and not steps and (shift == "skip" or not days.exceptions):
            rules = (replace(rule, calendar=calendar, shift=shift) for rule in days.rules)
            return DaySet(tuple(rules), days.exceptions)
        if part.gaps:
            return days
        # No rule says this. The calendar is a list of dates, so the answer is one too.
        workdays, dates = Workdays(self._draft.calendars[calendar]), []
        listed = self._draft.calendars[calendar].open
        first = max(
            listed[0].replace(month=1, day=1),
            min(coming_years()[0], listed[-1]).replace(month=1, day=1),
        )
        for day in days.between(first, listed[-1].replace(month=12, day=31), self._draft.calendars):
            moved: date | None = day
            if day not in workdays and shift != "anyway":
                moved = (
                    None if shift == "skip" else workdays.step(day, 1 if shift == "next" else -1)
                )
            dates.append(workdays.step(moved, steps) if moved and steps else moved)
        self._draft.note(f"days shifted by {item['CONFCAL']} are listed as dates, to its last year")
        return on_dates(filter(None, dates))

    def _calendar(self, original: str, part: Part) -> str:
        if original not in self._calendars:
            return self._draft.missing_calendar(original, part)
        if original not in self._names:
            item = self._calendars[original]
            try:
                if item.word("TYPE") not in ("", "REGULAR"):
                    raise UnconvertibleError(f"it is {item['TYPE'].lower()}")
                calendar = calendar_of(day for year in item.each("YEAR") for day in _year(year))
            except (UnconvertibleError, ValueError, OverflowError) as error:
                raise UnconvertibleError(f"calendar {original}: {error}") from None
            self._names[original] = self._draft.calendar(original, calendar)
        return self._names[original]


def _year(item: Item) -> Iterator[date]:
    year, marks = item.number("NAME"), "".join(item.word("DAYS").split())
    if len(marks) == 12 * 31:
        yield from (date(year, n // 31 + 1, n % 31 + 1) for n, m in enumerate(marks) if m == "Y")
    elif marks:
        if not 365 + isleap(year) <= len(marks) <= 366:
            raise UnconvertibleError(f"{year} has {len(marks)} days")
        days = (date(year, 1, 1) + timedelta(n) for n, mark in enumerate(marks) if mark == "Y")
        yield from (day for day in days if day.year == year)
    for month, name in enumerate(MONTHS, 1):
        yield from (date(year, month, whole_number(day, name)) for day in _terms(item[name]))


def _terms(text: str) -> Iterator[str]:
    for n, name in enumerate(_WEEKDAYS):
        text = text.replace(name, str(n))
    for term in filter(None, text.replace(" ", "").split(",")):
        if (span := re.fullmatch(r"([0-9]{1,2})-([0-9]{1,2})", term)) and int(span[1]) <= int(
            span[2]
        ):
            yield from map(str, range(int(span[1]), int(span[2]) + 1))
        else:
            yield term


def _rule(key: str, term: str, calendar: str | None) -> tuple[str, DayRule]:
    unknown = UnconvertibleError(f"{term} in {key}")
    if not (match := _TERM.fullmatch(term)):
        raise unknown
    sign, letter, n, week = match[1], match[2], int(match[3]), match[4]
    if key == "WEEKDAYS":
        # Counting workdays within a week needs the site's first day of the week.
        if n > 7 or letter != ("D" if week else "") or (week and calendar):
            raise unknown
        rule = DayRule(weekdays=(Weekday((n - 1) % 7, int(week or 0)),))
    elif week or not 1 <= n <= 31 or (letter and sign in ("<", ">")):
        raise unknown
    elif letter and calendar:
        return sign, DayRule(workdays=(-n if letter == "L" else n,), calendar=calendar)
    else:
        rule = DayRule(days=(-n if letter == "L" else n,))
    if calendar and sign not in ("+", "-"):
        rule = replace(
            rule, calendar=calendar, shift={">": "next", "<": "previous"}.get(sign, "skip")
        )
    return sign, rule


def _each_year(text: str) -> DaySet:
    digits = re.sub(r"[, ]", "", text)
    if not re.fullmatch(r"(?:(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01]))+", digits):
        raise UnconvertibleError(f"the dates {text} are not written MMDD")
    pairs = re.findall(r"(..)(..)", digits)
    return DaySet(merged(DayRule(months=(int(month),), days=(int(day),)) for month, day in pairs))


def _active(item: Item, days: DaySet) -> DaySet:
    if not (item["ACTIVE_FROM"] or item["ACTIVE_TILL"]):
        return days
    try:
        first, last = (
            date.fromisoformat(item[key]) if item[key] else None
            for key in ("ACTIVE_FROM", "ACTIVE_TILL")
        )
        if item.flag("INACTIVE"):
            return days.without(only(first=first, last=last))
        if first and last and last < first:  # the XML's way to say "not between these"
            return days.without(only(first=last + timedelta(1), last=first - timedelta(1)))
        return days.within(first, last)
    except ValueError, OverflowError:
        raise UnconvertibleError("its active period is not written YYYYMMDD") from None
