"""Tells open consoles when to look again, and lets them share the work of looking."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from ..host.home import Home
from ..host.status import local_processes, log_position, read_site_view, site_view_is_live
from .calling import Caller
from .console_pacing import Pace

_LOOK_SECONDS = 0.05
_GAP_SECONDS = 0.25  # between changes that are told
_BEAT_SECONDS = 1.0
_PROCESSES_SECONDS = 3.0


class News(msgspec.Struct):
    position: int  # changes when something has happened
    look: bool  # whether consoles may look again now
    banners: list[str]
    time: float


class Live:
    def __init__(self, home: Home, caller: Caller) -> None:
        self._home, self._caller = home, caller
        self._shared: dict[Hashable, asyncio.Task[Any]] = {}
        self._shared_since = 0.0
        self._listeners = 0
        self._watcher: asyncio.Task[None] | None = None
        self._message, self._told = b"", asyncio.Event()
        self._pace = Pace(time.monotonic(), log_position(home)[0])
        self._workers, self._work_began = 0, 0.0
        self._site_written, self._site_banners = 0, list[str]()
        self._node_checked, self._node_is_live = -_PROCESSES_SECONDS, True

    async def share[T](self, key: Hashable, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The same answer for all who ask between one piece of news and the next."""
        if time.monotonic() - self._shared_since > 2 * _BEAT_SECONDS:  # no news has come
            self._forget()
        if key not in self._shared:
            self._shared[key] = asyncio.create_task(make())
        return await asyncio.shield(self._shared[key])  # type: ignore[no-any-return]

    @contextmanager
    def working(self) -> Iterator[None]:
        """Charges for the time during which any console is being brought up to date."""
        if not self._workers:
            self._work_began = time.monotonic()
        self._workers += 1
        try:
            yield
        finally:
            self._workers -= 1
            if not self._workers:
                self._pace.spend(time.monotonic() - self._work_began)

    async def news(self) -> AsyncIterator[bytes]:
        self._listeners += 1
        if not self._watcher or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            yield b"retry: 1000\n\n"
            while True:
                await self._told.wait()
                yield self._message
        finally:
            self._listeners -= 1

    async def _watch(self) -> None:
        last, told_at = News(-1, False, [], 0), 0.0
        self._pace = Pace(time.monotonic(), log_position(self._home)[0])
        while self._listeners:
            await asyncio.sleep(_LOOK_SECONDS)
            now, stored = time.monotonic(), log_position(self._home)[0]
            look = self._pace.allows(now, stored)
            position = stored if look else last.position
            news = News(position, look, self._banners(now), time.time())
            pause = _GAP_SECONDS if position != last.position else _BEAT_SECONDS
            if now - told_at >= pause or news.banners != last.banners:
                last, told_at = news, now
                self._tell(news)

    def _tell(self, news: News) -> None:
        if news.look:
            self._forget()
            self._pace.begin_round()
        self._message = b"data: %s\n\n" % msgspec.json.encode(news)
        told, self._told = self._told, asyncio.Event()
        told.set()

    def _forget(self) -> None:
        self._shared, self._shared_since = {}, time.monotonic()

    def _banners(self, now: float) -> list[str]:
        if not self._caller.ready:
            return ["broker"]
        if now - self._node_checked >= _PROCESSES_SECONDS:
            self._node_checked = now
            self._node_is_live = site_view_is_live(self._home, local_processes(self._home))
        with suppress(OSError):
            written = self._home.site_view.stat().st_mtime_ns
            if written != self._site_written and (site := read_site_view(self._home)):
                shown = {"newday": site.link_stopped, "clock": site.clock_in_doubt}
                self._site_written = written
                self._site_banners = [name for name, holds in shown.items() if holds]
        return self._site_banners if self._node_is_live else ["node"]
