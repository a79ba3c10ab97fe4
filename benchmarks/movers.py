"""A mover's memory, and how fast a short and a long queue of one-byte requests drain."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from figures import cpu_seconds, report
from servers import S3Server, SftpServer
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


def measure_memory(site: Station) -> None:
    """From SFTP to S3, whose libraries are the largest."""
    with SftpServer(site.folder / "sftp") as sftp, S3Server(site.folder / "s3") as s3:
        source, destination = sftp.place(), s3.place()
        for number in range(4):
            with (source.path / str(number)).open("wb") as file:
                file.truncate(64 * 2**20)
        for name, value in (source.secrets | destination.secrets).items():
            site.cli("secret", "set", name, input=value.decode())
        site.apply(SITE | {"actions": {"a": {"from": source.endpoint, "to": destination.endpoint}}})
        site.cli("transfer", "a", ".", "--wait")
    peak = Path(f"/proc/{site.pid('mover')}/status").read_text().partition("VmHWM:")[2].split()[0]
    report("a mover's peak memory, SFTP to S3", int(peak) * 1024 / 1e6, "MB", 150)


def main() -> None:
    with TemporaryDirectory() as folder, Station(folder) as site:
        site.up(SITE)
        measure_memory(site)
        for way in ("transfer", "watch"):
            for count in SIZES:
                measure(site, way, count)
