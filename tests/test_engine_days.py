"""Days, clocks and outages, on a simulated site. F01 and the like are faults seen in the field."""

from contextlib import nullcontext
from datetime import date, datetime
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from planning import dates
from simulation.example import Example

from daybreak.consumers.applying import check_today
from daybreak.consumers.newday import STEPS
from daybreak.plan.forecast import forecast
from daybreak.plan.ordering import Planner
from daybreak.schema import requests as r
from daybreak.schema.errors import RefusedError
from daybreak.schema.reading import collect, read_definitions

BANK = collect(Path(__file__).parents[1] / "examples/bank")
NEW_YORK = ZoneInfo("America/New_York")
HOLIDAYS = "01-01 01-18 02-15 03-26 05-31 06-18 07-05 09-06 11-25 12-24"  # of the NYSE, in 2027
TRADING = [
    str(day)
    for day in dates("2027-01-01", "2027-12-31")
    if day.weekday() < 5 and f"{day:%m-%d}" not in HOLIDAYS
]


def test_the_bank_runs_for_a_year():
    site = Example(files=BANK, start="2027-01-01 12:00")
    ordered = {}
    for day in ("04-01", "06-15", "09-01", "11-15"):  # before history ages out
        ordered |= site.until(f"2027-{day} 12:00").runs()
    ordered |= site.until("2028-01-01 11:59").runs()
    started = {}
    for each in site.world.processes:
        local = datetime.fromtimestamp(each.started, NEW_YORK)
        started.setdefault(each.order.name, []).append((each.order.day, f"{local:%H:%M}"))

    def days(job):
        return [day for day, _ in started[job]]

    def on_or_before(day):
        return max(each for each in TRADING if each <= str(day))

    months = [[day for day in TRADING if int(day[5:7]) == month] for month in range(1, 13)]
    year = dates("2027-01-01", "2027-12-31")
    assert len(TRADING) == 251
    assert started["eod/post"] == [(day, "18:00") for day in TRADING]
    assert started["reports/regulator"] == [(day, "02:00") for day in TRADING]
    windows = ("10:30", "14:45", "16:45")
    assert started["payments/send"] == [(day, time) for day in TRADING for time in windows]
    assert days("month-end/fees") == days("eod/capitalise") == [month[-1] for month in months]
    assert days("month-end/provisions") == [month[-1] for month in months[2::3]]
    assert days("statements/print") == [month[0] for month in months]
    paydays = [[on_or_before(f"{month[0][:8]}15"), month[-1]] for month in months]
    assert days("payroll/pay") == [day for pair in paydays for day in pair]
    third_fridays = [day for day in year if day.weekday() == 4 and 15 <= day.day <= 21]
    assert days("options-expiry/exercise") == list(map(on_or_before, third_fridays))
    fortnights = [day for day in year if (day - date(2026, 1, 7)).days % 14 == 0]
    assert days("reserves/settle") == list(map(on_or_before, fortnights))
    # London changes its clocks two weeks after New York in spring, and a week before it in autumn.
    apart = [day for day in TRADING if "03-14" < day[5:] < "03-28" or "10-31" < day[5:] < "11-07"]
    assert started["london/fixing"] == [(d, "12:05" if d in apart else "11:05") for d in TRADING]
    assert len(started["monitoring/liquidity"]) == 251 * 17
    assert "eod/stale-prices" not in started
    assert site.alerts() == []

    of_the_year = [run for run in ordered.values() if run.order.day < "2028"]
    assert all(run.status.state == "ok" or run.status.reason == "branch" for run in of_the_year)
    rows = forecast(Planner(read_definitions(BANK), 1), year[0], year[-1])
    foreseen = {(row.day, f"{row.stream}/{row.job}") for row in rows}
    assert {(run.order.day, run.order.name) for run in of_the_year} == foreseen


def new_days(site):
    return [each["day"][5:] for each in site.events("newday.resumed")]


