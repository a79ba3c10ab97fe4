"""Nothing accepted is lost, no attempt starts twice, and jobs outlive daybreak."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest
from sites import Station, days_after, eventually, new_day_in
from traps import with_traps

from daybreak.consumers.newday import STEPS
from daybreak.host.attempts import Marker, attempt_path
from daybreak.host.roster import find_processes
from daybreak.schema.requests import OrderStream
from daybreak.schema.views import Ordered
from daybreak.store.database import open_reader
from daybreak.store.reading import Reader

OTHERS = ("agent", "gateway", "service", "mailman", "logger", "watchdog")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashes")
    with Station(folder, env=with_traps(folder)) as site:
        gate = f'until [ -e "{folder}/gate-$GATE" ]; do sleep 0.02; done'
        chain = {
            "first": {"run": site.mark},
            "middle": {
                "run": f"{site.mark}; echo before; {gate}; echo after; exit 7",
                "after": ["first"],
                "ok_codes": [7],
                "retries": 1,
                "overlap": True,  # so that one test's failure does not block the next
            },
            "last": {"run": site.mark, "after": ["middle"]},
        }
        quick = {f"j{n}": {"run": site.mark, "after": [f"j{n - 1}"][:n]} for n in range(300)}
        streams = {
            "chain": {"schedule": "manual", "vars": {"GATE": ""}, "jobs": chain},
            "quick": {"schedule": "manual", "jobs": quick},
            "daily": {"schedule": "daily", "jobs": {"job": {"run": site.mark}}},
        }
        yield site.up({"site": new_day_in(), "streams": streams}, "--run-missed")


def order(site, stream, **vars):
    return site.client.post("order", OrderStream(target=stream, vars=vars), Ordered)


def half_done_chain(site, gate):
    chain = order(site, "chain", GATE=gate)
    eventually(lambda: chain.runs[1] in site.marks())
    return chain


def marker(site, run):
    return Marker.read(attempt_path(site.home.attempts, run, 1))


def kill(site, *roles):
    """With no roles, every process but the jobs. All freeze first, so none sees another die."""
    victims = [it for it, role in find_processes(site.home).items() if role in roles or not roles]
    assert victims
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    eventually(lambda: not find_processes(site.home).keys() & set(victims))


def await_processes(site):
    eventually(lambda: all(it.state in ("running", "suspended") for it in site.status.processes))


def assert_ran_once(site, pattern, run_ids):
    site.await_state(pattern, "ok")
    runs, marks = site.runs(pattern), site.marks()
    assert [(run, marks[run], runs[run].attempts) for run in runs] == [
        (run, 1, 1) for run in run_ids
    ]
    assert [run for run in marks if run in runs] == run_ids


def assert_whole(site, chain):
    assert_ran_once(site, chain.pattern, chain.runs)
    assert site.runs(chain.runs[1])[chain.runs[1]].exit_code == 7
    assert site.cli("log", chain.runs[1]).stdout == "before\nafter\n"


def assert_one_new_day(site, day):
    site.await_event("newday.resumed", day=day)
    logged = [it["event"] for it in site.events(day=day) if it["event"].startswith("newday.")]
    assert logged == [f"newday.{step}" for step in ("started", *STEPS)]
    assert site.day == day
    assert_ran_once(site, f"daily/*@{day}", [f"daily/job@{day}"])


def in_background(site, *arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(site.command(*arguments), env=os.environ | site.env, **quiet)


def pauses(site):
    """Holds a New Day before each of its steps in turn."""
    for step in STEPS:
        (site.folder / f"paused-{step}").unlink(missing_ok=True)
        (site.folder / f"pause-{step}").touch()
    with in_background(site, "newday", "--yes") as command:
        try:
            for step in STEPS:
                eventually((site.folder / f"paused-{step}").exists)
                yield step, command
                (site.folder / f"pause-{step}").unlink()
        finally:
            for path in site.folder.glob("pause-*"):
                path.unlink()


@pytest.mark.parametrize("role", ["master", *OTHERS, "broker", "supervisor", "all"])
def test_a_kill_in_the_middle_of_a_chain(site, role):
    chain, quick = half_done_chain(site, role), order(site, "quick")
    eventually(lambda: quick.runs[3] in site.marks())
    restarts = len(site.events("process.restarted", role=role))
    kill(site, *{role} - {"all"})
    site.open_gate(role)
    eventually(lambda: marker(site, chain.runs[1]).outcome)
    if role in ("supervisor", "all"):
        site.up()
    else:
        site.await_event("process.restarted", restarts + 1, role=role)
        await_processes(site)
    assert_whole(site, chain)
    assert_ran_once(site, quick.pattern, quick.runs)


def test_a_start_that_was_committed_but_never_spawned_goes_ahead(site):
    (trap := site.folder / "die-before-spawn").touch()
    site.open_gate("unspawned")
    assert_whole(site, order(site, "chain", GATE="unspawned"))
    assert not trap.exists()


def test_a_lost_attempt_alerts_and_waits_for_an_operator(site):
    chain = half_done_chain(site, "lost")
    _, middle, last = chain.runs
    os.killpg(marker(site, middle).pid, signal.SIGKILL)
    assert f"daybreak rerun {middle}" in site.cli("wait", chain.pattern, code=1).stderr
    runs = site.runs(chain.pattern)
    assert (runs[middle].reason, runs[middle].attempts, runs[last].state) == ("lost", 1, "waiting")
    assert [it["event"] for it in site.json("alerts") if it["run"] == middle] == ["run.failed"]
    site.cli("set-ok", middle)
    site.await_state(last, "ok")
    assert site.marks()[middle] == 1


def test_frozen_processes_are_replaced_and_the_work_goes_on(site):
    await_processes(site)
    chain, roles = half_done_chain(site, "frozen"), ("master", *OTHERS)
    for role in roles:
        os.kill(site.pid(role), signal.SIGSTOP)
    site.open_gate("frozen")

    def replaced():
        return {it["role"] for it in site.events("process.restarted") if "frozen" in it["message"]}

    eventually(lambda: replaced() == set(roles))
    assert_whole(site, chain)


def test_the_master_dies_after_each_step_of_new_day(site):
    day, before = days_after(site.day), len(site.events("process.restarted", role="master"))
    (trap := site.folder / "die-after-each-step").touch()
    try:
        assert site.json("newday", "--yes")["day"] == day
    finally:
        trap.unlink()
    site.await_event("process.restarted", before + len(STEPS) + 1, role="master")
    assert_one_new_day(site, day)


def test_the_others_die_at_each_step_of_new_day(site):
    day, chain = days_after(site.day), half_done_chain(site, "others")
    for step, command in pauses(site):
        kill(site, *OTHERS, *["broker"] * (step == "agents_told"))
        await_processes(site)
        assert command.poll() is None
    assert command.returncode == 0
    assert_one_new_day(site, day)
    site.open_gate("others")
    assert_whole(site, chain)


@pytest.mark.timeout(400)
def test_all_die_at_once_at_each_step_of_new_day(site):
    day, chain, up = days_after(site.day), half_done_chain(site, "everything"), None
    for step, command in pauses(site):
        kill(site)
        (up or command).wait()
        if step == "cleaned":
            site.open_gate("everything")
        if step != STEPS[-1]:
            up = in_background(site, "up", "--detach")
    site.up()
    assert_one_new_day(site, day)
    assert_whole(site, chain)


def test_after_all_that_the_log_holds_each_event_once_and_in_order(site):
    with open_reader(site.home.master_store) as connection:
        stored = [each.event for _, each in Reader(connection).events(0, 10**6)]
    eventually(lambda: len(site.events()) >= len(stored))
    logged = site.events()
    assert [(it["seq"], it["event"]) for it in logged[: len(stored)]] == [*enumerate(stored, 1)]
    for name in ("run.started", "run.ok"):
        assert sorted(it["run"] for it in logged if it["event"] == name) == sorted(site.marks())
    assert set(site.marks().values()) == {1}


def test_down_leaves_only_the_jobs_and_then_can_kill_them(site):
    middle = half_done_chain(site, "down").runs[1]
    assert site.json("down") == {"was_up": True, "killed": 0}
    assert not find_processes(site.home)
    assert marker(site, middle).has_processes()
    assert site.json("down", "--kill") == {"was_up": False, "killed": 1}
    assert not marker(site, middle).has_processes()
