"""What the watchdog and `doctor` check. It all comes from files, and needs no broker."""

import shutil
import time
from collections.abc import Iterator
from typing import NamedTuple

from ..schema.views import ProcessView, SiteView
from .home import Home
from .pulse import label
from .status import local_processes, read_site_view, site_view_is_live

LOW_DISK_BYTES = 500_000_000
CLOCK_SKEW_SECONDS = 5
LARGE_BACKLOG = 1000
SLOW_LINK_MS = 500  # a backup has to take over within seconds
NEW_DAY_LATE_SECONDS = 300


class Problem(NamedTuple):
    key: str  # the same for as long as the problem lasts
    message: str  # with the fix


def check_health(home: Home, earlier: SiteView | None = None) -> list[Problem]:
    """`earlier`, the site view of a little while ago, tells a growing backlog from a large one."""
    processes = local_processes(home)
    problems = [*check_supervisor(processes), *check_disk(home), *check_broker(home, processes)]
    site = read_site_view(home)
    if site and any(process.state != "down" for process in processes):
        problems += [*check_clocks(site), *check_backlogs(site, earlier), *check_links(site)]
        # A node that is starting has yet to catch up with the days that it missed.
        if site_view_is_live(home, processes):
            problems += check_new_day(site, time.time())
    return problems


def check_supervisor(processes: list[ProcessView]) -> Iterator[Problem]:
    alive = {process.role for process in processes if process.state != "down"}
    if not alive:
        yield Problem("supervisor", "daybreak is not running here; run `daybreak up`")
    elif "supervisor" not in alive:
        yield Problem(
            "supervisor", "the supervisor is gone, so nothing is restarted; run `daybreak up`"
        )


def check_disk(home: Home) -> Iterator[Problem]:
    if home.path.exists() and (free := shutil.disk_usage(home.path).free) < LOW_DISK_BYTES:
        yield Problem(
            "disk",
            f"only {free // 1_000_000} MB are free for {home.path}; "
            "make room there, or lower site.history_days",
        )


def check_broker(home: Home, processes: list[ProcessView]) -> Iterator[Problem]:
    if blocked := [label(p.role, p.name) for p in processes if p.state == "blocked"]:
        yield Problem(
            "broker",
            f"the broker takes no messages from {', '.join(blocked)}; check that it is reachable "
            f"and has free memory and disk (the cause is in {home.logs})",
        )


def check_clocks(site: SiteView) -> Iterator[Problem]:
    for station in site.workstations:
        if station.link == "up" and abs(station.clock_skew) > CLOCK_SKEW_SECONDS:
            yield Problem(
                f"clock:{station.name}",
                f"the clock of {station.name} is off by {abs(station.clock_skew):.0f} s, so its "
                "jobs start at the wrong time; run NTP on every workstation",
            )


def check_backlogs(site: SiteView, earlier: SiteView | None) -> Iterator[Problem]:
    before = {s.name: s.backlog for s in (earlier or site).workstations if s.link == "up"}
    for station in site.workstations:
        if station.link == "up" and LARGE_BACKLOG <= before.get(station.name, 0) <= station.backlog:
            yield Problem(
                f"backlog:{station.name}",
                f"{station.backlog} messages wait for {station.name}, though its link is up; "
                "check its load and its disk, or give it a mailman of its own",
            )


def check_links(site: SiteView) -> Iterator[Problem]:
    leaders = {name for domain in site.domains for name in (domain.manager, domain.backup)}
    for station in site.workstations:
        round_trip_ms = station.round_trip_ms or 0
        if station.name in leaders and station.link == "up" and round_trip_ms > SLOW_LINK_MS:
            yield Problem(
                f"link:{station.name}",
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
