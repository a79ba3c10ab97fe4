"""The health checks, and how the watchdog reports them."""

import asyncio

import pytest
from cryptography import x509
from supervising import new_home, posted

from daybreak.consumers import watchdog
from daybreak.consumers.watchdog import Watchdog
from daybreak.host import checks, health
from daybreak.host.certificates import issue_certificate
from daybreak.host.output import MASK
from daybreak.host.roster import Entry, write_roster
from daybreak.host.secrets import set_secret
from daybreak.host.settings import Settings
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


def test_blocked_processes_make_one_problem():
    blocked = [ProcessView(role, "main", 1, "blocked") for role in ("master", "tracker", "agent")]
    [problem] = health.check_broker(blocked)
    assert "master, agent" in problem.message


def test_a_problem_is_reported_once_across_restarts(tmp_path, monkeypatch):
    home = new_home(tmp_path)

    def watch(*disk_is_low):
        dog = Watchdog(home)
        for low in disk_is_low:
            monkeypatch.setattr(health, "LOW_DISK_BYTES", 10**30 if low else 0)
            dog.check()
        return [
            [notice["problem"] for notice in posted(home, event)].count("disk")
            for event in ("watchdog.problem", "watchdog.cleared")
        ]

    assert watch(True, False, True, False) == [0, 0]
    assert watch(True, True, True) == [1, 0]
    assert watch(True, False, True, True) == [1, 0]
    assert watch(False, False, False) == [1, 1]
    assert watch(False, False) == [1, 1]


def test_a_figure_near_its_limit_does_not_flap():
    assert not keys(health.check_clocks(site(clock_skew=4)))
    assert keys(health.check_clocks(site(clock_skew=4), {"clock:lon1"}))
    shrinking = site(backlog=3000), site(backlog=4000)
    assert keys(health.check_backlogs(*shrinking, {"backlog:lon1"}))
    assert not keys(health.check_backlogs(site(backlog=5), None, {"backlog:lon1"}))


def test_a_queue_counts_while_it_grows():
    def queued(depth):
        return SiteView(active=True, queues={"publisher shop": depth, "link": 3})

    assert keys(health.check_queues(queued(3000), queued(2000))) == ["queue:publisher shop"]
    assert not keys(health.check_queues(queued(3000), queued(4000)))


def test_a_containers_memory_limit_counts_but_not_its_page_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(health, "_CGROUP", tmp_path)
    monkeypatch.setattr(health, "LOW_MEMORY_BYTES", 10_000_000)
    (tmp_path / "memory.stat").write_text("anon 495000000\nfile 400000000\nshmem 0\n")
    for limit, expected in (("max", []), ("900000000", []), ("500000000", ["memory"])):
        (tmp_path / "memory.max").write_text(f"{limit}\n")
        assert keys(health.check_memory()) == expected


def test_a_certificate_is_reported_a_month_before_it_expires(tmp_path):
    home = new_home(tmp_path)
    (path := tmp_path / "own.pem").write_bytes(pem := issue_certificate(home, "localhost")[0])
    end = x509.load_pem_x509_certificate(pem).not_valid_after_utc
    settings = Settings(tls_cert=path, broker_ca=home.authority)

    def problems(days_before):
        return list(
            health.check_certificates(home, settings, end.timestamp() - days_before * 86400)
        )

    assert problems(31) == []
    assert keys(problems(29)) == ["certificate:broker_ca", "certificate:tls_cert"]
    assert f"expired on {end.date()}; renew {path}" in problems(-1)[1].message


def test_a_process_that_keeps_failing_or_never_gets_ready_is_a_problem(tmp_path, monkeypatch):
    home = new_home(tmp_path)
    write_roster(home, [Entry("master", failures=3, problem="master failed: no store")])
    states = {"supervisor": "running", "master": "starting", "agent": "running", "mover": "down"}
    processes = [ProcessView(role, "main", 1, state) for role, state in states.items()]
    monkeypatch.setattr(watchdog, "local_processes", lambda home: processes)

    def problems():
        dog = Watchdog(home)
        dog.check()
        dog.check()
        return health.read_problems(home)

    assert "no store" in problems()["crashes:master"]
    assert "processes" not in problems()
    with monkeypatch.context() as patch:
        patch.setattr(watchdog, "STUCK_SECONDS", 0)
        assert problems()["processes"].startswith("not working: master;")
    assert "processes" in problems()  # a restart does not clear it
    assert len(posted(home, "watchdog.heartbeat")) == 1  # they do not pile up meanwhile


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        ("echo fine; sleep 60 &", None),
        ("printf 'a\\377 hunter2\\nb' >&2; exit 2", "it exits with 2: a\ufffd *"),
        ('echo "[$DAYBREAK_BROKER_URL]"; exit 1', "it exits with 1: []"),
        ("yes | head -c 5000000; exit 1", "it exits with 1: y"),
    ],
)
def test_a_check_command(tmp_path, monkeypatch, command, failure):
    set_secret(home := new_home(tmp_path), "DB", b"hunter2")
    monkeypatch.setenv("DAYBREAK_BROKER_URL", "amqp://user:password@localhost")
    said = asyncio.run(checks.run_check(home, command))
    assert (said and said.replace(MASK.decode(), "*")) == failure


def test_a_check_that_hangs_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "TIMEOUT_SECONDS", 0.1)
    assert "did not end" in asyncio.run(checks.run_check(new_home(tmp_path), "sleep 600"))


def test_a_failing_check_stands_across_a_restart_unless_it_is_removed(tmp_path):
    reported = {"check:nfs": "the check nfs fails", "check:gone": "the check gone fails"}
    assert keys(checks.Checks(new_home(tmp_path), {"nfs": "true"}, reported).problems()) == [
        "check:nfs"
    ]
