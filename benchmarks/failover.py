"""How long a site is without a master: from the fault until a new order has been granted."""

import os
import signal
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from figures import report
from pairs import Pair, frozen
from postgres import Postgres
from sites import Station

from daybreak.schema.requests import OrderStream
from daybreak.schema.views import Ordered

PLAN_JOBS = 10_000  # on each of the three days that the master holds
ROUNDS = 4
SETTLE_SECONDS = 2


def outage(pair: Pair, *, kill: bool) -> float:
    active, standby = pair.roles()
    time.sleep(SETTLE_SECONDS)
    master = active.pid("master")
    with frozen(active.pid("supervisor"), *[master] * (not kill)):
        began = time.perf_counter()
        if kill:
            os.kill(master, signal.SIGKILL)
        pair.await_marks(*order(standby).runs)
        return time.perf_counter() - began


def order(station: Station) -> Ordered:
    return station.client.post("order", OrderStream(target="probe"), Ordered)


def main() -> None:
    with TemporaryDirectory() as folder, Postgres() as server, Pair(Path(folder), server) as pair:
        waiting = {f"j{n}": {"run": "true", "confirm": True} for n in range(PLAN_JOBS)}
        pair.definitions["streams"] = {
            "plan": {"schedule": "daily", "jobs": waiting},
            "probe": {
                "schedule": "manual",
                "jobs": {"job": {"run": pair.main.mark, "needs": {"db": 1}}},
            },
        }
        pair.main.up(pair.definitions, "--run-missed")
        pair.join("main2")
        for name, kill in (("killed", True), ("frozen", False)):
            times = [outage(pair, kill=kill) for _ in range(ROUNDS)]
            report(f"takeover from a {name} master, median", median(times), "s", 5)
            report(f"takeover from a {name} master, worst", max(times), "s", 5)
