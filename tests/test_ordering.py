import random

import pytest
from planning import dates, planner_of, utc

from daybreak.plan.ordering import missed
from daybreak.schema.errors import InvalidError
from daybreak.schema.runs import LOCK_UNITS, Manual, Predecessor

DAY = "2027-01-05"  # a Tuesday
NOT_DUE = "schedule: {days: [1]}"


def today(time):
    return utc(f"{DAY}T{time}")


def by_id(orders):
    return {order.id.replace(f"@{DAY}", ""): order for order in orders}


def ordered(streams, since=None, **site):
    return by_id(planner_of(streams, **site).scheduled(DAY, since))


def by_hand(streams, time="12:00", latest=0, day=DAY, **manual):
    planner = planner_of(streams)
    orders, left_out = planner.manual("s", day, 3, Manual(**manual), today(time), lambda _: latest)
    return {order.job: order for order in orders}, left_out


def daily(*jobs, keys="schedule: daily"):
    return f"s: {{{keys}, jobs: {{{', '.join(jobs)}}}}}\n"


def targets(predecessors):
    return [each.target.replace(f"@{DAY}", "") for each in predecessors]


def test_an_order_carries_its_resolved_times():
    job = "j: {run: x, at: '22:00', until: '02:00', late: {start: '23:00', end: '01:00+1'}}"
    order = ordered(daily(job, keys="schedule: daily, catch_up: true"), new_day="07:00")["s/j"]
    assert (order.version, order.workstation, order.catch_up) == (7, "main", True)
    assert (order.at, order.until) == (today("22:00"), utc("2027-01-06T02:00"))
    assert (order.late_start, order.late_end) == (today("23:00"), utc("2027-01-07T01:00"))
    assert order.repeats_end is order.timezone is None


def test_a_window_in_another_zone_can_cross_new_day():
    keys = "schedule: daily, timezone: Asia/Tokyo"
    order = ordered(daily("j: {at: '08:00', until: '17:00+1'}", keys=keys))["s/j"]
    assert (order.at, order.until) == (today("23:00"), utc("2027-01-06T08:00"))


def test_each_start_is_an_instance():
    keys = "schedule: daily, starts: {every: 4h, from: '08:00', to: '16:00'}"
    planner = planner_of(daily("a: {}", "b: {at: '13:00', after: a}", keys=keys))
    orders = by_id(planner.scheduled(DAY))
    assert list(orders) == ["s/a", "s/b", "s/a:2", "s/b:2", "s/a:3", "s/b:3"]
    assert [order.at for order in orders.values()] == [
        today(f"{hour:02}:00") for hour in (8, 13, 12, 13, 16, 16)
    ]
    assert targets(orders["s/b:2"].after) == ["s/a:2"]
    assert planner.instances("s", DAY) == 3


@pytest.mark.parametrize(("day", "hours"), [("2027-03-14", 23), (DAY, 24), ("2027-11-07", 25)])
def test_hourly_starts_follow_elapsed_time(day, hours):
    streams = daily("j: {}", keys="schedule: daily, starts: {every: 1h}")
    assert planner_of(streams, "America/New_York").instances("s", day) == hours


REPEATS = daily(
    "every: {run: x, every: 1h}",
    "window: {run: x, every: 1h, at: '09:10', until: '11:10'}",
    "cron: {run: x, cron: '0 0,6,18 * * *'}",
    "narrow: {run: x, cron: '0 0,6,18 * * *', at: '01:00', until: '06:00'}",
    "monday: {run: x, cron: '0 6 * * mon'}",
    "next: {after: [narrow]}",
)


def test_repeats():
    orders = ordered(REPEATS)
    assert "s/monday" not in orders
    assert (orders["s/every"].at, orders["s/every"].repeats_end) == (None, utc("2027-01-06T00:00"))
    assert today("11:10") < orders["s/window"].repeats_end < today("11:10:01")
    assert (orders["s/cron"].at, orders["s/cron"].timezone) == (today("00:00"), "UTC")
    assert orders["s/narrow"].at == today("06:00")


def test_repeats_from_before_a_first_start_never_run():
    orders = ordered(REPEATS, since=today("11:10"))
    assert {name: order.at for name, order in orders.items()} == {
        "s/every": today("12:00"),
        "s/window": today("11:10"),
        "s/cron": today("18:00"),
        "s/next": None,
    }
    assert orders["s/next"].after == ()


def test_cron_follows_the_wall_calendar_not_the_production_day():
    orders = ordered(daily("j: {run: x, cron: '0 2 * * wed'}"), new_day="07:00")
    assert orders["s/j"].at == utc("2027-01-06T02:00")


