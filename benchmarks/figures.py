"""What the benchmarks share: timing, sites of many jobs, and how a figure is printed."""

import time
from collections.abc import Callable
from datetime import datetime

import psutil
from sites import Station, lasting_processes, new_day_in

from daybreak.schema.requests import GetProgress, OrderStream
from daybreak.schema.views import Ordered, Progress

SLOTS = 8
REPORT_SECONDS = 0.15  # how far the master may be behind a busy agent


def report(what: str, value: float, unit: str, target: float, *, at_least: bool = False) -> None:
    verdict = "met" if (value >= target if at_least else value <= target) else "MISSED"
    print(f"{what}: {figure(value)} {unit} (target {target:,}: {verdict})", flush=True)


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 2}f}"


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def instant(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def cpu_seconds(site: Station) -> float:
    """Of all its processes, with the jobs that have ended."""
    return sum(sum(each.cpu_times()[:4]) for each in lasting_processes(site.home))


def resident_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def by_hand(**streams: object) -> dict[str, object]:
    """One workstation with 8 slots, and streams with these jobs."""
    return {
        "site": new_day_in(),
        "domains": {"root": {"manager": "main"}},
        "workstations": {"main": {"slots": SLOTS}},
        "streams": {name: {"schedule": "manual", "jobs": jobs} for name, jobs in streams.items()},
    }


def jobs(count: int, *, chained: bool = False, **keys: object) -> dict[str, object]:
    """Each is a new shell process that runs `true`."""
    return {
        f"j{n}": {"run": "true", "after": [f"j{n - 1}"] if chained and n else []} | keys
        for n in range(count)
    }


def order_and_wait(site: Station, stream: str) -> float:
    """Seconds from an order by HTTP until the master is seen to have every outcome."""
    client, began = site.client, time.perf_counter()
    ordered = client.post("order", OrderStream(target=stream), Ordered)
    while True:
        progress = client.get("progress", GetProgress(pattern=ordered.pattern), Progress)
        elapsed, done = time.perf_counter() - began, progress.counts.get("ok", 0)
        if progress.verdict != "pending":
            assert done == len(ordered.runs), progress
            return elapsed
        # Seldom at first, since asking takes CPU from the work.
        left = elapsed * (len(ordered.runs) / done - 1) if done else elapsed
        time.sleep(max(0.01, min(1.0, elapsed, left - REPORT_SECONDS) / 3))
