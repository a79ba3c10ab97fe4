"""Transfers beside rclone, against the tests' servers on loopback.

Both move four files at once and verify alike: by content for local folders and S3, by size for FTP,
and both ways for SFTP. Only daybreak calls fsync, and it takes a SHA-256 of every file besides.
A mover is long-lived, so its start is not timed, but its connections are. Speed is rclone's time
divided by daybreak's. Of two rounds, in which their order alternates, the best counts.
The slowest cases have one, so that the whole takes about five minutes.
"""

import argparse
import getpass
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import servers
from carrying import MIB, carrier_between, noise

PARALLEL = 4
SMALL_FILES, SMALL_BYTES = 2000, 16_384
CASES = {  # the server, `verify`, and the target for speed
    "local": (None, "auto", 2),
    "sftp": (servers.SftpServer, "auto", 1),
    "sftp-full": (servers.SftpServer, "full", 1),
    "ftp": (servers.FtpServer, "auto", 1),
    "s3": (servers.S3Server, "auto", 2),
    "https": (servers.WebServer, "auto", None),
}
# HTTP has no folders, and rclone starts a remote shell for each file that it verifies over SFTP.
ONLY_LARGE = ("https", "sftp-full")
SLOW = ("s3", "sftp-full")


def make_files(folder: Path, large_mib: int) -> dict[str, servers.Place]:
    large, small = servers.Place(folder / "large"), servers.Place(folder / "small")
    block = noise(MIB)
    with (large.path / "large").open("wb") as file:
        for number in range(large_mib):
            file.write(number.to_bytes(8) + block[8:])
    for number in range(SMALL_FILES):
        small.write(f"{number // 200}/{number}.csv", noise(SMALL_BYTES, number))
    return {"large": large, "small": small}


def rclone_remote(place, server, verify: str) -> tuple[str, dict[str, str]]:
    """rclone's name for a place, and its settings."""
    if isinstance(server, servers.S3Server):
        key_id, key = server.secrets["S3_KEYS"].decode().split(":")
        return f":s3:{place.name}/in", {
            "S3_PROVIDER": "Minio",
            "S3_ENDPOINT": place.endpoint["server"],
            "S3_ACCESS_KEY_ID": key_id,
            "S3_SECRET_ACCESS_KEY": key,
            "S3_NO_CHECK_BUCKET": "true",
            "CA_CERT": str(server.ca_file),
        }
    if isinstance(server, servers.WebServer):
        return ":http:large", {"HTTP_URL": place.endpoint["url"], "CA_CERT": str(server.ca_file)}
    if isinstance(server, servers.SftpServer):
        return f":sftp:{place.path}", {
            "SFTP_HOST": servers.HOST,
            "SFTP_PORT": str(server.port),
            "SFTP_KEY_FILE": str(server.folder / "user"),
            "SFTP_DISABLE_HASHCHECK": str(verify != "full"),
            "SFTP_SHELL_TYPE": "unix",
            "SFTP_MD5SUM_COMMAND": "md5sum",
            "SFTP_SHA1SUM_COMMAND": "none",
        }
    if isinstance(server, servers.FtpServer):
        password = server.secrets[server.secret]
        obscured = subprocess.check_output(["rclone", "obscure", "-"], input=password)
        return f":ftp:{place.path}", {
            "FTP_HOST": servers.HOST,
            "FTP_PORT": str(server.port),
            "FTP_USER": "anonymous",
            "FTP_PASS": obscured.decode().strip(),
            "FTP_WRITING_MDTM": "true",
        }
    return str(place.path), {}


class Timing(NamedTuple):
    seconds: float
    cpu: float  # the client's
    other_cpu: float  # the rest of the machine's, which on a quiet one is the server's