def test_a_sibling_that_is_not_due_is_replaced_by_its_own_predecessors():
    orders = ordered(
        daily(
            "last: {after: [skip2, a]}",
            "a: {}, b: {}, c: {}",
            f"skip1: {{{NOT_DUE}, after: [a], after_any: [b, {{job: c, state: failed}}]}}",
            f"skip2: {{{NOT_DUE}, after: [skip1]}}",
        )
    )
    last = orders["s/last"]
    assert targets(last.after) == ["s/a"]
    assert last.after_any == ((Predecessor(f"s/b@{DAY}"), Predecessor(f"s/c@{DAY}", "failed")),)
    assert last.spec.after == ()


def test_a_long_chain_needs_no_recursion():
    chain = [f"j{n}: {{{NOT_DUE}, after: j{n - 1}}}" for n in range(1, 3000)]
    orders = ordered(daily("j0: {}", *chain, "last: {after: j2999}"))
    assert targets(orders["s/last"].after) == ["s/j0"]


OTHERS = """
weekly: {schedule: {weekdays: [fri]}, starts: ['08:00', '09:00'], jobs: {j: {}}}
leap: {schedule: {months: [feb], days: [29]}, jobs: {j: {}}}
future: {schedule: {from: 2030-01-01}, jobs: {j: {}}}
hand: {schedule: manual, jobs: {j: {}}}
cycles: {schedule: daily, starts: ['08:00', '12:00', '16:00'], jobs: {j: {}}}
hollow: {schedule: daily, jobs: {j: {schedule: {days: [2]}}, k: {run: x, cron: '0 0 3 * *'}}}
"""


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("after: weekly/j", ["weekly/j@2027-01-01:2"]),
        ("after: weekly/*", ["weekly/*@2027-01-01:2"]),
        ("after: leap/j", ["leap/j@2024-02-29"]),
        ("after: future/j", []),
        ("after: hand/j", ["hand/j"]),
        ("after: {job: hand/*, day: previous}", ["hand/*@2027-01-04"]),
        ("after: cycles/j", ["cycles/j:3"]),
        ("after: cycles/j, at: '12:00'", ["cycles/j:2"]),
        ("after: cycles/*, at: '15:59'", ["cycles/*:2"]),
        ("after: cycles/j, at: '07:00'", ["cycles/j"]),
        ("after: {job: cycles/j, day: previous}", ["cycles/j@2027-01-04:3"]),
        ("after: hollow/*", ["hollow/*@2027-01-03"]),
        ("after: {job: j, day: previous}, schedule: {weekdays: [tue]}", ["s/j@2026-12-29"]),
        ("after: {job: s/*, day: previous}", ["s/*@2027-01-04"]),
        ("after_any: [weekly/j, cycles/j]", ["cycles/j:3"]),
        ("after_any: [weekly/j, leap/j]", ["weekly/j@2027-01-01:2", "leap/j@2024-02-29"]),
        ("after_any: [weekly/j, future/j]", []),
        ("after_any: [leap/j, {job: weekly/j, state: failed}]", ["leap/j@2024-02-29"]),
    ],
)
def test_predecessors_in_other_streams_and_days(keys, expected):
    order = ordered(daily(f"j: {{{keys}}}") + OTHERS)["s/j"]
    assert targets(order.predecessors) == expected
    assert not order.never


def test_the_failure_of_a_job_that_is_not_due_never_happens():
    orders = ordered(
        daily(
            f"rare: {{{NOT_DUE}}}",
            "repair: {after: {job: rare, state: failed}}",
            "foreign: {after_any: [{job: weekly/j, state: failed}]}",
            "tidy: {after: {job: rare, state: ended}}",
        )
        + OTHERS
    )
    assert [name for name, order in orders.items() if order.never] == ["s/repair", "s/foreign"]


def test_alternatives_that_are_all_replaced_keep_their_meaning():
    orders = ordered(
        daily(
            "a: {}, b: {}, c: {}",
            f"x: {{{NOT_DUE}, after: [a, b]}}, y: {{{NOT_DUE}, after: [a, c]}}",
            "j: {after_any: [x, y]}",
        )
    )
    assert targets(orders["s/j"].after) == ["s/a"]
    assert [targets(group) for group in orders["s/j"].after_any] == [["s/b", "s/c"]]


def test_too_many_replaced_alternatives_wait_for_them_all():
    jobs = [f"a{n}: {{}}, b{n}: {{}}, x{n}: {{{NOT_DUE}, after: [a{n}, b{n}]}}" for n in range(30)]
    alternatives = ", ".join(f"x{n}" for n in range(30))
    assert len(ordered(daily(*jobs, f"j: {{after_any: [{alternatives}]}}"))["s/j"].after) == 60


