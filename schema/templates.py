"""`{{day-1:%Y%m%d}}`, `{{workday+1}}` and `{{var}}` in paths and environment values."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import date, timedelta

from .problems import suggest

MAX_OFFSET_DAYS = 3660

# Braces around anything but a word, such as Docker's {{.Names}}, belong to another program.
_TEMPLATE = re.compile(r"\{\{\s*+([\w-][^{}]*+)\}\}")
_DATE = re.compile(r"(?P<unit>day|workday)(?P<offset>[+-][0-9]{1,9})?(?::(?P<format>.+))?")
_DIRECTIVE = re.compile(r"%-?.?")
# The others depend on the host's zone or locale, or need a time of day.
_DATE_DIRECTIVE = re.compile(r"%%|%-?[aAbBCdDeFgGjmuUVwWyY]")


def uses_template(text: str, names: Collection[str]) -> bool:
    """Whether `text` holds a date template or one of these vars."""
    bodies = (body.rstrip() for body in _TEMPLATE.findall(text))
    return any(body in names or _DATE.fullmatch(body) for body in bodies)


def template_problem(text: str, names: Collection[str]) -> str | None:
    """What is wrong with the first bad template in `text`, given the stream's vars."""
    for body in map(str.rstrip, _TEMPLATE.findall(text)):
        if match := _DATE.fullmatch(body):
            if problem := _date_problem(match):
                return f"{{{{{body}}}}}: {problem}"
        elif body not in names:
            known = ["day", "workday", "day-1", "workday-1", *names]
            fix = suggest(body, known, "add it to the stream's vars")
            return f"unknown template {{{{{body}}}}}; {fix}"
    return None


def _date_problem(match: re.Match[str]) -> str | None:
    if abs(int(match["offset"] or 0)) > MAX_OFFSET_DAYS:
        return f"the offset can be at most {MAX_OFFSET_DAYS}"
    for directive in _DIRECTIVE.findall(match["format"] or ""):
        if not _DATE_DIRECTIVE.fullmatch(directive):
            return f"{directive} is not a part of a date; use %Y, %y, %m, %d, %j, %a or %b"
    return None


def fill(
    text: str, day: date, values: Mapping[str, str], workday: Callable[[date, int], date | None]
) -> str:
    """Fill in one pass, so that a var's value is never itself expanded.

    `workday(day, n)` counts workdays. What has no value stays as it was typed.
    """

    def value_of(template: re.Match[str]) -> str:
        body = template[1].rstrip()
        match = _DATE.fullmatch(body)
        if match is None:
            return values.get(body, template[0])
        offset = int(match["offset"] or 0)
        found = day + timedelta(offset) if match["unit"] == "day" else workday(day, offset)
        return found.strftime(match["format"] or "%Y-%m-%d") if found else template[0]

    return _TEMPLATE.sub(value_of, text)
