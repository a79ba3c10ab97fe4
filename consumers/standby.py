"""A master on PostgreSQL: standing by until the lease is free, and then keeping it."""

import asyncio
import math
import os
import threading
import time
from contextlib import suppress
from typing import NoReturn

import msgspec
from loguru import logger
from msgspec import Struct
from msgspec.structs import replace

from ..broker.address import master_address
from ..broker.amqp import AmqpConnection, ClosedError
from ..host.bell import ring
from ..host.cursors import read_cursors, write_cursor
from ..host.home import Home, write_private
from ..host.pulse import Pulse
from ..host.roster import role_command
from ..host.settings import load_settings
from ..host.status import read_site_view
from ..schema.errors import DaybreakError, RefusedError, UnreachableError
from ..schema.memory import ONLY
from ..schema.packing import decoder, pack, unpack
from ..schema.views import Duties, SiteView
from ..store.database import REVISION, explaining, known_revision
from ..store.lease import Lease
from ..store.reading import Reader
from .children import announce

MOVED = "@moved"  # the holder of the lease in a database that the store has left
_LOOK_SECONDS = 0.2
_RENEW_SECONDS = 0.4
_TRY_SECONDS = 0.5
_GIVE_WAY = "DAYBREAK_GIVES_WAY"  # in the environment of a master that has just switched over
_GIVE_WAY_SECONDS = 10.0
# When the broker itself was away, the active master is connected again sooner than this.
_CUT_OFF_SECONDS = 6.0


class News(Struct):
    """What lets the other master's home answer and supervise as if it were the active one."""

    view: SiteView
    duties: dict[str, Duties]
    cursors: dict[str, int]
    cut_off: str = ""  # its workstation, while it cannot reach the broker


_news = decoder(News)


def check_site(store: Reader, site: str) -> None:
    if store.memory("seal").seal.get(ONLY, (site,))[0] != site:
        raise RefusedError("the store holds another site; give this one a database of its own")