def test_the_order_in_which_days_are_asked_for_does_not_matter():
    streams = daily("j: {after: [weekly/j, hollow/*, {job: hollow/k, day: previous}]}") + OTHERS
    days = [str(day) for day in dates("2027-01-01", "2027-02-10")]
    expected = {day: planner_of(streams).scheduled(day) for day in days}
    planner = planner_of(streams)
    for day in days + random.Random(1).choices(days, k=100):
        assert planner.scheduled(day) == expected[day]


def test_conditions_become_keys():
    job = """j: {schedule: {weekdays: [tue]}, run: x,
      wait_for: [a, {name: b, day: previous}], wait_for_any: [{name: c, day: any}],
      sets: [{name: d, day: none}], clears: [a],
      rules: [{when: {exit: 1}, do: [{set: {name: e, day: previous}}]}]}"""
    order = ordered(daily(job))["s/j"]
    assert order.wait_for == (f"a@{DAY}", "b@2026-12-29")
    assert (order.wait_for_any, order.sets, order.clears) == (
        ("c@any",),
        ("d@none",),
        (f"a@{DAY}",),
    )
    assert order.previous_day == "2026-12-29"


def test_a_jobs_first_due_day_waits_for_no_previous_condition():
    job = f"j: {{schedule: {{from: {DAY}}}, wait_for: [a, {{name: b, day: previous}}]}}"
    assert ordered(daily(job))["s/j"].wait_for == (f"a@{DAY}",)


def test_claims_go_to_whoever_can_grant_them():
    rest = """
    domains: {root: {manager: main}}
    workstations: {main: {domain: root}, far: {domain: root, pools: [etl]}}
    resources: {db: 4, tape: {count: 1, workstation: far}}
    """
    streams = """
    one:
      schedule: daily
      limit: 2
      jobs:
        j: {run: x, workstation: far, needs: {db: 2, tape: 1}, locks: {a: shared, b: exclusive}}
        milestone: {}
    two:
      schedule: daily
      limit: 2
      jobs: {j: {run: x}, pooled: {run: x, pool: etl}, free: {run: x, pool: etl, overlap: true}}
    """
    orders = ordered(streams, rest=rest)
    assert {name: (o.workstation, o.local, o.shared) for name, o in orders.items()} == {
        "one/j": (
            "far",
            {"need:tape": 1, "limit:one": 1},
            {"need:db": 2, "lock:a": 1, "lock:b": LOCK_UNITS},
        ),
        "one/milestone": ("main", None, None),
        "two/j": ("main", None, {"limit:two": 1}),
        "two/pooled": ("", None, {"limit:two": 1, "job:two/pooled": 1}),
        "two/free": ("", None, {"limit:two": 1}),
    }


def test_workday_templates_use_the_schedules_calendar():
    job = "j: {run: x, env: {D: '{{workday-2}}'}}"
    rest = "calendars: {nyse: {holidays: NYSE}}"
    with_calendar = ordered(daily(job, keys="schedule: {calendar: nyse}"), rest=rest)
    assert with_calendar["s/j"].spec.env == {"D": "2026-12-31"}
    assert ordered(daily(job))["s/j"].spec.env == {"D": "2027-01-01"}


def test_days_share_a_spec_with_no_template():
    planner = planner_of(daily("j: {run: x, env: {A: b}}"))
    assert planner.scheduled(DAY)[0].spec is planner.scheduled("2027-01-06")[0].spec


WITH_VARS = daily(
    "load: {run: x, env: {E: '{{NAME}}'}, dir: '/{{NAME}}', wait_for_file: '/{{NAME}}/*.{{EXT}}'}",
    keys="schedule: manual, vars: {NAME: a, EXT: csv}",
)


def test_an_orders_vars_stay_text():
    order = by_hand(WITH_VARS, vars={"NAME": "*{{day}}"})[0]["load"]
    assert order.vars == {"NAME": "*{{day}}", "EXT": "csv"}
    assert (order.spec.env, order.spec.dir) == ({"E": "*{{day}}"}, "/*{{day}}")
    assert order.spec.wait_for_file == "/[*]{{day}}/*.csv"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"job": "laod"}, "did you mean 'load'"),
        ({"vars": {"name": "x"}}, "did you mean 'NAME'"),
        ({"vars": {"NAME": "a\0"}}, "NUL"),
        ({"vars": {"NAME": "é" * 32_769}}, "64 KiB"),
        ({"day": "9999-12-31"}, "out of range"),
    ],
)
def test_bad_orders_are_refused(arguments, expected):
    with pytest.raises(InvalidError, match=expected):
        by_hand(WITH_VARS, **arguments)


