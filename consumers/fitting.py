"""Keeps one broker's exchanges, queues, users and Shovels in line with the tree."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NoReturn

from loguru import logger

from ..broker import declaring, management, topology
from ..broker.address import BrokerAddress, admin_address
from ..broker.amqp import AmqpConnection, ClosedError
from ..broker.definitions import (
    PUBLISHER,
    SHOVEL,
    USER,
    Login,
    logins,
    record_of,
    recorded,
    subscriber_policy,
)
from ..broker.post import Post
from ..broker.session import Session
from ..broker.shovels import Shovel, shovel_names, shovels
from ..broker.topology import Declaration
from ..host.home import Home
from ..schema.errors import DaybreakError, UnreachableError
from ..schema.memory import ONLY, Memory
from ..schema.messages import Setup
from ..schema.tree import MASTERS_BROKER, Tree
from .node import Step

_RETRY_SECONDS = 1.0
# One that leaks connections must leave the broker's sockets to the workstations.
_PUBLISHER_LIMITS = {"max-connections": 256, "max-channels": 2048}


class Fitter:
    """The store lists all that was ever made, so that what is stale goes even after a crash."""

    def __init__(
        self,
        home: Home,
        post: Post,
        memory: Memory,
        push: Callable[[Step], None],
        broker: str,
        session: Callable[[], Session],
    ) -> None:
        self._home, self._post, self._memory, self._push = home, post, memory, push
        self._broker, self._session, self._names = broker, session, post.names
        self._label = f"the broker of {broker}" if broker else "the broker"
        # These three hold what was made since this connection opened.
        self._made: set[Declaration] = set()
        self._logins: dict[str, Login] = {}
        self._shovels: dict[str, Shovel] = {}
        found = logins(self._names, memory, broker)
        self._credentials = {name: login.credentials for name, login in found.items()}
        self._settled: object = None
        self._wanted = asyncio.Event()
        self._trouble: str | None = None

    @property
    def basis(self) -> object:
        memory = self._memory
        return memory.setup.changes, memory.accounts.changes, memory.publishers.changes

    def refresh(self, *, everything: bool = False) -> None:
        if everything:
            self._made, self._logins, self._shovels = set(), {}, {}
        self._wanted.set()

    def is_settled(self) -> bool:
        trouble = self._trouble or (self._broker and self._session().trouble)
        if trouble and self._settled != self.basis:
            raise UnreachableError(f"cannot set up {self._label}: {trouble}")
        return self._settled == self.basis

    def forget(self) -> None:
        """The broker is no longer the site's."""
        self._record([], recorded(self._memory, self._broker))

    async def prepare(self, connection: AmqpConnection) -> None:
        """On each new connection, since the broker may have lost its data."""
        self._made, self._logins, self._shovels = set(), {}, {}
        await self._declare(connection, self._memory.setup[ONLY])
        self.refresh()

    async def run(self) -> NoReturn:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            try:
                if connection := self._session().connection:
                    basis = self.basis
                    await self._fit(connection, self._memory.setup[ONLY])
                    self._trouble, self._settled = None, basis
                    self._push(lambda: None)  # a turn, since an answer may be waiting for this
            except (ClosedError, DaybreakError) as error:
                if self._trouble != str(error):
                    logger.warning("cannot set up {}: {}", self._label, error)
                self._trouble = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._wanted.set()

    async def _fit(self, connection: AmqpConnection, setup: Setup) -> None:
        tree = setup.tree
        if self._broker not in (MASTERS_BROKER, *tree.site_brokers):
            return  # it is about to be let go
        address, users = admin_address(self._home, tree, self._broker), self._wanted_logins()
        sites = tree.bridges_from(self._broker)
        wanted = await self._declare(connection, setup)
        wanted |= {(USER, name) for name in users}
        wanted |= {(SHOVEL, name) for site in sites for name in shovel_names(self._names, site)}
        known = recorded(self._memory, self._broker)
        stale = (known | self._made | {(USER, name) for name in self._logins}) - wanted
        self._record(wanted - known, [])
        if address.api_url:  # without it, the administrator loads `daybreak broker definitions`
            # First, since a Shovel would make its queue again.
            for shovel in (each for each in stale if each[0] == SHOVEL):
                await asyncio.to_thread(management.delete_shovel, address, shovel[1])
                self._shovels.pop(shovel[1], None)
                self._record([], [shovel])
        await self._remove(connection, {each for each in stale if each[0] not in (USER, SHOVEL)})
        if address.api_url:
            await self._admit(address, users, [each[1] for each in stale if each[0] == USER])
            for site in sites:
                await self._bridge(address, tree, site)

    def _wanted_logins(self) -> dict[str, Login]:
        return logins(self._names, self._memory, self._broker)

    async def _declare(self, connection: AmqpConnection, setup: Setup) -> set[Declaration]:
        wanted = topology.declarations(self._names, setup.tree, setup.actions, self._broker)
        if self._broker == MASTERS_BROKER:
            wanted += topology.for_publishers(self._names, self._memory.publishers)
        if new := [each for each in wanted if each not in self._made]:
            self._record(new, [])
            made, channel = self._made, await connection.channel()
            try:
                await declaring.declare(channel, new, private=connection.is_private)
            finally:
                channel.close()
            made.update(new)
        if self._broker == MASTERS_BROKER:
            self._post.tree = setup.tree  # until now the old paths were the ones that led somewhere
        return set(wanted)

    async def _remove(self, connection: AmqpConnection, stale: set[Declaration]) -> None:
        if stale:
            self._made -= stale
            channel = await connection.channel()
            try:
                await declaring.remove(channel, sorted(stale, key=len, reverse=True))
            finally:
                channel.close()
            self._record([], stale)

    async def _admit(
        self, address: BrokerAddress, wanted: dict[str, Login], stale: list[str]
    ) -> None:
        for name in stale:
            await asyncio.to_thread(self._delete, address, name)
            self._logins.pop(name, None)
            self._record([], [(USER, name)])
        for name, login in wanted.items():
            if self._logins.get(name) != login:
                await asyncio.to_thread(self._put, address, name, login)
                self._logins[name] = login

    async def _bridge(self, address: BrokerAddress, tree: Tree, site: str) -> None:
        try:
            wanted = shovels(self._home, self._names, tree, site, self._post.key.private)
        except UnreachableError as error:  # which must not hold up the rest of the site
            logger.warning("the Shovels for {} are left as they are: {}", site, error)
            return
        for name, shovel in wanted.items():
            if self._shovels.get(name) != shovel:
                await asyncio.to_thread(management.put_shovel, address, name, shovel)
                self._shovels[name] = shovel

    def _delete(self, address: BrokerAddress, name: str) -> None:
        user = self._names.user(name)
        management.delete_user(address, user)
        if name.startswith(PUBLISHER):
            management.delete_queues(address, f"{user}.")

    def _put(self, address: BrokerAddress, name: str, login: Login) -> None:
        if self._credentials.get(name, login.credentials) != login.credentials:
            self._delete(address, name)  # which cuts off whoever came in with the old ones
        if name.startswith(PUBLISHER):
            management.put_operator_policy(address, *subscriber_policy(self._names))
        user, rights = self._names.user(name), login.permissions
        management.put_user(address, user, login.password_hash, **rights, bindings=login.bindings)
        if name.startswith(PUBLISHER):
            management.limit_user(address, user, _PUBLISHER_LIMITS)
        self._credentials[name] = login.credentials

    def _record(self, made: Iterable[Declaration], gone: Iterable[Declaration]) -> None:
        declared = self._memory.declared
        new, old = ([record_of(self._broker, it) for it in each] for each in (made, gone))

        def record() -> None:
            for each in new:
                if (key := " ".join(each)) not in declared:
                    declared.put(key, each)
            for each in old:
                declared.drop(" ".join(each))

        if new or old:
            self._push(record)
