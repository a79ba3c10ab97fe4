"""An agent that is cut off keeps working, and reconciles: nothing twice, and nothing lost.

The tests share one site and run in order. Its processes read a wall clock that can be put forward.
"""

import os
import shutil
import signal

import pytest
import yaml
from relay import Network
from sites import days_after, eventually, new_day_in

from daybreak.host.origin import is_copy

SITE = """
domains:
  hq: {manager: main}
  far: {parent: hq, manager: near}
workstations:
  main: {domain: hq}
  near: {domain: far}
  away: {domain: far}
streams:
  night:
    schedule: daily
    jobs:
      first: {workstation: away, run: "MARK"}
      second: {workstation: away, run: "MARK", after: [first]}
      report: {workstation: main, run: "MARK", after: [second]}
  owed:
    schedule: daily
    catch_up: true
    jobs:
      books: {workstation: away, run: "MARK"}
  chain:
    schedule: manual
    vars: {GATE: ""}
    jobs:
      long: {workstation: away, run: "MARK; WAIT; echo done"}
      then: {workstation: near, run: "MARK", after: [long]}
      last: {workstation: main, run: "MARK", after: [then]}
"""
CLOCK = """
import os, time
real, link = time.time, os.path.join(os.path.dirname(__file__), "ahead")
time.time = lambda: real() + float(os.readlink(link))
"""


class Site(Network):
    def __init__(self, folder):
        self.clock, self.ahead = folder / "clock", 0
        self.clock.mkdir()
        (self.clock / "sitecustomize.py").write_text(CLOCK)
        self.put_forward(0)
        super().__init__(folder, {"PYTHONPATH": str(self.clock)})

    def start(self):
        main = self.main
        text = SITE.replace("MARK", main.mark).replace("WAIT", main.gate("'$GATE'"))
        self.definitions = yaml.safe_load(text) | {"site": new_day_in() | {"services": 1}}
        main.up(self.definitions, "--run-missed")
        self.join("near", "away")
        main.await_state("*", "ok")

    def put_forward(self, hours):
        self.ahead += hours * 3600
        (self.clock / "next").symlink_to(str(self.ahead))
        (self.clock / "next").replace(self.clock / "ahead")

    def pass_a_day(self):
        """Less than 24 hours, since a longer jump waits for an operator."""
        day = days_after(self.main.day)
        self.put_forward(23)
        self.main.await_event("newday.resumed", day=day)
        for name in ("main", "near"):  # or the next jump could reach them together with this one
            eventually(lambda name=name: self.view(name).plan_day == days_after(day, 2))
        return day

    def cut(self, how):
        eventually(lambda: self.view("away").plan_day == days_after(self.main.day, 2))
        getattr(self.cables["away"], how)()
        self.await_links("down", "away")

    def start_chain(self, gate):
        runs = self.main.json("order", "chain", "--var", f"GATE={gate}")["runs"]
        self.main.await_state(runs[0], "running")
        self.await_marks(runs[0])
        return runs

    def states(self, day):
        found = self.main.runs(f"*@{day}").values()
        return {run.job: (run.state, run.workstation) for run in found if run.stream != "chain"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("cut")) as site:
        site.start()
        yield site


@pytest.fixture
def site(shared):
    yield shared
    shared.mend()
    assert set(shared.main.marks().values()) == {1}
    started = [(it["run"], it["attempt"]) for it in shared.main.events("run.started")]
    assert len(started) == len(set(started))


def test_it_crosses_new_day_by_its_own_clock(site):
    main, away = site.main, site["away"]
    chain = site.start_chain("across")
    site.cut("black_hole")
    day = site.pass_a_day()
    site.await_marks(f"night/second@{day}", f"owed/books@{day}")
    away.await_event("day.rolled", day=day)
    main.open_gate("across")
    away.await_event("run.ok", run=chain[0])
    assert site.states(day)["second"] == ("waiting", "away")
    site.mend()
    main.await_state("*", "ok")
    site.await_marks(f"night/report@{day}", *chain)
    assert main.await_event("run.ok", run=f"night/first@{day}")["workstation"] == "away"
    assert main.cli("log", chain[0]).stdout == "done\n"


