"""The domain tree: a hop between two agents, an idle agent's memory, and a large distribution."""

import asyncio
import json
import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil
from figures import report
from sites import Station, eventually, new_day_in

from daybreak.consumers import agent, mailman
from daybreak.consumers.joining import join
from daybreak.host.home import Home
from daybreak.host.logs import start_diagnostics
from daybreak.host.pulse import Pulse
from daybreak.schema.requests import Enroll

HOP_TARGET_MS = 5
MEMORY_TARGET_MB = 80
DISTRIBUTION_TARGET_SECONDS = 20
HOPS, ROUNDS = 500, 3
DOMAINS, AGENTS_IN_A_DOMAIN, RUNS_ON_AN_AGENT = 10, 20, 500
AGENT_PROCESSES = 2
NEW_DAY = new_day_in()


def tree(domains: dict[str, list[str]]) -> dict:
    """Domains under the root, each managed by its first workstation."""
    below = {name: {"parent": "hq", "manager": members[0]} for name, members in domains.items()}
    stations = {each: {"domain": name} for name, members in domains.items() for each in members}
    return {
        "site": NEW_DAY | {"days_ahead": 1},
        "domains": {"hq": {"manager": "main"}} | below,
        "workstations": {"main": {"domain": "hq"}} | stations,
        "streams": {"idle": {"schedule": "manual", "jobs": {"nothing": {}}}},
    }


def ticket(master: Station, name: str) -> str:
    return json.dumps(master.client.post("enroll", Enroll(name=name), dict))


def two_agents(folder: Path) -> None:
    definitions = tree({"emea": ["east"], "apac": ["west"]})
    jobs = {
        f"j{n}": {"run": "true", "workstation": ("east", "west")[n % 2]}
        | ({"after": [f"j{n - 1}"]} if n else {})
        for n in range(HOPS + 1)
    }
    definitions["streams"]["chain"] = {"schedule": "manual", "jobs": jobs}
    with (
        Station(folder) as master,
        Station(folder, "east") as east,
        Station(folder, "west") as west,
    ):
        master.up(definitions)
        for station in (east, west):
            (path := folder / "ticket").write_text(ticket(master, station.name))
            station.up(None, "--join", path)
        time.sleep(3)
        memory = {
            it.role: psutil.Process(it.pid).memory_full_info() for it in east.status.processes
        }
        report("an idle agent, resident", memory["agent"].rss / 1e6, "MB", MEMORY_TARGET_MB)
        together = sum(getattr(it, "pss", it.rss) for it in memory.values()) / 1e6
        print(f"  its whole workstation ({', '.join(memory)}): {together:.0f} MB, proportional")
        pids = {role: [master.pid(role)] for role in ("master", "broker")}
        pids["agents"] = [east.pid("agent"), west.pid("agent")]
        before = cpu_seconds(pids)
        hop = median(chain(master) for _ in range(ROUNDS))
        after, each = cpu_seconds(pids), 1000 / HOPS / ROUNDS
        report("a hop between agents of two domains, with its job", hop, "ms", HOP_TARGET_MS)
        used = ", ".join(f"{role} {(after[role] - before[role]) * each:.1f} ms" for role in pids)
        print(f"  CPU for each: {used}")


def chain(master: Station) -> float:
    """Milliseconds from one job's start to the next one's."""
    pattern = master.json("order", "chain")["pattern"]
    master.cli("wait", pattern)
    starts = sorted(datetime.fromisoformat(run.started) for run in master.runs(pattern).values())
    return (starts[-1] - starts[0]).total_seconds() * 1000 / HOPS


def serve_many(agents: list[Path], managers: list[Path]) -> None:
    """The real agents and mailmen, each with its own store and connections, in one process."""

    async def serve() -> None:
        async with asyncio.TaskGroup() as group:
            for home in map(Home, agents):
                group.create_task(agent.main(home, Pulse(home, "agent"), ""))
            for home in map(Home, managers):
                group.create_task(mailman.main(home, Pulse(home, "mailman", "main"), "main"))

    start_diagnostics(Home(agents[0]), "agent")
    asyncio.run(serve())


@contextmanager
def crowd(master: Station, domains: dict[str, list[str]]) -> Iterator[list[int]]:
    """Start the master, and have all of these join. Gives the pids of the agents' processes."""
    folder, hosts = master.folder, []
    names = [name for members in domains.values() for name in members]
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16384), most_files))
    began = time.time()
    master.up(tree(domains))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: join(Home(folder / name), ticket(master, name)), names))
    try:
        for share in range(AGENT_PROCESSES):
            groups = list(domains.values())[share::AGENT_PROCESSES]
            agents = [folder / name for members in groups for name in members]
            managers = [folder / members[0] for members in groups]
            hosts.append(multiprocessing.Process(target=serve_many, args=(agents, managers)))
            hosts[-1].start()
        await_version(master, 1)
        print(f"{len(names)} agents enrolled and joined in {time.time() - began:.0f} s", flush=True)
        time.sleep(3)
        yield [host.pid for host in hosts]
    finally:
        for host in hosts:
            host.kill()
            host.join()


def await_version(master: Station, version: int) -> None:
    eventually(lambda: {it.version for it in master.status.workstations} == {version}, 300)


def named(domains: int, agents: int) -> tuple[dict[str, list[str]], list[str]]:
    members = {f"d{d}": [f"w{d}-{n}" for n in range(agents)] for d in range(domains)}
    return members, [name for each in members.values() for name in each]


def many_agents(folder: Path) -> None:
    domains, names = named(DOMAINS, AGENTS_IN_A_DOMAIN)
    definitions = tree(domains)
    definitions["streams"] |= {name: stream(name, names[n - 1]) for n, name in enumerate(names)}
    with Station(folder) as master, crowd(master, domains) as hosts:
        path = master.write(json.dumps(definitions))
        pids = {role: [master.pid(role)] for role in ("master", "broker")}
        pids |= {"services": [master.pid("service", name) for name in "12"], "agents": hosts}
        before, began = cpu_seconds(pids), time.time()
        master.cli("apply", path, code=None)
        await_version(master, 2)
        ended, after = time.time(), cpu_seconds(pids)
        staged = master.await_event("day.staged", version=2)
    what = f"{staged['runs']:,} runs to {len(names)} agents, from `apply` to the last confirmation"
    report(what, ended - began, "s", DISTRIBUTION_TARGET_SECONDS)
    reading = datetime.fromisoformat(staged["time"]).timestamp() - began
    used = ", ".join(f"{role} {after[role] - before[role]:.1f} s" for role in pids)
    print(f"  of that, {reading:.1f} s to read the definitions; CPU: {used}")


def stream(workstation: str, neighbour: str) -> dict:
    """Chains of ten jobs. Each chain starts after a job on the neighbour."""
    jobs = {"j0": {"run": "true", "at": "03:00"}}
    for n in range(1, RUNS_ON_AN_AGENT):
        jobs[f"j{n}"] = {
            "run": f"./step.sh {n}",
            "after": [f"j{n - 1}" if n % 10 else f"{neighbour}/j0"],
        }
    return {"schedule": "daily", "defaults": {"workstation": workstation}, "jobs": jobs}


def cpu_seconds(pids: dict[str, list[int]]) -> dict[str, float]:
    return {
        role: sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in group)
        for role, group in pids.items()
    }


def main() -> None:
    for measure in (two_agents, many_agents):
        with TemporaryDirectory() as folder:
            measure(Path(folder))
