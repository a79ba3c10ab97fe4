"""The health checks, and how the watchdog reports them."""

import pytest
from supervising import new_home, posted

from daybreak.consumers.watchdog import Watchdog
from daybreak.host import health
from daybreak.schema.views import DomainView, ProcessView, SiteView, WorkstationView


def site(name="lon1", link="up", **fields):
    return SiteView(
        domains=[DomainView("emea", None, "lon1", "lon2")],
        workstations=[WorkstationView(name, "emea", link, None, **fields)],
    )


def keys(problems):
    return [problem.key for problem in problems]


def test_a_clock_may_be_off_either_way():
    assert keys(health.check_clocks(site(clock_skew=-30))) == ["clock:lon1"]
    assert not keys(health.check_clocks(site(clock_skew=1)))


@pytest.mark.parametrize(
    ("earlier", "now", "expected"),
    [
        (site(backlog=2000), site(backlog=3000), ["backlog:lon1"]),
        (None, site(backlog=3000), ["backlog:lon1"]),
        (site(backlog=4000), site(backlog=3000), []),
        (site(backlog=0), site(backlog=3000), []),
        (site(backlog=2000), site(backlog=3000, link="down"), []),
    ],
)
def test_a_backlog_counts_while_it_grows_on_a_live_link(earlier, now, expected):
    assert keys(health.check_backlogs(now, earlier)) == expected


def test_a_slow_link_counts_only_to_a_manager_or_backup():
    assert keys(health.check_links(site("lon2", round_trip_ms=900))) == ["link:lon2"]
    assert not keys(health.check_links(site("lon3", round_trip_ms=900)))


def test_a_missed_new_day_names_its_fix():
    assert not keys(health.check_new_day(SiteView(next_new_day=0), 10))
    [problem] = health.check_new_day(SiteView(next_new_day=0, clock_in_doubt=True), 3600)
    assert "60 minutes" in problem.message
    assert "daybreak clock confirm" in problem.message


def test_blocked_processes_make_one_problem(tmp_path):
    blocked = [ProcessView(role, "main", 1, "blocked") for role in ("master", "agent")]
    [problem] = health.check_broker(new_home(tmp_path), blocked)
    assert "master, agent" in problem.message


def test_a_problem_is_reported_once_across_restarts(tmp_path, monkeypatch):
    home = new_home(tmp_path)

    def watch(*disk_is_low):
        watchdog = Watchdog(home)
        for low in disk_is_low:
            monkeypatch.setattr(health, "LOW_DISK_BYTES", 10**30 if low else 0)
            watchdog.check()
        return [
            [notice["problem"] for notice in posted(home, event)].count("disk")
            for event in ("watchdog.problem", "watchdog.cleared")
        ]

    assert watch(True, False, True, False) == [0, 0]
    assert watch(True, True, True) == [1, 0]
    assert watch(True, False, True, True) == [1, 0]
    assert watch(False, False, False) == [1, 1]
    assert watch(False, False) == [1, 1]
