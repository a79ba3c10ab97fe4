"""Slots, resources, locks, limits and pools, on a simulated site."""

import pytest
from simulation.example import Example

from daybreak.schema import requests as r

TREE = """
domains: {root: {manager: main}}
workstations: {main: {slots: %d}, far: {slots: 2, pools: farm}, near: {slots: 2, pools: farm}}
resources: {db: 4, one: 1, tape: {count: 1, workstation: main}}
"""
# Room for one job each: the stream's keys, the job's, and main's slots.
CLAIMS = {
    "slot": ("", "", 1),
    "shared resource": ("", "needs: {one: 1}", 9),
    "local resource": ("", "needs: {tape: 1}", 9),
    "lock": ("", "locks: {books: exclusive}", 9),
    "limit": ("limit: 1", "", 9),
}
ENDINGS = {
    "ok": "run: sleep 600",
    "failed:exit": "run: sleep 600; exit 1",
    "failed:timeout": "run: sleep 9000, timeout: 10m",
    "failed:killed": "run: sleep 9000",
    "failed:lost": "run: sleep 9000",
    "waiting": "run: sleep 600; exit 1, retries: 1, retry_delay: 9h",
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("claim", CLAIMS)
def test_a_claim_is_freed_exactly_once_however_its_holder_ends(claim, ending):
    stream, needs, slots = CLAIMS[claim]
    site = Example(
        f"""
        holder: {{{ENDINGS[ending]}, {needs}}}
        gone: {{run: x, at: "00:01", priority: 99, {needs}}}
        b: {{run: sleep 600, at: "00:01", priority: 60, {needs}}}
        c: {{run: sleep 600, at: "00:01", {needs}}}
        """,
        stream=stream,
        rest=TREE % slots,
    )
    site.until("00:02").steer("cancel", "gone")
    site.until("00:04").outage("00:05")
    site.until("00:10")
    if ending == "failed:killed":
        site.steer("kill", "holder")
    elif ending == "failed:lost":
        site.world.hosts["main"].reboot()
        site.world.hosts["main"].start()
    assert site.until("01:00").states("holder") == ending
    assert [start[:5] for job in ("b", "c") for start in site.starts(job)] == ["00:10", "00:20"]


@pytest.mark.parametrize("claim", CLAIMS)
def test_f26_a_holder_that_times_out_is_retried(claim):
    stream, needs, slots = CLAIMS[claim]
    job = f"a: {{run: sleep 9000, timeout: 10m, retries: 1, {needs}}}"
    site = Example(job, stream=stream, rest=TREE % slots).until("01:00")
    assert [start[:5] for start in site.starts("a")] == ["00:00", "00:10"]


def test_a_big_need_is_not_starved_and_unrelated_work_is_not_blocked():
    small = "\n".join(
        f"small{n}: {{run: sleep 1500, at: '00:{n}0', needs: {{db: 1}}}}" for n in range(6)
    )
    site = Example(
        f"{small}\nbig: {{run: sleep 60, at: '00:15', needs: {{db: 4}}}}\n"
        "other: {run: x, at: '00:21', needs: {one: 1}}",
        rest=TREE % 3,
    ).until("00:22")
    assert site.why("small2").summary == "needs 1 db, and stands behind a run that needs more"
    site.until("02:00")
    assert [site.starts(job) for job in ("other", "big", "small2")] == [
        ["00:21"],
        ["00:35"],
        ["00:36"],
    ]


def test_a_run_that_waits_for_one_claim_does_not_sit_on_another():
    site = Example(
        """
        holder: {run: sleep 3600, needs: {tape: 1}}
        both: {run: x, at: "00:01", needs: {one: 1, tape: 1}, priority: 90}
        other: {run: x, at: "00:02", needs: {one: 1}, workstation: far}
        """,
        rest=TREE % 9,
    ).until("02:00")
    assert (site.starts("other"), site.starts("both")) == (["00:02"], ["01:00"])


def test_shared_locks_admit_each_other_and_do_not_starve_an_exclusive_one():
    site = Example(
        """
        a: {run: sleep 600, locks: {books: shared}}
        b: {run: sleep 1200, locks: {books: shared}, workstation: far}
        post: {run: sleep 60, at: "00:01", locks: {books: exclusive}}
        c: {run: x, at: "00:02", locks: {books: shared}, workstation: near}
        """,
        rest=TREE % 9,
    ).until("01:00")
    starts = [site.starts(job) for job in ("a", "b", "post", "c")]
    assert starts == [["00:00"], ["00:00"], ["00:20"], ["00:21"]]


def test_priority_decides_and_an_operator_can_change_it():
    site = Example(
        """
        low: {run: sleep 60, at: "01:00", priority: 10}
        usual: {run: sleep 60, at: "01:00"}
        lifted: {run: sleep 60, at: "01:00", priority: 0}
        high: {run: sleep 60, at: "01:00", priority: 90}
        """,
        rest=TREE % 1,
    )
    site.until("01:00:30").steer("priority", "lifted", priority=70)
    order = [each.order.job for each in site.until("02:00").world.processes]
    assert order == ["high", "lifted", "usual", "low"]


@pytest.mark.parametrize(("overlap", "start"), [("false", "07:00"), ("true", "01:00")])
@pytest.mark.parametrize("place", ["workstation: main", "pool: farm"])
def test_overlap(place, overlap, start):
    job = f"a: {{run: sleep 108000, at: '01:00', overlap: {overlap}, {place}}}"
    site = Example(job, rest=TREE % 9)
    assert site.until("2027-03-02 08:00").starts("a@2027-03-02") == [f"2027-03-02 {start}"]


def test_a_pool_prefers_its_least_busy_live_member():
    site = Example(
        """
        busy: {run: sleep 9000, workstation: far}
        a: {run: sleep 60, at: "00:10", pool: farm}
        b: {run: sleep 60, at: "00:30", pool: farm}
        """,
        rest=TREE % 9,
    )
    site.until("00:20").world.cut("near")
    placed = {each.order.job: each.workstation for each in site.until("01:00").world.processes}
    assert placed == {"busy": "far", "a": "near", "b": "far"}


def test_silence_never_frees_a_lock_but_dead_does():
    site = Example(
        """
        a: {run: sleep 600, locks: {books: exclusive}, workstation: far}
        b: {run: x, at: "00:01", locks: {books: exclusive}}
        """,
        rest=TREE % 9,
    )
    site.until("00:05").world.cut("far")
    site.until("09:00").do(r.SetWorkstation(name="far", verb="dead"))
    assert (site.states("a"), site.starts("b")) == ("failed:lost", ["09:00"])


def test_a_drained_workstation_holds_nothing_that_others_need():
    site = Example(
        """
        a: {run: x, at: "01:00", needs: {one: 1}, workstation: far}
        b: {run: x, at: "02:00", needs: {one: 1}}
        """,
        rest=TREE % 9,
    )
    site.do(r.SetWorkstation(name="far", verb="drain"))
    site.until("03:00").do(r.SetWorkstation(name="far", verb="resume"))
    assert (site.starts("b"), site.starts("a")) == (["02:00"], ["03:00"])