def warm_cache(folder: Path, size: int) -> None:
    """A virtual machine's first use of a page is slow. That must not fall on whoever goes first."""
    with tempfile.TemporaryFile(dir=folder) as file:
        for _ in range(size // MIB):
            file.write(bytes(MIB))


def timed(work) -> Timing:
    def read_clocks() -> tuple[float, float, float]:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        own, machine = sum(it.ru_utime + it.ru_stime for it in usages), psutil.cpu_times()
        return time.perf_counter(), own, machine.user + machine.system + machine.softirq - own

    os.sync()
    before = read_clocks()
    work()
    return Timing(*(max(0, end - start) for start, end in zip(before, read_clocks(), strict=True)))


def with_daybreak(source, destination, server, verify: str, scratch: Path) -> Timing:
    path = "large" if source.endpoint["url"].startswith("https") else "."
    keys = {"parallel": PARALLEL, "verify": verify}
    with carrier_between(source, destination, scratch / "journals", **keys) as carrier:
        for module in ("sftp", "ftp", "s3"):
            import_module(f"daybreak.transfer.{module}")
        return timed(lambda: carrier.carry(path, "benchmark", first=True))


def with_rclone(source, destination, server, verify: str, scratch: Path) -> Timing:
    names, settings = [], {"CONFIG": os.devnull}
    for place in (source, destination):
        is_local = place.endpoint["url"].startswith("/")
        name, more = rclone_remote(place, None if is_local else server, verify)
        names.append(name)
        settings |= more
    environment = {f"RCLONE_{key}": value for key, value in settings.items()}
    environment |= {"PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true"}
    environment |= {"HOME": str(scratch), "USER": getpass.getuser()}
    command = [servers.program("rclone"), "copy", "-q", f"--transfers={PARALLEL}", *names]
    if isinstance(server, servers.FtpServer):
        command.append("--multi-thread-streams=0")  # its ranged downloads fail against vsftpd
    return timed(lambda: subprocess.run(command, env=environment, check=True))


def size_of(place) -> int:
    if isinstance(place, servers.Place):
        return sum(path.stat().st_size for path in place.path.rglob("*") if path.is_file())
    return sum(each["Size"] for page in _pages(place) for each in page["Contents"])


def empty(place) -> None:
    if isinstance(place, servers.Place):
        shutil.rmtree(place.path)
        return
    for page in _pages(place):
        keys = [{"Key": each["Key"]} for each in page["Contents"]]
        place.client.delete_objects(Bucket=place.name, Delete={"Objects": keys})


def _pages(bucket) -> list[dict]:
    return list(bucket.client.get_paginator("list_objects_v2").paginate(Bucket=bucket.name))


def race(source, new_destination, size: int, rounds: int, server, verify: str, scratch: Path):
    """daybreak's timing and rclone's, and the last destination, which is still full."""
    times, destination = {with_daybreak: [], with_rclone: []}, None
    for number in range(rounds):
        for tool in reversed(times) if number % 2 else times:
            if destination:
                empty(destination)
            warm_cache(scratch, size)
            destination = new_destination()
            times[tool].append(tool(source, destination, server, verify, scratch))
            assert size_of(destination) == size, f"{tool.__name__} left files out"
    return tuple(map(min, times.values())), destination


def measure(case: str, scratch: Path, files: dict[str, servers.Place], rounds: int):
    kind, verify, _ = CASES[case]
    with kind(scratch / case) if kind else nullcontext() as server:
        for load, source in files.items():
            if load == "small" and case in ONLY_LARGE:
                continue
            setting = (size_of(source), rounds, server, verify, scratch)
            if case == "https":
                local, source = source, server.place()
                os.link(local.path / "large", source.path / "large")
            elif server:
                timings, source = race(source, server.place, *setting)
                yield f"{case} up, {load}", timings
            timings, arrived = race(source, lambda: servers.Place(scratch / "arrived"), *setting)
            yield f"{case}{' down' if server else ''}, {load}", timings
            empty(arrived)
            if server:
                empty(source)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES))
    parser.add_argument("--only", choices=["large", "small"])
    parser.add_argument("--rounds", type=int, help="default: 2, or 1 for the slowest cases")
    parser.add_argument("--mib", type=int, default=1024, help="the large file's size")
    options = parser.parse_args(arguments or [])
    version = subprocess.check_output([servers.program("rclone"), "version"], text=True)
    print(f"{version.splitlines()[0]}; {options.mib} MiB, and {SMALL_FILES} files of 16 KiB")
    print(f"{'seconds':22}{'daybreak':>9}{'CPU':>6}{'server':>7}", end="")
    print(f"{'rclone':>9}{'CPU':>6}{'server':>7}{'speed':>8}")
    with tempfile.TemporaryDirectory() as folder:
        files = make_files(Path(folder), options.mib)
        files = {load: each for load, each in files.items() if options.only in (None, load)}
        for case in options.cases or CASES:
            target, rounds = CASES[case][2], options.rounds or (1 if case in SLOW else 2)
            for name, (ours, theirs) in measure(case, Path(folder), files, rounds):
                figures = "".join("{:9.2f}{:6.2f}{:7.2f}".format(*it) for it in (ours, theirs))
                speed = theirs.seconds / ours.seconds
                verdict = (
                    f" (target {target}: {'met' if speed >= target else 'MISSED'})"
                    if target
                    else ""
                )
                print(f"{name:22}{figures}{speed:7.2f}x{verdict}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
