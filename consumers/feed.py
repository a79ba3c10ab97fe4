"""The stored events, as the readers in the logger's process follow them."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import tzinfo
from typing import NoReturn
from zoneinfo import ZoneInfo

from loguru import logger
from sqlalchemy import select

from ..host.bell import Bell
from ..host.cursors import read_cursor, write_cursor
from ..host.home import Home, file_stamp
from ..host.status import read_site_view
from ..schema.errors import RefusedError, UnreachableError
from ..schema.views import SiteView
from ..store.reading import Reader
from ..store.tables import events, lease
from .reader import reading

_GATHER_SECONDS = 0.05  # so that a busy site wakes this process less often than it commits
_IDLE_SECONDS = 1.0
_RETRY_SECONDS = 0.5
_SAVE_SECONDS = 1.0


class Feed:
    def __init__(self, home: Home, store: Reader) -> None:
        self.home, self.identity, self._store = home, home.identity(), store
        self.site = SiteView()
        self.latest = 0
        self.active = False  # the site's master is this home's
        self.answered = time.monotonic()  # when the store last did, if only with an error
        self._thread = ThreadPoolExecutor(1)
        self._looked = asyncio.Event()
        self._site_stamp: object = None
        self._trouble = ""

    @property
    def zone(self) -> tzinfo:
        return ZoneInfo(self.site.timezone or self.identity.timezone)

    async def try_read[T](self, query: Callable[[Reader], T]) -> T:
        """In a thread, since a server that has fallen silent takes seconds to fail."""

        def read() -> T:
            try:
                with reading(self._store):
                    return query(self._store)
            finally:
                self.answered = time.monotonic()

        return await asyncio.get_running_loop().run_in_executor(self._thread, read)

    async def read[T](self, query: Callable[[Reader], T]) -> T:
        """It waits out an outage."""
        while True:
            try:
                found = await self.try_read(query)
            except UnreachableError as error:
                if self._trouble != str(error):
                    logger.warning("{}", error)
                self._trouble = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._trouble = ""
                return found

    async def next_look(self) -> None:
        await self._looked.wait()

    async def beyond(self, number: int) -> None:
        while self.latest <= number:
            await self.next_look()

    async def run(self) -> NoReturn:
        bell = Bell(self.home.log_bell)
        while True:
            before = self.latest
            if (stamp := file_stamp(self.home.site_view)) != self._site_stamp:
                self._site_stamp, self.site = stamp, read_site_view(self.home) or self.site
            self.latest, self.active = await self.read(self._look)
            if self.latest < before:  # a new start finds where the log and the store part
                raise RefusedError("the store has gone back to an earlier state")
            self._looked.set()
            self._looked.clear()
            if self.latest != before:
                await asyncio.sleep(_GATHER_SECONDS)
            else:
                await asyncio.to_thread(bell.wait, _IDLE_SECONDS)

    def _look(self, store: Reader) -> tuple[int, bool]:
        active = self.identity.master
        # Not the site view's word for it: after a reboot that may be days old.
        if store.connection.dialect.name == "postgresql":
            active = store.connection.scalar(select(lease.c.holder)) == self.identity.workstation
        return store.last_event(), active


class Cursor:
    """A reader's place. After a crash it may be a moment behind, so nothing is missed."""

    def __init__(self, home: Home, name: str, number: int) -> None:
        self._home, self._name, self.number = home, name, number
        self._saved: int | None = None
        self._saved_at = -math.inf

    @classmethod
    async def open(cls, feed: Feed, name: str, *, first: str) -> Cursor:
        """A new reader begins at the newest event named `first`: the one that brought it about.

        What came before a restore is old news to it too.
        """

        def beginning(store: Reader) -> int:
            named = select(events.c.number).where(events.c.event.in_([first, "store.restored"]))
            found = store.connection.scalar(named.order_by(events.c.number.desc()).limit(1))
            return found - 1 if found else store.last_event()

        number = read_cursor(feed.home, name)
        self = cls(feed.home, name, await feed.read(beginning) if number is None else number)
        self.save()
        return self

    def save(self, *, lazily: bool = False) -> None:
        now = time.monotonic()
        if self._saved != self.number and not (lazily and now < self._saved_at + _SAVE_SECONDS):
            with suppress(OSError):  # a full disk is news that must still get out
                write_cursor(self._home, self._name, self.number)
                self._saved, self._saved_at = self.number, now
