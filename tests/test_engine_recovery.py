"""Cut links, repeated messages and lost stores, on a simulated site."""

import pytest
from simulation.example import Example

from daybreak.schema import requests as r

TREE = """
domains: {root: {manager: main}}
workstations: {main: {}, far: {pools: farm}, near: {pools: farm}}
"""


def restore(site, name, image):
    host = site.world.hosts[name]
    host.crash()
    host.disk.put_back(image)
    host.start()


def test_f16_an_order_that_is_delivered_again_starts_nothing():
    site = Example("a: {run: sleep 600, at: '09:00'}")
    agent, heard = site.world.hosts["main"], []
    deliver = agent.deliver
    agent.deliver = lambda *arrival: (heard.append(arrival), deliver(*arrival))
    site.do(r.OrderStream(target="s", again=True, now=True))
    site.until("00:01").outage("00:02")
    for arrival in heard[:]:
        deliver(*arrival)
    assert site.until("01:00").states("a@2027-03-01:2") == "ok"
    assert len(site.world.processes) == 1


def test_f17_an_order_and_its_cancellation_that_wait_together_start_nothing():
    site = Example("a: {run: x, at: '09:00', workstation: far}", rest=TREE)
    site.world.hosts["far"].crash()
    site.until("01:00").do(r.OrderStream(target="s", again=True, now=True))
    assert len(site.steer("cancel", "a", "a@2027-03-01:2")["queued"]) == 2
    site.until("10:00").world.hosts["far"].start()
    site.until("11:00")
    assert site.states("a", "a@2027-03-01:2") == "skipped:cancelled skipped:cancelled"
    assert site.world.processes == []


def test_f17_a_cancellation_that_comes_too_late_shows_what_ran():
    site = Example("a: {run: x, at: '09:00', workstation: far}", rest=TREE)
    island = site.world.cut("far")
    site.until("01:00").steer("cancel", "a")
    assert site.states("a") == "waiting"
    site.until("10:00").world.heal(island)
    assert site.until("11:00").states("a") == "ok"


def test_agents_cross_new_days_and_pass_outcomes_without_the_master():
    site = Example(
        "a: {run: x, workstation: far}\nb: {run: x, after: a, workstation: near}", rest=TREE
    )
    island = site.until("12:00").world.cut("far", "near")
    site.until("2027-03-05 12:00")
    assert [each.order.day[-1] for each in site.world.processes] == list("112233")
    site.world.heal(island)
    site.until("2027-03-05 13:00")
    assert site.states(*(f"b@2027-03-0{n}" for n in range(2, 6))) == "ok ok skipped:expired ok"


@pytest.mark.parametrize(("back", "place"), [("08:00", "near"), ("10:00", "far")])
def test_a_job_moves_only_if_its_absent_owner_gives_it_up(back, place):
    site = Example("a: {run: x, at: '09:00', workstation: far}", rest=TREE)
    island = site.world.cut("far")
    site.change("a: {run: x, at: '09:00', workstation: near}", today=True)
    site.until(back).world.heal(island)
    assert [each.workstation for each in site.until("12:00").world.processes] == [place]


def test_an_order_that_arrives_after_its_carry_days_expires():
    site = Example("a: {run: x, at: '09:00', workstation: far, carry_days: 0}", rest=TREE)
    island = site.world.cut("far")
    site.do(r.OrderStream(target="s", again=True, now=True))
    site.until("2027-03-02 01:00").world.heal(island)
    assert site.until("2027-03-02 02:00").states("a@2027-03-01:2") == "skipped:expired"


def test_a_reinstalled_agent_holds_what_may_have_run():
    site = Example(
        """
        running: {run: sleep 9000, workstation: far}
        unheard: {run: x, at: "01:00", workstation: far}
        coming: {run: x, at: "05:00", workstation: far}
        """,
        rest=TREE,
    )
    island = site.until("00:30").world.cut("far")
    assert site.until("02:00").install("far")
    site.world.heal(island)
    assert site.until("06:00").states("running", "unheard", "coming") == "failed:lost held ok"


def test_a_restored_master_does_not_run_a_pools_past_runs_again():
    site = Example("a: {run: x, at: '09:00', pool: farm}", rest=TREE)
    image = site.world.master.disk.copy()
    restore(site.until("2027-03-02 12:00"), "@master", image)
    assert site.until("2027-03-02 13:00").states("a", "a@2027-03-02") == "held ok"
    assert len(site.world.processes) == 2


def test_a_restored_master_grants_nothing_until_every_agent_has_reported():
    site = Example(
        """
        a: {run: sleep 7200, at: "01:00", locks: {books: exclusive}, workstation: far}
        b: {run: x, at: "02:00", locks: {books: exclusive}, workstation: near}
        c: {run: x, at: "01:00"}
        """,
        rest=TREE,
    )
    image = site.world.master.disk.copy()
    site.until("01:20").world.tick()  # from here on, main can tell that the copy is old
    island = site.until("01:30").world.cut("far")
    restore(site, "@master", image)
    assert "restored master" in site.until("02:30").why("b").summary
    site.world.heal(island)
    assert site.until("04:00").starts("b") == ["03:00"]


