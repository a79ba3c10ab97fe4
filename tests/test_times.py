import random
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from planning import utc

from daybreak.plan.times import SiteClock, add_days, next_cron
from daybreak.schema.cron import cron_problem
from daybreak.schema.definitions import TimeOfDay

NEW_YORK = "America/New_York"


def at(hour, minute=0, days=0):
    return TimeOfDay(hour * 3600 + minute * 60, days)


def fires(expression, zone, after, count):
    found = [utc(after)]
    for _ in range(count):
        found.append(next_cron(expression, zone, found[-1]))
    return found[1:]


def test_add_days_crosses_leap_days_and_years():
    assert add_days("2028-02-28", 1) == "2028-02-29"
    assert add_days("2027-01-01", -1) == "2026-12-31"


@pytest.mark.parametrize(
    ("zone", "day", "when", "expected"),
    [
        ("Europe/Berlin", "2027-10-31", at(2, 30), "2027-10-31T00:30"),
        (NEW_YORK, "2027-03-14", at(2, 30), "2027-03-14T07:00"),
        (NEW_YORK, "2027-03-14", at(2), "2027-03-14T07:00"),
        (NEW_YORK, "2027-03-13", at(12, days=1), "2027-03-14T16:00"),
        ("Australia/Lord_Howe", "2027-10-03", at(2, 10), "2027-10-02T15:30"),
        ("America/Havana", "2027-03-14", at(0), "2027-03-14T05:00"),
    ],
)
def test_a_removed_time_follows_the_gap_and_a_repeated_one_is_the_first(zone, day, when, expected):
    assert SiteClock(zone, at(0)).resolve(day, when) == utc(expected)