@pytest.mark.parametrize(("month", "first"), [("03", 27), ("10", 30)])
def test_new_day_comes_once_for_each_date_when_its_time_is_skipped_or_repeated(month, first):
    zone = "timezone: Europe/Berlin, new_day: '02:30'"
    site = Example("a: {run: x}", site=zone, start=f"2027-{month}-{first - 1} 12:00")
    for time in ("00:45", "01:15", "01:45"):
        site.until(f"2027-{month}-{first + 1} {time}").outage(f"2027-{month}-{first + 1} {time}:05")
    site.until(f"2027-{month}-{first + 1} 23:00")
    assert new_days(site) == [f"{month}-{first}", f"{month}-{first + 1}"]
    assert len(site.world.processes) == 3


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", range(len(STEPS) + 2))
def test_new_day_goes_on_after_a_crash_at_any_commit(step, when):
    site = Example("a: {run: x}\nb: {run: x, after: a}").until("23:59:59")
    master, crashes = site.world.master, []
    master.doom = (step, when, lambda: crashes.append(site.world.later(1, master.start)))
    site.until("2027-03-02 00:05")
    logged = [each.event for each in site.world.events if each.event.startswith("newday.")]
    assert logged == [f"newday.{name}" for name in ("started", *STEPS)]
    assert (len(crashes), len(site.world.processes)) == (1, 4)


def test_new_day_by_hand_starts_untimed_runs_and_is_not_done_again_by_the_clock():
    site = Example("a: {run: x}\nb: {run: x, at: '03:00'}").until("12:00")
    site.do(r.StartNewDay())
    site.until("2027-03-02 12:00")
    assert (site.starts("a@2027-03-02"), new_days(site)) == (["12:00"], ["03-02"])
    assert site.starts("b@2027-03-02") == ["2027-03-02 03:00"]


def test_carry_days():
    site = Example("""
        waits: {run: x, confirm: true, carry_days: 1}
        fails: {run: exit 1, carry_days: 1}
    """).until("2027-03-02 23:00")
    assert site.states("waits") == "waiting"
    assert site.alerts() == [("run.failed", "s/fails")] * 2
    site.until("2027-03-03 00:00:00.500")
    assert site.states("waits", "fails") == "skipped:expired failed:exit"
    assert sorted(site.alerts()[2:]) == [("run.dropped", "s/fails"), ("run.skipped", "s/waits")]
    site.until("2027-03-09 12:00").steer("rerun", "waits")
    site.steer("confirm", "waits")
    assert site.starts("waits") == ["2027-03-09 12:00"]


def test_an_outage_expires_its_days_with_one_alert_unless_they_catch_up():
    catching = "c: {schedule: daily, catch_up: true, jobs: {j: {run: sleep 60, carry_days: 0}}}"
    site = Example("a: {run: x}\nb: {run: x}", streams=catching)
    site.until("12:00").outage("2027-03-07 12:00")
    site.until("2027-03-07 13:00")
    caught_up = [each.order.day[-1] for each in site.world.processes if each.order.stream == "c"]
    assert {site.states(f"a@2027-03-0{n}") for n in range(2, 7)} == {"skipped:expired"}
    assert (site.states("a@2027-03-07"), new_days(site)) == ("ok", ["03-07"])
    assert site.alerts() == [("runs.missed", "")]
    assert "".join(caught_up) == "1234567"


PAST_AND_COMING = """
    past: {run: x, at: "06:00"}
    next: {run: x, after: past}
    coming: {run: x, at: "18:00"}
    repeats: {run: x, every: 5h}
"""


@pytest.mark.parametrize("repeats", ["cron: 0 22 * * *", "at: '22:00', every: 10m"])
def test_a_repeating_job_catches_up_with_one_start_for_each_missed_day(repeats):
    site = Example(
        f"a: {{run: exit 1 0, retries: 1, {repeats}}}\nb: {{after: a}}", stream="catch_up: true"
    )
    site.until("12:00").outage("2027-03-04 12:00")
    site.until("2027-03-04 13:00")
    days = [f"2027-03-0{n}" for n in (1, 2, 3, 4)]
    assert [len(site.starts(f"a@{day}")) for day in days] == [2, 2, 2, 0]
    assert site.states(*(f"b@{day}" for day in days)) == "ok ok ok waiting"
    assert site.alerts() == []


