"""Single values as users write them. A parser raises ValueError with the fix in its message."""

import re
from datetime import date
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from .definitions import TimeOfDay, Weekday
from .problems import quote, suggest

MAX_NAME = 100
# Linux passes no longer argument or environment variable than 128 KiB.
MAX_TEXT_BYTES = 120_000
MAX_DURATION_DAYS = 3650

# These also go into the JSON Schema, so they keep to the syntax that JavaScript shares.
NAME = rf"[A-Za-z0-9_-]{{1,{MAX_NAME}}}"
VARIABLE = rf"[A-Za-z_][A-Za-z0-9_]{{0,{MAX_NAME - 1}}}"
INTEGER = r"[+-]?[0-9]{1,18}"
TIME = r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?(?: ?\+([0-9]{1,2}))?"
DATE = r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})"
DURATION_PART = r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?(ms|s|m|h|d) ?"
DURATION = rf"0|(?:{DURATION_PART}){{1,5}}"
NTH = r"#([+-]?[1-5])"

UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)

is_name = re.compile(NAME).fullmatch
_is_variable = re.compile(VARIABLE).fullmatch
_is_integer = re.compile(INTEGER).fullmatch


def parse_any_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("a NUL character cannot be passed on; remove it")
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"longer than {MAX_TEXT_BYTES:,} bytes; move the text into a file")
    return text


def parse_text(text: str) -> str:
    if not text.strip():
        raise ValueError("has no value; give one, or remove the key")
    return parse_any_text(text)


def parse_name(text: str) -> str:
    if is_name(text):
        return text
    if len(text) > MAX_NAME:
        raise ValueError(f"{quote(text)} is too long; a name has at most {MAX_NAME} characters")
    raise ValueError(f"{quote(text)} is not a name; use only the letters A to Z, digits, _ and -")


def parse_variable(text: str) -> str:
    if not _is_variable(text):
        raise ValueError(
            f"{quote(text)} cannot be an environment variable; use up to {MAX_NAME} letters, "
            "digits and _, with no digit first"
        )
    if text.startswith("DAYBREAK_"):
        raise ValueError(f"{quote(text)} starts with DAYBREAK_, which is reserved; rename it")
    return text


def parse_integer(text: str) -> int:
    if not _is_integer(text):
        raise ValueError(f"{quote(text)} is not a whole number; write digits only, such as 3")
    return int(text)


def parse_boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError(f"{quote(text)} is neither true nor false; write one of them")
    return BOOLEANS[text.lower()]


@lru_cache(maxsize=4096)
def parse_time(text: str) -> TimeOfDay:
    if not (match := re.fullmatch(TIME, text)):
        raise ValueError(
            f"{quote(text)} is not a time of day; write 00:00 to 23:59, "
            "as in 18:30, 18:30:15, or 02:00+1 for a day later"
        )
    hours, minutes, seconds, days = map(int, match.groups("0"))
    return TimeOfDay(hours * 3600 + minutes * 60 + seconds, days)


def show_time(time: TimeOfDay) -> str:
    minutes, seconds = divmod(time.seconds, 60)
    clock = f"{minutes // 60:02}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")
    return f"{clock}+{time.days}" if time.days else clock


@lru_cache(maxsize=4096)
def parse_duration(text: str) -> float:
    """Seconds."""
    if not re.fullmatch(DURATION, text):
        if re.fullmatch(r"[0-9.]{1,12}", text):
            raise ValueError(f"{text} has no unit; write {text}s, {text}m or {text}h")
        raise ValueError(f"{quote(text)} is not a duration; write 500ms, 90s, 15m, 1h30m or 2d")
    parts = re.findall(DURATION_PART, text)
    milliseconds = round(sum(float(number) * UNITS_MS[unit] for number, unit in parts))
    if milliseconds > MAX_DURATION_DAYS * UNITS_MS["d"]:
        raise ValueError(f"{quote(text)} is too long; use at most {MAX_DURATION_DAYS}d")
    return milliseconds / 1000


def show_duration(seconds: float) -> str:
    text, left = "", round(seconds * 1000)
    for unit, milliseconds in UNITS_MS.items():
        count, left = divmod(left, milliseconds)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def parse_date(text: str) -> date:
    if not (match := re.fullmatch(DATE, text)):
        raise ValueError(f"{quote(text)} is not a date; write year-month-day, as in 2027-03-01")
    try:
        return date(*map(int, match.groups()))
    except ValueError as error:
        raise ValueError(f"there is no date {text} ({error}); write year-month-day") from None


def parse_day_of_month(text: str) -> int:
    if not (_is_integer(text) and 1 <= abs(int(text)) <= 31):
        raise ValueError(
            f"{quote(text)} is not a day of the month; use 1 to 31, or -1 for the last"
        )
    return int(text)


def _position(text: str, names: tuple[str, ...], what: str) -> int:
    for position, name in enumerate(names):
        if len(text) >= 3 and name.startswith(text.lower()):
            return position
    fix = suggest(text if text.isalpha() else "", [name[:3] for name in names])
    raise ValueError(f"{quote(text)} is not a {what}; {fix}")


def parse_day_of_week(text: str) -> int:
    return _position(text, WEEKDAYS, "day of the week")


def show_day_of_week(day: int) -> str:
    return WEEKDAYS[day][:3]


def parse_weekday(text: str) -> Weekday:
    name, mark, nth = text.partition("#")
    day = parse_day_of_week(name)
    if mark and not re.fullmatch(NTH, mark + nth):
        raise ValueError(f"{quote(text)} is in no month; use #1 to #5, or #-1 for the last")
    return Weekday(day, int(nth or 0))


def show_weekday(weekday: Weekday) -> str:
    return show_day_of_week(weekday.day) + (f"#{weekday.nth}" if weekday.nth else "")


def parse_month(text: str) -> int:
    if _is_integer(text) and 1 <= int(text) <= len(MONTHS):
        return int(text)
    return _position(text, MONTHS, "month") + 1


def show_month(month: int) -> str:
    return MONTHS[month - 1][:3]


def parse_zone(text: str) -> str:
    if problem := _zone_problem(text):
        raise ValueError(problem)
    return text


@lru_cache(maxsize=1024)
def _zone_problem(text: str) -> str | None:
    try:
        ZoneInfo(text)
    except KeyError, ValueError, OSError:
        fix = suggest(text, sorted(available_timezones()), "use a name such as Europe/London")
        return f"unknown time zone {quote(text)}; {fix}"
    return None


@lru_cache(maxsize=4096)
def parse_pattern(text: str) -> str:
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(parse_text(text), options)
    except re2.error as error:
        reason = quote(error.args[0].decode(errors="replace"))
        raise ValueError(
            f"not a valid pattern: {reason}; use RE2's syntax, which has no look-around or "
            "back-references, and put \\ before a literal bracket"
        ) from None
    return text
