"""Five-field Vixie cron: which dates and wall times an expression names."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from .errors import InvalidError
from .problems import suggest

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

_FIELDS = {
    "minute": "0-59",
    "hour": "0-23",
    "day of the month": "1-31",
    "month": "1-12 or jan-dec",
    "day of the week": "0-7 or sun-sat (Sunday is 0 and 7)",
}
# cronsim also takes L, W, # and "5/10", to which Vixie cron gives no meaning.
_VALUE = r"(?:[0-9]{1,4}|[A-Za-z]{3})"
_TERM = re.compile(rf"{_VALUE}|(?:\*|{_VALUE}-{_VALUE})(?:/[0-9]{{1,4}})?")
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)


class Cron(NamedTuple):
    seconds: tuple[int, ...]  # since midnight on the wall clock, in order
    months: frozenset[int]
    matches_day: Callable[[date], bool]
    elapsed: bool  # its hours are `*`, so daylight saving neither adds nor removes a pause

    def fires_on(self, day: date) -> bool:
        return day.month in self.months and self.matches_day(day)


def cron_problem(text: str) -> str | None:
    try:
        parse_cron(text)
    except InvalidError as error:
        return str(error)
    return None


@lru_cache(maxsize=4096)
def parse_cron(text: str) -> Cron:
    fields = _fields(text.strip())
    try:
        parsed = CronSim(" ".join(fields), _ANY_TIME)
    except CronSimError:
        raise InvalidError(_mistake(fields)) from None
    seconds = sorted(
        hour * 3600 + minute * 60 for hour in parsed.hours for minute in parsed.minutes
    )
    elapsed = fields[1].startswith("*")
    return Cron(tuple(seconds), frozenset(parsed.months), parsed.match_day, elapsed)


def _fields(text: str) -> list[str]:
    if text.startswith("@") and text not in NICKNAMES:
        raise InvalidError(f"cron has no schedule {text!r}; {suggest(text, NICKNAMES)}")
    fields = NICKNAMES.get(text, text).split()
    if len(fields) != len(_FIELDS):
        raise InvalidError(f"cron needs five fields ({', '.join(_FIELDS)}), not {len(fields)}")
    if not all(map(_well_formed, fields)):
        raise InvalidError(_mistake(fields))
    return fields


def _well_formed(field: str) -> bool:
    return all(map(_TERM.fullmatch, field.split(",")))


def _mistake(fields: list[str]) -> str:
    """Name the field at fault, by trying each alone."""
    for place, (name, allowed) in enumerate(_FIELDS.items()):
        field = fields[place]
        if not (_well_formed(field) and _parses(["*"] * place + [field] + ["*"] * (4 - place))):
            return (
                f"cron's {name} cannot be {field!r}; use {allowed}, "
                "as a list (1,5), a rising range (1-5) or with a step (*/2, 1-5/2)"
            )
    return f"cron would never fire: month {fields[3]} has no day {fields[2]}"


def _parses(fields: list[str]) -> bool:
    try:
        CronSim(" ".join(fields), _ANY_TIME)
    except CronSimError:
        return False
    return True
