"""What each job key does at run time, on a simulated site."""

from datetime import date

import pytest
from simulation.example import Example

from daybreak.schema import requests as r

TUESDAY = "2027-03-02"
ONE_SLOT = "domains: {root: {manager: main}}\nworkstations: {main: {slots: 1}}"


def test_at_and_after_both_hold():
    site = Example("""
        a: {run: sleep 600, at: "02:00"}
        b: {run: x, after: a, at: "01:00"}
        c: {run: x, after: a, at: "03:00"}
    """).until("04:00")
    assert [site.starts(job) for job in "abc"] == [["02:00"], ["02:10"], ["03:00"]]
    assert site.alerts() == []


def test_until_skips_what_has_not_started_and_spares_what_has():
    site = Example("""
        a: {run: sleep 7200, until: "01:00"}
        b: {run: x, after: a, until: "01:00"}
        c: {run: x, after: b}
        d: {run: x, after: {job: b, state: failed}}
    """).until("03:00")
    assert site.states(*"abcd") == "ok skipped:window waiting ok"
    assert site.alerts() == [("run.skipped", "s/b")]
    site.steer("rerun", "b")
    assert site.until("03:01").states(*"bc") == "ok ok"


@pytest.mark.parametrize(
    ("code", "states"),
    [
        (0, "ok ok skipped:branch skipped:branch ok ok"),
        (1, "failed:exit waiting ok ok ok ok"),
    ],
)
def test_branches(code, states):
    site = Example(f"""
        a: {{run: exit {code}}}
        good: {{run: x, after: a}}
        bad: {{run: x, after: {{job: a, state: failed}}}}
        later: {{run: x, after: {{job: bad, state: ended}}}}
        either: {{run: x, after_any: [good, bad]}}
        always: {{run: x, after: {{job: a, state: ended}}}}
    """).until("01:00")
    assert site.states("a", "good", "bad", "later", "either", "always") == states
    assert site.alerts() == [("run.failed", "s/a")] * code


def test_a_rerun_opens_a_branch_again():
    site = Example("""
        a: {run: exit 0 1}
        b: {run: x, after: {job: a, state: failed}}
    """).until("01:00")
    site.steer("rerun", "a")
    assert site.until("02:00").states("a", "b") == "failed:exit ok"


def test_a_whole_stream_a_manual_one_and_the_previous_day():
    site = Example(
        """
        a: {run: sleep 60, after: {job: a, day: previous}}
        b: {run: sleep 600}
        not-taken: {run: x, after: {job: a, state: failed}}
        """,
        streams="""
        t: {schedule: daily, jobs: {all: {run: x, after: s/*}, fed: {run: x, after: m/feed}}}
        m: {schedule: manual, jobs: {feed: {run: x}}}
        """,
    ).until("01:00")
    assert site.starts("t/all") == ["00:10"]
    assert "m/feed@2027-03-01, which is not ordered yet" in site.why("t/fed").summary
    site.do(r.OrderStream(target="m"))
    site.steer("rerun", "a")
    site.steer("kill", "a")
    assert site.until(f"{TUESDAY} 01:00").states("t/fed", f"a@{TUESDAY}") == "ok waiting"
    site.steer("set-ok", "a")
    assert site.starts(f"a@{TUESDAY}") == [f"{TUESDAY} 01:00"]


def test_a_milestone_takes_no_slot():
    site = Example("busy: {run: sleep 3600}\nmark: {at: '00:10'}", rest=ONE_SLOT).until("00:11")
    assert site.states("busy", "mark") == "running ok"


def test_conditions():
    site = Example("""
        sets: {run: x, at: "01:00", sets: [fed, {name: open, day: none}]}
        all: {run: x, wait_for: [fed, checked]}
        one: {run: x, wait_for_any: [fed, checked]}
        next: {run: x, at: "00:30", wait_for: {name: open, day: none}}
        clears: {run: x, at: "05:00", clears: {name: open, day: none}}
    """).until("02:00")
    assert site.states("all", "one", "next") == "waiting ok ok"
    assert site.why("all").summary == "waits for condition checked of 2027-03-01"
    site.do(r.SetCondition(name="checked"))
    site.until(f"{TUESDAY} 00:45")
    assert site.starts("all") == ["02:00"]
    assert site.conditions() == ["checked@2027-03-01", "fed@2027-03-01"]
    assert site.states(f"one@{TUESDAY}", f"next@{TUESDAY}") == "waiting waiting"


