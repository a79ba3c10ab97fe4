"""`/metrics`, for Prometheus. It answers at once, whatever else is down."""

import asyncio
import time
from contextlib import suppress

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from ..host.home import Home
from ..host.status import log_position
from ..schema.errors import UnreachableError
from ..schema.packing import expand
from ..schema.requests import GetCounts
from ..schema.views import Counts
from .auth import Authenticator
from .calling import Caller

_PATIENCE_SECONDS = 2.0
_REST_FACTOR = 20  # counting a huge plan may take one service a twentieth of its time
_LONGEST_REST_SECONDS = 60.0
_UNCHANGED_SECONDS = 30.0
_LOCAL = ("127.0.0.1", "::1", "localhost")
_PROXY_HEADERS = {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"}


class CountCache:
    """The counts that only the store has. They are asked for again once an event has happened."""

    def __init__(self, home: Home, caller: Caller, auth: Authenticator) -> None:
        self._home, self._caller, self._auth = home, caller, auth
        self._counts: Counts | None = None
        self._counting: asyncio.Task[None] | None = None
        self._position = -1
        self._counted_at = self._rest_until = 0.0

    async def counts(self) -> Counts | None:
        """None while the site does not answer, since old counts would pass for true."""
        if not self._caller.ready:
            return None
        now, position = time.monotonic(), log_position(self._home)[0]
        is_stale = position != self._position or now > self._counted_at + _UNCHANGED_SECONDS
        if is_stale and now >= self._rest_until and not self._counting:
            self._counting = asyncio.create_task(self._count(position))
        if self._counting:
            await asyncio.wait([self._counting], timeout=_PATIENCE_SECONDS)
        return self._counts

    async def _count(self, position: int) -> None:
        began, counts = time.monotonic(), None
        try:
            with suppress(UnreachableError):
                reply = await self._caller.call(self._auth.owner, GetCounts())
                if reply.status == 200:
                    counts = msgspec.json.decode(expand(reply.json), type=Counts)
        finally:
            now = time.monotonic()
            self._counts, self._counting, self._counted_at = counts, None, now
            self._position = position if counts else -1
            rest = min((now - began) * _REST_FACTOR, _LONGEST_REST_SECONDS)
            self._rest_until = now + rest if counts else 0.0


def _is_local(http: Request) -> bool:
    """The host's name counts too: a proxy passes its own on, and so does a rebound browser."""
    # nginx, told nothing but where to pass requests, shows itself only by speaking HTTP/1.0.
    if http.scope["http_version"] == "1.0" or not _PROXY_HEADERS.isdisjoint(http.headers):
        return False
    client = http.client.host if http.client else ""
    return http.url.scheme == "http" and client in _LOCAL and http.url.hostname in _LOCAL


def routes(home: Home, caller: Caller, auth: Authenticator) -> list[BaseRoute]:
    cache = CountCache(home, caller, auth)

    async def metrics(http: Request) -> Response:
        from .exposition import CONTENT_TYPE, expose  # only a site that is scraped pays for it

        if not _is_local(http):
            (await auth.identify(http)).access.require("viewer")
        return Response(expose(home, await cache.counts()), media_type=CONTENT_TYPE)

    return [Route("/metrics", metrics)]
