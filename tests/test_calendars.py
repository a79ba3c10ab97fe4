import subprocess
import sys
from datetime import date

import pytest
from planning import dates, planner_of

from daybreak.plan.forecast import absence
from daybreak.schema.holidays import holidays_in, holidays_problem

CALENDARS = """
calendars:
  nyse: {holidays: NYSE}
  plant: {weekend: [fri, sat], closed: [2027-08-02], open: [2027-08-06]}
  never: {weekend: [mon, tue, wed, thu, fri, sat, sun], open: [1999-01-01]}
"""


def stream(schedule, job="{}"):
    return planner_of(f"s: {{schedule: {schedule}, jobs: {{j: {job}}}}}", rest=CALENDARS)


@pytest.mark.parametrize(
    ("schedule", "first", "last", "expected"),
    [
        ("{weekdays: [mon, fri]}", "03-01", "03-09", "03-01 03-05 03-08"),
        ("{weekdays: [tue#2, fri#-1]}", "04-01", "05-31", "04-13 04-30 05-11 05-28"),
        ("{weekdays: [mon#5]}", "01-01", "06-30", "03-29 05-31"),
        ("{weekdays: [sun#-2]}", "02-01", "02-28", "02-21"),
        ("{weekdays: [mon], days: [1, 2, 3, 4, 5, 6, 7]}", "03-01", "03-31", "03-01"),
        ("{days: [31]}", "02-01", "05-31", "03-31 05-31"),
        ("{days: [-1, -28]}", "02-01", "02-28", "02-01 02-28"),
        ("{workdays: [1, -2]}", "05-01", "05-31", "05-03 05-28"),
        ("{workdays: [1, -2], calendar: nyse}", "05-01", "05-31", "05-03 05-27"),
        ("{workdays: all, calendar: plant}", "08-01", "08-07", "08-01 08-03 08-04 08-05 08-06"),
        ("{months: [jan, jul], days: [1]}", "01-01", "12-31", "01-01 07-01"),
        ("[{dates: [2027-03-01]}, {days: [3]}]", "03-01", "03-31", "03-01 03-03"),
        ("{from: 2027-03-02, to: 2027-03-03}", "03-01", "03-31", "03-02 03-03"),
        (
            "{rrule: 'FREQ=WEEKLY;INTERVAL=2;BYDAY=MO', from: 2026-12-28}",
            "01-01", "02-09", "01-11 01-25 02-08",
        ),
        ("{rrule: 'FREQ=DAILY;COUNT=2', from: 2027-01-02}", "01-01", "01-09", "01-02 01-03"),
        ("{rrule: 'FREQ=DAILY;UNTIL=20270103', from: 2027-01-02}", "01-01", "01-09", "01-02 01-03"),
        ("{days: [5], calendar: nyse}", "07-01", "07-31", "07-05"),
        ("{days: [5, 6], calendar: nyse, shift: skip}", "07-01", "07-31", "07-06"),
        ("{days: [3, 4], calendar: nyse, shift: next}", "07-01", "07-31", "07-06"),
        ("{days: [-1], months: [jul], shift: next}", "01-01", "12-31", "08-02"),
        ("{days: [1], months: [jan], calendar: nyse, shift: previous}", "01-01", "12-31", "12-31"),
        ("{days: [-1], shift: next}, except: {months: [aug]}", "07-01", "09-30", "09-30"),
        (
            "{workdays: all}, except: {days: [1], shift: next}",
            "05-01", "05-05", "05-04 05-05",
        ),
        ("{days: [1], calendar: never, shift: next}", "01-01", "01-31", ""),
    ],
)  # fmt: skip
def test_the_days_of_2027_that_a_schedule_names(schedule, first, last, expected):
    planner = stream(schedule)
    days = map(str, dates(f"2027-{first}", f"2027-{last}"))
    assert [day[5:] for day in days if planner.scheduled(day)] == expected.split()


def test_the_last_day_of_february_in_a_leap_year():
    planner = stream("{days: [-1]}")
    assert [planner.instances("s", day) for day in ("2028-02-28", "2028-02-29")] == [0, 1]


def test_a_shift_forward_crosses_the_end_of_the_year():
    planner = stream("{dates: [2028-12-31], calendar: nyse, shift: next}")
    days = map(str, dates("2028-12-25", "2029-01-10"))
    assert [day for day in days if planner.scheduled(day)] == ["2029-01-02"]


def test_holidays_of_a_part_of_a_country():
    assert date(2027, 8, 30) in holidays_in("GB-ENG", 2027)
    assert date(2027, 8, 30) not in holidays_in("GB-SCT", 2027)


def test_unknown_holidays_get_the_likely_fix():
    assert [holidays_problem(code) for code in ("NYSE", "US", "GB-ENG")] == [None] * 3
    assert "did you mean 'NYSE'?" in holidays_problem("NYES")
    assert "did you mean 'GB-ENG'?" in holidays_problem("GB-EGN")
    assert "is not the code of" in holidays_problem("utils")


def test_ordering_loads_no_calendar_library_until_it_is_needed():
    code = "import sys, daybreak.plan.ordering; print({'holidays', 'dateutil'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("manual", "is manual"),
        ("{weekdays: [mon]}", "`weekdays` does not name this Friday"),
        ("[{months: [jan]}, {days: [1]}]", "`months` does not name it; `days` does not"),
        ("{from: 2028-01-01}", "before `from`, 2028-01-01"),
        ("{workdays: all, calendar: nyse}", "it is Good Friday, no workday in nyse"),
        ("{workdays: [1]}", "workday 20 of 23"),
        ("{days: [26], calendar: nyse, shift: next}", "shifted to 2027-03-29"),
        ("{days: [26], calendar: nyse, shift: previous}", "shifted to 2027-03-25"),
        (
            "{days: [26], calendar: plant, shift: skip}",
            "a Friday, no workday in plant",
        ),
        ("daily, except: {days: [26]}", "`except`"),
    ],
)
def test_why_a_stream_is_absent(schedule, expected):
    assert expected in absence(stream(schedule), "s", "2027-03-26")


def test_a_stream_is_absent_only_if_no_job_is_due():
    planner = stream("daily", "{schedule: {days: [1]}}")
    assert absence(planner, "s", "2027-03-01") is None
    assert "none of its jobs is due" in absence(planner, "s", "2027-03-02")
