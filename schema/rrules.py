"""Which iCalendar recurrence rules can pick days."""

import re
from datetime import date, datetime, time
from functools import lru_cache

from .problems import quote, suggest
from .scalars import parse_date

EXAMPLE = "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO"
DAY = "(MO|TU|WE|TH|FR|SA|SU)"
FINER_THAN_A_DAY = re.compile("FREQ=(HOURLY|MINUTELY|SECONDLY)|BY(HOUR|MINUTE|SECOND)=")
# dateutil takes numbers out of range, and later matches nothing, fails or never returns.
LARGEST = {"BYMONTH": 12, "BYMONTHDAY": 31, "BYYEARDAY": 366, "BYWEEKNO": 53, "BYSETPOS": 366}
NUMBERS = "[+-]?[0-9]{1,3}(,[+-]?[0-9]{1,3})*"
PARTS = {
    "FREQ": ("DAILY|WEEKLY|MONTHLY|YEARLY", "DAILY, WEEKLY, MONTHLY or YEARLY"),
    "INTERVAL": ("0*[1-9][0-9]{0,3}", "a number from 1 to 9999"),
    "COUNT": ("0*[1-9][0-9]{0,5}", "a number from 1 to 999999"),
    "UNTIL": ("[0-9]{8}(T([01][0-9]|2[0-3])([0-5][0-9]){2}Z?)?", "a date such as 20271231"),
    "WKST": (DAY, "a day such as MO"),
    "BYDAY": (rf"(([+-]?[1-9][0-9]?)?{DAY}(,(?!$)|$))+", "days such as MO,FR or 2TU,-1FR"),
    **{name: (NUMBERS, f"numbers from 1 to {largest}") for name, largest in LARGEST.items()},
}


@lru_cache(maxsize=4096)
def parse_rrule(text: str) -> str:
    """The rule in capitals, with no prefix, and with UNTIL as a bare date."""
    rule = text.strip().upper().removeprefix("RRULE:").rstrip(";")
    if FINER_THAN_A_DAY.search(rule):
        raise ValueError("a rule picks whole days; for times use `starts`, `at` or `every`")
    if "DTSTART" in rule:
        raise ValueError("the rule is counted from `from`; move the date of DTSTART there")
    parts: dict[str, str] = {}
    for part in rule.split(";"):
        name, _, value = (each.strip() for each in part.partition("="))
        if name in parts:
            raise ValueError(f"{name} is repeated; remove one")
        parts[name] = _parse_part(name, value)
    if "FREQ" not in parts:
        raise ValueError(f"the rule has no FREQ; write it like {EXAMPLE}")
    _check_nth_days(parts)
    return ";".join(f"{name}={value}" for name, value in parts.items())


@lru_cache(maxsize=4096)
def ever_matches(rule: str, first: date) -> bool:
    """Leaving UNTIL aside. Looking for the next day of a rule that has none stalls for seconds."""
    from dateutil.rrule import rrulestr

    # dateutil searches up to the year 9999, and the calendar repeats every 400 years.
    start = first.replace(year=first.year + max(0, 9900 - first.year) // 400 * 400)
    endless = ";".join(part for part in rule.split(";") if not part.startswith("UNTIL="))
    try:
        return any(rrulestr(endless, dtstart=datetime.combine(start, time())))
    except ValueError:  # a week that runs into the year 10000
        return False


def _parse_part(name: str, value: str) -> str:
    if name not in PARTS:
        raise ValueError(f"{quote(name)} is no part of a rule; {suggest(name, PARTS)}")
    pattern, wanted = PARTS[name]
    if not re.fullmatch(pattern, value) or (name in LARGEST and not _in_range(name, value)):
        raise ValueError(f"{name} cannot be {quote(value)}; use {wanted}")
    if name == "UNTIL":
        parse_date(f"{value[:4]}-{value[4:6]}-{value[6:8]}")
        return value[:8]
    return value


def _in_range(name: str, value: str) -> bool:
    lowest = 1 if name == "BYMONTH" else -LARGEST[name]
    return all(
        number and lowest <= number <= LARGEST[name] for number in map(int, value.split(","))
    )


def _check_nth_days(parts: dict[str, str]) -> None:
    nth = max(map(int, re.findall("[0-9]+", parts.get("BYDAY", ""))), default=0)
    if nth and parts["FREQ"] in ("DAILY", "WEEKLY"):
        raise ValueError("a numbered BYDAY needs FREQ=MONTHLY or FREQ=YEARLY")
    weeks = 5 if parts["FREQ"] == "MONTHLY" or "BYMONTH" in parts else 53
    if nth > weeks:
        raise ValueError(f"BYDAY cannot count to {nth} here; use 1 to {weeks}")