def test_a_file_must_settle_and_an_operator_must_confirm():
    site = Example("""
        a: {run: x, wait_for_file: /in/a, settle: 2m}
        b: {run: x, confirm: true}
    """).until("01:00")
    site.world.hosts["main"].machine.create("/in/a")
    site.until("02:00").steer("confirm", "b")
    assert (site.starts("a"), site.starts("b")) == (["01:02"], ["02:00"])


def test_a_rerun_asks_again_for_the_file_and_the_confirmation():
    site = Example("""
        a: {run: x, wait_for_file: /in/a, settle: 2m}
        b: {run: x, confirm: true, after: a}
    """)
    site.world.hosts["main"].machine.create("/in/a")
    site.steer("confirm", "b")
    site.until("01:00").steer("rerun", "a", "b")
    assert site.until("02:00").starts("a") == ["00:02", "01:02"]
    assert site.why("b").summary == "waits for confirmation"


def test_why_advises_ordering_only_the_job_that_an_instance_lacks():
    site = Example("a: {run: x}\nb: {run: x, after: a}", start="01:00", run_missed=False)
    site.until("2027-03-02 01:00").steer("release", "b")
    site.change("a: {run: x}\nnew: {run: x}\nb: {run: x, after: new}", today=True)
    assert site.why("b").blockers[0].fix == "daybreak order s/new --day 2027-03-01"
    site.do(r.OrderStream(target="s/new", day=date(2027, 3, 1)))
    assert site.until("2027-03-02 02:00").states("b") == "ok"


def test_ok_codes_retries_and_timeout():
    site = Example("""
        lenient: {run: exit 4, ok_codes: [0, 4]}
        strict: {run: exit 0, ok_codes: [4]}
        third: {run: sleep 60; exit 1 1 0, retries: 5, retry_delay: 9m}
        never: {run: exit 1, retries: 1}
        slow: {run: sleep 9000, timeout: 30m}
    """).until("01:00")
    assert site.states("lenient", "strict", "third") == "ok failed:exit ok"
    assert site.starts("third") == ["00:00", "00:10", "00:20"]
    assert (site.states("never", "slow"), len(site.starts("never"))) == (
        "failed:exit failed:timeout",
        2,
    )
    assert sorted(run for _, run in site.alerts()) == ["s/never", "s/slow", "s/strict"]


def test_nothing_retries_or_forgives_killed_or_lost():
    job = "{run: sleep 9000, retries: 3, rules: {when: {state: failed}, do: set_ok}}"
    site = Example(f"a: {job}\nb: {job}").until("00:10")
    site.steer("kill", "a")
    site.until("00:20").world.hosts["main"].reboot()
    site.outage("00:30")
    assert site.until("01:00").states("a", "b") == "failed:killed failed:lost"
    assert len(site.world.processes) == 2


def test_rules_judge_alert_set_and_order():
    site = Example(
        """
        forgiven:
          run: echo nothing to pull; exit 1
          rules: {when: {exit: 1, output: ^nothing}, do: [set_ok, {set: no-data}]}
        unmatched:
          run: echo trouble; exit 1
          rules: {when: {exit: 1, output: ^nothing}, do: set_ok}
        last-wins:
          run: echo WARN
          rules: [{when: {state: ok}, do: set_ok}, {when: {output: WARN}, do: set_failed}]
        orders: {run: x, rules: {when: {state: ok}, do: [{order: m}, {alert: Look}]}}
        """,
        streams="m: {schedule: manual, jobs: {fix: {run: x}}}",
    ).until("01:00")
    assert site.states("forgiven", "unmatched", "last-wins") == "ok failed:exit failed:exit"
    assert (site.conditions(), site.states("m/fix")) == (["no-data@2027-03-01"], "ok")
    assert [each["message"] for each in site.events("run.alert")] == ["Look"]


def test_a_rerun_rule_makes_retries_selective_and_state_rules_await_the_last_try():
    site = Example("""
        a:
          run: exit 75 75 1
          retries: 9
          rules:
            - {when: {exit: 75}, do: [rerun, {alert: again}]}
            - {when: {state: failed}, do: {alert: final}}
    """).until("01:00")
    assert (site.states("a"), site.status("a").attempts) == ("failed:exit", 3)
    assert [each["message"] for each in site.events("run.alert")] == ["again", "again", "final"]


def test_repeats_alert_once_until_ok_and_the_first_ok_releases_successors():
    site = Example("""
        a: {run: exit 1 1 0 1 1 0, every: 1h, at: "01:00", until: "06:00"}
        b: {run: x, after: a}
    """).until("07:00")
    assert site.starts("a") == ["01:00", "02:00", "03:00", "04:00", "05:00", "06:00"]
    assert (site.starts("b"), site.states("a")) == (["03:00:01"], "ok")
    assert site.alerts() == [("run.failed", "s/a")] * 2


