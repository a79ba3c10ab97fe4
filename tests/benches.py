"""Jobs run as an agent runs them, with no agent around them."""

import asyncio
import os
from pathlib import Path

import psutil
import pytest

from daybreak.host.attempts import Marker, attempt_path, kill_jobs
from daybreak.host.home import Home
from daybreak.host.jobs import Jobs
from daybreak.host.output import read_output
from daybreak.schema.definitions import Job
from daybreak.schema.runs import Order

DAY = "2027-01-05"
GATED = "echo ready; until [ -e go ]; do sleep 0.01; done"


def order(run, job="j", stream="s", vars=None, **spec):
    return Order(
        id=f"{stream}/{job}@{DAY}",
        stream=stream,
        job=job,
        day=DAY,
        version=1,
        workstation="main",
        spec=Job(run=run, **spec),
        vars=vars,
    )


class Bench:
    """An agent's view of its jobs, which can be thrown away as a crash would."""

    def __init__(self, folder):
        self.folder = folder
        self.home = Home(folder / "home")
        self.home.create()
        self.runner = asyncio.Runner()
        self.ends = []
        self.jobs = None
        self.restart()

    def restart(self):
        async def create():
            return Jobs(self.home, self.ends.append, grace_seconds=0.3)

        if self.jobs:
            self.jobs.close()
        self.jobs = self.runner.run(create())

    def until(self, condition):
        async def poll():
            async with asyncio.timeout(30):
                while not condition():
                    await asyncio.sleep(0.005)

        self.runner.run(poll())

    def end(self):
        self.until(lambda: self.ends)
        return self.ends.pop(0)

    def run(self, it):
        self.jobs.start(it, 1)
        return self.end()

    def begin(self, it):
        self.jobs.start(it, 1)
        self.until(lambda: "ready" in self.output(it))
        return self.marker(it).pid

    def let_it_poll(self):
        self.runner.run(asyncio.sleep(0.3))

    def output(self, it):
        return read_output(self.home, it.id, 1, 0, ended=True)[0].decode()

    def marker(self, it):
        return Marker.read(attempt_path(self.home.attempts, it.id, 1))

    def forge_marker(self, it, text):
        path = Path(attempt_path(self.home.attempts, it.id, 1))
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


@pytest.fixture(name="bench")
def a_bench(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    bench = Bench(tmp_path)
    yield bench
    bench.jobs.close()
    bench.runner.close()
    kill_jobs(bench.home, 0.2)


def living(group):
    found = []
    for process in psutil.process_iter(["status"]):
        try:
            if os.getpgid(process.pid) == group and process.info["status"] != "zombie":
                found.append(process.pid)
        except ProcessLookupError:
            pass
    return found
