"""A site of two masters on PostgreSQL, each joined to it by a cable that a test can cut."""

import os
import signal
from contextlib import contextmanager

from postgres import through
from relay import Cable, Network
from sites import eventually, new_day_in
from traps import with_traps

from daybreak.schema.requests import OrderStream
from daybreak.schema.views import Ordered


class Pair(Network):
    def __init__(self, folder, postgres):
        super().__init__(folder, with_traps(folder))
        self.postgres, url = postgres, postgres.database()
        for name in ("main", "main2"):
            self.cables[f"{name} store"] = cable = Cable()
            self[name].env = self.env | {"DAYBREAK_DATABASE_URL": through(cable, url)}
        mark = self.main.mark
        gate = f'until [ -e "{folder}/gate-$GATE" ]; do sleep 0.02; done'
        chain = {
            "first": {"run": f"{mark}; {gate}"},
            # Only an active master can grant these.
            "second": {"run": mark, "after": ["first"], "needs": {"db": 1}, "workstation": "main2"},
            "third": {"run": mark, "after": ["second"], "needs": {"db": 1}},
        }
        self.definitions = {
            "site": new_day_in() | {"services": 1},
            "domains": {"hq": {"manager": "main", "backup": "main2"}},
            "workstations": {"main": {"domain": "hq"}, "main2": {"domain": "hq"}},
            "resources": {"db": 1},
            "streams": {
                "chain": {"schedule": "manual", "vars": {"GATE": ""}, "jobs": chain},
                "daily": {"schedule": "daily", "jobs": {"job": {"run": mark}}},
            },
        }

    def state(self, station):
        own = (it for it in station.status.processes if it.workstation == station.name)
        return next(it.state for it in own if it.role == "master")

    def roles(self, state="running"):
        """The active master's station and the standby's, once that is settled."""

        def settled():
            found = {self.state(it): it for it in self.stations.values()}
            return found.keys() == {state, "standby"} and (found[state], found["standby"])

        return eventually(settled)

    @contextmanager
    def chain(self, gate):
        """A chain that has begun before the block, and whose jobs run once each after it."""
        ordered = self.main.client.post(
            "order", OrderStream(target="chain", vars={"GATE": gate}), Ordered
        )
        self.await_marks(ordered.runs[0])
        yield ordered
        self.main.open_gate(gate)
        for station in self.stations.values():
            station.await_state(ordered.pattern, "ok")
        marks = self.main.marks()
        assert [(run, marks[run]) for run in marks if run in ordered.runs] == [
            (run, 1) for run in ordered.runs
        ]


@contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
