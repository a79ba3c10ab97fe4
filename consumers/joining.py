"""Joining a site with a ticket, as `up --join` does."""

import asyncio
import hashlib
import json
import time
from contextlib import suppress

import msgspec

from ..broker import topology
from ..broker.access import hash_password
from ..broker.address import BrokerAddress
from ..broker.amqp import AmqpConnection, ClosedError
from ..broker.sealing import SealError, seal, unseal
from ..broker.session import Consumer, Delivery
from ..host.home import Home, Identity, write_private
from ..host.keys import Key
from ..host.roster import find_processes
from ..schema.envelopes import Answer, Envelope, Knock, Ticket
from ..schema.errors import InvalidError, RefusedError, UnreachableError
from ..schema.tree import MASTER
from ..schema.urls import Url
from . import lifecycle

_JOIN_SECONDS = 30.0
_DENIED_SECONDS = 5.0  # the master may still be creating the user
_KNOCK_SECONDS = 0.1


def join(home: Home, text: str | bytes) -> None:
    """Harmless to repeat, also after an interruption."""
    try:
        ticket = msgspec.convert(json.loads(text), Ticket)  # PowerShell's `>` writes UTF-16
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InvalidError(
            f"this is not a ticket ({error}); give the whole output of `daybreak enroll NAME`"
        ) from None
    if home.identity_file.exists() and _has_joined(home, ticket):
        return
    lifecycle.create(home)
    new_key = home.path / "key.new"
    if not new_key.exists():
        write_private(new_key, Key().private)
    key = Key(new_key.read_bytes())
    asyncio.run((_knock_and_listen if ticket.keeps_password else _knock)(ticket, key))
    # The runs in an earlier store were taken back, and may have gone to others.
    for path in (*home.path.glob(f"{home.agent_store.name}*"), home.site_view):
        path.unlink(missing_ok=True)
    write_private(home.key, key.private)
    identity = Identity(
        site=ticket.site,
        workstation=ticket.workstation,
        master=ticket.backup is not None,
        backup=ticket.backup,
        timezone=ticket.timezone,
        master_key=ticket.master_key,
        broker_url=_own_url(ticket, key),
        broker_ca=ticket.broker_ca,
    )
    write_private(home.identity_file, msgspec.json.encode(identity))
    new_key.unlink()


def _has_joined(home: Home, ticket: Ticket) -> bool:
    identity = home.identity()
    if not identity.broker_url or (identity.site, identity.workstation) != (
        ticket.site,
        ticket.workstation,
    ):
        raise RefusedError(
            f"{home.path} is the home of {identity.workstation}; name a new folder with --home"
        )
    if _password(ticket, Key(home.key.read_bytes())) in (identity.broker_url or ""):
        return True
    if find_processes(home):
        raise RefusedError(f"daybreak is running in {home.path}; run `daybreak down` first")
    return False


def _password(ticket: Ticket, key: Key) -> str:
    """It replaces the ticket's, so a ticket is worth nothing once it has been used."""
    if ticket.keeps_password:
        return Url.parse(ticket.broker_url).password
    return hashlib.sha256(key.private + ticket.token.encode()).hexdigest()


def _own_url(ticket: Ticket, key: Key) -> str:
    url = Url.parse(ticket.broker_url)
    return str(url.with_login(url.user, _password(ticket, key)))


async def _knock(ticket: Ticket, key: Key) -> None:
    """Until the broker takes the new password, which shows that the master has."""
    started = admitted = time.monotonic()
    while True:
        try:
            connection = await _open(ticket, ticket.broker_url)
            await _present(connection, ticket, key)
            await connection.finish()
            admitted = time.monotonic()
        except ClosedError as error:
            if not (error.denied or admitted > started):
                raise _out_of_reach(ticket, error) from None
        await asyncio.sleep(_KNOCK_SECONDS)
        with suppress(ClosedError):
            await (await _open(ticket, _own_url(ticket, key))).finish()
            return
        if time.monotonic() > admitted + _DENIED_SECONDS:
            raise RefusedError(_spent(ticket))
        if time.monotonic() > started + _JOIN_SECONDS:
            raise UnreachableError("the master does not answer; start it, and give this again")


async def _knock_and_listen(ticket: Ticket, key: Key) -> None:
    """Where the password stays as it is, the master says that it has taken the key."""
    welcomed = asyncio.Event()

    def hear(delivery: Delivery) -> None:
        with suppress(SealError):
            body = unseal(delivery.body, lambda _: ticket.master_key).body
            if isinstance(body, Answer) and body.id == key.public.hex():
                welcomed.set()

    queue = topology.Names(ticket.site).queue(ticket.workstation, "calls")
    consumer, started = Consumer(queue, hear, exclusive=True), time.monotonic()
    try:
        connection = await _open(ticket, ticket.broker_url)
        listening = asyncio.create_task(consumer.keep(connection))
        try:
            while not welcomed.is_set():
                if consumer.excluded and time.monotonic() > started + _DENIED_SECONDS:
                    raise RefusedError(_spent(ticket))
                if time.monotonic() > started + _JOIN_SECONDS:
                    raise UnreachableError(f"the master does not answer, or {_spent(ticket)}")
                await _present(connection, ticket, key)
                await asyncio.sleep(_KNOCK_SECONDS)
        finally:
            listening.cancel()
            await connection.finish()
    except ClosedError as error:
        if not error.denied:
            raise _out_of_reach(ticket, error) from None
        raise RefusedError(
            "the broker does not know this ticket's user; have its administrator load the output "
            "of `daybreak broker definitions`, and give this again"
        ) from None


async def _present(connection: AmqpConnection, ticket: Ticket, key: Key) -> None:
    knock = Knock(ticket.token, key.public, hash_password(_password(ticket, key)))
    sealed = seal(Envelope(ticket.site, ticket.workstation, MASTER, knock), key)
    entry = topology.Names(ticket.site).entry(ticket.workstation)
    channel = await connection.channel()
    if channel.raw.is_open:  # the master cuts the ticket's user off once it has the knock
        channel.raw.basic_publish(entry, topology.key(None, MASTER, "calls"), sealed)
    channel.close()


def _spent(ticket: Ticket) -> str:
    return (
        "this ticket has been used, replaced or has expired; "
        f"get a new one with `daybreak enroll {ticket.workstation}`"
    )


def _out_of_reach(ticket: Ticket, error: ClosedError) -> UnreachableError:
    return UnreachableError(
        f"cannot reach the broker at {Url.parse(ticket.broker_url).place} ({error}); for another "
        "machine to join a private broker, set `listen` on the master, start it again, and "
        "enroll again"
    )


async def _open(ticket: Ticket, url: str) -> AmqpConnection:
    address = BrokerAddress(url, None, ticket.broker_ca)
    return await AmqpConnection.open(address, f"daybreak {ticket.workstation} joining", 10)
