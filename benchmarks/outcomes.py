"""How many outcomes a second the master takes in from many agents.

Two cores cannot run jobs that fast, so the agents run theirs while the master is frozen.
"""

import json
import os
import signal
import time
from tempfile import TemporaryDirectory

from figures import figure, report
from sites import Station, eventually
from tree import await_version, cpu_seconds, crowd, named, tree

from daybreak.schema.requests import GetProgress
from daybreak.schema.views import Progress

DOMAINS, AGENTS_IN_A_DOMAIN, RUNS_ON_AN_AGENT = 4, 10, 1000


def stream(master: Station, workstation: str) -> dict:
    jobs = {f"j{n}": {"run": "true", "after": "gate"} for n in range(2, RUNS_ON_AN_AGENT)}
    jobs["last"] = {"run": master.mark, "after": list(jobs)}
    jobs["gate"] = {"run": master.gate("go").replace("0.02", "1")}
    return {"schedule": "daily", "defaults": {"workstation": workstation}, "jobs": jobs}


def main() -> None:
    domains, names = named(DOMAINS, AGENTS_IN_A_DOMAIN)
    with TemporaryDirectory() as folder, Station(folder) as master, crowd(master, domains):
        definitions = tree(domains)
        definitions["streams"] |= {name: stream(master, name) for name in names}
        master.apply(json.dumps(definitions), "--today", "--run-missed", code=None)
        await_version(master, 2)
        master.await_state("*/gate", "running")
        pids = {role: [master.pid(role)] for role in ("supervisor", "master")}
        for (pid,) in pids.values():
            os.kill(pid, signal.SIGSTOP)
        master.open_gate("go")
        eventually(lambda: len(master.marks()) == len(names), 600)
        time.sleep(1)
        before, began = cpu_seconds(pids), time.time()
        for (pid,) in reversed(pids.values()):
            os.kill(pid, signal.SIGCONT)
        last = GetProgress(pattern="*/last")
        while master.client.get("progress", last, Progress).verdict == "pending":
            time.sleep(0.1)
        took, after = time.time() - began, cpu_seconds(pids)
        done = master.client.get("progress", GetProgress(pattern="*"), Progress).counts["ok"]
    assert done == len(names) * RUNS_ON_AN_AGENT
    report(f"{done:,} outcomes", done / took, "a second", 10_000, at_least=True)
    each = (after["master"] - before["master"]) / done
    print(f"  the master's CPU for each: {figure(each * 1e6)} µs")
