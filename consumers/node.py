"""A node: an engine, its store and its links. One turn is one transaction.

This part has no broker and reads no clock, so simulations run it as it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import msgspec

from ..broker.links import Links, Turned
from ..plan.engine import Engine
from ..plan.plan import Effects
from ..plan.times import add_days
from ..schema.envelopes import Envelope, Part
from ..schema.events import Event
from ..schema.messages import Message
from ..store.writing import Store
from .desk import Desk
from .hearing import Hearing

type Step = Callable[[], object]

_SMALLEST_JUMP_SECONDS = 2.0


class Node[E: Engine](ABC):
    desk: Desk

    def __init__(self, site: str, store: Store, engine: E, wall: float, *, leads: bool) -> None:
        """The node that `leads` a home keeps the events for its log."""
        self.store, self.engine, self.plan = store, engine, engine.plan
        self.leads = leads
        self.monotonic = 0.0
        self.local_events: list[Event] = []  # for this home's log alone
        self.view_changed = True  # what `status` shows should not wait for the next tick
        self._clock_offset: float | None = None
        self._purge_before: str | None = None
        self._purged_on = ""
        memory, last_sent = self.plan.memory, store.last_sent()
        self.links = Links(site, self.plan.me, memory, last_sent, self._read_outbox, wall)
        self.hearing = Hearing(self.links, self._link_changed)
        engine.begin(wall)

    def turn(self, steps: Iterable[Step], wall: float, monotonic: float) -> Effects:
        """Take these inputs, let the engine settle, and commit all that came of it."""
        self.monotonic = monotonic
        self.engine.begin(wall)
        self._notice_jump(wall - monotonic)
        for step in steps:
            step()
        self._after_inputs()
        effects = self.engine.finish()
        for peer, messages in effects.messages.items():
            self.links.send(peer, messages, monotonic, urgent=peer in effects.urgent)
        self._write(effects)
        self.desk.settle(monotonic)
        # A turn that touched no table has opened no transaction.
        self.store.commit()
        return effects

    @property
    def next_turn(self) -> float:
        """On the wall clock."""
        return 0.0 if self._purge_before else self.engine.next_turn

    # Steps.

    def tick(self) -> None:
        """About once a second."""
        self.links.tick()
        self.hearing.check(self._peers_to_hear(), self.monotonic)

    def take(self, envelope: Envelope) -> None:
        """Parts of a link or a heartbeat, whose signature has been checked."""
        sender = envelope.sender
        for arrival in self.links.receive(envelope, self.monotonic, self.plan.now):
            if arrival is Turned.RENEWED:
                self.engine.renewed()
            elif arrival is Turned.MET:
                self.engine.met(sender)
            else:
                self._take_batch(sender, arrival)
        self.hearing.heard(envelope, self.plan.now)

    def take_notice(self, name: str, event: Event) -> None:
        """An event from a process that has no store."""
        key = f"notice {name}"
        if not self.store.receipt(key)[0]:
            self.store.put_receipt(key, self.plan.state.day, None)
            self.plan.effects.events.append(event)

    def _take_batch(self, sender: str, batch: bytes) -> None:
        try:
            messages = self.links.read(batch)
        except msgspec.DecodeError as error:
            self.plan.emit("link.refused", peer=sender, message=f"an unreadable batch: {error}")
            return
        for message in messages:
            self._receive(sender, message)

    @abstractmethod
    def _receive(self, sender: str, message: Message) -> None: ...

    @abstractmethod
    def _after_inputs(self) -> None:
        """The node's own work in a turn."""

    @abstractmethod
    def _peers_to_hear(self) -> Iterable[str]:
        """Those whose silence means that their link is down."""

    @abstractmethod
    def _link_changed(self, peer: str, up: bool) -> None: ...

    def _clock_jumped(self, seconds: float) -> None:
        self.engine.clock_jumped(seconds)

    def _notice_jump(self, offset: float) -> None:
        known, self._clock_offset = self._clock_offset, offset
        if known is not None and abs(offset - known) >= _SMALLEST_JUMP_SECONDS:
            self._clock_jumped(offset - known)

    def _read_outbox(self, peer: str, first: int) -> list[Part]:
        with self.store.connection.begin():
            return self.store.outbox(peer, first)

    def _write(self, effects: Effects) -> None:
        store, memory, ordered = self.store, self.plan.memory, effects.ordered
        store.delete_runs(effects.deleted)
        store.put_runs(ordered.values())
        store.update_runs(run for key, run in effects.changed.items() if key not in ordered)
        if self.leads and (effects.events or self.local_events):
            # Those from before the first day need a date too, or they would be purged at once.
            day = self.plan.state.day or datetime.fromtimestamp(self.plan.now, UTC).date()
            store.add_events([*effects.events, *self.local_events], str(day))
        self.local_events.clear()
        outbox = self.links.take_changes()
        for peer in outbox.cleared:
            store.clear_outbox(peer)
        store.add_parts(outbox.added)
        store.trim_outbox(outbox.trimmed)
        if memory.state.dirty or memory.setup.dirty or memory.standings.dirty or memory.cycle.dirty:
            self.view_changed = True
        store.save_memory(memory)
        self._purge_history()

    def _purge_history(self) -> None:
        """After each New Day, in small steps, so that running work never waits for it."""
        plan, before = self.plan, self._purge_before
        if plan.setup and plan.state.day != self._purged_on and not plan.memory.cycle:
            self._purged_on = plan.state.day
            self._purge_before = add_days(plan.state.day, -plan.setup.site.history_days)
        elif before:
            past = [plan.graph.runs_on(day) for day in plan.graph.dates() if day < before]
            if not self.store.purge(before, {run.order.id for runs in past for run in runs}):
                self._purge_before = None