def test_the_hosts_zone_has_no_effect(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/London")
        time.tzset()
        resolved = SiteClock("UTC", at(0)).resolve("2027-10-31", at(1, 30))
        fire = next_cron("30 1 * * *", "UTC", utc("2027-10-31T00:00"))
    time.tzset()
    assert resolved == fire == utc("2027-10-31T01:30")


def test_times_lie_within_the_production_day():
    clock = SiteClock(NEW_YORK, at(7))
    assert clock.resolve("2027-01-05", at(7)) == utc("2027-01-05T12:00")
    assert clock.resolve("2027-01-05", at(2)) == utc("2027-01-06T07:00")
    assert clock.resolve("2027-01-05", at(2, days=1)) == utc("2027-01-07T07:00")
    assert clock.resolve("2027-01-05", at(22), "Asia/Tokyo") == utc("2027-01-05T13:00")
    assert clock.resolve("2027-01-05", at(9), "Asia/Tokyo") == utc("2027-01-06T00:00")


@pytest.mark.parametrize("new_day", [at(0), at(1, 30), at(2, 30), at(7), at(23, 30)])
@pytest.mark.parametrize("zone", [NEW_YORK, "America/Havana", "America/Nuuk"])
def test_every_instant_is_in_one_day_and_days_never_go_back(zone, new_day):
    clock = SiteClock(zone, new_day)
    for first in ("2027-03-13", "2027-03-27", "2027-10-30", "2027-11-06"):
        instants = [utc(f"{first}T00:00") + 900 * n for n in range(300)]
        days = [clock.day_at(instant) for instant in instants]
        assert days == sorted(days)
        for instant, day in zip(instants, days, strict=True):
            assert clock.start_of(day) <= instant < clock.end_of(day)


def test_cron_at_a_fixed_time_fires_once_when_the_clocks_change():
    assert fires("30 2 * * *", "Europe/Berlin", "2027-10-30T12:00", 2) == [
        utc("2027-10-31T00:30"),
        utc("2027-11-01T01:30"),
    ]
    assert fires("*/20 2,3 * * *", NEW_YORK, "2027-03-14T00:00", 2) == [
        utc("2027-03-14T07:00"),
        utc("2027-03-14T07:20"),
    ]


def test_cron_asked_in_the_repeated_hour_answers_later():
    second_pass = utc("2027-10-31T01:45")
    assert next_cron("30 * * * *", "Europe/Helsinki", second_pass) == utc("2027-10-31T02:30")
    assert next_cron("50 3 * * *", "Europe/Helsinki", second_pass) == utc("2027-11-01T01:50")


def test_cron_takes_either_day_field_unless_one_starts_with_a_star():
    days = [1, 2, 3, 4, 5, 6, 7, 8, 15, 22, 29]
    assert fires("0 6 1-7 * MON", "UTC", "2027-02-28T12:00", 12) == [
        *(utc(f"2027-03-{day:02}T06:00") for day in days),
        utc("2027-04-01T06:00"),
    ]
    assert fires("0 6 */2 * mon", "UTC", "2027-03-01T12:00", 1) == [utc("2027-03-15T06:00")]


def test_cron_finds_leap_days():
    assert fires("15 7 29 2 *", "UTC", "2028-02-29T07:15", 1) == [utc("2032-02-29T07:15")]
    assert fires("0 0 29 2 */7", "UTC", "2088-03-01T00:00", 1) == [utc("2128-02-29T00:00")]


@pytest.mark.parametrize("sunday", ["0 0 * * 0", "0 0 * * 7", "0 0 * * Sun", "@weekly"])
def test_cron_sunday(sunday):
    assert fires(sunday, "UTC", "2027-01-01T00:00", 1) == [utc("2027-01-03T00:00")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("* * * *", "five fields"),
        ("0 * * * * *", "five fields"),
        ("60 * * * *", "minute cannot be '60'"),
        ("*/0 * * * *", "minute"),
        ("5/10 * * * *", "minute"),
        ("0 5-2 * * *", "hour"),
        ("0 0 L * *", "day of the month"),
        ("0 0 * foo *", "month cannot"),
        ("0 0 * * 1#2", "day of the week"),
        ("0 0 30 2 *", "never fire"),
        ("@dialy", "did you mean '@daily'"),
        ("@reboot", "use @hourly, @daily"),
        ("9" * 5000 + " * * * *", "minute"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_cron_is_explained(text, expected):
    assert expected in cron_problem(text)


def random_field(rng, low, high):
    """A field's text, and the values that it means."""
    a, b = sorted(rng.choices(range(low, high + 1), k=2))
    step = rng.randint(2, 5)
    return rng.choice(
        [
            ("*", range(low, high + 1)),
            (f"*/{step}", range(low, high + 1, step)),
            (f"{a},{b}", (a, b)),
            (f"{a}-{b}", range(a, b + 1)),
            (f"{a}-{b}/{step}", range(a, b + 1, step)),
        ]
    )


def scan(fields, zone, first, last):
    """What a daemon that wakes each minute would start."""
    texts, (minutes, hours, days, months, weekdays) = zip(*fields, strict=True)
    combine = all if "*" in (texts[2][0], texts[4][0]) else any

    def matches(wall):
        weekday = wall.isoweekday() in weekdays or wall.isoweekday() % 7 in weekdays
        timely = wall.minute in minutes and wall.hour in hours and wall.month in months
        return timely and combine([wall.day in days, weekday])

    reached = datetime.fromtimestamp(first, zone).replace(tzinfo=None)
    for instant in range(first + 60, last, 60):
        wall = datetime.fromtimestamp(instant, zone).replace(tzinfo=None)
        unseen = range((wall - reached) // timedelta(minutes=1))
        walls = [wall] if texts[1][0] == "*" else [wall - timedelta(minutes=n) for n in unseen]
        reached = max(reached, wall)
        if any(map(matches, walls)):
            yield instant


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        (NEW_YORK, "2027-03-13"),
        (NEW_YORK, "2027-11-06"),
        ("Australia/Lord_Howe", "2027-04-02"),
        ("Australia/Lord_Howe", "2027-10-01"),
        ("America/Havana", "2027-11-06"),
        ("America/Santiago", "2027-04-03"),
        ("America/Nuuk", "2027-03-27"),
        ("Asia/Kathmandu", "2028-02-28"),
    ],
)
def test_cron_agrees_with_a_scan_of_every_minute(zone, day):
    rng = random.Random(f"{zone} {day}")
    first = int(utc(f"{day}T00:00"))
    last = first + 3 * 86_400
    total = 0
    for _ in range(20):
        fields = [random_field(rng, *span) for span in ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))]
        fields[1] = rng.choice([fields[1], fields[1], ("0-2,23", (0, 1, 2, 23))])
        fields[3] = rng.choice([fields[3], *[("*", range(1, 13))] * 3])
        text = " ".join(field for field, _ in fields)
        found, after = [], first
        while (after := next_cron(text, zone, after)) < last:
            found.append(after)
        assert found == list(scan(fields, ZoneInfo(zone), first, last)), text
        total += len(found)
    assert total
