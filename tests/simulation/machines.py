"""What outlives an agent: its jobs' processes, their attempt markers, and files.

A job's `run` is read, not run. `sleep 90; echo WARN; exit 1 1 0` lasts 90 seconds, prints WARN, and
fails in its first two attempts. Any other command is ok after a second.
"""

import re
from dataclasses import dataclass
from functools import partial

from daybreak.schema.runs import AttemptEnd, Order

_DYING_SECONDS = 0.5


@dataclass(eq=False)
class Process:
    order: Order
    attempt: int
    workstation: str
    started: float
    end: AttemptEnd | None = None


def behaviour(order, attempt):
    """Seconds, exit code and output."""
    text = str(order.spec.run)
    sleep, codes = re.search(r"\bsleep ([\d.]+)", text), re.search(r"\bexit ([\d ]+)", text)
    code = int(codes[1].split()[:attempt][-1]) if codes else 0
    return float(sleep[1]) if sleep else 1.0, code, "\n".join(re.findall(r"\becho ([^;]*)", text))


class Machine:
    def __init__(self, world, host):
        self._world, self._host = world, host
        self.boots = 0
        self.markers = {}
        self.files = set()
        self._followed = set()  # the attempts whose end the running agent will hear of
        self._watches = {}

    @property
    def alive(self):
        return [process for process in self.markers.values() if process.end is None]

    def agent_gone(self):
        self._followed.clear()
        self._watches.clear()

    def reboot(self):
        self.boots += 1
        for process in self.alive:
            self._end(process, None, "lost")

    def start(self, order, attempt, *, may_spawn=True):
        key, world = (order.id, attempt), self._world
        self._followed.add(key)
        if process := self.markers.get(key):
            if process.end:
                self._report(process.end)
        elif not may_spawn:
            self._report(AttemptEnd(order.id, attempt, self._host.wall, None, "lost"))
        else:
            self.markers[key] = process = Process(order, attempt, self._host.name, world.now)
            world.spawned(process)
            seconds, code, output = world.behaviour(order, attempt)
            world.later(seconds, partial(self._end, process, code, None, output))

    def stop(self, run_id, attempt):
        if process := self.markers.get((run_id, attempt)):
            self._world.later(_DYING_SECONDS, partial(self._end, process, 143))

    def _end(self, process, code, trouble=None, output=""):
        if process.end is None:
            patterns = enumerate(rule.when.output for rule in process.order.spec.rules)
            matched = tuple(n for n, each in patterns if each and re.search(each, output, re.M))
            wall = self._host.wall
            process.end = AttemptEnd(process.order.id, process.attempt, wall, code, trouble)
            process.end.matched = matched
            self._report(process.end)

    def _report(self, end):
        if (end.run, end.attempt) in self._followed:
            self._followed.remove((end.run, end.attempt))
            self._host.push(partial(self._host.node.engine.attempt_ended, end))

    def watch(self, run_id, run):
        self._watches.pop(run_id, None)
        if run:
            self._watches[run_id] = spec = run.order.spec
            if spec.wait_for_file in self.files:
                self._world.later(spec.settle, partial(self._settled, run_id, spec))

    def create(self, path):
        self.files.add(path)
        for run_id, spec in self._watches.items():
            if spec.wait_for_file == path:
                self._world.later(spec.settle, partial(self._settled, run_id, spec))

    def _settled(self, run_id, spec):
        if self._watches.get(run_id) is spec:
            del self._watches[run_id]
            self._host.push(partial(self._host.node.engine.file_settled, run_id))
