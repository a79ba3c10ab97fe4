"""A node: an engine, its store and its links. One turn is one transaction.

This part has no broker and reads no clock, so simulations run it as it is.
"""

from collections.abc import Callable, Iterable

import msgspec

from ..broker.links import Links, Turned
from ..plan.engine import Engine
from ..plan.plan import Effects
from ..plan.times import add_days
from ..schema.envelopes import Envelope, Part
from ..schema.events import Event
from ..schema.messages import Message
from ..store.writing import Store

type Step = Callable[[], object]

_SMALLEST_JUMP_SECONDS = 2.0


class Node[E: Engine]:
    def __init__(self, site: str, store: Store, engine: E, wall: float, *, leads: bool) -> None:
        """Call inside a transaction. The node that `leads` a home keeps the events for its log."""
        self.store, self.engine, self.plan = store, engine, engine.plan
        self.leads = leads
        self.monotonic = 0.0
        self.local_events: list[Event] = []  # for this home's log alone
        self._clock_offset: float | None = None
        self._purge_before: str | None = None
        self._purged_on = ""
        memory, last_sent = self.plan.memory, store.last_sent()
        self.links = Links(site, self.plan.me, memory, last_sent, self._read_outbox, wall)

    def turn(self, steps: Iterable[Step], wall: float, monotonic: float) -> Effects:
        """Take these inputs, let the engine settle, and commit all that came of it."""
        self.monotonic = monotonic
        self.engine.begin(wall)
        self._notice_jump(wall - monotonic)
        for step in steps:
            step()
        self._after_inputs()
        effects = self.engine.finish()
        self._before_commit()
        for peer, messages in effects.messages.items():
            self.links.send(peer, messages, monotonic, urgent=peer in effects.urgent)
        self._write(effects)
        # A turn that touched no table has opened no transaction.
        self.store.connection.commit()
        return effects

    @property
    def next_turn(self) -> float:
        """On the wall clock."""
        return 0.0 if self._purge_before else self.engine.next_turn

    def take(self, envelope: Envelope) -> None:
        """A step: parts of a link or a heartbeat, whose signature has been checked."""
        sender = envelope.sender
        for arrival in self.links.receive(envelope, self.monotonic, self.plan.now):
            if arrival is Turned.RENEWED:
                self.engine.renewed()
            elif arrival is Turned.MET:
                self.engine.met(sender)
            else:
                self._take_batch(sender, arrival)

    def _take_batch(self, sender: str, batch: bytes) -> None:
        try:
            messages = self.links.read(batch)
        except msgspec.DecodeError as error:
            self.plan.emit("link.refused", peer=sender, message=f"an unreadable batch: {error}")
            return
        for message in messages:
            self._receive(sender, message)

    def _receive(self, sender: str, message: Message) -> None:
        self.engine.receive(sender, message)

    def _after_inputs(self) -> None:
        """The node's own work in a turn."""

    def _before_commit(self) -> None:
        """Anything else that must be stored with the turn."""

    def _history_in_use(self) -> set[str]:
        plan = self.plan
        past = (runs for day, runs in plan.graph.days.items() if day < (self._purge_before or ""))
        return {run_id for runs in past for run_id in runs}

    def _notice_jump(self, offset: float) -> None:
        known, self._clock_offset = self._clock_offset, offset
        if known is not None and abs(offset - known) >= _SMALLEST_JUMP_SECONDS:
            self.engine.clock_jumped(offset - known)

    def _read_outbox(self, peer: str, first: int) -> list[Part]:
        with self.store.connection.begin():
            return self.store.outbox(peer, first)

    def _write(self, effects: Effects) -> None:
        store, ordered = self.store, effects.ordered
        store.delete_runs(effects.deleted)
        store.put_runs(ordered.values())
        store.update_runs(run for key, run in effects.changed.items() if key not in ordered)
        if self.leads and (effects.events or self.local_events):
            store.add_events([*effects.events, *self.local_events], self.plan.state.day)
        self.local_events.clear()
        outbox = self.links.take_changes()
        for peer in outbox.cleared:
            store.clear_outbox(peer)
        store.add_parts(outbox.added)
        store.trim_outbox(outbox.trimmed)
        store.save_memory(self.plan.memory)
        self._purge_history()

    def _purge_history(self) -> None:
        """After each New Day, in small steps, so that running work never waits for it."""
        plan = self.plan
        if plan.setup and plan.state.day != self._purged_on and not plan.memory.cycle:
            self._purged_on = plan.state.day
            self._purge_before = add_days(plan.state.day, -plan.setup.site.history_days)
        elif self._purge_before and not self.store.purge(
            self._purge_before, self._history_in_use()
        ):
            self._purge_before = None
