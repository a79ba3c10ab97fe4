"""Runs many days in a row, and checks that nothing keeps growing: `./run soak`."""

import argparse
import asyncio
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psycopg
from postgres import Postgres
from relay import Network
from sites import eventually, lasting_processes, new_day_in

from daybreak.broker import management
from daybreak.broker.address import master_address
from daybreak.broker.amqp import AmqpConnection
from daybreak.schema.requests import ListRuns
from daybreak.schema.views import RunView

_HISTORY_DAYS = 3
_WARM_DAYS = 10  # by then the attempts' markers, which stay longest, are being removed too
_CHAIN = 10
_STREAM = 500
# What each measure may gain after that, as a share and beyond it in its own unit.
_ALLOWED = {
    "memory MB": (0.10, 5),
    "broker MB": (0.25, 20),  # the Erlang VM collects in its own time
    "open files": (0.0, 5),
    "queues": (0.0, 0),
    "messages": (0.0, 20),
    "store MB": (0.10, 2),
    "disk MB": (0.10, 5),
    "files": (0.02, 20),
}


def definitions(jobs):
    """Chains that cross between two workstations, with a few jobs that need the master's grant."""
    streams = {}
    for number in range(jobs):
        job = {"run": "echo $DAYBREAK_RUN", "workstation": ("main", "lon1")[number // 5 % 2]}
        job |= {"after": [f"j{number - 1}"]} if number % _CHAIN else {}
        job |= {"needs": {"db": 1}} if number % 50 == 0 else {}
        stream = streams.setdefault(f"s{number // _STREAM}", {"schedule": "daily", "jobs": {}})
        stream["jobs"][f"j{number}"] = job
    return {
        "site": new_day_in() | {"history_days": _HISTORY_DAYS},
        "domains": {"hq": {"manager": "main"}},
        "workstations": {name: {"domain": "hq", "slots": 8} for name in ("main", "lon1")},
        "resources": {"db": 4},
        "streams": streams,
    }


def await_day(main, jobs):
    def listed(state):
        return main.client.get("runs", ListRuns(state=state), list[RunView])

    while listed("running") or listed("waiting"):
        assert not listed("failed")
        time.sleep(1)
    assert len(listed("ok")) == jobs
    eventually(lambda: not any(it.backlog for it in main.status.workstations))


def measure(network, database):
    homes = [it.home for it in network.stations.values()]
    found = {it: role for home in homes for it, role in lasting_processes(home).items()}
    own = [process for process, role in found.items() if role != "broker"]
    files = [
        (name, os.lstat(f"{folder}/{name}").st_blocks * 512)
        for home in homes
        for top in (home.output, home.attempts, home.notices, home.logs)
        for folder, _, names in os.walk(top)
        for name in names
    ]
    store = sum(path.stat().st_size for home in homes for path in home.path.glob("*.db"))
    if database:
        with psycopg.connect(database) as connection:
            store += connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]
    queues = asyncio.run(_depths(master_address(network.main.home)))
    return {
        "memory MB": sum(it.memory_info().rss for it in own) / 1e6,
        "broker MB": sum(it.memory_info().rss for it in found.keys() - own) / 1e6,
        "open files": sum(it.num_fds() for it in own),
        "queues": len(queues),
        "messages": sum(queues),
        "store MB": store / 1e6,
        "disk MB": sum(size for _, size in files) / 1e6,
        "files": len(files),
    }


async def _depths(address):
    connection = await AmqpConnection.open(address, "soak", 10)
    channel = await connection.channel()
    names = [it.name for it in management.queues(address) if not it.exclusive]
    found = [await channel.call(channel.raw.queue_declare, it, passive=True) for it in names]
    connection.close()
    await connection.closed
    return [it.method.message_count for it in found]


def growth(days):
    """Compares the first and the last third of the days after the warm-up."""
    steady = days[_WARM_DAYS:]
    third = max(1, len(steady) // 3)
    for name, (share, more) in _ALLOWED.items():
        early, late = (
            median(it[name] for it in part) for part in (steady[:third], steady[-third:])
        )
        yield name, early, late, late <= early * (1 + share) + more


def soak(folder, options):
    with ExitStack() as stack:
        env = {"DAYBREAK_LOG_FILE_MB": "1", "DAYBREAK_LOG_FILES": "3"}
        database = stack.enter_context(Postgres()).database() if options.postgresql else None
        network = stack.enter_context(Network(folder, env))
        main = network.main
        main.env = env | ({"DAYBREAK_DATABASE_URL": database} if database else {})
        main.up(definitions(options.jobs), "--run-missed")
        network.join("lon1")
        pids, days = _pids(network), []
        print("day", *(f"{name:>11}" for name in _ALLOWED), "  seconds")
        for day in range(options.days + 1):
            began = time.monotonic()
            if day:
                main.cli("newday", "--yes")
            await_day(main, options.jobs)
            days.append(measure(network, database))
            figures = (f"{value:11,.0f}" for value in days[-1].values())
            print(f"{day:3}", *figures, f"{time.monotonic() - began:9.1f}", flush=True)
        assert _pids(network) == pids, "a process was restarted, which would hide a leak"
    return days


def _pids(network):
    stations = network.stations.values()
    found = (each for it in stations for each in lasting_processes(it.home).items())
    return {process for process, role in found if role != "broker"}


def main():
    parser = argparse.ArgumentParser("./run soak", description=__doc__)
    parser.add_argument("--days", type=int, default=30, help="New Days; default 30")
    parser.add_argument("--jobs", type=int, default=10_000, help="each day; default 10000")
    parser.add_argument("--postgresql", action="store_true", help="for the master's store")
    options = parser.parse_args()
    if options.days <= _WARM_DAYS or options.jobs < 1:
        parser.error(
            f"give some jobs, and more than the {_WARM_DAYS} days that history takes to fill"
        )
    with TemporaryDirectory(prefix="daybreak-soak-") as folder:
        verdicts = list(growth(soak(Path(folder), options)))
    for name, early, late, is_flat in verdicts:
        print(f"{name}: {early:,.0f}, then {late:,.0f}: {'flat' if is_flat else 'GROWING'}")
    sys.exit(not all(is_flat for *_, is_flat in verdicts))


if __name__ == "__main__":
    main()