class Standby:
    def __init__(self, home: Home, url: str) -> None:
        self._home, self._url, self._identity = home, url, home.identity()
        self._patience = load_settings(home).takeover_seconds
        gives_way = bool(os.environ.pop(_GIVE_WAY, ""))
        self._compete_at = time.monotonic() + _GIVE_WAY_SECONDS * gives_way
        self._lease: Lease | None = None
        self._news, self._trouble = b"", ""
        self._cut_off = ""
        self._better_placed_since = math.inf

    async def wait(self, pulse: Pulse) -> Lease:
        if (view := read_site_view(self._home)) and view.active:
            self._show(view)
        trying = asyncio.create_task(self._try_the_broker())
        try:
            return await self._await_lease(pulse)
        finally:
            trying.cancel()

    async def _await_lease(self, pulse: Pulse) -> Lease:
        while True:
            # In a thread: waiting for a server that stands still is not being frozen.
            attempt = asyncio.ensure_future(asyncio.to_thread(self._attempt))
            while not (await asyncio.wait([attempt], timeout=1))[0]:
                pulse.beat("starting")
            if lease := attempt.result():
                return lease
            pulse.beat("standby" if self._news else "starting")
            await asyncio.sleep(_LOOK_SECONDS)

    async def _try_the_broker(self) -> NoReturn:
        """A master that has the store and no broker keeps its lease, and is of no use to anyone."""
        while True:
            if self._cut_off and await self._reaches_broker():
                self._better_placed_since = min(self._better_placed_since, time.monotonic())
            else:
                self._better_placed_since = math.inf
            await asyncio.sleep(_TRY_SECONDS)

    async def _reaches_broker(self) -> bool:
        name = f"daybreak {self._identity.workstation} standby"
        with suppress(ClosedError, DaybreakError):
            (await AmqpConnection.open(master_address(self._home), name, heartbeat=3)).close()
            return True
        return False

    def _attempt(self) -> Lease | None:
        try:
            with explaining():
                self._lease = self._lease or self._connect()
                return self._lease if self._compete(self._lease) else None
        except UnreachableError as error:
            if self._lease:
                self._lease.close()
            if str(error) != self._trouble:
                logger.warning("{}", error)
            self._lease, self._news, self._trouble = None, b"", str(error)
            return None

    def _connect(self) -> Lease:
        lease = Lease(self._url, self._identity.workstation)
        with lease.writer.begin():
            check_site(Reader(lease.writer), self._identity.site)
        self._trouble = ""
        return lease

    def _compete(self, lease: Lease) -> bool:
        sight = lease.look()
        if sight.holder == MOVED:
            raise RefusedError(
                "the site's store has moved to another database; "
                f"set database_url in {self._home.settings} to that one"
            )
        if sight.holder != self._identity.workstation:
            self._compete_at = 0.0
        if sight.news != self._news:
            self._follow(sight.news)
        if sight.holder != self._cut_off:  # news that an earlier holder left
            self._cut_off = ""
        is_stranded = time.monotonic() > self._better_placed_since + _CUT_OFF_SECONDS
        patience = 0 if self._cut_off and is_stranded else self._patience
        is_vacant = not sight.is_held or sight.silent_seconds > patience
        is_due = time.monotonic() >= self._compete_at
        return is_vacant and is_due and self._may_lead(lease) and lease.take(patience)

    def _may_lead(self, lease: Lease) -> bool:
        """A backup may have been taken off the job, and never begins a store."""
        if known_revision(lease.writer) != REVISION or not self._identity.backup:
            return True
        with lease.writer.begin():
            setup = Reader(lease.writer).memory("setup").setup.get(ONLY)
        return setup is not None and self._identity.workstation in setup.tree.masters

    def _follow(self, packed: bytes) -> None:
        self._news, self._cut_off = packed, ""
        with suppress(OSError, msgspec.DecodeError):  # a full disk; another version's news
            news = unpack(packed, _news)
            self._cut_off = news.cut_off
            duties = news.duties.get(self._identity.workstation, Duties())
            self._show(replace(news.view, duties=duties))
            own = read_cursors(self._home)
            for name, number in news.cursors.items():
                # This home's readers went on while its master was down, and are ahead of its news.
                if number > own.get(name, -1):
                    write_cursor(self._home, name, number)
        ring(self._home.log_bell)

    def _show(self, view: SiteView) -> None:
        with suppress(OSError):
            text = msgspec.json.encode(replace(view, active=False))
            write_private(self._home.site_view, text, durable=False)


class Keeper:
    """Renews the lease from a thread, and stands the master down as soon as it is lost."""

    def __init__(self, home: Home, lease: Lease) -> None:
        self._home, self.lease = home, lease
        self._patience = load_settings(home).takeover_seconds
        self._leaving = threading.Lock()
        self.news: tuple[SiteView, dict[str, Duties]] | None = None
        self.has_broker = True
        for work in (self._renew, self._guard):
            threading.Thread(target=work, daemon=True).start()

    def give_way(self) -> NoReturn:
        self._leaving.acquire()
        self._start_again({_GIVE_WAY: "1"})

    def stand_down(self, why: object) -> NoReturn:
        self._leaving.acquire()
        announce(self._home, "master.stood_down", message=f"the master stood down: {why}")
        self._start_again({})

    def _start_again(self, environment: dict[str, str]) -> NoReturn:
        """As a standby under the same pid: this is no failure, so no back-off should delay it."""
        command = role_command(self._home, "master")
        try:
            os.execve(command[0], command, os.environ | environment)
        finally:
            os._exit(1)

    def _renew(self) -> None:
        told = None
        try:
            workstation = self._home.identity().workstation
            while True:
                cut_off = "" if self.has_broker else workstation
                news = self.news and pack(News(*self.news, read_cursors(self._home), cut_off))
                with explaining():
                    self.lease.renew(news if news != told else None)
                told = news
                time.sleep(_RENEW_SECONDS)
        except Exception as error:
            self.stand_down(error if isinstance(error, DaybreakError) else repr(error))

    def _guard(self) -> None:
        """One that is cut off from the store cannot hear that it has been deposed."""
        while True:
            left = self.lease.renewed_at + self._patience - time.monotonic()
            if left <= 0 and self.news and len(self.news[1]) > 1:
                self.stand_down(f"it has not renewed its lease for {self._patience:g} s")
            time.sleep(left if left > 0 else _RENEW_SECONDS)