def test_a_restored_master_returns_to_the_day_that_it_had_begun():
    site = Example("a: {run: x}").until("12:00")
    image = site.world.master.disk.copy()
    site.do(r.StartNewDay())
    restore(site.until("13:00"), "@master", image)
    assert site.until("14:00").world.master.node.plan.state.day == "2027-03-02"
    assert (site.states("a@2027-03-02"), len(site.world.processes)) == ("ok", 2)


def test_a_rerun_of_a_run_that_has_left_the_plan_finds_its_predecessors():
    site = Example("""
        a: {run: x}
        b: {run: x, after: a}
        c: {run: x, after: b, confirm: true}
    """)
    site.until("2027-03-03 12:00").steer("rerun", "b")
    assert site.starts("b") == ["00:00:01", "2027-03-03 12:00"]


def test_a_failure_while_the_master_has_no_store_is_still_alerted():
    site = Example("a: {run: exit 1, at: '09:00'}")
    image = site.world.master.disk.copy()
    site.do(r.SetWorkstation(name="main", verb="resume"))
    site.world.master.crash()
    restore(site.until("10:00"), "@master", image)
    assert site.until("11:00").alerts() == [("run.failed", "s/a")]


def test_an_agent_with_part_of_a_day_does_not_take_it_for_the_whole(monkeypatch):
    monkeypatch.setattr("daybreak.consumers.staging.PIECE_RUNS", 2)
    site = Example(
        "last: {run: x, after: t/*, workstation: far}",
        streams="t: {schedule: daily, defaults: {workstation: far, run: x}, jobs: {a: , b: }}",
        site="timezone: UTC, days_ahead: 1",
        rest=TREE,
    ).until("23:59")
    world, far = site.world, site.world.hosts["far"]
    deliver, held = far.deliver, far.node.plan.runs
    # It hears the first piece of Wednesday, and then nothing.
    far.deliver = lambda *arrival: far.push(
        lambda: "t/a@2027-03-03" in held or far._open_envelope(*arrival)
    )
    site.until("2027-03-02 00:01")
    far.deliver, island = deliver, world.cut("far")
    site.until("2027-03-03 06:00")
    assert "s/last@2027-03-03" in held
    assert site.starts("t/a@2027-03-03")
    assert not site.starts("last@2027-03-03")
    world.heal(island)
    assert site.until("2027-03-03 07:00").states("t/b@2027-03-03", "last@2027-03-03") == "ok ok"


@pytest.mark.parametrize("verb", ["rerun", "release"])
def test_a_command_that_a_lost_store_may_have_obeyed_is_not_sent_again(verb):
    site = Example("a: {run: x, at: '01:00', workstation: far}", rest=TREE)
    if verb == "release":
        site.steer("hold", "a")
    world, far = site.until("02:00").world, site.world.hosts["far"]
    site.send(r.Steer(verb=verb, runs=["s/a@2027-03-01"]))
    world.run(1, until=lambda: far.machine.alive)
    island, starts = world.cut("far"), site.starts("a")
    assert starts[-1] == "02:00"
    assert site.until("03:00").install("far")
    world.heal(island)
    assert (site.until("04:00").states("a"), site.starts("a")) == ("held", starts)
    assert len(site.events("runs.held")) == 1


def test_a_manager_does_not_send_a_rerun_again_to_a_new_store():
    tree = """
    domains: {root: {manager: main}, east: {parent: root, manager: near}}
    workstations: {main: {}, far: {domain: east}, near: {domain: east, gateway: true}}
    """
    site = Example("a: {run: x, at: '01:00', workstation: far}", rest=tree).until("02:00")
    world, far, near = site.world, site.world.hosts["far"], site.world.hosts["near"]
    site.send(r.Steer(verb="rerun", runs=["s/a@2027-03-01"]), near)
    world.run(1, until=lambda: far.machine.alive)
    island = world.cut("far")
    assert site.until("03:00").install("far")
    world.network.wipe()  # of the old store's answer
    world.heal(island)
    assert site.until("04:00").starts("a") == ["01:00", "02:00"]
    assert "may have obeyed already" in site.events("run.alert")[0]["message"]


def test_a_restored_agent_that_finds_a_window_closed_does_not_undo_the_outcome():
    site = Example(
        "a: {run: x, at: '01:00', until: '02:00', late: {end: '02:00'}, workstation: far}",
        rest=TREE,
    )
    image = site.world.hosts["far"].disk.copy()
    site.until("02:30").world.tick()
    restore(site.until("03:00"), "far", image)
    assert site.until("04:00").states("a") == "ok"


def test_fewer_carry_days_expire_a_run_that_is_carried_already():
    site = Example("a: {run: x, confirm: true}").until("2027-03-03 12:00")
    site.change("a: {run: x, confirm: true, carry_days: 1}", today=True)
    assert site.states("a", "a@2027-03-02") == "skipped:expired waiting"


