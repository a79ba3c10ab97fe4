"""pika's asyncio adapter, with awaitables in place of callbacks."""

import asyncio
import random
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.channel import Channel
from pika.exceptions import AMQPError

from ..schema.urls import Url
from .address import BrokerAddress

_CONNECT_SECONDS = 5
_HEAD_START_SECONDS = 0.5  # of each host over the next, so that a silent one costs only this
_FIRST = asyncio.FIRST_COMPLETED
_PRIVATE_NAME = "daybreak-private"  # as in private.conf

_favourites: dict[str, str] = {}  # of each list of hosts, the one that answered last


class ClosedError(Exception):
    """A connection or channel is gone. `code` is the broker's reply code, if it gave one."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(repr(cause))
        self.code = getattr(cause, "reply_code", None)
        self.denied = "ACCESS_REFUSED" in repr(cause)


class _Closable:
    def __init__(self) -> None:
        self.closed: asyncio.Future[ClosedError] = asyncio.get_running_loop().create_future()

    def _on_close(self, _: object, cause: BaseException) -> None:
        if not self.closed.done():
            self.closed.set_result(ClosedError(cause))

    async def _await(self, start: Callable[[Callable[[Any], None]], object]) -> Any:
        """Start something that takes a callback, and wait for that or for the close."""
        done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        try:
            start(lambda result: None if done.done() else done.set_result(result))
        except AMQPError as error:
            raise ClosedError(error) from None
        await asyncio.wait([done, self.closed], return_when=_FIRST)
        if done.done():
            return done.result()
        raise self.closed.result()


class AmqpChannel(_Closable):
    def __init__(self, raw: Channel) -> None:
        super().__init__()
        self.raw = raw
        raw.add_on_close_callback(self._on_close)

    async def call(self, method: Callable[..., object], *args: Any, **kwargs: Any) -> Any:
        return await self._await(lambda done: method(*args, callback=done, **kwargs))

    async def look_at(self, queue: str) -> tuple[int, int]:
        """How many messages and consumers it has."""
        found = await self.call(self.raw.queue_declare, queue, passive=True)
        return found.method.message_count, found.method.consumer_count

    def close(self) -> None:
        with suppress(AMQPError):
            self.raw.close()


class AmqpConnection(_Closable):
    _raw: AsyncioConnection
    host: str
    blocked = False  # by one of the broker's alarms

    @classmethod
    async def open(cls, address: BrokerAddress, name: str, heartbeat: int) -> AmqpConnection:
        """To whichever of the address's hosts answers first."""
        url = Url.parse(address.url)
        hosts = random.sample(url.each(), len(url.hosts))  # spreads processes over a cluster
        hosts.sort(key=lambda each: each.place != _favourites.get(url.place))
        trying: set[asyncio.Task[AmqpConnection]] = set()
        errors: list[ClosedError] = []
        try:
            while hosts or trying:
                if hosts:
                    opening = cls._open(hosts.pop(0), address.ca, name, heartbeat)
                    trying.add(asyncio.create_task(opening))
                patience = _HEAD_START_SECONDS if hosts else None
                done, _ = await asyncio.wait(trying, timeout=patience, return_when=_FIRST)
                for task in done:
                    trying.remove(task)
                    try:
                        connection = task.result()
                    except ClosedError as error:
                        errors.append(error)
                    else:
                        _favourites[url.place] = connection.host
                        return connection
        finally:
            for task in trying:
                task.add_done_callback(_discard)
        raise max(errors, key=lambda error: error.denied)

    @classmethod
    async def _open(cls, url: Url, ca: str | None, name: str, heartbeat: int) -> AmqpConnection:
        # The query is for Shovels.
        self, parameters = cls(), pika.URLParameters(str(url._replace(query="")))
        self.host = url.place
        parameters.heartbeat = heartbeat
        parameters.socket_timeout = parameters.stack_timeout = _CONNECT_SECONDS
        parameters.client_properties = {"connection_name": name}
        if parameters.ssl_options:
            context = ssl.create_default_context(cadata=ca)
            parameters.ssl_options = pika.SSLOptions(context, parameters.host)

        def connect(done: Callable[[Any], None]) -> None:
            self._raw = AsyncioConnection(parameters, done, self._on_close, self._on_close)

        await self._await(connect)
        self._raw.add_on_connection_blocked_callback(lambda *_: setattr(self, "blocked", True))
        self._raw.add_on_connection_unblocked_callback(lambda *_: setattr(self, "blocked", False))
        return self

    @property
    def version(self) -> str:
        return str((self._raw.server_properties or {}).get("version", ""))

    @property
    def is_private(self) -> bool:
        return (self._raw.server_properties or {}).get("cluster_name") == _PRIVATE_NAME

    async def channel(self) -> AmqpChannel:
        return AmqpChannel(await self._await(lambda done: self._raw.channel(None, done)))

    def close(self) -> None:
        with suppress(AMQPError):
            self._raw.close()

    async def finish(self) -> None:
        self.close()
        await self.closed


def _discard(opening: asyncio.Task[AmqpConnection]) -> None:
    if not opening.cancelled() and not opening.exception():
        opening.result().close()
