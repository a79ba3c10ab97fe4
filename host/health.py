"""What the watchdog and `doctor` check. It all comes from files, and needs no broker."""

import os
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from ..schema.definitions import DAY_SECONDS
from ..schema.views import ProcessView, SiteView
from .home import Home, file_stamp, write_private
from .pulse import label
from .roster import read_roster
from .settings import Settings
from .status import MASTER_STAGES, local_processes, read_site_view, site_view_is_live

LOW_DISK_BYTES = 500_000_000
LOW_MEMORY_BYTES = 100_000_000
LOW_FILES = 10_000  # each attempt's output is one
CRASHES = 3
CERTIFICATE_DAYS = 30
CLOCK_SKEW_SECONDS = 5
LARGE_BACKLOG = 1000
SLOW_LINK_MS = 500  # a backup has to take over within seconds
NEW_DAY_LATE_SECONDS = 300
_MARGIN = 1.5  # by which a problem must be over, so that a value near its limit does not flap
_CGROUP = Path("/sys/fs/cgroup")


class Problem(NamedTuple):
    key: str  # the same for as long as the problem lasts
    message: str  # with the fix


def read_problems(home: Home) -> dict[str, str]:
    """Those that the watchdog has reported, and not yet cleared."""
    try:
        return msgspec.json.decode((home.run / "problems.json").read_bytes(), type=dict[str, str])
    except OSError, msgspec.DecodeError:
        return {}


def write_problems(home: Home, problems: dict[str, str]) -> None:
    write_private(home.run / "problems.json", msgspec.json.encode(problems))


def check_health(
    home: Home,
    earlier: SiteView | None = None,
    known: Container[str] = (),
    processes: list[ProcessView] | None = None,
) -> list[Problem]:
    """`earlier`, the site view of a little while ago, tells a growing backlog from a large one.

    `known` has the keys of the problems that are open.
    """
    processes = processes or local_processes(home)
    problems = [*check_supervisor(processes), *check_disk(home, known), *check_memory(known)]
    problems += check_broker(processes)
    if not any(process.state != "down" for process in processes):
        return problems
    problems += check_crashes(home)
    if site := read_site_view(home):
        problems += [*check_clocks(site, known), *check_links(site, known)]
        problems += [*check_backlogs(site, earlier, known), *check_queues(site, earlier, known)]
        # A node that is starting has yet to catch up with the days that it missed.
        if site_view_is_live(home, processes) or "newday" in known:
            problems += check_new_day(site, time.time())
    return problems


def _margin(key: str, known: Container[str]) -> float:
    return _MARGIN if key in known else 1


def check_supervisor(processes: list[ProcessView]) -> Iterator[Problem]:
    alive = {process.role for process in processes if process.state != "down"}
    if not alive:
        yield Problem("supervisor", "daybreak is not running here; run `daybreak up`")
    elif "supervisor" not in alive:
        yield Problem(
            "supervisor", "the supervisor is gone, so nothing is restarted; run `daybreak up`"
        )


def check_crashes(home: Home) -> Iterator[Problem]:
    for entry in read_roster(home):
        if entry.failures >= CRASHES:
            who = label(entry.role, entry.name)
            yield Problem(f"crashes:{who}", f"{who} keeps failing; the last time, {entry.problem}")


def check_disk(home: Home, known: Container[str] = ()) -> Iterator[Problem]:
    if not home.path.exists():
        return
    disk, margin = os.statvfs(home.path), _margin("disk", known)
    fix = "make room there, or lower site.history_days"
    if (free := disk.f_bavail * disk.f_frsize) < LOW_DISK_BYTES * margin:
        yield Problem("disk", f"only {free // 1_000_000} MB are free for {home.path}; {fix}")
    elif disk.f_files and disk.f_favail < LOW_FILES * margin:
        yield Problem("disk", f"only {disk.f_favail} more files fit in {home.path}; {fix}")


def check_memory(known: Container[str] = ()) -> Iterator[Problem]:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):  # only a container has a limit here
        limit = int((_CGROUP / "memory.max").read_bytes())
        used = dict(map(bytes.split, (_CGROUP / "memory.stat").read_bytes().splitlines()))
        free = min(free, max(0, limit - int(used[b"anon"]) - int(used[b"shmem"])))
    if free < LOW_MEMORY_BYTES * _margin("memory", known):
        yield Problem(
            "memory",
            f"only {free // 1_000_000} MB of memory are free, so processes may be killed; "
            "add memory, or lower this workstation's slots",
        )


