"""One workstation with 8 slots: its start, its cost when idle, and how fast it runs jobs."""

import time
from statistics import median
from tempfile import TemporaryDirectory

from figures import by_hand, cpu_seconds, jobs, order_and_wait, report, seconds
from sites import Station, lasting_processes

INDEPENDENT_JOBS = 5000
CHAIN_JOBS = 1000
ROUNDS = 3
SETTLE_SECONDS = 5
IDLE_SECONDS = 30
PROGRAM = ["sh", "-c", "true"]  # a second shell, besides the one that records the outcome


def measure_idling(site: Station) -> None:
    time.sleep(SETTLE_SECONDS)
    before = cpu_seconds(site)
    time.sleep(IDLE_SECONDS)
    report("idle, CPU", 100 * (cpu_seconds(site) - before) / IDLE_SECONDS, "% of a core", 2)
    memory = [it.memory_full_info() for it in lasting_processes(site.home)]
    report("idle, the sum of resident memory", sum(it.rss for it in memory) / 1e6, "MB", 600)
    if hasattr(memory[0], "pss"):
        shared = sum(it.pss for it in memory) / 1e6
        report("idle, with shared pages counted once", shared, "MB", 600)


def main() -> None:
    with TemporaryDirectory() as folder, Station(folder) as site:
        small = jobs(20, chained=True)
        report("first `up`", seconds(lambda: site.up(by_hand(small=small))), "s", 10)
        site.cli("order", "small", "--wait")
        measure_idling(site)
        report("`runs`", median(seconds(lambda: site.cli("runs")) for _ in range(9)), "s", 0.3)

        wide = jobs(INDEPENDENT_JOBS, run=PROGRAM)
        site.apply(by_hand(wide=wide, chain=jobs(CHAIN_JOBS, chained=True, run=PROGRAM)))
        rate = INDEPENDENT_JOBS / median(order_and_wait(site, "wide") for _ in range(ROUNDS))
        report(f"{INDEPENDENT_JOBS:,} independent jobs", rate, "a second", 1000, at_least=True)
        hop = 1000 * median(order_and_wait(site, "chain") for _ in range(ROUNDS)) / CHAIN_JOBS
        report(f"a chain of {CHAIN_JOBS:,}", hop, "ms a hop", 3)
