"""Many shapes of work and every feature, each at a usual size and at ten times it.

DAYBREAK_BENCH_PARTS lists the parts to run, such as `contended,features`; the default is all.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

import shapes
from features import features
from figures import by_hand
from growth import compare
from postgres import Postgres
from sites import Station

PARTS = {
    "fan": [(shapes.fan_out_and_in, 1000, "jobs")],
    "streams": [
        (shapes.stream_on_stream, 500, "jobs each"),
        (shapes.small_streams, 200, "streams"),
    ],
    "contended": [(shapes.contended, 400, "jobs")],
    "repeats": [(shapes.repeats, 144, "jobs or attempts")],
    "output": [(shapes.large_output, 20, "MB")],
    "tree": [(shapes.deep_tree, 1, "levels")],
    "features": [(features, 1000, "jobs")],
    "postgresql": [(shapes.independent, 500, "jobs"), (features, 1000, "jobs")],
}


@contextmanager
def new_site(*, on_postgresql: bool) -> Iterator[Station]:
    with ExitStack() as stack:
        env = {}
        if on_postgresql:
            print("With PostgreSQL as the store, whose own CPU is not counted:")
            env["DAYBREAK_DATABASE_URL"] = stack.enter_context(Postgres()).database()
        folder = stack.enter_context(TemporaryDirectory())
        yield stack.enter_context(Station(folder, env=env)).up(by_hand(idle={"job": {}}))


def main() -> None:
    for part in os.environ.get("DAYBREAK_BENCH_PARTS", ",".join(PARTS)).split(","):
        with new_site(on_postgresql=part == "postgresql") as site:
            for work, usual, unit in PARTS[part]:
                compare(site, work, usual, unit)
