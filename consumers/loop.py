"""The one loop of a node: take what has arrived, commit a turn, then acknowledge and publish."""

import asyncio
import gc
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from ..broker.post import Post
from ..broker.sealing import SealError, unseal
from ..broker.session import Consumer, Delivery
from ..broker.topology import Box
from ..host import notices
from ..host.alarm import Alarm
from ..host.bell import ring
from ..host.home import Home, write_private
from ..host.pulse import Pulse
from ..plan.plan import Effects
from ..schema.envelopes import Call, Envelope, Heartbeat, Parts
from ..schema.requests import Change
from ..schema.tree import MASTER
from ..schema.views import SiteView
from .node import Node, Step

_MOST_STEPS = 2000
_PREFETCH = 1000
_TICK_SECONDS = 1.0
_PULSE_SECONDS = 0.05  # while starting, for `up` waits on it
_COMPLAINT_SECONDS = 3600


class Loop[N: Node[Any]]:
    """The master and the agents add what is their own through the methods without a body."""

    def __init__(self, home: Home, pulse: Pulse, post: Post, node: N) -> None:
        self.home, self.post, self.node = home, post, node
        self._pulse = pulse
        self._loop = asyncio.get_running_loop()
        self._inbox: deque[tuple[Step, Delivery | None]] = deque()
        self._alarm = Alarm(self._turn_soon)
        self._turn_is_due = False
        self._failure: asyncio.Future[NoReturn] = self._loop.create_future()
        self._tasks = asyncio.TaskGroup()
        self._taken_notices: list[Path] = []
        self._complaints: dict[str, float] = {}
        self._view: SiteView | None = None
        self._rung = 0
        if post.identity.master:
            node.hearing.allow_for_broker()
        self.push(node.tick)

    def consumer(self, box: Box, *, exclusive: bool = False) -> Consumer:
        queue = self.post.names.queue(self.node.plan.me, box)
        prefetch = 0 if box == "calls" else _PREFETCH

        def handle(delivery: Delivery) -> None:
            self.push(partial(self._open, delivery.body), delivery if prefetch else None)

        # By priority, a new master is preferred to a frozen one that the broker still sees.
        return Consumer(queue, handle, prefetch, self.node.links.epoch, exclusive)

    def push(self, step: Step, delivery: Delivery | None = None) -> None:
        """All that arrives before the next turn shares its commit."""
        self._inbox.append((step, delivery))
        self._turn_soon()

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Its failure ends the process."""
        self._tasks.create_task(work)

    async def run(self, *work: Coroutine[Any, Any, object]) -> None:
        # The plan is millions of objects without cycles, which the collector would walk in vain.
        gc.freeze()
        gc.set_threshold(100_000, 50, 1000)
        self.post.session.on_connect = lambda: self.push(self._connected)
        async with self._tasks:
            for each in (self.post.session.run(), self._keep_time(), *work):
                self.spawn(each)
            await self._failure

    def complain(self, event: str, message: str) -> None:
        """Alert, but not each time that it happens again."""
        now = self.node.monotonic
        self._complaints = {text: at for text, at in self._complaints.items() if at > now}
        if message not in self._complaints and len(self._complaints) < 100:
            self._complaints[message] = now + _COMPLAINT_SECONDS
            self.node.plan.emit(event, message=message)

    # Turns.

    def _turn_soon(self) -> None:
        if not self._turn_is_due:
            self._turn_is_due = True
            self._loop.call_soon(self._turn)

    def _turn(self) -> None:
        self._turn_is_due = False
        if self._failure.done():
            return
        try:
            taken = [self._inbox.popleft() for _ in range(min(len(self._inbox), _MOST_STEPS))]
            effects = self.node.turn((step for step, _ in taken), time.time(), time.monotonic())
            self._committed(effects)
            self._publish()
            for delivery in {each.channel: each for _, each in taken if each}.values():
                delivery.ack()
            self._tell_this_home()
            self._turn_ended()
            self._plan_next_turn()
        except Exception as error:  # memory is now ahead of the store, so only a restart is safe
            self._failure.set_exception(error)

    def _plan_next_turn(self) -> None:
        delay = 0.0 if self._inbox else self.node.next_turn - time.time()
        if delay < _TICK_SECONDS:
            self._alarm.within(delay)

    def _publish(self) -> None:
        node, post = self.node, self.post
        outgoing = node.links.outgoing(time.monotonic())
        if outgoing and self._may_publish():
            stations = post.tree.workstations if post.tree else {}
            critical = (
                {name for name, it in stations.items() if it.critical} if outgoing[1:] else ()
            )
            for envelope, by_mailman in sorted(
                outgoing, key=lambda it: it[0].receiver not in critical
            ):
                if envelope.receiver != MASTER and envelope.receiver not in stations:
                    continue
                if isinstance(envelope.body, Heartbeat):
                    envelope.body.time = time.time()
                    self._complete_heartbeat(envelope.receiver, envelope.body)
                    post.send(envelope, "calls")
                else:
                    post.send(envelope, "link", by_mailman=by_mailman)
        for call, reply in node.desk.answers():
            post.answer(call, reply)
        if (delay := node.links.next_publish - time.monotonic()) < _TICK_SECONDS:
            self._alarm.within(delay)

    def _tell_this_home(self) -> None:
        node = self.node
        while self._taken_notices:
            self._taken_notices.pop().unlink(missing_ok=True)
        if node.store.event_number != self._rung:
            self._rung = node.store.event_number
            ring(self.home.log_bell)
        if node.view_changed and node.leads:
            node.view_changed = False
            if (view := self._site_view()) != self._view:
                with suppress(OSError):  # a full disk must not stop what needs no space
                    write_private(self.home.site_view, msgspec.json.encode(view), durable=False)
                    self._view = view

    async def _keep_time(self) -> NoReturn:
        next_tick = 0.0
        while True:
            state = self._state()
            self._pulse.beat(state)
            if (now := self._loop.time()) >= next_tick:
                next_tick = now + _TICK_SECONDS - _PULSE_SECONDS
                self.push(self._tick)
            await asyncio.sleep(_PULSE_SECONDS if state == "starting" else _TICK_SECONDS)

    # Steps.

    def _tick(self) -> None:
        node = self.node
        node.tick()
        node.view_changed = True
        if self._takes_notices():
            for path, event in notices.waiting(self.home).items():
                node.take_notice(path.name, event)
                self._taken_notices.append(path)

    def _connected(self) -> None:
        self.node.links.reconnected()
        self.node.hearing.connected(self.node.monotonic)

    def _open(self, sealed: bytes) -> None:
        try:
            envelope = unseal(sealed, self._key_of)
        except SealError as error:
            self._refused(error)
            return
        body, post = envelope.body, self.post
        if (envelope.site, envelope.receiver) != (post.identity.site, self.node.plan.me):
            self._refused(SealError(f"{envelope.sender} signed it for another receiver"))
        elif isinstance(body, Parts | Heartbeat):
            self.node.take(envelope)
        elif isinstance(body, Call) and isinstance(body.request, Change):
            if self._may_command(envelope.sender):
                self.node.desk.take(body)
            else:
                self._refused(SealError(f"{envelope.sender} may not give commands here"))
        else:
            self._take_other(envelope)

    def _refused(self, error: SealError) -> None:
        self.complain("link.refused", f"a message was dropped: {error}")

    def _state(self) -> str:
        return self.post.session.state

    def _may_command(self, sender: str) -> bool:
        return sender == self.post.workstation

    def _takes_notices(self) -> bool:
        return self.node.leads

    def _may_publish(self) -> bool:
        return True

    def _turn_ended(self) -> None: ...

    def _complete_heartbeat(self, receiver: str, beat: Heartbeat) -> None: ...

    def _key_of(self, envelope: Envelope) -> bytes | None:
        raise NotImplementedError

    def _take_other(self, envelope: Envelope) -> None:
        raise NotImplementedError

    def _committed(self, effects: Effects) -> None:
        raise NotImplementedError

    def _site_view(self) -> SiteView:
        raise NotImplementedError
