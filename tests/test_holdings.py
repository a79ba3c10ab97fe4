"""Resources that a stream's instance holds from its first job to its last."""

import pytest
from simulation.example import Example

from daybreak.schema.reading import DefinitionsError, read_definitions

OTHER = "t: {schedule: daily, holds: {lane: 1}, jobs: {c: {run: sleep 600, at: '01:05'}}}"


def site_with(first="sleep 600"):
    jobs = f"a: {{run: {first}, at: '01:00'}}\nb: {{run: sleep 600, after: a, at: '02:00'}}"
    return Example(jobs, stream="holds: {lane: 1}", streams=OTHER, rest="resources: {lane: 1}")


def test_no_other_stream_comes_between_its_jobs_even_across_a_restart():
    site = site_with().until("01:30")
    site.outage("01:31")
    assert site.why("t/c").summary == "needs 1 lane for its stream, held by s/*@2027-03-01"
    assert site.until("03:00").states("a", "b", "t/c") == "ok ok ok"
    assert (site.starts("b"), site.starts("t/c")) == (["02:00"], ["02:10"])
    assert site.world.master.node.plan.state.holdings == {}


def test_a_failure_keeps_them_until_an_operator_ends_the_instance():
    site = site_with("exit 1").until("05:00")
    assert site.states("a", "b", "t/c") == "failed:exit waiting waiting"
    site.steer("cancel", "b")
    assert site.until("05:01").states("t/c") == "running"
    site.steer("rerun", "a")
    assert site.until("06:00").starts("a") == ["01:00", "05:10"]


def test_an_instance_that_no_longer_asks_takes_nothing():
    site = site_with().until("01:30")
    site.steer("hold", "t/c")
    assert site.until("03:00").world.master.node.plan.state.holdings == {}


@pytest.mark.parametrize(
    ("resource", "job", "problem"),
    [
        ("1", "", "holds 2, but the resource has only 1"),
        ("{count: 2, workstation: main}", "", "only a shared resource"),
        ("2", "needs: {lane: 1}", "could deadlock"),
    ],
)
def test_what_is_refused(resource, job, problem):
    stream = f"{{schedule: daily, holds: {{lane: 2}}, jobs: {{j: {{{job}}}}}}}"
    with pytest.raises(DefinitionsError, match=problem):
        read_definitions(
            {"site.yaml": f"resources: {{lane: {resource}}}\nstreams: {{s: {stream}}}"}
        )
