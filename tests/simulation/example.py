"""A simulated site with no faults but those that a test makes, stated in a few lines of YAML."""

from datetime import UTC, datetime
from textwrap import dedent, indent

from daybreak.schema import requests as r
from daybreak.schema.events import CATALOGUE

from .console import Console
from .world import World

MONDAY = "2027-03-01"


def instant(text):
    """UTC, as `2027-03-02 06:00`, or `06:00` on Monday."""
    full = text if "-" in text else f"{MONDAY} {text}"
    return datetime.fromisoformat(full).replace(tzinfo=UTC).timestamp()


def _shown(moment):
    text = f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S}"
    return text.removeprefix(f"{MONDAY} ").removesuffix(":00")


def _run_id(name):
    """`a` is short for `s/a` on Monday."""
    job, _, day = name.partition("@")
    return f"{job if '/' in job else f's/{job}'}@{day or MONDAY}"


class Example(Console):
    """`jobs` are those of the daily stream `s`, and `stream` holds more of its keys."""

    def __init__(self, jobs=None, *, files=None, start="00:00", run_missed=True, **sections):
        super().__init__(World(instant(start)))
        self.world.settle()
        self._sections = sections
        self.applied = self.apply(files or self._files(jobs), run_missed=run_missed)
        for name in self.world.master.node.plan.setup.tree.workstations:
            if name not in self.world.hosts:
                self.install(name)
        self.world.settle()

    def _files(self, jobs):
        given = {"site": "timezone: UTC", "stream": "", "streams": "", "rest": ""} | self._sections
        text = f"{dedent(given['rest'])}\nsite: {{{given['site']}}}\nstreams:\n"
        text += f"  s:\n    schedule: daily\n    {given['stream']}\n    jobs:\n"
        text += f"{indent(dedent(jobs), ' ' * 6)}\n{indent(dedent(given['streams']), '  ')}"
        return {"site.yaml": text}

    def change(self, jobs, *, streams=None, **flags):
        if streams is not None:
            self._sections["streams"] = streams
        answer = self.apply(self._files(jobs), **flags)
        self.world.settle()
        return answer

    def until(self, text):
        self.world.run(instant(text) - self.world.now)
        return self

    def do(self, request):
        answer = self.ask(request)
        self.world.run(0.1)
        return answer

    def steer(self, verb, *names, **more):
        return self.do(r.Steer(verb=verb, runs=list(map(_run_id, names)), **more))

    def jump(self, seconds):
        """Every wall clock moves, and no monotonic one."""
        for host in self.world.hosts.values():
            host.skew += seconds
        self.world.tick()
        self.world.run(0.1)

    def outage(self, until):
        for host in self.world.hosts.values():
            host.crash()
        self.until(until)
        for host in self.world.hosts.values():
            host.start()
        self.world.settle()

    def status(self, name):
        return self.runs()[_run_id(name)].status

    def states(self, *names):
        """Such as `ok failed:exit`."""
        found = map(self.status, names)
        return " ".join(f"{it.state}:{it.reason}" if it.reason else it.state for it in found)

    def starts(self, name):
        """When each attempt's process started, in true UTC."""
        found = (each for each in self.world.processes if each.order.id == _run_id(name))
        return [_shown(each.started) for each in found]

    def events(self, name):
        return [each.details for each in self.world.events if each.event == name]

    def alerts(self):
        found = (each for each in self.world.events if CATALOGUE[each.event] != "info")
        return [(each.event, each.details.get("run", "").partition("@")[0]) for each in found]

    def conditions(self):
        return sorted(self.world.master.node.plan.memory.conditions)

    def why(self, name):
        return super().why(_run_id(name))
