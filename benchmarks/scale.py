"""A big day on one machine: New Day, staging, a restart, timed starts and views.

DAYBREAK_BENCH_JOBS lists the sizes of day; the default is 100000,1000000.
"""

import os
import signal
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from figures import figure, instant, report, resident_mb, seconds
from sites import Station, days_after, eventually, new_day_in

SIZES = os.environ.get("DAYBREAK_BENCH_JOBS", "100000,1000000")
IN_A_STREAM = 100
MOST_JOBS = 100_000  # a bigger day has several instances of each
HISTORY_DAYS, RUNS_IN_A_PAST_DAY = 90, 10_000
TIMED_JOBS, TIMED_SECONDS = 4, 50
PATIENCE = 900
NEW_DAY = new_day_in()["new_day"]


def definitions(size: int, site: Station) -> str:
    """Chains that wait for an operator, and three streams that are ordered beside them."""
    lines = [f"site: {{timezone: UTC, new_day: '{NEW_DAY}'}}", "resources: {db: 1}", "streams:"]
    lines += ["  pulse:", "    schedule: manual", "    jobs:"]
    lines += [f"      j{n}: {{run: sleep 0.01, after: j{n - 1}}}" for n in range(1, 3000)]
    lines += ["      j0: {}", "  granted:", "    schedule: manual"]
    lines += ["    jobs: {j: {run: 'true', needs: {db: 1}}}"]
    lines += ["  timed:", "    schedule: manual", "    jobs:"]
    stamp = f"date +%s.%N >> {site.folder}/stamps"
    lines += [f"      j{n}: {{run: {stamp}, every: 1s}}" for n in range(TIMED_JOBS)]
    hours = ", ".join(f"'{hour}:00'" for hour in range(size // MOST_JOBS))
    for stream in range(min(size, MOST_JOBS) // IN_A_STREAM):
        lines += [f"  s{stream}:", "    schedule: daily"]
        lines += [f"    starts: [{hours}]"] * (size > MOST_JOBS) + ["    jobs:"]
        lines += ["      j0: {run: ./step.sh, confirm: true}"]
        lines += [
            f"      j{n}: {{run: ./step.sh {n}, after: j{n - 1}}}" for n in range(1, IN_A_STREAM)
        ]
    return "\n".join(lines)


def await_plan(site: Station) -> None:
    last = days_after(site.day, 2)
    eventually(lambda: site.status.workstations[0].plan_day == last, PATIENCE)


def new_day(site: Station, size: int) -> None:
    pulse = site.json("order", "pulse")["pattern"]
    site.cli("newday", "--yes", code=None)
    resumed = site.await_event("newday.resumed", seconds=PATIENCE)
    report("New Day's pause", resumed["seconds"], "s", 1 if size <= 100_000 else 2)
    await_plan(site)
    began, held = instant(resumed["time"]), time.time()
    staged = site.await_event("day.staged", day=days_after(site.day, 2))
    report("staging a day", instant(staged["time"]) - began, "s", size // 20_000)
    print(f"  until the agent has confirmed it: {figure(held - began)} s")
    starts = sorted(instant(it.started) for it in site.runs(pulse).values() if it.started)
    for when, first, last in (("New Day", 0, began + 1), ("staging", began + 1, held)):
        gaps = [later - each for each, later in pairwise(starts) if first <= each < last]
        print(f"  the longest hop of a chain running through {when}: {max(gaps, default=0):.2f} s")
    site.cli("cancel", pulse, "--yes", code=None)
    report("the master's memory", resident_mb(site.pid("master")), "MB", 2000)
    print(f"  the agent's, which has all the runs: {figure(resident_mb(site.pid('agent')))} MB")


def apply_again(site: Station, size: int) -> None:
    changed = definitions(size, site).replace("./step.sh 7,", "./other.sh,", 1)
    began = time.time()
    site.cli("apply", site.write(changed), code=None)
    eventually(lambda: site.status.workstations[0].version == 2, PATIENCE)
    print(f"an `apply` that changes one job: {figure(time.time() - began)} s")
    status = Path(f"/proc/{site.pid('master')}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    report("the master's memory at its peak", peak, "MB", 2000)


def restart(site: Station) -> None:
    for role in ("master", "agent"):
        os.kill(site.pid(role), signal.SIGKILL)
    began = time.time()
    eventually(lambda: site.cli("order", "granted", "--wait", code=None).returncode == 0, PATIENCE)
    started = min(instant(it.started) for it in site.runs("granted").values() if it.started)
    report("from kill -9 of master and agent to a granted start", started - began, "s", 3)


def timed_starts(site: Station) -> None:
    """By the clock that each job reads itself, against the start that was planned."""
    site.cli("order", "timed")
    time.sleep(TIMED_SECONDS + 2)
    site.cli("hold", "timed", "--yes")
    events = [it for it in site.events("run.started") if it["run"].startswith("timed/")]
    planned = sorted(instant(it["time"]) - it.get("delay", 0) for it in events)
    stamps = sorted(map(float, (site.folder / "stamps").read_text().split()))
    late = [stamp - plan for stamp, plan in zip(stamps, planned, strict=False)][TIMED_JOBS:]
    report("a timed start, 99 times in 100", 1000 * quantiles(late, n=100)[-1], "ms", 50)


def add_history(site: Station) -> None:
    """Finished copies of some of today's rows, since living through 90 days would take too long."""
    with closing(sqlite3.connect(site.home.master_store, timeout=60)) as store:
        names = [row[1] for row in store.execute("PRAGMA table_info(runs)")][1:]
        changed = {"id": "stream || '/' || job || '@' || :past", "state": "'ok'"}
        changed |= dict.fromkeys(("day", "last_day"), ":past")
        values = ", ".join(changed.get(name, name) for name in names)
        copy = f"INSERT INTO runs ({', '.join(names)}) SELECT {values} FROM runs "
        copy += f"WHERE day = :day AND instance = 1 LIMIT {RUNS_IN_A_PAST_DAY}"
        for back in range(HISTORY_DAYS):
            with store:
                store.execute(copy, {"day": site.day, "past": days_after(site.day, -2 - back)})


def views(site: Station) -> None:
    add_history(site)
    for command in ("runs", "runs s7", "runs --state failed", "runs */j7", "why s7/j99", "status"):
        took = median(seconds(lambda it=command: site.cli(*it.split())) for _ in range(5))
        report(f"`{command}`", took, "s", 0.3)
    if len(site.runs("*/j0")) * IN_A_STREAM <= 200_000:
        print(f"`runs --all`: {figure(seconds(lambda: site.cli('runs', '--all')))} s")


def main() -> None:
    for size in map(int, SIZES.split(",")):
        with TemporaryDirectory() as folder, Station(folder) as site:
            site.up()
            path, began = site.write(definitions(size, site)), datetime.now(UTC)
            site.cli("apply", path, "--run-missed", code=None)
            site.await_event("definitions.applied", seconds=PATIENCE)
            await_plan(site)
            took = (datetime.now(UTC) - began).total_seconds()
            print(f"{size:,} jobs a day; the first `apply`, for three days, took {figure(took)} s")
            if size <= 100_000:
                restart(site)
                timed_starts(site)
            new_day(site, size)
            views(site)
            apply_again(site, size)
