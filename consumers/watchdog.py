"""Runs the health checks, and reports each problem once when it starts and once when it ends."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

from loguru import logger

from ..host import health, notices
from ..host.checks import Checks
from ..host.health import Problem
from ..host.home import Home
from ..host.pulse import Pulse, label
from ..host.settings import load_settings
from ..host.status import local_processes, read_site_view
from ..schema.views import ProcessView, SiteView
from .queue_census import QueueCensus
from .role import run_role

HEARTBEAT_SECONDS = 60
STUCK_SECONDS = 60
_ROUND_SECONDS = 3
_ROUNDS_REMEMBERED = 10
_ESSENTIAL = ("broker", "master", "agent", "gateway", "service", "mailman", "logger")


class Watchdog:
    """A change counts once two rounds in a row have seen it, so a passing blip raises no alert."""

    def __init__(self, home: Home) -> None:
        self._home, self._settings = home, load_settings(home)
        self._views: deque[SiteView] = deque(maxlen=_ROUNDS_REMEMBERED)
        self._reported = health.read_problems(home)
        self._last_round = set(self._reported)
        self._unready_since: dict[str, float] = {}
        self._next_heartbeat = 0.0
        self.checks = Checks(home, self._settings.checks, self._reported)
        self.census = QueueCensus(home, self._reported)

    def check(self) -> None:
        home, processes = self._home, local_processes(self._home)
        self._views.append(read_site_view(home) or SiteView())
        found = dict(health.check_health(home, self._views[0], self._reported, processes))
        if "supervisor" not in found:
            found.update(self._check_readiness(processes))
        found.update(health.check_certificates(home, self._settings, time.time()))
        found.update([*self.checks.problems(), *self.census.problems])
        last_round, self._last_round = self._last_round, set(found)
        try:
            for key in sorted((found.keys() & last_round) - self._reported.keys()):
                logger.warning("{}", found[key])
                notices.post(home, "watchdog.problem", problem=key, message=found[key])
                self._reported[key] = found[key]
                health.write_problems(home, self._reported)
            for key in sorted(self._reported.keys() - found.keys() - last_round):
                message = f"no longer so: {self._reported[key].partition('; ')[0]}"
                logger.info("{}", message)
                notices.post(home, "watchdog.cleared", problem=key, message=message)
                del self._reported[key]
                health.write_problems(home, self._reported)
            self._beat()
        except OSError as error:  # a full disk; the next round tries again
            logger.warning("cannot report: {}", error)

    def _check_readiness(self, processes: list[ProcessView]) -> Iterator[Problem]:
        """One problem for all, since they tend to wait for the same thing."""
        now, since = time.monotonic(), self._unready_since
        unready = (it for it in processes if it.state in ("starting", "down"))
        names = (label(it.role, it.name) for it in unready if it.role in _ESSENTIAL)
        self._unready_since = since = {name: since.get(name, now) for name in names}
        patience = 0 if "processes" in self._reported else STUCK_SECONDS
        if stuck := [name for name, began in since.items() if now - began >= patience]:
            yield Problem(
                "processes",
                f"not working: {', '.join(stuck)}; check the broker and the store "
                f"(the cause is in {self._home.logs})",
            )

    def _beat(self) -> None:
        """It passes through the master and its store, so it stops when they do."""
        if (now := time.monotonic()) < self._next_heartbeat or not self._home.identity().master:
            return
        self._next_heartbeat = now + HEARTBEAT_SECONDS
        with suppress(FileNotFoundError):  # a notice was taken just now
            if any(it.event == "watchdog.heartbeat" for it in notices.waiting(self._home).values()):
                return
        notices.post(self._home, "watchdog.heartbeat", problems=len(self._reported))


async def _watch(watchdog: Watchdog, pulse: Pulse) -> NoReturn:
    for second in itertools.count(1):
        pulse.beat()
        await asyncio.sleep(1)
        if second % _ROUND_SECONDS == 0:
            watchdog.check()
    raise AssertionError


async def main(home: Home, pulse: Pulse, name: str) -> None:
    watchdog = Watchdog(home)
    await asyncio.gather(_watch(watchdog, pulse), watchdog.checks.run(), watchdog.census.run())


if __name__ == "__main__":
    run_role("watchdog", main)
