from datetime import date

import pytest

from daybreak.plan.calendars import Workdays
from daybreak.schema.definitions import Calendar
from daybreak.schema.templates import fill, template_problem, uses_template


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{day}}", "2027-03-01"),
        ("in/{{ day-1:%Y%m%d }}.csv", "in/20270228.csv"),
        ("{{day+31:%-d %b}}", "1 Apr"),
        ("{{workday-1}} {{workday}} {{workday+5}}", "2027-02-26 2027-03-01 2027-03-08"),
        ("{{A}}{{B}}", r"{{day}} {{B}}\1"),
        ("{{.Names}} ${A} {A}", "{{.Names}} ${A} {A}"),
    ],
)
def test_filling(text, expected):
    values = {"A": "{{day}} {{B}}", "B": r"\1"}
    assert template_problem(text, values) is None
    assert fill(text, date(2027, 3, 1), values, Workdays(Calendar()).step) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{dya}}", "did you mean 'day'?"),
        ("{{region}}", "did you mean 'REGION'?"),
        ("{{day - 1}}", "did you mean 'day-1'?"),
        ("{{zzz}}", "or REGION, or add it to the stream's vars"),
        ("{{day:%s}}", "%s is not a part of a date"),
        ("{{day:%Y%}}", "% is not a part of a date"),
        ("{{workday-999999}}", "at most 3660"),
    ],
)
def test_bad_templates_are_explained(text, expected):
    assert expected in template_problem(text, ["REGION"])


def test_other_programs_braces_are_not_templates():
    assert uses_template("load {{day-1}}", [])
    assert uses_template("load {{ REGION }}", ["REGION"])
    assert not uses_template("docker ps --format '{{.Names}} {{json .}} {{end}}'", ["REGION"])
