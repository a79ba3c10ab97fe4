"""Runs the health checks, and reports each problem once when it starts and once when it ends."""

import asyncio
import itertools
from collections import deque

import msgspec
from loguru import logger

from ..host import notices
from ..host.health import check_health
from ..host.home import Home, write_private
from ..host.pulse import Pulse
from ..host.status import read_site_view
from ..schema.views import SiteView
from .role import run_role

_ROUND_SECONDS = 3
_ROUNDS_REMEMBERED = 10


class Watchdog:
    """A change counts once two rounds in a row have seen it, so a passing blip raises no alert."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._file = home.run / "problems.json"
        self._views: deque[SiteView] = deque(maxlen=_ROUNDS_REMEMBERED)
        try:
            self._reported = msgspec.json.decode(self._file.read_bytes(), type=dict[str, str])
        except OSError, msgspec.DecodeError:
            self._reported = {}
        self._last_round = set(self._reported)

    def check(self) -> None:
        self._views.append(read_site_view(self._home) or SiteView())
        found = dict(check_health(self._home, self._views[0]))
        last_round, self._last_round = self._last_round, set(found)
        try:
            for key in sorted((found.keys() & last_round) - self._reported.keys()):
                logger.warning("{}", found[key])
                notices.post(self._home, "watchdog.problem", problem=key, message=found[key])
                self._reported[key] = found[key]
                self._save()
            for key in sorted(self._reported.keys() - found.keys() - last_round):
                message = f"no longer so: {self._reported[key].partition('; ')[0]}"
                logger.info("{}", message)
                notices.post(self._home, "watchdog.cleared", problem=key, message=message)
                del self._reported[key]
                self._save()
        except OSError as error:  # a full disk; the next round tries again
            logger.warning("cannot report: {}", error)

    def _save(self) -> None:
        write_private(self._file, msgspec.json.encode(self._reported))


async def main(home: Home, pulse: Pulse, name: str) -> None:
    watchdog = Watchdog(home)
    for second in itertools.count(1):
        pulse.beat()
        await asyncio.sleep(1)
        if second % _ROUND_SECONDS == 0:
            watchdog.check()


if __name__ == "__main__":
    run_role("watchdog", main)
