"""Keeps every broker of the site in line with the tree, each at its own pace."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from ..broker.address import BrokerAddress, site_address
from ..broker.amqp import AmqpConnection
from ..broker.post import Post
from ..broker.session import Consumer, Delivery, Session
from ..host.home import Home
from ..schema.envelopes import Answer, Reply
from ..schema.errors import DaybreakError
from ..schema.memory import ONLY, Memory
from ..schema.tree import MASTERS_BROKER, Tree
from .fitting import Fitter
from .node import Step

_SECRETS_SECONDS = 1.0  # between looks at the secrets that name site brokers
_SITE_HEARTBEAT_SECONDS = 5


class Provisioner:
    def __init__(
        self,
        home: Home,
        post: Post,
        memory: Memory,
        push: Callable[[Step], None],
        on_dead_letter: Callable[[Delivery], None] = lambda _: None,
    ) -> None:
        self._home, self._post, self._memory = home, post, memory
        self._on_dead_letter = on_dead_letter
        self._new_fitter = partial(Fitter, home, post, memory, push)
        self._own = self._new_fitter(MASTERS_BROKER, lambda: post.session)
        self._fitters = {MASTERS_BROKER: self._own}
        self._followed: object = None
        self._passwords = self._password_hashes()
        self._awaited: set[str] = set()  # the brokers whose users changed last

    def refresh(self, *, everything: bool = False) -> None:
        for fitter in self._fitters.values():
            fitter.refresh(everything=everything)

    def follow(self) -> None:
        """Call after each turn."""
        if (basis := self._own.basis) != self._followed:
            self._followed, before, self._passwords = (
                basis,
                self._passwords,
                self._password_hashes(),
            )
            changed = self._passwords.items() - before.items()
            self._awaited = {self._tree.broker_at(name) for name, _ in changed}
            self.refresh()

    def is_settled(self) -> bool:
        """A site that is cut off holds up only what concerns it."""
        brokers = sorted({MASTERS_BROKER} | self._awaited)
        return all(it in self._fitters and self._fitters[it].is_settled() for it in brokers)

    def welcome(self, name: str) -> None:
        """For a joiner who cannot tell by its password that the master has its key."""
        if key := self._memory.keys.get(name):
            self._post.tell(name, "calls", Answer(key.hex(), Reply.of(None)))

    async def prepare(self, connection: AmqpConnection) -> None:
        await self._own.prepare(connection)

    async def run(self) -> NoReturn:
        serving: dict[str, asyncio.Task[None]] = {}
        known: dict[str, BrokerAddress | None] = {}
        async with asyncio.TaskGroup() as group:
            group.create_task(self._own.run())
            while True:
                wanted = {site: self._address(site) for site in self._tree.site_brokers}
                for site, _ in known.items() - wanted.items():
                    serving.pop(site).cancel()
                    fitter = self._fitters.pop(site)
                    if site not in wanted:
                        fitter.forget()
                for site in wanted.keys() - serving.keys():
                    serving[site] = group.create_task(_serve(*self._connect(site)))
                if wanted != known:
                    self.refresh()  # the Shovels
                known = wanted
                await asyncio.sleep(_SECRETS_SECONDS)
        raise AssertionError

    @property
    def _tree(self) -> Tree:
        return self._memory.setup[ONLY].tree

    def _password_hashes(self) -> dict[str, str]:
        return {name: account.password_hash for name, account in self._memory.accounts.items()}

    def _address(self, site: str) -> BrokerAddress | None:
        with suppress(DaybreakError):
            return site_address(self._home, self._tree, site)
        return None

    def _connect(self, site: str) -> tuple[Fitter, Session]:
        names, tree = self._post.names, self._tree
        fitter = self._fitters[site] = self._new_fitter(site, lambda: session)
        session: Session = Session(
            partial(site_address, self._home, tree, site),
            f"daybreak {self._post.workstation} master",
            names.bridge(site, "down", "end"),
            [Consumer(names.dead, self._on_dead_letter)],
            heartbeat=_SITE_HEARTBEAT_SECONDS,
            prepare=fitter.prepare,
        )
        return fitter, session


async def _serve(fitter: Fitter, session: Session) -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(session.run())
        group.create_task(fitter.run())
