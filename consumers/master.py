"""The master's process."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import NoReturn

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ..broker.amqp import ClosedError
from ..broker.post import Post
from ..broker.session import Consumer, Delivery
from ..host.home import Home
from ..host.keys import Key
from ..host.pulse import Pulse
from ..host.settings import database_url
from ..plan.plan import Effects
from ..publishers.clock import NewDayClock
from ..schema.envelopes import Envelope, Knock, Shadowed
from ..schema.errors import RefusedError
from ..schema.memory import ONLY
from ..schema.tree import MASTER
from ..schema.views import SiteView
from ..store.database import BACKUPS, REVISION, explain, known_revision, open_store, upgrade
from ..store.lease import Lease, LeaseLostError, last_epoch
from ..store.writing import Store
from .inboxes import Inboxes
from .loop import Loop
from .master_node import MasterNode
from .office import Office
from .provisioning import Provisioner
from .role import run_role
from .siteview import duties, site_view
from .standby import Keeper, Standby, check_site

_REPAIR_SECONDS = 10.0
_MEASURE_SECONDS = 10.0
_FLUSH_SECONDS = 0.2


class Master(Loop[MasterNode]):
    def __init__(
        self, home: Home, pulse: Pulse, connection: Connection, keeper: Keeper | None
    ) -> None:
        self._keeper, lease = keeper, keeper and keeper.lease
        post, epoch, store = Post(home), last_epoch(connection), Store(connection)
        post.key = _site_key(store, post)
        self._office = office = Office(home, post)
        office.node = node = MasterNode(
            post.identity.site,
            store,
            time.time(),
            workstation=post.workstation,
            key=post.key.public,
            timezone=post.identity.timezone,
            ticket_office=office.ticket,
            premises=office,
        )
        memory = node.plan.memory
        memory.seal.put(ONLY, (post.identity.site, post.key.private))
        super().__init__(home, pulse, post, node)
        node.links.epoch = epoch
        if lease:
            office.took_over = lease.taken_from not in ("", post.workstation)
            self.push(partial(self._took_lease, lease))
        self._provisioner = Provisioner(home, post, memory, self.push, self._on_dead_letter)
        office.settled = self._provisioner.is_settled
        self._inboxes = Inboxes(post, node, self.push)
        self._next_repair = 0.0
        self._queues: dict[str, int] = {}
        self._clock = NewDayClock(partial(self.push, node.newday.look_at_clock))
        self._suspended = False
        self._own = [self.consumer("link"), self.consumer("commands")]
        others = [self.consumer("calls"), Consumer(post.names.dead, self._on_dead_letter)]
        post.connect(
            "master",
            [*self._own, *others],
            # The broker must soon take from a frozen master what it has been handed.
            heartbeat=3 if lease else 10,
            as_master=True,
            prepare=self._provisioner.prepare,
        )

    async def serve(self) -> None:
        await self.run(self._provisioner.run(), self._measure_queues())

    def _committed(self, effects: Effects) -> None:
        node = self.node
        if self._suspended != (node.newday.cycle is not None):
            self._suspended = not self._suspended
            node.links.listening = not self._suspended
            if self._suspended:
                self.spawn(self._suspend())
            else:
                for consumer in self._own:
                    consumer.resume()
        self._provisioner.follow()
        self._inboxes.follow(suspended=self._suspended or bool(node.recovery.awaited))
        self._inboxes.send_replies()

    def _turn_ended(self) -> None:
        if self._keeper and self._office.giving_way:
            self._loop.call_later(_FLUSH_SECONDS, self._keeper.give_way)

    async def _suspend(self) -> None:
        await asyncio.gather(*(consumer.suspend() for consumer in self._own))
        self.push(self.node.newday.suspended)

    async def _measure_queues(self) -> NoReturn:
        while True:
            await asyncio.sleep(_MEASURE_SECONDS)
            names, depths = self.post.names, {}
            queues = {box: names.queue(MASTER, box) for box in ("link", "commands")}
            queues |= {f"publisher {name}": names.inbox(name) for name in self._inboxes.consumers}
            with suppress(ClosedError):
                if connection := self.post.session.connection:
                    channel = await connection.channel()
                    for name, queue in queues.items():
                        found = await channel.call(channel.raw.queue_declare, queue, passive=True)
                        depths[name] = found.method.message_count
                    channel.close()
            self._queues = depths

    def _took_lease(self, lease: Lease) -> None:
        before, me = lease.taken_from, self.post.workstation
        if not self._office.took_over:
            self.node.plan.emit("master.active", epoch=lease.epoch)
        else:
            message = f"the master now runs on {me}, in place of {before}"
            self.node.plan.emit("master.took_over", epoch=lease.epoch, message=message)

    def _tick(self) -> None:
        super()._tick()
        self.node.intake.tick(connected=self.post.session.ready)
        if instant := self.node.newday.next_at:
            self._clock.set(instant)

    def _state(self) -> str:
        return "suspended" if self._suspended else super()._state()

    def _site_view(self) -> SiteView:
        node, names, setup = self.node, self.post.names, self.node.plan.setup
        assert setup
        view = site_view(node, names, self.post.workstation)
        view.next_new_day, view.link_stopped = node.newday.next_at, node.newday.link_stopped
        view.active, view.queues = True, self._queues
        view.subscribers = any(each.bindings for each in node.plan.memory.publishers.values())
        if self._keeper:
            self._keeper.has_broker = self.post.session.trouble is None
            self._keeper.news = (
                view,
                {name: duties(setup, names, name) for name in setup.tree.masters},
            )
        return view

    def _takes_notices(self) -> bool:
        return self._keeper is None

    def _may_command(self, sender: str) -> bool:
        return self.node.plan.setup is not None and sender in self.node.plan.setup.tree.masters

    def _key_of(self, envelope: Envelope) -> bytes | None:
        if isinstance(envelope.body, Knock):
            return envelope.body.key
        return self.node.plan.memory.keys.get(envelope.sender)

    def _take_other(self, envelope: Envelope) -> None:
        name = envelope.sender
        if isinstance(envelope.body, Knock):
            if self.node.membership.knock(name, envelope.body):
                self.push(partial(self._provisioner.welcome, name))  # once that is committed
        elif isinstance(envelope.body, Shadowed):
            message = f"a second agent tried to run as {name}, and was refused; remove its home"
            self.complain("workstation.duplicate", message)

    def _on_dead_letter(self, delivery: Delivery) -> None:
        self.push(partial(self._take_dead_letter, delivery.key))

    def _take_dead_letter(self, key: str) -> None:
        node, receiver = self.node, key.rpartition(".=.")[2].removeprefix("=.").partition(".")[0]
        assert node.plan.setup
        if not (receiver in node.plan.setup.tree.workstations or receiver.startswith("@")):
            self.complain("link.undeliverable", f"a message for no one was dropped: {key!r:.200}")
        elif node.monotonic >= self._next_repair:
            # Its sender has yet to hear of a move, or someone has deleted a queue. Links resend.
            self._next_repair = node.monotonic + _REPAIR_SECONDS
            self._provisioner.refresh(everything=True)


def _site_key(store: Store, post: Post) -> Key:
    """Whichever master is active signs with the key of the home that began the store."""
    check_site(store, post.identity.site)
    return Key(store.memory("seal").seal.get(ONLY, ("", post.key.private))[1])


async def main(home: Home, pulse: Pulse, name: str) -> None:
    beat = partial(pulse.beat, "starting")
    if not (url := database_url(home)):
        await Master(home, pulse, open_store(home.master_store, beat), None).serve()
        return
    if home.master_store.exists():
        raise RefusedError(
            f"this site's store is {home.master_store}; remove database_url, "
            "or move the site with `daybreak move-store URL`"
        )
    lease = await Standby(home, url).wait(pulse)
    keeper = Keeper(home, lease)
    try:
        if known_revision(lease.writer) != REVISION:
            upgrade(url, home.path / BACKUPS, beat)
        with suppress(OSError):  # a full disk
            home.on_postgresql.touch()
        await Master(home, pulse, lease.writer, keeper).serve()
    except* LeaseLostError as errors:
        keeper.stand_down(errors.exceptions[0])
    except* DBAPIError as errors:
        if isinstance(error := errors.exceptions[0], DBAPIError) and error.connection_invalidated:
            keeper.stand_down(explain(error))
        raise


if __name__ == "__main__":
    run_role("master", main)
