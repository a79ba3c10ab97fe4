"""How fast a queue of one-byte requests drains, and whether a longer one costs more for each."""

import time
from tempfile import TemporaryDirectory

from figures import cpu_seconds
from sites import Station, new_day_in

SIZES = (500, 2000)
SITE = {"site": new_day_in()}


def measure(site: Station, way: str, count: int) -> None:
    source, destination = (site.folder / f"{way}-{count}-{end}" for end in ("from", "to"))
    source.mkdir()
    names = [f"f{number}" for number in range(count)]
    for name in names:
        (source / name).write_bytes(b"x")
    action = {"from": str(source), "to": str(destination), "concurrency": 3, "agents": "shared"}
    watch = {"watch": "*", "settle": "0s"} if way == "watch" else {}
    site.apply(SITE | {"actions": {f"{way}{count}": action | watch}})
    began, cpu = time.perf_counter(), cpu_seconds(site)
    if watch:
        while len(list(destination.glob("f*"))) < count:
            time.sleep(0.25)
    else:
        site.cli("transfer", f"{way}{count}", *names, "--wait")
    rate, each = count / (time.perf_counter() - began), (cpu_seconds(site) - cpu) / count
    print(f"{way}, {count:,} requests: {rate:.0f} a second, {each * 1000:.1f} ms of CPU each")


def main() -> None:
    with TemporaryDirectory() as folder, Station(folder) as site:
        site.up(SITE)
        for way in ("transfer", "watch"):
            for count in SIZES:
                measure(site, way, count)