def check_certificates(home: Home, settings: Settings, now: float) -> Iterator[Problem]:
    """The user's own. Those that daybreak makes last for decades."""
    # A chain ends with its first expiry. A bundle of authorities may hold old ones.
    ends = {"broker_ca": max(_expiries(settings.broker_ca), default=None)}
    if settings.tls_cert:
        # Until a restart, the gateway shows the copy that it started with.
        served = _expiries(home.run / "gateway.pem") if settings.gateway_listen else []
        ends["tls_cert"] = min(_expiries(settings.tls_cert) + served, default=None)
    for key, end in ends.items():
        if end is not None and end - now < CERTIFICATE_DAYS * DAY_SECONDS:
            day = datetime.fromtimestamp(end, UTC).date()
            yield Problem(
                f"certificate:{key}",
                f"the certificate in {key} {'expires' if end > now else 'expired'} on {day}; "
                f"renew {getattr(settings, key)}, then run `daybreak down` and `daybreak up`",
            )


def _expiries(path: Path | None) -> list[float]:
    return _read_expiries(path, file_stamp(path)) if path else []


@lru_cache(8)
def _read_expiries(path: Path, stamp: object) -> list[float]:
    from cryptography import x509

    try:
        found = x509.load_pem_x509_certificates(path.read_bytes())
    except OSError, ValueError:  # whatever uses it says so
        return []
    return [certificate.not_valid_after_utc.timestamp() for certificate in found]


def check_broker(processes: list[ProcessView]) -> Iterator[Problem]:
    own = (p for p in processes if p.role not in MASTER_STAGES)
    if blocked := [label(p.role, p.name) for p in own if p.state == "blocked"]:
        yield Problem(
            "broker",
            f"the broker takes no messages from {', '.join(blocked)}; it has a memory or disk "
            "alarm, so free some of that on its machine (its own log says which)",
        )


def check_clocks(site: SiteView, known: Container[str] = ()) -> Iterator[Problem]:
    for station in site.workstations:
        key = f"clock:{station.name}"
        skew = abs(station.clock_skew) * _margin(key, known)
        if station.link == "up" and skew > CLOCK_SKEW_SECONDS:
            yield Problem(
                key,
                f"the clock of {station.name} is off by {abs(station.clock_skew):.0f} s, so its "
                "jobs start at the wrong time; run NTP on every workstation",
            )


def _is_piling_up(before: int, now: int, is_known: bool) -> bool:
    return now * _MARGIN >= LARGE_BACKLOG if is_known else LARGE_BACKLOG <= before <= now


def check_queues(
    site: SiteView, earlier: SiteView | None, known: Container[str] = ()
) -> Iterator[Problem]:
    for name, depth in site.queues.items() if site.active else ():
        key = f"queue:{name}"
        if _is_piling_up((earlier or site).queues.get(name, 0), depth, key in known):
            yield Problem(
                key,
                f"{depth} messages wait for the master in the queue of {name}; "
                "check the master's load and its disk, and whether a publisher has run wild",
            )


def check_backlogs(
    site: SiteView, earlier: SiteView | None, known: Container[str] = ()
) -> Iterator[Problem]:
    before = {s.name: s.backlog for s in (earlier or site).workstations if s.link == "up"}
    for station in site.workstations:
        key, then = f"backlog:{station.name}", before.get(station.name, 0)
        if station.link == "up" and _is_piling_up(then, station.backlog, key in known):
            yield Problem(
                key,
                f"{station.backlog} messages wait for {station.name}, though its link is up; "
                "check its load and its disk, or give it a mailman of its own",
            )


def check_links(site: SiteView, known: Container[str] = ()) -> Iterator[Problem]:
    leaders = {name for domain in site.domains for name in (domain.manager, domain.backup)}
    for station in site.workstations:
        key, round_trip_ms = f"link:{station.name}", station.round_trip_ms or 0
        is_slow = round_trip_ms * _margin(key, known) > SLOW_LINK_MS
        if station.name in leaders and station.link == "up" and is_slow:
            yield Problem(
                key,
                f"a round trip to {station.name} takes {round_trip_ms:.0f} ms, which slows its "
                "whole domain; choose a manager and a backup with faster links",
            )


def check_new_day(site: SiteView, now: float) -> Iterator[Problem]:
    if site.next_new_day is not None and now - site.next_new_day > NEW_DAY_LATE_SECONDS:
        fix = (
            "check the clock, then run `daybreak clock confirm`"
            if site.clock_in_doubt
            else "look in logs/master.log on the master, then run `daybreak newday`"
        )
        minutes = (now - site.next_new_day) / 60
        yield Problem("newday", f"New Day was due {minutes:.0f} minutes ago; {fix}")
