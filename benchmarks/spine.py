"""One workstation with 8 slots: its start, its cost when idle, and how fast it runs jobs."""

import time
from collections.abc import Callable
from datetime import datetime
from statistics import median
from tempfile import TemporaryDirectory

from sites import Station, new_day_in

from daybreak.host.roster import find_processes

INDEPENDENT_JOBS = 5000
CHAIN_JOBS = 1000
ROUNDS = 3
SETTLE_SECONDS = 5
IDLE_SECONDS = 30


def definitions(**streams: object) -> dict[str, object]:
    return {
        "site": new_day_in(),
        "domains": {"root": {"manager": "main"}},
        "workstations": {"main": {"slots": 8}},
        "streams": {name: {"schedule": "manual", "jobs": jobs} for name, jobs in streams.items()},
    }


def jobs(count: int, *, chained: bool) -> dict[str, object]:
    """Each is a real `sh -c true`."""
    return {
        f"j{n}": {"run": ["sh", "-c", "true"], "after": [f"j{n - 1}"] if chained and n else []}
        for n in range(count)
    }


def report(what: str, value: float, unit: str, target: float, *, at_least: bool = False) -> None:
    verdict = "met" if (value >= target if at_least else value <= target) else "MISSED"
    figure = f"{value:,.{0 if value >= 100 else 2}f}"
    print(f"{what}: {figure} {unit} (target {target:,}: {verdict})", flush=True)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure_idling(site: Station) -> None:
    time.sleep(SETTLE_SECONDS)
    processes = find_processes(site.home)
    before = sum(sum(it.cpu_times()[:4]) for it in processes)
    time.sleep(IDLE_SECONDS)
    used = sum(sum(it.cpu_times()[:4]) for it in processes) - before
    report("idle, CPU", 100 * used / IDLE_SECONDS, "% of a core", 2)
    memory = [it.memory_full_info() for it in processes]
    report("idle, the sum of resident memory", sum(it.rss for it in memory) / 1e6, "MB", 600)
    if hasattr(memory[0], "pss"):
        report(
            "idle, with shared pages counted once", sum(it.pss for it in memory) / 1e6, "MB", 600
        )


def span(site: Station, stream: str) -> float:
    """Seconds from the first job's start to the last one's end."""
    runs = site.runs(site.json("order", stream, "--wait")["pattern"]).values()
    first, last = min(it.started for it in runs), max(it.ended for it in runs)
    return (datetime.fromisoformat(last) - datetime.fromisoformat(first)).total_seconds()


def main() -> None:
    with TemporaryDirectory() as folder, Station(folder) as site:
        small = jobs(20, chained=True)
        report("first `up`", seconds(lambda: site.up(definitions(small=small))), "s", 10)
        site.cli("order", "small", "--wait")
        measure_idling(site)
        report("`runs`", median(seconds(lambda: site.cli("runs")) for _ in range(9)), "s", 0.3)

        wide, chain = jobs(INDEPENDENT_JOBS, chained=False), jobs(CHAIN_JOBS, chained=True)
        site.apply(definitions(wide=wide, chain=chain))
        rate = INDEPENDENT_JOBS / median(span(site, "wide") for _ in range(ROUNDS))
        report(f"{INDEPENDENT_JOBS:,} independent jobs", rate, "a second", 1000, at_least=True)
        hop = 1000 * median(span(site, "chain") for _ in range(ROUNDS)) / CHAIN_JOBS
        report(f"a chain of {CHAIN_JOBS:,}", hop, "ms a hop", 3)