def test_an_unknown_stream_gets_the_likely_fix():
    with pytest.raises(InvalidError, match="did you mean 'weekly'"):
        planner_of(OTHERS).manual("weekyl", DAY, 1, Manual(), 0, lambda _: 0)


CHAIN = OTHERS + daily(
    "a: {at: '20:00', until: '21:00', after: [cycles/j, {job: weekly/j, state: failed}]}",
    f"rare: {{{NOT_DUE}, after: a}}",
    "b: {after: [rare, {job: b, day: previous}]}",
    keys="schedule: {weekdays: [sun]}, starts: ['22:00', '23:00']",
)


def test_a_whole_stream_by_hand_ignores_its_schedule_but_not_its_jobs():
    orders, left_out = by_hand(CHAIN)
    assert (list(orders), left_out) == (["a", "b"], ["rare"])
    assert (orders["a"].id, orders["a"].at) == (f"s/a@{DAY}:3", today("20:00"))
    assert (orders["a"].manual, orders["a"].never) == (Manual(), True)
    assert targets(orders["b"].after) == ["s/a:3", "s/b@2027-01-03:2"]


def test_now_keeps_only_the_order_among_its_own_runs():
    a, b = by_hand(CHAIN, now=True)[0].values()
    assert (a.at, a.until, a.after, a.never) == (None, None, (), False)
    assert targets(b.after) == ["s/a:3"]
    assert by_hand(CHAIN, job="b", now=True, latest=1)[0]["b"].after == ()


def test_one_job_by_hand_follows_the_latest_instance():
    orders, left_out = by_hand(CHAIN, job="rare", latest=2)
    assert (targets(orders["rare"].after), left_out) == (["s/a:2"], [])
    assert targets(by_hand(CHAIN, job="rare")[0]["rare"].after) == ["s/a"]
    assert targets(by_hand(CHAIN, job="b")[0]["b"].after)[0] == "s/a"
    assert targets(by_hand(CHAIN, job="b", latest=1)[0]["b"].after)[0] == "s/rare"


def test_repeats_by_hand_begin_now_or_run_once():
    orders, _ = by_hand(REPEATS, time="10:00")
    assert [orders[job].at for job in ("every", "window", "cron")] == [
        None,
        today("10:10"),
        today("18:00"),
    ]
    once = orders["monday"]
    assert once.at is once.repeats_end is once.spec.cron is once.timezone is None
    past = by_hand(REPEATS, day="2027-01-04")[0]["every"]
    assert past.repeats_end is past.spec.every is None


def test_missed_goes_by_at_then_predecessors_then_new_day():
    planner = planner_of(
        "report: {schedule: daily, jobs: {all: {after: s/*}}}\n"
        + daily(
            "after_late: {after: [early, late]}",
            "after_early: {after: early}",
            "early: {at: '08:00'}, late: {at: '20:00'}, untimed: {}",
            "own_time: {at: '09:00', after: late}",
            "yesterday: {after: {job: late, day: previous}}",
        )
    )
    orders = planner.scheduled(DAY)
    passed = missed(orders, today("12:00"), planner.clock)
    assert [o.job for o in orders if o.id not in passed] == ["all", "after_late", "late"]
    assert missed(orders, today("00:00"), planner.clock) == set()


def test_missed_follows_a_long_chain_defined_backwards():
    chain = [f"j{n}: {{after: j{n + 1}}}" for n in range(3000)]
    planner = planner_of(daily(*chain, "j3000: {at: '20:00'}"))
    assert missed(planner.scheduled(DAY), today("12:00"), planner.clock) == set()


@pytest.mark.parametrize(
    ("keys", "pattern"),
    [
        ("wait_for_file: in/*.csv", "~/in/*.csv"),
        ("wait_for_file: in/*.csv, dir: '/b[1]/{{day}}'", f"/b[[]1]/{DAY}/in/*.csv"),
        ("wait_for_file: a, dir: work, user: etl", "~etl/work/a"),
        ("wait_for_file: a, dir: ~/work, user: etl", "~etl/work/a"),
        ("wait_for_file: ~/a, dir: /work, user: etl", "~etl/a"),
        ("wait_for_file: /in/a, dir: /work", "/in/a"),
        ("wait_for_file: '{{FEED}}', dir: /work", "/in/feed"),
        ("wait_for_file: a, dir: '{{FEED}}'", "/in/feed/a"),
    ],
)
def test_a_relative_file_is_awaited_where_the_job_runs(keys, pattern):
    stream = f"s: {{schedule: daily, vars: {{FEED: /in/feed}}, jobs: {{j: {{{keys}}}}}}}"
    assert ordered(stream)["s/j"].spec.wait_for_file == pattern
