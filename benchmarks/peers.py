"""Jobs a second and time for a hop, beside the fastest peers, on one broker and in one run."""

import os
import sqlite3
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from figures import SLOTS, by_hand, figure, jobs, report, seconds
from sites import Station

from daybreak.broker.address import broker_address
from daybreak.schema.requests import OrderStream
from daybreak.schema.views import Ordered

PROGRAMS = Path(__file__).with_name("peer_programs")
BUILD = Path(__file__).parents[1] / "build"
WIDE, LONG, SHORT = 10_000, 1000, 100
ROUNDS = 3
WORKERS = {
    "dramatiq": "dramatiq on_dramatiq --processes 2 --threads 4 --queues jobs --skip-logging",
    "celery": "celery -A on_celery --quiet worker --pool threads --concurrency 8 "
    "--without-gossip --without-mingle --without-heartbeat --loglevel error",
}

type Measure = Callable[[str, int], float]


def install_peers(name: str = "peers", requirements: str = "requirements.txt") -> Path:
    python = BUILD / name / "bin" / "python"
    if not python.exists():
        print(f"installing the peers into {BUILD / name}", file=sys.stderr)
        # A copy of the interpreter may not find the libraries that came with it.
        venv.create(BUILD / name, with_pip=True, symlinks=True)
    wanted = PROGRAMS / requirements
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
    return python


@contextmanager
def peer(python: Path, name: str, url: str) -> Iterator[Measure]:
    place = {"cwd": PROGRAMS, "env": os.environ | {"BROKER_URL": url, "C_FORCE_ROOT": "1"}}
    place["env"]["PYTHONWARNINGS"] = "ignore"

    def measure(shape: str, count: int) -> float:
        command = [python, f"on_{name}.py", shape, str(count)]
        return float(subprocess.check_output(command, **place))

    with subprocess.Popen([python, "-m", *WORKERS[name].split()], **place) as workers:
        try:
            measure("wide", 100)  # until they have started
            yield measure
        finally:
            workers.terminate()


def row(name: str, measure: Measure, chain: str = "chain", *, wide: bool = True) -> list[float]:
    def typical(shape: str, count: int) -> float:
        return median(measure(shape, count) for _ in range(ROUNDS)) / count

    rate = 1 / typical("wide", WIDE) if wide else 0
    hops = [1000 * typical(chain, count) for count in (LONG, SHORT)]
    cells = "".join(f"{figure(each) if each else '':>14}" for each in (rate, *hops))
    print(f"{name:32}{cells}", flush=True)
    return [rate, *hops]


def order_and_watch(site: Station, stream: str) -> float:
    """Seconds from an order by HTTP until the master has committed every outcome.

    The peers' clients are told of theirs. Asking the gateway again and again would take the
    cores from the work, so this looks at the master's store.
    """
    unfinished = (
        "SELECT 1 FROM runs WHERE number > ? AND state IN ('waiting', 'running') "
        "ORDER BY number DESC LIMIT 1"
    )
    with closing(sqlite3.connect(f"{site.home.master_store.as_uri()}?mode=ro", uri=True)) as store:
        [before] = store.execute("SELECT coalesce(max(number), 0) FROM runs").fetchall()
        client, began = site.client, time.perf_counter()
        ordered = client.post("order", OrderStream(target=stream), Ordered)
        while store.execute(unfinished, before).fetchall():
            time.sleep(max(0.002, (time.perf_counter() - began) / 200))
        elapsed = time.perf_counter() - began
        states = store.execute("SELECT state FROM runs WHERE number > ?", before).fetchall()
    assert states == [("ok",)] * len(ordered.runs)
    return elapsed


def bare(shape: str, count: int) -> float:
    command = ["xargs", "-n1", f"-P{SLOTS if shape == 'wide' else 1}", "sh", "-c", "true"]
    return seconds(partial(subprocess.run, command, input=b"x\n" * count, check=True))


def main() -> None:
    python = install_peers()
    streams = {f"chain{count}": jobs(count, chained=True) for count in (LONG, SHORT)}
    with TemporaryDirectory() as folder, Station(folder) as site:
        site.up(by_hand(**streams, **{f"wide{WIDE}": jobs(WIDE)}))
        url = broker_address(site.home).url
        print(f"{'':32}{'jobs a second':>14}{f'ms of {LONG:,}':>14}{f'ms of {SHORT}':>14}")
        ours = row("daybreak", lambda shape, count: order_and_watch(site, f"{shape}{count}"))
        with peer(python, "dramatiq", url) as measure:
            others = [row("Dramatiq, publishing outcomes", measure)]
            others.append(row("Dramatiq, keeping no outcome", measure, "silent", wide=False))
        with peer(python, "celery", url) as measure:
            others.append(row("Celery", measure))
        row("the limit: xargs", bare)
    rates, longs, shorts = zip(*others, strict=True)
    for what, ratio, target in (
        (f"{WIDE:,} independent jobs", ours[0] / max(rates), 2),
        (f"a chain of {LONG:,}", min(longs) / ours[1], 2),
        (f"a chain of {SHORT}", min(shorts) / ours[2], 1),
    ):
        report(what, ratio, "times the fastest peer", target, at_least=True)
