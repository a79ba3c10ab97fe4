"""Which days are workdays, and which days a schedule names."""

from calendar import monthrange
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice, takewhile

from ..schema.definitions import Calendar, DayRule, Weekday
from ..schema.holidays import holidays_in
from .times import YEARS

# How far to look for a workday or a due day. Two leap days can be eight years apart.
SEARCH_DAYS = 10 * 366

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def days_from(day: date, direction: int) -> Iterator[date]:
    """The days after (1) or before (-1) `day`, as far as any search goes."""
    return (day + timedelta(direction * n) for n in range(1, SEARCH_DAYS + 1))


class Workdays:
    """One calendar."""

    def __init__(self, calendar: Calendar) -> None:
        self._calendar = calendar
        self._open = frozenset(calendar.open)
        self._closed = frozenset(calendar.closed)
        self._months: dict[tuple[int, int], list[int]] = {}

    def __contains__(self, day: date) -> bool:
        return day.day in self.of_month(day)

    def closure(self, day: date) -> str | None:
        """What makes `day` no workday: "Good Friday", "a Sunday" or "a closed day"."""
        if day in self._open:
            return None
        code = self._calendar.holidays
        if code and (holiday := holidays_in(code, day.year).get(day)):
            return holiday
        if day.weekday() in self._calendar.weekend:
            return f"a {WEEKDAYS[day.weekday()]}"
        return "a closed day" if day in self._closed else None

    def of_month(self, day: date) -> list[int]:
        """The numbers of the workdays in `day`'s month."""
        month = day.year, day.month
        if month not in self._months:
            numbers = range(1, monthrange(*month)[1] + 1)
            self._months[month] = [n for n in numbers if not self.closure(date(*month, n))]
        return self._months[month]

    def step(self, day: date, n: int) -> date | None:
        """The nth workday after `day`, or before it. The 0th is the latest that is not after it."""
        if n == 0:
            return day if day in self else self.step(day, -1)
        workdays = (other for other in days_from(day, 1 if n > 0 else -1) if other in self)
        return next(islice(workdays, abs(n) - 1, None), None)


class Recurrence:
    """An RRULE's dates, worked out only as far as they are asked for."""

    def __init__(self, text: str, first: date | None) -> None:
        from dateutil.rrule import rrulestr

        start = datetime.combine(first or date(YEARS[0], 1, 1), time())
        self._coming = iter(rrulestr(text, dtstart=start, ignoretz=True))
        self._dates: set[date] = set()
        self._reached = date.min

    def __contains__(self, day: date) -> bool:
        while self._reached < day:
            following = next(self._coming, None)
            self._reached = following.date() if following else date.max
            self._dates.add(self._reached)
        return day in self._dates


class RuleDays:
    """One rule. Its other keys choose days, and `shift` then moves those that are no workdays."""

    def __init__(self, rule: DayRule, workdays: Workdays) -> None:
        self.rule = rule
        self.workdays = workdays
        self._dates = frozenset(rule.dates)
        self._recurrence = Recurrence(rule.rrule, rule.first) if rule.rrule else None

    def __contains__(self, day: date) -> bool:
        shift = self.rule.shift
        if shift and day not in self.workdays:
            return False
        if not self.failing_key(day):
            return True
        if shift is None or shift == "skip":
            return False
        neighbours = days_from(day, -1 if shift == "next" else 1)
        closed = takewhile(lambda other: other not in self.workdays, neighbours)
        return not all(map(self.failing_key, closed))

    def failing_key(self, day: date) -> str | None:
        """The first key that does not hold for `day`, before any shift."""
        rule = self.rule
        if rule.first and day < rule.first:
            return "from"
        if rule.last and day > rule.last:
            return "to"
        if rule.months and day.month not in rule.months:
            return "months"
        if rule.dates and day not in self._dates:
            return "dates"
        if rule.days and not _is_among(day.day - 1, _month_length(day), rule.days):
            return "days"
        if rule.weekdays and not _is_weekday(day, rule.weekdays):
            return "weekdays"
        if rule.workdays and not self._is_chosen_workday(day):
            return "workdays"
        if self._recurrence and day not in self._recurrence:
            return "rrule"
        return None

    def _is_chosen_workday(self, day: date) -> bool:
        month, chosen = self.workdays.of_month(day), self.rule.workdays
        if day.day not in month:
            return False
        return isinstance(chosen, str) or _is_among(month.index(day.day), len(month), chosen)


def _month_length(day: date) -> int:
    return monthrange(day.year, day.month)[1]


def _is_among(index: int, length: int, chosen: tuple[int, ...]) -> bool:
    """`chosen` counts from 1 at the start and from -1 at the end."""
    return index + 1 in chosen or index - length in chosen


def _is_weekday(day: date, chosen: tuple[Weekday, ...]) -> bool:
    weekday = day.weekday()
    for each in chosen:
        if each.day == weekday and (each.nth == 0 or each.nth in _weeks_of(day)):
            return True
    return False


def _weeks_of(day: date) -> tuple[int, int]:
    """Which of its weekday `day` is in the month, from the start and from the end."""
    return (day.day + 6) // 7, (day.day - _month_length(day) - 1) // 7


class Days:
    """A schedule less its exceptions. With no rules it holds every day."""

    def __init__(self, rules: list[RuleDays], exceptions: list[RuleDays]) -> None:
        self.rules = rules
        self.exceptions = exceptions
        self._known: dict[str, bool] = {}

    def __contains__(self, day: str) -> bool:
        known = self._known.get(day)
        if known is None:
            known = self._known[day] = self.holds(date.fromisoformat(day))
        return known

    def holds(self, day: date) -> bool:
        """As `in`, but remembers nothing: for a search through years."""
        return self.names(day) and not _in_any(day, self.exceptions)

    def names(self, day: date) -> bool:
        """Whether the schedule names `day`, exceptions aside."""
        return not self.rules or _in_any(day, self.rules)


def _in_any(day: date, rules: list[RuleDays]) -> bool:
    return any(day in rule for rule in rules)


class Calendars:
    """A site's calendars. Equal schedules share one `Days`, and so what it has worked out."""

    def __init__(self, calendars: dict[str, Calendar]) -> None:
        self._workdays: dict[str | None, Workdays] = {None: Workdays(Calendar())}
        self._workdays.update((name, Workdays(each)) for name, each in calendars.items())
        self._days: dict[tuple[tuple[DayRule, ...], tuple[DayRule, ...]], Days] = {}

    def workdays(self, name: str | None) -> Workdays:
        """The named calendar, else Monday to Friday."""
        return self._workdays[name]

    def days(self, schedule: tuple[DayRule, ...], except_: tuple[DayRule, ...]) -> Days:
        key = schedule, except_
        if key not in self._days:
            self._days[key] = Days(self._rules(schedule), self._rules(except_))
        return self._days[key]

    def _rules(self, rules: tuple[DayRule, ...]) -> list[RuleDays]:
        return [RuleDays(rule, self.workdays(rule.calendar)) for rule in rules]
