"""pika's asyncio adapter, with awaitables in place of callbacks."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.channel import Channel
from pika.exceptions import AMQPError

from .address import BrokerAddress

_CONNECT_SECONDS = 5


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
        await asyncio.wait([done, self.closed], return_when=asyncio.FIRST_COMPLETED)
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

    def close(self) -> None:
        with suppress(AMQPError):
            self.raw.close()


class AmqpConnection(_Closable):
    _raw: AsyncioConnection
    blocked = False  # by one of the broker's alarms

    @classmethod
    async def open(cls, address: BrokerAddress, name: str, heartbeat: int) -> AmqpConnection:
        self, parameters = cls(), pika.URLParameters(address.url)
        parameters.heartbeat = heartbeat
        parameters.socket_timeout = parameters.stack_timeout = _CONNECT_SECONDS
        parameters.client_properties = {"connection_name": name}
        if parameters.ssl_options:
            context = ssl.create_default_context(cadata=address.ca)
            parameters.ssl_options = pika.SSLOptions(context, parameters.host)

        def connect(done: Callable[[Any], None]) -> None:
            self._raw = AsyncioConnection(parameters, done, self._on_close, self._on_close)

        await self._await(connect)
        self._raw.add_on_connection_blocked_callback(lambda *_: setattr(self, "blocked", True))
        self._raw.add_on_connection_unblocked_callback(lambda *_: setattr(self, "blocked", False))
        return self

    async def channel(self) -> AmqpChannel:
        return AmqpChannel(await self._await(lambda done: self._raw.channel(None, done)))

    def close(self) -> None:
        with suppress(AMQPError):
            self._raw.close()
