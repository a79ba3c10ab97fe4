"""Makes the broker match a list of declarations."""

from collections.abc import Iterable

from .amqp import AmqpChannel
from .topology import Declaration

type Arguments = dict[str, str | int]

# 4.x drops a message after 20 deliveries by default, and 3.10 misreads the -1 that lifts this.
_QUORUM: Arguments = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}
# Calls expire, and a workstation that is away must not fill the broker with heartbeats.
_EXPIRING: Arguments = {"x-message-ttl": 30_000, "x-max-length": 10_000}
_QUEUES: dict[str, Arguments] = {
    "quorum": _QUORUM,
    "calls": _QUORUM | _EXPIRING,  # a classic queue would be gone for as long as its node is
    # One reader at a time keeps a publisher's order. Past the limit the publisher is refused.
    "inbox": {
        **_QUORUM,
        "x-single-active-consumer": True,
        "x-max-length": 1_000_000,
        "x-max-length-bytes": 256 * 2**20,
        "x-overflow": "reject-publish",
    },
}
_PRIVATE_QUEUES = _QUEUES | {"calls": _EXPIRING | {"x-queue-type": "classic"}}


async def declare(channel: AmqpChannel, wanted: Iterable[Declaration], *, private: bool) -> None:
    raw, queues = channel.raw, _PRIVATE_QUEUES if private else _QUEUES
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
                await channel.call(raw.queue_declare, name, durable=True, arguments=queues[kind])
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
