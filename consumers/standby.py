"""A master on PostgreSQL: standing by until the lease is free, and then keeping it."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import NoReturn

import msgspec
from loguru import logger
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy.exc import DBAPIError

from ..host.cursors import read_cursors, write_cursor
from ..host.home import Home, write_private
from ..host.pulse import Pulse
from ..host.roster import role_command
from ..host.settings import load_settings
from ..schema.errors import UnreachableError
from ..schema.views import Duties, SiteView
from ..store.database import explain
from ..store.lease import Lease

_LOOK_SECONDS = 0.25
_RENEW_SECONDS = 0.5
_GIVE_WAY = "DAYBREAK_GIVES_WAY"  # in the environment of a master that has just switched over
_GIVE_WAY_SECONDS = 10.0


class News(Struct):
    """What lets the other master's home answer and supervise as if it were the active one."""

    view: SiteView
    duties: dict[str, Duties]
    cursors: dict[str, int]


async def stand_by(home: Home, pulse: Pulse, url: str) -> Lease:
    workstation, patience = home.identity().workstation, load_settings(home).takeover_seconds
    compete_at = time.monotonic() + (_GIVE_WAY_SECONDS if os.environ.pop(_GIVE_WAY, "") else 0)
    lease: Lease | None = None
    known, trouble, is_named = b"", "", home.identity().backup is None
    while True:
        try:
            lease = lease or await _meanwhile(pulse, asyncio.to_thread(Lease, url, workstation))
            sight = lease.look()
            if sight.holder != workstation:
                compete_at = 0.0
            if sight.news and sight.news != known:
                news = msgspec.msgpack.decode(known := sight.news, type=News)
                is_named = workstation in news.duties  # a backup may have been taken off the job
                _follow(home, workstation, news)
            if (
                is_named
                and time.monotonic() >= compete_at
                and lease.take(depose=sight.silent_seconds > patience)
            ):
                return lease
            pulse.beat("standby" if known else "starting")
        except (DBAPIError, UnreachableError) as error:
            if lease:
                lease.close()
            lease, cause = None, str(explain(error) if isinstance(error, DBAPIError) else error)
            if cause != trouble:
                logger.warning("{}", trouble := cause)
            pulse.beat("starting")
        await asyncio.sleep(_LOOK_SECONDS)


async def _meanwhile[T](pulse: Pulse, work: Awaitable[T]) -> T:
    task = asyncio.ensure_future(work)
    while not (await asyncio.wait([task], timeout=1))[0]:
        pulse.beat("starting")
    return task.result()


def _follow(home: Home, workstation: str, news: News) -> None:
    view = replace(news.view, active=False, duties=news.duties.get(workstation, Duties()))
    with suppress(OSError):
        write_private(home.site_view, msgspec.json.encode(view), durable=False)
        for name, number in news.cursors.items() - read_cursors(home).items():
            write_cursor(home, name, number)


class Keeper:
    """Renews the lease from a thread, and ends the process as soon as it is lost."""

    def __init__(self, home: Home, lease: Lease) -> None:
        self._home, self._lease = home, lease
        self.news: tuple[SiteView, dict[str, Duties]] | None = None
        threading.Thread(target=self._keep, daemon=True).start()

    def give_way(self) -> NoReturn:
        """Become a standby under the same pid, so that the supervisor sees no failure."""
        command = role_command(self._home, "master")
        os.execve(command[0], command, os.environ | {_GIVE_WAY: "1"})

    def _keep(self) -> None:
        told, why = b"", "another master has taken over"
        try:
            while True:
                news = self.news and msgspec.msgpack.encode(
                    News(*self.news, read_cursors(self._home))
                )
                if not self._lease.renew(news if news != told else None):
                    break
                told = news or b""
                time.sleep(_RENEW_SECONDS)
        except DBAPIError as error:
            why = str(explain(error))
        finally:
            logger.warning("{}", why)
            print(why, file=sys.stderr, flush=True)
            os._exit(1)