def test_why_names_a_full_disk():
    site = Example("a: {run: x, at: '00:01', workstation: far}", rest=TREE)
    far = site.world.hosts["far"].node
    far.has_room = lambda: False
    assert site.until("00:02").why("a").summary == "waits for far, whose disk is full"
    far.has_room = lambda: True
    assert site.until("00:03").states("a") == "ok"


def test_a_restored_agent_cannot_say_that_a_run_missed_its_window():
    site = Example("a: {run: x, at: '01:00', until: '02:00', workstation: far}", rest=TREE)
    world = site.world
    image = world.hosts["far"].disk.copy()
    site.do(r.SetWorkstation(name="far", verb="resume"))
    site.until("00:20").world.tick()  # from here on, the master can tell that the copy is old
    island = site.until("00:30").world.cut("far")
    restore(site.until("03:00"), "far", image)
    world.network.wipe()
    world.heal(island)
    assert (site.until("04:00").states("a"), site.starts("a")) == ("held", ["01:00"])


def test_a_restored_master_alerts_an_expiry_that_it_took_for_a_missed_day():
    site = Example("a: {run: x, pool: farm, wait_for_file: /never, carry_days: 1}", rest=TREE)
    image = site.world.master.disk.copy()
    site.until("2027-03-02 12:00").world.master.crash()
    restore(site.until("2027-03-04 12:00"), "@master", image)
    skipped = site.until("2027-03-04 13:00").events("run.skipped")
    assert "s/a@2027-03-02" in [each["run"] for each in skipped]


def test_a_day_that_was_partly_staged_before_an_outage_keeps_what_ran(monkeypatch):
    monkeypatch.setattr("daybreak.consumers.staging.PIECE_RUNS", 1)
    site = Example("a: {run: x}\nb: {run: x}", site="timezone: UTC, days_ahead: 1").until("23:59")
    master = site.world.master
    site.world.run(120, until=lambda: "s/a@2027-03-03" in master.node.plan.runs)
    master.crash()
    site.until("2027-03-04 12:00")
    master.start()
    site.until("2027-03-04 13:00")
    assert site.states("a@2027-03-03", "b@2027-03-03") == "ok skipped:expired"


def test_a_carried_run_finds_a_new_predecessor_that_has_left_the_plan():
    site = Example("a: {run: x}\nb: {run: x, confirm: true}").until("2027-03-02 12:00")
    site.change("a: {run: x}\nb: {run: x, after: a}", today=True)
    assert site.until("2027-03-02 13:00").states("b") == "ok"


def test_why_allows_for_a_resource_that_a_waiting_run_holds():
    site = Example(
        """
        first: {run: sleep 600, needs: {tape: 1}}
        both: {run: x, at: "00:01", needs: {tape: 1, db: 1}}
        long: {run: sleep 9000, at: "00:02", needs: {db: 1}}
        last: {run: x, at: "00:15", needs: {tape: 1}}
        """,
        rest="resources: {db: 1, tape: {count: 1, workstation: main}}",
    )
    summary = site.until("00:20").why("last").summary
    assert summary == "waits for resource tape, which a run that is about to start may hold"


def test_a_job_that_went_while_nothing_waited_for_its_stream_is_not_waited_for():
    def change(after, more=""):
        waiter = f"w: {{run: x, workstation: near, after: [{after}]}}"
        feed = f"feed: {{schedule: daily, jobs: {{a: {{run: x}}, {more}}}}}"
        return site.change(waiter, streams=feed)

    site = Example("w: {run: x, workstation: near}", rest=TREE).until("01:00")
    for edition in (("feed/*", "b: {run: x}"), ("", "b: {run: x}"), ("",), ("feed/*",)):
        assert "error" not in change(*edition)
    assert site.until("2027-03-02 12:00").states("w@2027-03-02") == "ok"


def test_a_move_that_waited_for_its_agent_finds_what_has_left_the_plan_since():
    job = "a: {{run: x}}\nb: {{run: x, confirm: true, carry_days: 5, {}}}".format
    site = Example(job("workstation: far"), rest=TREE)
    island = site.until("01:00").world.cut("far")
    site.change(job("workstation: near, after: a"), today=True)
    site.until("2027-03-03 12:00").world.heal(island)
    site.until("2027-03-03 12:01").steer("confirm", "b")
    assert site.until("2027-03-03 13:00").states("b") == "ok"


@pytest.mark.parametrize("early", [n / 2000 for n in range(1, 9)])
def test_a_rerun_that_ends_as_the_day_does_is_not_handed_over_again(early):
    site = Example("a: {run: sleep 0.001}")
    site.until("2027-03-03 23:59").world.run(60 - early)
    site.steer("rerun", "a")
    site.until("2027-03-04 01:00")
    assert (site.states("a"), len(site.starts("a"))) == ("ok", 2)
    held = site.world.hosts["main"].node.plan.runs.values()
    assert [run.order.id for run in held if run.status.state == "running"] == []
