"""Publishes each event as JSON on `daybreak.events`: in order, and at least once."""

import asyncio
from typing import Any, NoReturn

import msgspec
import pika
from loguru import logger
from pika.exceptions import AMQPError

from ..broker.address import master_address
from ..broker.amqp import AmqpChannel, AmqpConnection, ClosedError
from ..broker.topology import EVENTS
from ..schema.errors import UnreachableError
from ..schema.events import CATALOGUE, Event, flatten
from ..schema.runs import RunId
from .feed import Cursor, Feed

_BATCH = 500
_RETRY_SECONDS = 1.0
_HEARTBEAT_SECONDS = 30
_CONFIRM_SECONDS = 5.0
_OF_WORKSTATIONS = ("link", "process", "watchdog", "workstation", "clock")


def routing_key(event: Event) -> str:
    """The event's name, then what it is about."""
    name, details = event.event, event.details
    kind = name.partition(".")[0]
    if kind == "transfer" and "action" in details:
        return f"{name}.{details['action']}"
    if kind in ("stream", "condition") and kind in details:
        return f"{name}.{details[kind]}"
    if "run" in details:
        run = RunId.parse(str(details["run"]))
        return f"{name}.{run.stream}.{run.job}"
    if kind in _OF_WORKSTATIONS:
        subject = details.get("peer") if kind == "workstation" else None
        return f"{name}.{subject or event.workstation}"
    return name


async def announce(feed: Feed, name: str) -> NoReturn:
    cursor, trouble = await Cursor.open(feed, name, first="publisher.changed"), ""
    while True:
        try:
            who = f"daybreak {feed.identity.workstation} announcer"
            address = master_address(feed.home)
            connection = await AmqpConnection.open(address, who, _HEARTBEAT_SECONDS)
            try:
                await _Outlet(feed, connection, await connection.channel()).serve(cursor)
            finally:
                connection.close()
        except (ClosedError, AMQPError, UnreachableError) as error:
            if trouble != repr(error):
                logger.warning("cannot publish events: {}", trouble := repr(error))
        await asyncio.sleep(_RETRY_SECONDS)


class _Outlet:
    def __init__(self, feed: Feed, connection: AmqpConnection, channel: AmqpChannel) -> None:
        self._feed, self._connection, self._channel = feed, connection, channel
        self._sent = 0
        self._unconfirmed: set[int] = set()
        self._confirmed = asyncio.get_running_loop().create_future()

    async def serve(self, cursor: Cursor) -> NoReturn:
        feed, channel = self._feed, self._channel
        await channel.call(channel.raw.confirm_delivery, self._on_confirm)
        while True:
            cursor.save(lazily=True)
            if feed.latest <= cursor.number or not (
                events := await feed.read(lambda store: list(store.events(cursor.number, _BATCH)))
            ):
                await feed.next_look()
                continue
            for number, event in events:
                self._publish(number, event)
            await self._await_confirms()
            cursor.number = events[-1][0]

    def _publish(self, number: int, event: Event) -> None:
        site = self._feed.identity.site
        properties = pika.BasicProperties(
            content_type="application/json",
            delivery_mode=2,
            message_id=f"{site}.{number}",
            timestamp=int(event.time),
            type=event.event,
            headers={"site": site, "level": CATALOGUE[event.event]},
        )
        body = msgspec.json.encode(flatten(number, event, self._feed.zone))
        self._channel.raw.basic_publish(EVENTS, routing_key(event), body, properties)
        self._sent += 1
        self._unconfirmed.add(self._sent)

    async def _await_confirms(self) -> None:
        self._confirmed = asyncio.get_running_loop().create_future()
        channel, outcomes = self._channel, [self._confirmed, self._channel.closed]
        while not self._confirmed.done():
            await asyncio.wait(
                outcomes, timeout=_CONFIRM_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if channel.closed.done():
                raise channel.closed.result()
            if self._unconfirmed and not self._connection.blocked:
                # If this is answered, the broker has read all before it, and only some subscriber's
                # queue is stuck. That must not hold back the others.
                await channel.call(channel.raw.exchange_declare, EVENTS, passive=True)
                self._unconfirmed.clear()
                return

    def _on_confirm(self, frame: Any) -> None:
        """A refusal counts too: it comes from a full queue, and the others have the event."""
        tag = frame.method.delivery_tag
        if frame.method.multiple:
            self._unconfirmed = {each for each in self._unconfirmed if each > tag}
        self._unconfirmed.discard(tag)
        if not (self._unconfirmed or self._confirmed.done()):
            self._confirmed.set_result(None)
