"""Makes the broker match a list of declarations."""

from collections.abc import Iterable

from .amqp import AmqpChannel
from .topology import Declaration

# Calls expire, and a workstation that is away must not fill the broker with heartbeats.
_CALL_QUEUE = {"x-queue-type": "classic", "x-message-ttl": 30_000, "x-max-length": 10_000}


async def declare(channel: AmqpChannel, wanted: Iterable[Declaration]) -> None:
    raw = channel.raw
    for declaration in wanted:
        match declaration:
            case ("topic", name, alternate):
                arguments = {"alternate-exchange": alternate} if alternate else {}
                await channel.call(
                    raw.exchange_declare, name, "topic", durable=True, arguments=arguments
                )
            case ("fanout", name):
                await channel.call(raw.exchange_declare, name, "fanout", durable=True)
            case ("quorum" | "calls" as kind, name):
                options = _CALL_QUEUE if kind == "calls" else {"x-queue-type": "quorum"}
                await channel.call(raw.queue_declare, name, durable=True, arguments=options)
            case ("forward", source, target, key):
                await channel.call(raw.exchange_bind, target, source, key)
            case ("deliver", exchange, queue, key):
                await channel.call(raw.queue_bind, queue, exchange, key)
            case _:
                raise AssertionError(declaration)


async def remove(channel: AmqpChannel, stale: Iterable[Declaration]) -> None:
    raw = channel.raw
    for declaration in stale:
        match declaration:
            case ("topic" | "fanout", name, *_):
                await channel.call(raw.exchange_delete, name)
            case ("quorum" | "calls", name):
                await channel.call(raw.queue_delete, name)
            case ("forward", source, target, key):
                await channel.call(raw.exchange_unbind, target, source, key)
            case ("deliver", exchange, queue, key):
                await channel.call(raw.queue_unbind, queue, exchange, key)