def test_a_first_apply_holds_what_may_have_run_elsewhere():
    site = Example(PAST_AND_COMING, start="12:00", run_missed=False).until("23:00")
    assert site.applied["missed"] == ["s/past@2027-03-01", "s/next@2027-03-01"]
    assert site.states("past", "next", "coming") == "held held ok"
    assert site.starts("repeats") == ["15:00", "20:00"]


def test_run_missed_lets_it_go():
    site = Example(PAST_AND_COMING, start="12:00", run_missed=True).until("13:00")
    assert (site.applied["missed"], site.states("past", "next")) == ([], "ok ok")


@pytest.mark.parametrize("today", [False, True])
def test_apply_changes_today_only_on_request_and_never_what_has_begun(today):
    site = Example("begun: {run: sleep 7200}\nmoved: {run: x, at: '05:00'}").until("01:00")
    site.steer("hold", "moved@2027-03-02")
    jobs = "begun: {run: x}\nmoved: {run: x, at: '06:00'}\nnew: {run: x, at: '00:30'}"
    answer = site.change(jobs, today=today)
    site.until("2027-03-02 12:00")
    assert site.starts("moved") == ["06:00" if today else "05:00"]
    assert answer["missed"] == ["s/new@2027-03-01"] * today
    assert (len(site.starts("begun")), site.status("begun").exit_code) == (1, 0)
    assert site.states("moved@2027-03-02", "new@2027-03-02") == "held ok"


@pytest.mark.parametrize("when", ["05:00", "2027-03-02 01:00"])
@pytest.mark.parametrize("repeats", ["cron: 0 2 * * *", "every: 1h, until: '03:00'"])
def test_apply_today_does_not_release_the_successors_of_failed_repeats(repeats, when):
    jobs = f"a: {{run: exit 1, {repeats}}}\n"
    followers = "t: {schedule: daily, jobs: {job: {after: s/a}, whole: {after: s/*}}}"
    site = Example(jobs, streams=followers).until(when)
    site.change(jobs + "new: {run: x, cron: 30 0 * * *}", today=True)
    assert site.states("a", "t/job", "t/whole") == "failed:exit waiting waiting"


def test_apply_today_keeps_a_repeat_that_is_overdue_and_revives_none():
    jobs = "gate: {confirm: true}\noverdue: {run: x, cron: 0 3 * * *, after: gate}\n"
    jobs += "later: {run: x, cron: '0 1,9 * * *'}\n"
    site = Example(jobs, start="02:00").until("05:00")
    site.change(jobs + "new: {run: x, cron: 0 4 * * *}", today=True)
    site.steer("confirm", "gate")
    site.until("10:00")
    assert [site.starts(it) for it in ("overdue", "later", "new")] == [["05:00"], ["09:00"], []]
    assert site.alerts() == []


@pytest.mark.parametrize(
    ("starts", "refused"),
    [
        ("6:00, 8:00, 16:00", True),
        ("16:00", True),
        ("8:00, 12:00, 16:00", False),
        ("7:00, 17:00", False),
    ],
)
def test_apply_today_may_not_renumber_instances_that_have_begun(starts, refused):
    def files(times):
        return {"s.yaml": f"streams: {{s: {{schedule: daily, starts: [{times}], jobs: {{a: }}}}}}"}

    site = Example(files=files("8:00, 16:00")).until("10:00")
    node = site.world.master.node
    facts = SimpleNamespace(today=node.plan.state.day, clock=node.plan.clock)
    outcome = pytest.raises(RefusedError, match="without --today") if refused else nullcontext()
    with node.store.connection.begin(), outcome:
        check_today(node.store, facts, read_definitions(files(starts)))


