"""Keeps the broker's exchanges, queues and users in line with the tree."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from loguru import logger

from ..broker import declaring, management, topology
from ..broker.address import master_address
from ..broker.amqp import AmqpConnection, ClosedError
from ..broker.post import Post
from ..broker.topology import Declaration
from ..host.home import Home
from ..schema.errors import DaybreakError, UnreachableError
from ..schema.memory import ONLY, Memory
from .node import Step

_RETRY_SECONDS = 1.0
_USER = "user"
_PUBLISHER = "publisher."

type Login = tuple[str, dict[str, str]]  # the password's hash and the permissions


class Provisioner:
    """The store lists all that was ever made, so that what is stale goes even after a crash."""

    def __init__(
        self, home: Home, post: Post, memory: Memory, push: Callable[[Step], None]
    ) -> None:
        self._home, self._post, self._memory, self._push = home, post, memory, push
        self._made: set[Declaration] = set()  # on this connection
        self._logins: dict[str, Login] = {}
        self._credentials = {name: _credentials(it) for name, it in self._wanted_logins().items()}
        self._followed: object = None
        self._settled: object = None
        self._wanted = asyncio.Event()
        self.trouble: str | None = None

    def refresh(self, *, everything: bool = False) -> None:
        if everything:
            self._made, self._logins = set(), {}
        self._wanted.set()

    def follow(self) -> None:
        """Call after each turn."""
        if (basis := self._basis) != self._followed:
            self._followed = basis
            self.refresh()

    def is_settled(self) -> bool:
        if self.trouble and self._settled != self._basis:
            raise UnreachableError(f"cannot set up the broker: {self.trouble}")
        return self._settled == self._basis

    @property
    def _basis(self) -> object:
        memory = self._memory
        return memory.setup.changes, memory.accounts.changes, memory.publishers.changes

    async def prepare(self, connection: AmqpConnection) -> None:
        """On each new connection, since the broker may have lost its data."""
        self._made, self._logins = set(), {}
        await self._declare(connection)
        self.refresh()

    async def run(self) -> NoReturn:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            try:
                if connection := self._post.session.connection:
                    basis = self._basis
                    await self._declare(connection)
                    await self._admit()
                    self.trouble, self._settled = None, basis
                    self._push(lambda: None)  # a turn, since an answer may be waiting for this
            except (ClosedError, DaybreakError) as error:
                if self.trouble != str(error):
                    logger.warning("cannot set up the broker: {}", error)
                self.trouble = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._wanted.set()

    async def _declare(self, connection: AmqpConnection) -> None:
        tree = self._memory.setup[ONLY].tree
        wanted = topology.declarations(self._post.names, tree, self._memory.setup[ONLY].actions)
        wanted += topology.for_publishers(self._post.names, self._memory.publishers)
        new = [each for each in wanted if each not in self._made]
        known = {tuple(each) for each in self._memory.declared.values() if each[0] != _USER}
        stale = (known | self._made).difference(wanted)
        self._record(new, [])
        channel = await connection.channel()
        try:
            await declaring.declare(channel, new, private=connection.is_private)
            # Until now the old paths were the ones that led somewhere.
            self._post.tree = tree
            await declaring.remove(channel, sorted(stale, key=len, reverse=True))
        finally:
            channel.close()
        self._made = set(wanted)
        self._record([], list(stale))

    def _wanted_logins(self) -> dict[str, Login]:
        names, memory = self._post.names, self._memory
        tree, actions = memory.setup[ONLY].tree, memory.setup[ONLY].actions
        wanted = {
            name: (account.password_hash, topology.permissions(names, tree, actions, name))
            for name, account in memory.accounts.items()
        }
        for name, publisher in memory.publishers.items():
            keys = publisher.bindings
            rights = topology.publisher_permissions(names, name, subscribes=keys is not None)
            wanted[_PUBLISHER + name] = publisher.password_hash, rights | {"bindings": keys or ""}
        return wanted

    async def _admit(self) -> None:
        wanted = self._wanted_logins()
        known = {each[1] for each in self._memory.declared.values() if each[0] == _USER}
        self._record([(_USER, name) for name in wanted], [])
        for name in (known | self._logins.keys()) - wanted.keys():
            await asyncio.to_thread(self._delete, name)
            self._logins.pop(name, None)
            self._record([], [(_USER, name)])
        for name, login in wanted.items():
            if self._logins.get(name) != login:
                await asyncio.to_thread(self._put, name, login)
                self._logins[name] = login

    def _delete(self, name: str) -> None:
        address, user = master_address(self._home), self._post.names.user(name)
        management.delete_user(address, user)
        if name.startswith(_PUBLISHER):
            management.delete_queues(address, f"{user}.")

    def _put(self, name: str, login: Login) -> None:
        address, names, credentials = (
            master_address(self._home),
            self._post.names,
            _credentials(login),
        )
        if self._credentials.get(name, credentials) != credentials:
            self._delete(name)  # which cuts off whoever came in with the old ones
        if name.startswith(_PUBLISHER):
            management.limit_queues(address, names.publisher("queues"), names.own_queues(None))
        management.put_user(address, names.user(name), login[0], **login[1])
        self._credentials[name] = credentials

    def _record(self, made: list[Declaration], gone: list[Declaration]) -> None:
        declared = self._memory.declared

        def record() -> None:
            for each in made:
                if (key := " ".join(each)) not in declared:
                    declared.put(key, list(each))
            for each in gone:
                declared.drop(" ".join(each))

        if made or gone:
            self._push(record)


def _credentials(login: Login) -> tuple[str, str | None]:
    """What the broker checks only when a connection or a binding is made."""
    return login[0], login[1].get("bindings")
