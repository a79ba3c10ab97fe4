"""Makes the broker match a list of declarations."""

from collections.abc import Iterable

from .amqp import AmqpChannel
from .topology import Declaration

_QUEUES: dict[str, dict[str, str | int]] = {
    "quorum": {"x-queue-type": "quorum"},
    # Calls expire, and a workstation that is away must not fill the broker with heartbeats.
    "calls": {"x-queue-type": "classic", "x-message-ttl": 30_000, "x-max-length": 10_000},
    # One reader at a time keeps a publisher's order. Past the limit the publisher is refused.
    "inbox": {
        "x-queue-type": "quorum",
        "x-single-active-consumer": True,
        "x-max-length": 1_000_000,
        "x-max-length-bytes": 256 * 2**20,
        "x-overflow": "reject-publish",
    },
}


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
            case (kind, name) if kind in _QUEUES:
                await channel.call(raw.queue_declare, name, durable=True, arguments=_QUEUES[kind])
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
            case (kind, name) if kind in _QUEUES:
                await channel.call(raw.queue_delete, name)
            case ("forward", source, target, key):
                await channel.call(raw.exchange_unbind, target, source, key)
            case ("deliver", exchange, queue, key):
                await channel.call(raw.queue_unbind, queue, exchange, key)