@pytest.mark.parametrize(
    ("zone", "time", "day", "start"),
    [
        ("Europe/Berlin", "02:30", "2027-10-31", "00:30"),
        ("America/New_York", "02:30", "2027-03-14", "07:00"),
        ("UTC", "01:30", "2027-10-31", "01:30"),
    ],
    ids=["F01", "F02", "F04"],
)
def test_a_time_that_daylight_saving_repeats_or_removes_starts_once(zone, time, day, start):
    site = Example(f"a: {{run: x, at: '{time}'}}", site=f"timezone: {zone}", start=f"{day[:8]}12")
    assert site.until(f"{day} 20:00").starts(f"a@{day}") == [f"{day} {start}"]


def test_f05_an_hourly_cron_keeps_its_pace_through_a_repeated_hour():
    zone = "timezone: Europe/Helsinki"
    site = Example("a: {run: x, cron: '30 * * * *'}", site=zone, start="2027-10-30 20:59")
    starts = site.until("2027-10-31 22:00").starts("a@2027-10-31")
    assert (len(starts), len(set(starts))) == (25, 25)
    assert [start[11:] for start in starts[3:6]] == ["00:30", "01:30", "02:30"]


@pytest.mark.parametrize("repeat", ["every: 1m", "cron: '* * * * *'"])
def test_f06_an_outage_causes_one_late_start_and_records_the_rest(repeat):
    site = Example(f"a: {{run: x, {repeat}, at: '01:00'}}")
    site.until("01:00:30").outage("04:00:30")
    assert site.until("04:01:30").starts("a") == ["01:00", "04:00:30", "04:01"]
    assert [each["missed"] for each in site.events("run.repeats_missed")] == [179]


def test_f07_a_rule_needs_both_day_fields_and_cron_either():
    site = Example("""
        rule: {run: x, at: "06:00", schedule: {days: [1, 2, 3, 4, 5, 6, 7], weekdays: mon}}
        cron: {run: x, cron: 0 6 1-7 * MON}
    """).until("2027-03-31 12:00")
    ran = [(each.order.job, int(each.order.day[8:])) for each in site.world.processes]
    assert [day for job, day in ran if job == "rule"] == [1]
    assert [day for job, day in ran if job == "cron"] == [1, 2, 3, 4, 5, 6, 7, 8, 15, 22, 29]


def test_f09_a_leap_day_job_runs_and_ends():
    site = Example("a: {run: x, cron: 15 7 29 2 *}", start="2028-02-27").until("2028-03-02")
    assert (len(site.world.processes), site.states("a@2028-02-29")) == (1, "ok")


def test_f10_a_clock_set_back_keeps_intervals_and_repeats_nothing():
    site = Example("""
        beat: {run: x, every: 10s, at: "01:00"}
        once: {run: x, at: "01:00"}
        long: {run: sleep 9000, at: "01:00", timeout: 1m}
    """)
    site.until("01:00:25").jump(-300)
    site.until("01:01:05")
    assert site.starts("beat") == ["01:00", *(f"01:00:{n}0" for n in range(1, 6)), "01:01"]
    assert site.states("long") == "failed:timeout"
    assert site.until("01:06").starts("once") == ["01:00"]


def test_f11_a_leap_of_the_clock_stops_timed_starts_until_it_is_confirmed():
    site = Example("\n".join(f"j{n}: {{run: x, at: '{n + 3}:00'}}" for n in range(20)))
    site.until("02:30").jump(26 * 3600)
    site.until("02:45")
    assert (site.world.processes, new_days(site)) == ([], [])
    assert {name for name, _ in site.alerts()} == {"clock.doubted"}
    assert site.why("j0").blockers[0].fix == "daybreak clock confirm"
    site.do(r.ConfirmClock())
    site.until("02:46")
    # As after an outage: Monday's runs are carried over, and it is 04:46 on Tuesday.
    assert new_days(site) == ["03-02"]
    ran = [each.order.day for each in site.world.processes]
    assert (ran.count("2027-03-01"), ran.count("2027-03-02")) == (20, 2)
