"""Keeps the broker's exchanges, queues and users in line with the tree."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from loguru import logger

from ..broker import declaring, management, topology
from ..broker.address import broker_address
from ..broker.amqp import AmqpConnection, ClosedError
from ..broker.post import Post
from ..broker.topology import Declaration
from ..host.home import Home
from ..schema.errors import DaybreakError, UnreachableError
from ..schema.memory import ONLY, Memory
from .node import Step

_RETRY_SECONDS = 1.0
_USER = "user"

type Login = tuple[str, dict[str, str]]  # the password's hash and the permissions


class Provisioner:
    """The store lists all that was ever made, so that what is stale goes even after a crash."""

    def __init__(
        self, home: Home, post: Post, memory: Memory, push: Callable[[Step], None]
    ) -> None:
        self._home, self._post, self._memory, self._push = home, post, memory, push
        self._made: set[Declaration] = set()  # on this connection
        self._logins: dict[str, Login] = {}
        self._hashes = {name: account.password_hash for name, account in memory.accounts.items()}
        self._wanted = asyncio.Event()
        self.trouble: str | None = None

    def refresh(self, *, everything: bool = False) -> None:
        if everything:
            self._made, self._logins = set(), {}
        self._wanted.set()

    def admits(self, name: str) -> bool:
        """Whether the broker has this workstation's newest password. Raises if it cannot get it."""
        login, account = self._logins.get(name), self._memory.accounts.get(name)
        if login and account and login[0] == account.password_hash:
            return True
        if self.trouble:
            raise UnreachableError(f"cannot set up the broker: {self.trouble}")
        return False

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
                    await self._declare(connection)
                    await self._admit()
                    self.trouble = None
            except (ClosedError, DaybreakError) as error:
                if self.trouble != str(error):
                    logger.warning("cannot set up the broker: {}", error)
                self.trouble = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._wanted.set()

    async def _declare(self, connection: AmqpConnection) -> None:
        tree = self._memory.setup[ONLY].tree
        wanted = topology.declarations(self._post.names, tree, self._memory.setup[ONLY].actions)
        new = [each for each in wanted if each not in self._made]
        known = {tuple(each) for each in self._memory.declared.values() if each[0] != _USER}
        stale = (known | self._made).difference(wanted)
        self._record(new, [])
        channel = await connection.channel()
        try:
            await declaring.declare(channel, new)
            # Until now the old paths were the ones that led somewhere.
            self._post.tree = tree
            await declaring.remove(channel, sorted(stale, key=len, reverse=True))
        finally:
            channel.close()
        self._made = set(wanted)
        self._record([], list(stale))

    async def _admit(self) -> None:
        names, tree = self._post.names, self._memory.setup[ONLY].tree
        actions = self._memory.setup[ONLY].actions
        wanted = {
            name: (account.password_hash, topology.permissions(names, tree, actions, name))
            for name, account in self._memory.accounts.items()
        }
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
                self._push(lambda: None)  # a turn, since its ticket may be waiting for this

    def _delete(self, name: str) -> None:
        management.delete_user(broker_address(self._home), self._post.names.user(name))

    def _put(self, name: str, login: Login) -> None:
        password_hash, permissions = login
        if self._hashes.get(name, password_hash) != password_hash:
            self._delete(name)  # which also cuts off whoever came in with the old password
        user = self._post.names.user(name)
        management.put_user(broker_address(self._home), user, password_hash, **permissions)
        self._hashes[name] = password_hash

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
