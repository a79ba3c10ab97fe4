import random
import subprocess
from datetime import date
from pathlib import Path

import msgspec
import pytest
from planning import dates, planner_of

from daybreak.plan.forecast import forecast
from daybreak.plan.ordering import Planner
from daybreak.schema.errors import InvalidError
from daybreak.schema.reading import collect, read_definitions

DAY = date(2027, 1, 5)
NYSE_CLOSED = "01-01 01-18 02-15 03-26 05-31 06-18 07-05 09-06 11-25 12-24"


def clock_times(row):
    return [start[11:16] for start in row.starts]


def test_a_row_as_json():
    streams = "s: {schedule: daily, jobs: {a: {at: '02:00'}, b: {after: a}}}"
    rows = forecast(planner_of(streams, "America/New_York", "07:00"), DAY, DAY)
    assert msgspec.json.decode(msgspec.json.encode(rows))[1] == {
        "day": "2027-01-05",
        "stream": "s",
        "job": "b",
        "starts": ["2027-01-06T02:00:00.000-05:00"],
        "after": ["s/a@2027-01-05"],
        "workstation": "main",
        "estimated_end": None,
    }


def test_every_instance_and_repeat_is_a_start():
    streams = """
    s:
      schedule: daily
      jobs:
        untimed: {run: x}
        every: {run: x, every: 30m, at: '09:00', until: '10:00'}
        cron: {run: x, cron: '0 */8 * * *'}
        follower: {run: x, every: 6h, after: every}
    t:
      schedule: daily
      starts: ['15:00', '09:00']
      jobs: {both: {run: x}, morning: {run: x, until: '12:00'}}
    """
    assert {row.job: clock_times(row) for row in forecast(planner_of(streams), DAY, DAY)} == {
        "untimed": ["00:00"],
        "every": ["09:00", "09:30", "10:00"],
        "cron": ["00:00", "08:00", "16:00"],
        "follower": ["09:00", "15:00", "21:00"],
        "both": ["09:00", "15:00"],
        "morning": ["09:00"],
    }


@pytest.mark.parametrize("repeat", ["every: 1h", "cron: '0 * * * *'"])
@pytest.mark.parametrize(("day", "hours"), [(date(2027, 3, 14), 23), (date(2027, 11, 7), 25)])
def test_hourly_repeats_follow_elapsed_time(repeat, day, hours):
    streams = f"s: {{schedule: daily, jobs: {{j: {{run: x, {repeat}}}}}}}"
    (row,) = forecast(planner_of(streams, "America/New_York"), day, day)
    assert len(set(row.starts)) == len(row.starts) == hours


def test_ends_are_estimated_where_durations_allow():
    streams = """
    s:
      schedule: daily
      jobs:
        a: {run: x, at: '01:00'}
        b: {run: x, at: '01:30', after: [a, {job: b, day: previous}]}
        new: {run: x}
        after_new: {run: x, after: new}
        either: {after_any: [new, b]}
        hourly: {run: x, every: 1h, until: '05:00'}
        after_hand: {after: hand/j}
    hand: {schedule: manual, jobs: {j: {}}}
    """
    durations = {"s/a": 3600, "s/b": 600, "s/after_new": 60, "s/hourly": 60}
    rows = forecast(planner_of(streams), DAY, DAY, durations)
    assert {row.job: row.estimated_end[11:16] for row in rows if row.estimated_end} == {
        "a": "02:00",
        "b": "02:10",
        "either": "02:10",
        "hourly": "05:01",
    }


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (DAY, date(2037, 1, 6), "at most 10 years"),
        (DAY, date(2027, 1, 4), "before it begins"),
        (date.max, date.max, "out of range"),
        (date.min, date.min, "out of range"),
    ],
)
def test_bad_ranges_are_refused(first, last, expected):
    with pytest.raises(InvalidError, match=expected):
        forecast(planner_of("s: {schedule: daily, jobs: {j: {}}}"), first, last)


def test_a_forecast_with_too_many_starts_is_refused(monkeypatch):
    monkeypatch.setattr("daybreak.plan.forecast.MAX_DISTINCT_STARTS", 2000)
    planner = planner_of("s: {schedule: daily, jobs: {j: {run: x, every: 1m}}}")
    with pytest.raises(InvalidError, match="end it before 2027-01-06"):
        forecast(planner, DAY, date(2027, 12, 31))


