"""The seeded simulation, and proof that its checker notices a broken engine."""

import re

import pytest
from simulation.scenario import simulate

from daybreak.broker.links import Links
from daybreak.consumers.staging import Stager
from daybreak.plan import tracker
from daybreak.plan.agent import AgentEngine
from daybreak.plan.arbiter import Arbiter
from daybreak.plan.custody import Custodian
from daybreak.plan.grants import Grants
from daybreak.plan.graph import Graph, Verdict
from daybreak.plan.holdings import Holdings
from daybreak.schema.messages import Yielded

SEEDS = 200
BATCH = 20


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_random_sites_keep_the_promises(first):
    attempts = sum(len(simulate(seed).processes) for seed in range(first, first + BATCH))
    assert attempts > 5 * BATCH  # an idle site would keep them too


# Each once showed a fault. A change to the scenario or to timing may give them other stories.
@pytest.mark.parametrize("seed", [781, 883, 1521, 2531, 3233, 4981, 5938, 7840, 8100, 20078])
def test_a_seed_that_once_failed(seed):
    assert simulate(seed).processes


def test_a_seed_always_tells_the_same_story():
    assert simulate(3).events == simulate(3).events


def skip_silently(plan, run, reason, note=None):
    plan.move(run, "skipped", reason, note)


def take_back_blindly(self, runs, why, hold_all=False):
    for run in runs:
        if run.status.state == "running":
            run.status.state, run.status.attempts = "waiting", run.status.attempts - 1
        self._replace(run, run.order)


def give_up_and_keep(self, recall):
    given_up = {each: run.status for each in recall.runs if (run := self._own(each))}
    self.plan.send("@master", Yielded(given_up=given_up))


FAULTS = {
    "started before": (Graph, "verdict", lambda self, order: Verdict.MET),
    "exceeds|breaks lock|overlaps": (Arbiter, "_blocker", lambda self, ticket: None),
    "hold more": (Holdings, "admits", lambda self, run: True),
    "ran twice": (Custodian, "_take_back", take_back_blindly),
    "two workstations|ran twice|differs|does not know": (AgentEngine, "_give_up", give_up_and_keep),
    "which is not so": (Grants, "release", lambda self, run: None),
    "without an alert": (tracker, "skip", skip_silently),
    "was not ordered": (Stager, "catch_up", lambda self, previous: None),
    "never settles": (Links, "_missing", lambda self, link, now: 0),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_the_checker_finds_a_planted_fault_and_names_the_seed(complaint, monkeypatch):
    monkeypatch.setattr(*FAULTS[complaint])
    for seed in range(SEEDS):
        try:
            simulate(seed)
        except AssertionError as failure:
            assert f"--seed {seed}" in failure.__notes__[0]
            if re.search(complaint, str(failure)):
                return
    pytest.fail("no seed showed it")
