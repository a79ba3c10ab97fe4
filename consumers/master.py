"""The master's process."""

import asyncio
import time
from functools import partial
from urllib.parse import quote, urlsplit

from ..broker.address import broker_address, public_address
from ..broker.post import Post
from ..broker.session import Consumer, Delivery
from ..host.home import Home
from ..host.pulse import Pulse
from ..plan.plan import Effects
from ..publishers.clock import NewDayClock
from ..schema.envelopes import Envelope, Knock, Shadowed, Ticket
from ..schema.errors import RefusedError
from ..schema.views import SiteView
from ..store.database import open_store
from ..store.writing import Store
from .loop import Loop
from .master_node import MasterNode
from .provisioning import Provisioner
from .role import run_role
from .siteview import site_view

_REPAIR_SECONDS = 10.0


class Master(Loop[MasterNode]):
    def __init__(self, home: Home, pulse: Pulse) -> None:
        post = Post(home)
        node = MasterNode(
            post.identity.site,
            Store(open_store(home.master_store)),
            time.time(),
            workstation=post.workstation,
            key=post.key.public,
            timezone=post.identity.timezone,
            ticket_office=self._ticket,
        )
        super().__init__(home, pulse, post, node)
        self._provisioner = Provisioner(home, post, node.plan.memory, self.push)
        node.desk.admits = self._provisioner.admits
        self._provisioned: object = None
        self._next_repair = 0.0
        self._clock = NewDayClock(partial(self.push, node.newday.look_at_clock))
        self._suspended = False
        self._changing = [self.consumer("link"), self.consumer("commands")]
        others = [self.consumer("calls"), Consumer(post.names.dead, self._on_dead_letter)]
        post.connect("master", [*self._changing, *others], prepare=self._provisioner.prepare)

    async def serve(self) -> None:
        await self.run(self._provisioner.run())

    def _committed(self, effects: Effects) -> None:
        node, memory = self.node, self.node.plan.memory
        if self._suspended != (node.newday.cycle is not None):
            self._suspended = not self._suspended
            node.links.listening = not self._suspended
            if self._suspended:
                self.spawn(self._suspend())
            else:
                for consumer in self._changing:
                    consumer.resume()
        if (wanted := (memory.setup.changes, memory.accounts.changes)) != self._provisioned:
            self._provisioned = wanted
            self._provisioner.refresh()

    async def _suspend(self) -> None:
        await asyncio.gather(*(consumer.suspend() for consumer in self._changing))
        self.push(self.node.newday.suspended)

    def _tick(self) -> None:
        super()._tick()
        if instant := self.node.newday.next_at:
            self._clock.set(instant)

    def _state(self) -> str:
        return "suspended" if self._suspended else super()._state()

    def _site_view(self) -> SiteView:
        view = site_view(self.node, self.post.names, self.post.workstation)
        view.next_new_day = self.node.newday.next_at
        view.link_stopped = self.node.newday.link_stopped
        return view

    def _key_of(self, envelope: Envelope) -> bytes | None:
        if isinstance(envelope.body, Knock):
            return envelope.body.key
        return self.node.plan.memory.keys.get(envelope.sender)

    def _take_other(self, envelope: Envelope) -> None:
        name = envelope.sender
        if isinstance(envelope.body, Knock):
            self.node.membership.knock(name, envelope.body)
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

    def _ticket(self, name: str, password: str, token: str) -> Ticket:
        if not broker_address(self.home).api_url:
            raise RefusedError(
                "enrolling creates a user at the broker; set DAYBREAK_BROKER_API_URL to its "
                "management API, such as https://host:15671, and start daybreak again"
            )
        post, address = self.post, public_address(self.home)
        url = urlsplit(address.url)
        login = f"{quote(post.names.user(name))}:{password}@{url.netloc.rpartition('@')[2]}"
        return Ticket(
            site=post.identity.site,
            workstation=name,
            timezone=post.identity.timezone,
            broker_url=url._replace(netloc=login).geturl(),
            broker_ca=address.ca,
            master_key=post.key.public,
            token=token,
        )


async def main(home: Home, pulse: Pulse, name: str) -> None:
    await Master(home, pulse).serve()


if __name__ == "__main__":
    run_role("master", main)
