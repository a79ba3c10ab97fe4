"""Short ways to state definitions and instants in the tests of ordering."""

from datetime import date, datetime, timedelta
from textwrap import dedent, indent

from daybreak.plan.ordering import Planner
from daybreak.schema.reading import read_definitions


def planner_of(streams, timezone="UTC", new_day="00:00", rest=""):
    text = (
        f"site: {{timezone: {timezone}, new_day: '{new_day}'}}\n{dedent(rest)}\n"
        f"streams:\n{indent(dedent(streams), '  ')}"
    )
    return Planner(read_definitions({"site.yaml": text}), 7)


def utc(text):
    return datetime.fromisoformat(f"{text}+00:00").timestamp()


def dates(first, last):
    first, last = date.fromisoformat(first), date.fromisoformat(last)
    return [first + timedelta(n) for n in range((last - first).days + 1)]
