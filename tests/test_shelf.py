"""A master that keeps all it can in its store alone behaves like one that holds it all."""

import pytest
from simulation.example import MONDAY, Example

from daybreak.plan.shelf import Room, ShelvingGraph
from daybreak.schema import requests as r
from daybreak.store.writing import Store

TUESDAY = "2027-03-02"
TWO = """
domains: {root: {manager: main}}
workstations: {main: {pools: [farm]}, far: {}}
"""


@pytest.fixture(autouse=True)
def no_room(monkeypatch):
    monkeypatch.setattr(ShelvingGraph, "room", Room(0, 0, 0))


def in_memory(site):
    site.world.tick()
    site.world.run(1)
    return set(site.world.master.node.plan.runs)


def restart_master(site):
    site.world.master.crash()
    site.world.master.start()
    site.world.settle()


def test_idle_runs_are_not_in_memory_even_after_a_restart():
    site = Example("a: {run: x, at: '02:00'}\nb: {run: x, after: a}")
    assert len(site.runs()) == 6
    assert not in_memory(site)
    site.world.master.crash()
    site.world.master.start()
    assert not site.world.master.node.plan.runs
    assert site.until("03:00").states("a", "b") == "ok ok"
    assert not in_memory(site)


def test_what_the_master_acts_on_stays():
    streams = """
    pooled: {schedule: daily, jobs: {p: {run: x, pool: farm, at: '05:00'}}}
    timed: {schedule: daily, jobs: {t: {run: x, after: s/a, late: {end: '06:00'}}}}
    idle: {schedule: daily, jobs: {i: {run: x, at: '05:00'}}}
    """
    site = Example("a: {run: x, at: '02:00'}", streams=streams, rest=TWO)
    today = {run for run in in_memory(site) if run.endswith(MONDAY)}
    assert today == {f"{name}@{MONDAY}" for name in ("pooled/p", "timed/t", "s/a")}


def test_a_pool_run_sees_the_outcome_of_a_shelved_predecessor():
    streams = "later: {schedule: manual, jobs: {p: {run: x, pool: farm, after: s/a}}}"
    site = Example("a: {run: x}", streams=streams, rest=TWO).until("01:00")
    assert not in_memory(site)
    site.do(r.OrderStream(target="later"))
    assert site.until("01:01").states("later/p") == "ok"


def test_a_shelved_waiter_hears_of_a_predecessor_that_is_ordered_later():
    streams = "feed: {schedule: manual, jobs: {f: {run: x}}}"
    site = Example("a: {run: x, workstation: far, after: feed/f}", streams=streams, rest=TWO)
    restart_master(site)
    assert not in_memory(site)
    site.do(r.OrderStream(target="feed"))
    assert site.until("00:10").states("feed/f", "a") == "ok ok"


def test_another_instance_is_numbered_after_a_shelved_one():
    site = Example("a: {run: x}").until("01:00")
    restart_master(site)
    assert site.do(r.OrderStream(target="s", again=True))["runs"] == [f"s/a@{MONDAY}:2"]


def test_an_apply_takes_down_only_what_it_changes(monkeypatch):
    site = Example("a: {run: x}", streams="same: {schedule: daily, jobs: {j: {run: x}}}")
    assert not in_memory(site.until("01:00"))
    held, write = set(), Store.save_memory

    def spy(store, memory):
        held.update(site.world.master.node.plan.runs)
        write(store, memory)

    monkeypatch.setattr(Store, "save_memory", spy)
    site.change("a: {run: exit 3}")
    assert {run.partition("@")[0] for run in held} == {"s/a"}
    assert site.until(f"{TUESDAY} 01:00").states(f"a@{TUESDAY}") == "failed:exit"


def test_the_shelf_holds_only_the_days_that_matter():
    site = Example("a: {run: x, after: [{job: a, day: previous}]}\nb: {run: x, after: a}")
    site.until("2027-03-12 01:00")
    assert site.states("a@2027-03-12", "b@2027-03-12") == "ok ok"
    assert not in_memory(site)
    days = sorted(name.partition("@")[2] for name in site.world.master.node.plan.memory.shelf)
    assert days == ["2027-03-11", "2027-03-12", "2027-03-13", "2027-03-14"]


def test_an_apply_reaches_the_streams_that_wait_for_a_changed_one():
    streams = "next: {schedule: daily, jobs: {j: {run: x, after: {job: s/a, state: failed}}}}"
    site = Example("a: {run: x, schedule: {weekdays: mon}}\nb: {}", streams=streams)
    site.change("a: {run: exit 1}\nb: {}")
    site.until(f"{TUESDAY} 01:00")
    assert site.states(f"a@{TUESDAY}", f"next/j@{TUESDAY}") == "failed:exit ok"


def test_an_instance_is_not_idle_because_its_turn_was_long(monkeypatch):
    """Or one that takes a second to read would be shelved and read again in every turn."""
    site = Example("a: {run: x}")
    monkeypatch.setattr(ShelvingGraph, "room", Room(0, 0, 1))
    engine, now = site.world.master.node.engine, site.world.now
    assert f"s/a@{TUESDAY}" in engine.plan.runs
    engine.begin(now + 5)
    assert f"s/a@{TUESDAY}" in set(engine.plan.runs)
    assert engine.next_turn == 0
    engine.begin(now + 5)
    assert f"s/a@{TUESDAY}" not in set(engine.plan.runs)
