"""Joining a site with a ticket, as `up --join` does."""

import asyncio
import hashlib
import time
from contextlib import suppress

import msgspec

from ..broker import topology
from ..broker.access import hash_password
from ..broker.address import BrokerAddress
from ..broker.amqp import AmqpConnection, ClosedError
from ..broker.sealing import seal
from ..host.home import Home, Identity, write_private
from ..host.keys import Key
from ..host.roster import find_processes
from ..schema.envelopes import Envelope, Knock, Ticket
from ..schema.errors import InvalidError, RefusedError, UnreachableError
from ..schema.tree import MASTER
from ..schema.urls import Url
from . import lifecycle

_JOIN_SECONDS = 30.0
_DENIED_SECONDS = 5.0  # the master may still be creating the user
_KNOCK_SECONDS = 0.1


def join(home: Home, text: str) -> None:
    """Harmless to repeat, also after an interruption."""
    try:
        ticket = msgspec.json.decode(text.removeprefix("\ufeff"), type=Ticket)
    except msgspec.DecodeError as error:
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
    asyncio.run(_knock(ticket, key))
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
    return hashlib.sha256(key.private + ticket.token.encode()).hexdigest()


def _own_url(ticket: Ticket, key: Key) -> str:
    url = Url.parse(ticket.broker_url)
    return str(url.with_login(url.user, _password(ticket, key)))


async def _knock(ticket: Ticket, key: Key) -> None:
    """Until the broker takes the new password, which shows that the master has."""
    knock = Knock(ticket.token, key.public, hash_password(_password(ticket, key)))
    sealed = seal(Envelope(ticket.site, ticket.workstation, MASTER, knock), key)
    entry = topology.Names(ticket.site).entry(ticket.workstation)
    place = Url.parse(ticket.broker_url).place
    started = admitted = time.monotonic()
    while True:
        try:
            connection = await _open(ticket, ticket.broker_url)
            channel = await connection.channel()
            if channel.raw.is_open:  # the master cuts the ticket's user off once it has the knock
                channel.raw.basic_publish(entry, topology.key(None, MASTER, "calls"), sealed)
            await _close(connection)
            admitted = time.monotonic()
        except ClosedError as error:
            if not (error.denied or admitted > started):
                raise UnreachableError(
                    f"cannot reach the broker at {place} ({error}); for another machine to join, "
                    "set `listen` on the master, start it again, and enroll again"
                ) from None
        await asyncio.sleep(_KNOCK_SECONDS)
        with suppress(ClosedError):
            await _close(await _open(ticket, _own_url(ticket, key)))
            return
        if time.monotonic() > admitted + _DENIED_SECONDS:
            raise RefusedError(
                "this ticket has been used, replaced or has expired; "
                f"get a new one with `daybreak enroll {ticket.workstation}`"
            )
        if time.monotonic() > started + _JOIN_SECONDS:
            raise UnreachableError("the master does not answer; start it, and give this again")


async def _open(ticket: Ticket, url: str) -> AmqpConnection:
    address = BrokerAddress(url, None, ticket.broker_ca)
    return await AmqpConnection.open(address, f"daybreak {ticket.workstation} joining", 10)


async def _close(connection: AmqpConnection) -> None:
    connection.close()
    await connection.closed