def test_why_tells_of_a_failed_repeat_until_one_is_ok():
    site = Example('a: {run: exit 2 0, every: 1h, at: "01:00"}').until("01:30")
    assert site.why("a").summary == "failed with exit code 2 at its last attempt"
    assert site.until("02:30").why("a").summary == "waits for its next repeat, 03:00"


def test_repeats_end_with_the_day_and_the_last_attempt_decides():
    site = Example("a: {run: exit 0 0 1, cron: '0 6,12,18 * * *'}").until(f"{TUESDAY} 01:00")
    assert (site.starts("a"), site.states("a")) == (["06:00", "12:00", "18:00"], "failed:exit")


def test_one_start_makes_up_for_the_repeats_that_a_long_attempt_passed():
    site = Example("a: {run: sleep 9000, every: 1h, at: '01:00'}").until("06:30")
    assert site.starts("a") == ["01:00", "03:30", "06:00"]


def test_each_instance_of_a_stream_has_its_own_chain():
    site = Example("a: {run: sleep 60}\nb: {run: x, after: a}", stream="starts: [08:00, 16:00]")
    site.until("17:00")
    assert (site.starts("b"), site.starts("b@2027-03-01:2")) == (["08:01"], ["16:01"])


def test_late_start_end_and_duration_each_alert_once_and_stop_nothing():
    site = Example("""
        a: {run: sleep 7200, late: {start: "00:30", duration: 1h}}
        b: {run: x, after: a, late: {start: "00:30", end: "01:30"}}
    """)
    site.until("01:45").outage("01:50")
    late = [(each["run"][:3], each["late"]) for each in site.until("03:00").events("run.late")]
    assert late == [("s/b", "start"), ("s/a", "duration"), ("s/b", "end")]
    assert site.states("a", "b") == "ok ok"


def test_a_miss_is_predicted_as_soon_as_it_is_certain_and_names_its_cause():
    site = Example("""
        a: {run: sleep 3600, at: "01:00"}
        b: {run: sleep 3600, after: a}
        c: {run: sleep 3600, after: b, late: {end: "06:00"}}
    """).until("12:00")
    site.steer("hold", f"a@{TUESDAY}")
    assert site.until(f"{TUESDAY} 02:59").events("run.late") == []
    (alert,) = site.until(f"{TUESDAY} 03:01").events("run.late")
    assert (alert["run"], alert["late"]) == (f"s/c@{TUESDAY}", "predicted")
    assert alert["message"].endswith(f"because s/a@{TUESDAY} is held")


@pytest.mark.parametrize(
    ("link", "predicted"),
    [
        ("after_any: [held, held-too]", True),
        ("after_any: [held, fails]", False),
        ("after: {job: fails, state: ended}", False),
    ],
)
def test_a_prediction_counts_only_the_predecessors_that_are_still_needed(link, predicted):
    jobs = f"""
        held: {{run: sleep 7200}}
        held-too: {{run: sleep 7200}}
        fails: {{run: sleep 7200}}
        last: {{run: x, at: "05:50", late: {{end: "06:00"}}, {link}}}
    """
    site = Example(jobs).until("12:00")
    if "ended" in link:
        site.change(jobs.replace("fails: {run: sleep 7200", "fails: {run: exit 1"))
    site.steer("hold", f"held@{TUESDAY}", f"held-too@{TUESDAY}")
    site.until(f"{TUESDAY} 05:55")
    assert [it["late"] for it in site.events("run.late")] == ["predicted"] * predicted


def test_why_follows_a_chain_to_its_root_and_later_tells_what_was_waited_for():
    site = Example(
        """
        post: {run: sleep 3600, at: "01:12", needs: {db: 3}}
        close: {run: x, at: "01:30", needs: {db: 2}}
        mid: {run: x, after: close}
        report: {run: x, after: mid}
        """,
        rest="resources: {db: 4}",
    ).until("02:00")
    assert site.why("report").summary == (
        "waits for s/mid@2027-03-01, which waits for s/close@2027-03-01, "
        "which needs 2 db, held by s/post@2027-03-01 since 01:12"
    )
    site.until("03:00")
    waited = {each.what: round(each.seconds / 60) for each in site.why("close").waited}
    assert waited == {"its start time": 90, "resource db": 42}
    assert [each.what for each in site.why("report").waited] == ["s/mid@2027-03-01"]