def random_streams(pick):
    schedules = (
        "daily",
        "daily",
        "manual",
        "{workdays: all}",
        "{weekdays: sun}",
        "{days: [1, -1]}",
    )
    own = ("", "", "timezone: Pacific/Kiritimati,", "timezone: Europe/London,")
    starts = ("", "", "starts: [01:30, 14:00+2],", "starts: {every: 9h},")
    times = ("", "at: 02:30,", "at: 23:00+6,", "every: 7h,", "cron: '30 1,22 1,15 * mon',")
    days = ("", "", "", "schedule: {weekdays: [tue, sat]},")
    for s in range(6):
        jobs = []
        for j in range(3):
            targets = [f"j{n}" for n in range(j)] * 3 + ["{job: j0, day: previous}", ""]
            targets += [f"s{s - 1}/j1", f"s{s - 1}/*"] if s else []
            links = f"{pick(['after', 'after_any'])}: [{pick(targets)}]"
            jobs.append(f"j{j}: {{run: x, {pick(times)} {pick(days)} {links}}}")
        keys = f"schedule: {pick(schedules)}, {pick(own)} {pick(starts)}"
        yield f"s{s}: {{{keys} jobs: {{{', '.join(jobs)}}}}}"


@pytest.mark.parametrize("seed", range(12))
def test_days_that_are_alike_get_the_rows_that_ordering_each_would_give(seed):
    pick = random.Random(seed).choice
    zone = pick(["America/New_York", "Pacific/Pago_Pago", "Australia/Lord_Howe"])
    planner = planner_of("\n".join(random_streams(pick)), zone, pick(["00:00", "02:15", "19:00"]))
    durations = {f"s{s}/j{j}": pick([0.25, 600, 2e6]) for s in range(6) for j in range(3)}
    days = dates("2027-02-01", "2027-05-15")
    rows = forecast(planner, days[0], days[-1], durations)
    assert rows == [row for day in days for row in forecast(planner, day, day, durations)]
    ordered = ((it.day, it.name) for day in days for it in planner.scheduled(str(day)))
    assert [(row.day, f"{row.stream}/{row.job}") for row in rows] == [*dict.fromkeys(ordered)]


@pytest.fixture(scope="module")
def bank():
    return Planner(read_definitions(collect(Path(__file__).parents[1] / "examples/bank")), 1)


def test_the_banks_year(bank):
    rows = forecast(bank, date(2027, 1, 1), date(2027, 12, 31))

    def days(name):
        return [row.day[5:] for row in rows if f"{row.stream}/{row.job}" == name]

    weekdays = [str(day)[5:] for day in dates("2027-01-01", "2027-12-31") if day.weekday() < 5]
    assert days("eod/post") == [day for day in weekdays if day not in NYSE_CLOSED]
    assert len(days("eod/post")) == 251
    expected = {
        "month-end/fees": "01-29 02-26 03-31 04-30 05-28 06-30 07-30 08-31 09-30 10-29 11-30 12-31",
        "month-end/provisions": "03-31 06-30 09-30 12-31",
        "statements/print": (
            "01-04 02-01 03-01 04-01 05-03 06-01 07-01 08-02 09-01 10-01 11-01 12-01"
        ),
        "options-expiry/exercise": (
            "01-15 02-19 03-19 04-16 05-21 06-17 07-16 08-20 09-17 10-15 11-19 12-17"
        ),
    }
    assert {name: " ".join(days(name)) for name in expected} == expected
    assert days("payroll/pay")[:4] == ["01-15", "01-29", "02-12", "02-26"]


def test_the_bank_waits_only_for_what_it_orders_itself(bank):
    known = set()
    for day in map(str, dates("2026-11-01", "2027-12-31")):
        orders = bank.scheduled(day)
        known.update(name for order in orders for name in (order.id, order.group, *order.sets))
        for order in orders if day >= "2027" else ():
            assert known >= {*order.wait_for, *(each.target for each in order.predecessors)}
            assert not (order.spec.confirm or order.spec.wait_for_file or order.spec.secrets)


def test_the_banks_commands_succeed(bank, tmp_path):
    days = ("2027-03-31", "2027-04-01", "2027-04-03", "2027-04-14", "2027-04-16")
    orders = {order.name: order for day in days for order in bank.scheduled(day)}
    assert {order.stream for order in orders.values()} == {*bank.definitions.streams} - {
        "correction"
    }
    for run in filter(None, (order.spec.run for order in orders.values())):
        command = ["sh", "-c", run] if isinstance(run, str) else run
        assert subprocess.check_output(command, cwd=tmp_path)
