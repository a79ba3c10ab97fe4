"""Transfers beside rclone, against the tests' servers on loopback.

Both move four files at once and verify alike: by content for local folders and S3, by size for FTP,
and both ways for SFTP. Only daybreak calls fsync. A mover is long-lived, so its start is not timed,
but its connections are. The order of the two alternates, and the best round counts.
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
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import servers
from carrying import MIB, carrier_between, noise

PARALLEL = 4
SMALL_FILES, SMALL_BYTES = 2000, 16_384
CASES = {
    "local": (None, "auto"),
    "sftp": (servers.SftpServer, "auto"),
    "sftp-full": (servers.SftpServer, "full"),
    "ftp": (servers.FtpServer, "auto"),
    "s3": (servers.S3Server, "auto"),
    "https": (servers.WebServer, "auto"),
}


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
        return ":http:", {"HTTP_URL": place.endpoint["url"], "CA_CERT": str(server.ca_file)}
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


def timed(work) -> tuple[float, float]:
    """Seconds, and seconds of the client's processor time."""

    def used() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    os.sync()
    began, before = time.perf_counter(), used()
    work()
    return time.perf_counter() - began, used() - before


def with_daybreak(source, destination, server, verify: str, scratch: Path) -> tuple[float, float]:
    path = "large" if source.endpoint["url"].startswith("https") else "."
    keys = {"parallel": PARALLEL, "verify": verify}
    with carrier_between(source, destination, scratch / "journals", **keys) as carrier:
        for module in ("sftp", "ftp", "s3"):
            import_module(f"daybreak.transfer.{module}")
        return timed(lambda: carrier.carry(path, "benchmark", first=True))


def with_rclone(source, destination, server, verify: str, scratch: Path) -> tuple[float, float]:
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


def empty(place) -> int:
    """Returns the bytes that it held."""
    if isinstance(place, servers.Place):
        size = sum(path.stat().st_size for path in place.path.rglob("*") if path.is_file())
        shutil.rmtree(place.path)
        return size
    size = 0
    for page in list(place.client.get_paginator("list_objects_v2").paginate(Bucket=place.name)):
        size += sum(each["Size"] for each in page["Contents"])
        keys = [{"Key": each["Key"]} for each in page["Contents"]]
        place.client.delete_objects(Bucket=place.name, Delete={"Objects": keys})
    return size


def race(source, new_destination, size: int, rounds: int, *setting) -> dict[str, float]:
    times = {with_daybreak: [], with_rclone: []}
    for number in range(rounds):
        for tool in reversed(times) if number % 2 else times:
            destination = new_destination()
            times[tool].append(tool(source, destination, *setting))
            assert empty(destination) == size, f"{tool.__name__} left files out"
    (ours, our_cpu), (theirs, their_cpu) = map(min, times.values())
    return {"daybreak": ours, "rclone": theirs, "daybreak_cpu": our_cpu, "rclone_cpu": their_cpu}


def measure(case: str, scratch: Path, files: dict[str, servers.Place], rounds: int):
    kind, verify = CASES[case]
    with ExitStack() as stack:
        server = None
        if kind is servers.WebServer:
            server = stack.enter_context(kind(scratch / case, "autoindex on;"))
        elif kind:
            server = stack.enter_context(kind(scratch / case))

        def new_local() -> servers.Place:
            return servers.Place(scratch / "arrived")

        for load, local in files.items():
            size = sum(path.stat().st_size for path in local.path.rglob("*") if path.is_file())
            setting = (size, rounds, server, verify, scratch)
            if server is None:
                yield f"{case}, {load}", race(local, new_local, *setting)
                continue
            remote = server.place()
            if case == "https":
                if load == "large":  # HTTP has no folders of files
                    os.link(local.path / "large", remote.path / "large")
                    yield f"{case} down, {load}", race(remote, new_local, *setting)
                continue
            yield f"{case} up, {load}", race(local, server.place, *setting)
            with_daybreak(local, remote, server, verify, scratch)
            yield f"{case} down, {load}", race(remote, new_local, *setting)
            empty(remote)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES))
    parser.add_argument("--only", choices=["large", "small"])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--mib", type=int, default=1024, help="the large file's size")
    options = parser.parse_args(arguments or [])
    version = subprocess.check_output([servers.program("rclone"), "version"], text=True)
    print(f"{version.splitlines()[0]}; {options.mib} MiB, and {SMALL_FILES} files of 16 KiB")
    print(f"{'':24}{'daybreak':>10}{'rclone':>10}{'speed':>8}{'CPU':>10}{'rclone CPU':>12}")
    with tempfile.TemporaryDirectory() as folder:
        files = make_files(Path(folder), options.mib)
        files = {load: each for load, each in files.items() if options.only in (None, load)}
        for case in options.cases or CASES:
            for name, row in measure(case, Path(folder), files, options.rounds):
                ours, theirs, our_cpu, their_cpu = row.values()
                walls = f"{ours:9.2f}s{theirs:9.2f}s{theirs / ours:7.2f}x"
                print(f"{name:24}{walls}{our_cpu:9.2f}s{their_cpu:11.2f}s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