def test_away_for_longer_than_it_has_a_plan_for_while_a_job_is_moved(site):
    main, away = site.main, site["away"]
    site.cut("reset")
    site.definitions["streams"]["night"]["jobs"]["first"]["workstation"] = "near"
    assert "not yet confirmed by away" in main.apply(site.definitions, code=3).stderr
    away.cli("down")
    away.up()  # with no broker in reach
    assert away.json("status")["workstations"][0]["link"] == "down"
    staged = []
    for _ in range(2):
        staged.append(day := site.pass_a_day())
        away.await_event("run.ok", run=f"night/first@{day}")  # it was never given up
        site.await_marks(f"night/second@{day}", f"owed/books@{day}")
    missed = site.pass_a_day()
    away.await_event("day.rolled", day=missed)
    main.await_state(f"night/first@{missed}", "ok")
    today = site.pass_a_day()
    away.await_event("day.rolled", day=today)
    assert f"owed/books@{missed}" not in main.marks()

    site.mend()
    for day in (*staged, today):
        main.await_state(f"night/*@{day}", "ok")
        assert site.states(day)["first"] == ("ok", "near" if day == today else "away")
    main.await_state(f"owed/books@{missed}", "ok")
    assert main.await_state(f"night/second@{missed}", "skipped").reason == "expired"
    assert missed in main.await_event("runs.missed", workstation="away")["message"]
    main.cli("rerun", f"night/second@{missed}")
    main.await_state(f"night/*@{missed}", "ok")


def test_a_moved_job_waits_until_its_old_workstation_gives_it_up(site):
    main, jobs = site.main, site.definitions["streams"]["owed"]["jobs"]
    jobs["late"] = {"workstation": "away", "run": main.mark, "confirm": True}
    main.apply(site.definitions, "--run-missed")
    run = f"owed/late@{main.day}"
    site.cut("reset")
    jobs["late"] = {"workstation": "near", "run": main.mark}
    main.apply(site.definitions, "--today", code=3)
    assert site.states(main.day)["late"] == ("waiting", "away")
    assert "moves to near once away has given it up" in main.cli("why", run).stdout
    site.mend()
    assert main.await_state(run, "ok").workstation == "near"


def test_the_brokers_data_is_wiped(site):
    main, chain = site.main, site.start_chain("wiped")
    site.cables["near"].reset()
    main.open_gate("wiped")
    main.await_state(chain[0], "ok")  # so the news for `near` lies in a queue
    supervisor = main.pid("supervisor")
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(main.pid("broker"), signal.SIGKILL)
        eventually(lambda: not main.pid("broker"))
        shutil.rmtree(main.home.broker)
    finally:
        os.kill(supervisor, signal.SIGCONT)
    site.mend()
    site.await_marks(*chain)
    main.open_gate("after")
    main.cli("order", "chain", "--var", "GATE=after", "--wait")


def test_an_agent_is_installed_again(site):
    main, away = site.main, site["away"]
    chain = site.start_chain("lost")
    site.cables["away"].reset()
    main.open_gate("lost")
    away.await_event("run.ok", run=chain[0])
    doubtful = main.json("order", "owed/books", "--again")["runs"][0]
    away.cli("down")
    shutil.rmtree(away.home.path)
    site.mend()
    site.join("away")
    assert main.await_state(chain[0], "failed").reason == "lost"
    main.await_state(doubtful, "held")
    assert {"run.failed", "runs.held"} <= {it["event"] for it in main.json("alerts")}
    main.cli("set-ok", chain[0])
    main.cli("release", doubtful)
    site.await_marks(doubtful, *chain)
    main.await_state(f"*@{site.pass_a_day()}", "ok")


def test_a_copy_of_a_home_starts_nothing_until_it_has_heard_the_master(site):
    main, away, copy = site.main, site["away"], site.folder / "copy"
    eventually(lambda: site.view("away").plan_day == days_after(main.day, 2))
    eventually(away.home.origin.exists)
    away.cli("down")
    shutil.copytree(away.home.path, copy, ignore=shutil.ignore_patterns("*.bell"))
    shutil.rmtree(away.home.path)
    copy.rename(away.home.path)
    site.cables["away"].reset()
    day = site.pass_a_day()
    away.up()  # which returns only after the turn in which it would have begun the day
    assert away.day < day
    assert "was copied" in (away.home.logs / "agent.log").read_text()
    site.mend()
    main.await_state(f"owed/books@{day}", "ok")
    eventually(lambda: not is_copy(away.home))
