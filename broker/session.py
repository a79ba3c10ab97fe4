"""A process's lasting tie to the broker: it connects, consumes, and does both again when cut off.

Publishing has a connection of its own, or a broker alarm would block acknowledgements too. What is
published while there is no connection is dropped: links resend, and callers ask again.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import pika
from loguru import logger
from pika.channel import Channel

from ..schema.errors import UnreachableError
from ..schema.urls import Url
from .address import BrokerAddress
from .amqp import AmqpChannel, AmqpConnection, ClosedError
from .topology import LOCK

_FIRST_RENEWAL_SECONDS, _LAST_RENEWAL_SECONDS = 1.5, 30.0
_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 1.0
_PATIENT_AFTER_SECONDS = 15  # a broker that is only starting is back sooner than this
_DURABLE = pika.BasicProperties(delivery_mode=2)


class Delivery(NamedTuple):
    body: bytes
    properties: Any
    key: str
    redelivered: bool
    channel: Channel
    tag: int

    def ack(self) -> None:
        """Acknowledge this and every earlier delivery of its consumer."""
        if self.channel.is_open:
            self.channel.basic_ack(self.tag, multiple=True)


@dataclass(eq=False)
class Consumer:
    queue: str
    handle: Callable[[Delivery], None]
    prefetch: int = 0  # with 0, deliveries need no acknowledgement
    priority: int = 0
    exclusive: bool = False  # a lock: the consumers listed after it start once it has the queue

    wanted: bool = True
    excluded: bool = False  # another consumer has the queue to itself
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _idle: asyncio.Event = field(default_factory=asyncio.Event)
    started: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        self._idle.set()

    async def suspend(self) -> None:
        """Cancel at the broker, and return once nothing more will be delivered."""
        self.wanted = False
        self._changed.set()
        await self._idle.wait()

    def resume(self) -> None:
        self.wanted = True
        self._changed.set()

    async def keep(self, connection: AmqpConnection) -> NoReturn:
        while True:
            channel = await connection.channel()
            channel.closed.add_done_callback(lambda _: self._changed.set())
            channel.raw.add_on_cancel_callback(lambda _, close=channel.close: close())  # type: ignore[misc]
            try:
                await self._consume(channel)
            except ClosedError as error:
                self.excluded = error.code == pika.spec.RESOURCE_LOCKED
            finally:
                channel.close()
                self._stopped()
            await asyncio.sleep(_LONGEST_RETRY_SECONDS if self.excluded else _RETRY_SECONDS * 2)

    async def _consume(self, channel: AmqpChannel) -> None:
        raw, tag = channel.raw, ""
        if self.exclusive:
            # A quorum queue ignores an exclusive consumer. This queue goes with the connection.
            await channel.call(raw.queue_declare, self.queue + LOCK, exclusive=True)
        await channel.call(raw.basic_qos, prefetch_count=self.prefetch)
        while not channel.closed.done():
            self._changed.clear()
            if self.wanted and not tag:
                self._idle.clear()
                arguments = {"x-priority": self.priority}
                started = await channel.call(
                    raw.basic_consume,
                    self.queue,
                    self._deliver,
                    auto_ack=not self.prefetch,
                    arguments=arguments,
                )
                tag, self.excluded = started.method.consumer_tag, False
                self.started.set()
            elif tag and not self.wanted:
                await channel.call(raw.basic_cancel, tag)
                tag = ""
                self._stopped()
            else:
                await self._changed.wait()

    def _stopped(self) -> None:
        self.started.clear()
        self._idle.set()

    def _deliver(self, channel: Channel, method: Any, properties: Any, body: bytes) -> None:
        key, again = method.routing_key, method.redelivered
        self.handle(Delivery(body, properties, key, again, channel, method.delivery_tag))


class Session:
    def __init__(
        self,
        address: Callable[[], BrokerAddress],
        name: str,
        exchange: str,
        consumers: list[Consumer],
        *,
        heartbeat: int = 10,
        prepare: Callable[[AmqpConnection], Awaitable[None]] | None = None,
    ) -> None:
        """`prepare` runs on each new connection, before anything is consumed."""
        self._address, self._name, self._exchange = address, name, exchange
        self._consumers, self._heartbeat, self._prepare = consumers, heartbeat, prepare
        self._consumers_changed = asyncio.Event()
        self._where = ""
        self._outlet: AmqpChannel | None = None
        self._publishing: AmqpConnection | None = None
        self.connection: AmqpConnection | None = None
        self.connections = 0  # how many times it has become able to publish
        self.on_connect: Callable[[], object] = lambda: None
        self.trouble: ClosedError | UnreachableError | None = None

    @property
    def can_publish(self) -> bool:
        return self._outlet is not None

    @property
    def ready(self) -> bool:
        consuming = all(each.started.is_set() for each in self._consumers if each.wanted)
        return self._outlet is not None and consuming

    @property
    def state(self) -> str:
        """For the process's pulse."""
        if self._publishing and self._publishing.blocked:
            return "blocked"
        return "running" if self.ready else "starting"

    def publish(self, key: str, body: bytes, *, durable: bool = False, to: str = "") -> bool:
        """`to` is the key under which a mailman passes it on."""
        outlet, connection = self._outlet, self._publishing
        # Under an alarm the socket's buffer would grow without end.
        if outlet is None or not outlet.raw.is_open or (connection and connection.blocked):
            return False
        properties = _DURABLE if durable else None
        if to:
            properties = pika.BasicProperties(delivery_mode=2, headers={"to": to})
        outlet.raw.basic_publish(self._exchange, key, body, properties)
        return True

    def reply(self, queue: str, body: bytes, correlation_id: str | None) -> None:
        """JSON, straight to a queue."""
        if self._outlet and self._outlet.raw.is_open:
            properties = pika.BasicProperties(
                content_type="application/json", correlation_id=correlation_id, delivery_mode=2
            )
            self._outlet.raw.basic_publish("", queue, body, properties)

    def add(self, consumer: Consumer) -> None:
        self._consumers.append(consumer)
        self._consumers_changed.set()

    def remove(self, consumer: Consumer) -> None:
        self._consumers.remove(consumer)
        self._consumers_changed.set()

    async def run(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        last_good, connections = loop.time(), 0
        while True:
            try:
                await self._serve()
            except* (ClosedError, UnreachableError) as errors:
                error = errors.exceptions[0]
                assert isinstance(error, ClosedError | UnreachableError)
                if self.connections > connections or self.trouble is None:
                    logger.warning("no connection to the broker{}: {}", self._where, error)
                self.trouble = error
            if self.connections > connections:
                last_good, connections = loop.time(), self.connections
            patient = loop.time() - last_good > _PATIENT_AFTER_SECONDS
            await asyncio.sleep(_LONGEST_RETRY_SECONDS if patient else _RETRY_SECONDS)

    async def _serve(self) -> None:
        address, opened = self._address(), []
        self._where = f" at {Url.parse(address.url).place}"
        try:
            for side in ("in", "out"):
                name = f"{self._name} {side}"
                opened.append(await AmqpConnection.open(address, name, self._heartbeat))
            consuming, self._publishing = opened
            self.trouble = None
            if self._prepare:
                await self._prepare(consuming)
            self.connection = consuming
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_consumers(group, consuming))
                group.create_task(self._keep_outlet(self._publishing))
                closes = [connection.closed for connection in opened]
                done, _ = await asyncio.wait(closes, return_when=asyncio.FIRST_COMPLETED)
                raise done.pop().result()
        finally:
            self._outlet = self._publishing = self.connection = None
            for connection in opened:
                connection.close()

    async def _keep_consumers(self, group: asyncio.TaskGroup, connection: AmqpConnection) -> None:
        tasks: dict[Consumer, asyncio.Task[NoReturn]] = {}
        while True:
            self._consumers_changed.clear()
            for consumer in tasks.keys() - self._consumers:
                tasks.pop(consumer).cancel()
            for consumer in [each for each in self._consumers if each not in tasks]:
                tasks[consumer] = group.create_task(consumer.keep(connection))
                if consumer.exclusive:
                    await consumer.started.wait()
            await self._consumers_changed.wait()

    async def _keep_outlet(self, connection: AmqpConnection) -> NoReturn:
        while True:
            channel = await connection.channel()
            with suppress(ClosedError):  # until the master has declared the exchange
                await channel.call(channel.raw.exchange_declare, self._exchange, passive=True)
                self._outlet = channel
                self.connections += 1
                self.on_connect()
                await self._renew_outlet(connection, channel)
            self._outlet = None
            await asyncio.sleep(_RETRY_SECONDS * 2)

    async def _renew_outlet(self, connection: AmqpConnection, channel: AmqpChannel) -> None:
        """Until the channel is closed.

        In a cluster, one that first meets a queue while its leader is being elected may send to the
        dead leader for good, with no error. That is likeliest just after connecting.
        """
        seconds = None if connection.is_private else _FIRST_RENEWAL_SECONDS
        while not (await asyncio.wait([channel.closed], timeout=seconds))[0]:
            old, channel = channel, await connection.channel()
            self._outlet = channel
            old.close()
            seconds = min(2 * (seconds or 0), _LAST_RENEWAL_SECONDS)
