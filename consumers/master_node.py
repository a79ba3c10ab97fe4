"""The master as a node: its engine, with staging, New Day and the workstations around it."""

from collections.abc import Iterable
from datetime import date

from ..plan.master import MasterEngine
from ..schema.definitions import ROOT_DOMAIN, Domain, Site, Workstation
from ..schema.errors import DaybreakError
from ..schema.events import Event
from ..schema.messages import Act, Inventory, Message, Report, Setup
from ..schema.requests import OrderStream
from ..schema.runs import Run
from ..schema.tree import Tree
from ..store.writing import Store
from .history import History
from .intake import Intake
from .master_desk import MasterDesk
from .membership import Membership, TicketOffice
from .newday import NewDay
from .node import Node
from .premises import Premises
from .recovery import Recovery
from .staging import Stager


class MasterNode(Node[MasterEngine]):
    desk: MasterDesk

    def __init__(
        self,
        site: str,
        store: Store,
        wall: float,
        *,
        workstation: str,
        key: bytes,
        timezone: str,
        ticket_office: TicketOffice,
        premises: Premises | None = None,
    ) -> None:
        """`workstation`, `key` and `timezone` are its home's."""
        engine = MasterEngine(store.memory(), self._order_by_rule, store.members)
        is_restored = engine.plan.setup is not None and not engine.plan.memory.incarnation
        super().__init__(site, store, engine, wall, leads=True)
        self.timezone, self.ticket_office = timezone, ticket_office
        self.premises = premises or Premises()
        self.plan.host = workstation
        self.intake = Intake(self)
        self.history = History(engine, store)
        self.stager = Stager(engine, store, self.history)
        self.newday = NewDay(engine, self.stager)
        self.recovery = Recovery(engine, self.stager, self.history)
        self.membership = Membership(engine, self.links, self.hearing)
        self.desk = MasterDesk(self)
        if self.plan.setup is None:
            tree = Tree({ROOT_DOMAIN: Domain(manager=workstation)}, {workstation: Workstation()})
            engine.configure(Setup(0, Site(timezone=timezone), tree, {}))
            engine.set_key(workstation, key)
        engine.load(store.unshelved(self.plan.state.day))
        self.history.recall_targets(self.plan.graph.targets())
        if is_restored:
            engine.renewed()

    @property
    def next_turn(self) -> float:
        return 0.0 if self.newday.has_work else super().next_turn

    def tick(self) -> None:
        super().tick()
        self.membership.tick(self.monotonic)

    def _receive(self, sender: str, message: Message) -> None:
        match message:
            case Report():
                self.history.recall(message.statuses)
            case Inventory():
                if is_ahead := self.engine.custodian.standing(sender).restored:
                    self.newday.leap(message.day)
                self.history.recall(copy.order.id for copy in message.runs)
                if is_ahead:
                    # Orders that this store never saw may wait for runs that have left the plan.
                    self.history.recall_awaited(copy.order for copy in message.runs)
                    self.recovery.note(message)
                    self.stager.doubt()
            case Act():
                self.history.recall([message.run])
        self.engine.receive(sender, message)

    def _after_inputs(self) -> None:
        self.recovery.complete()
        self.desk.listen()
        # What a revision waits for may have left the plan while its agent was away.
        self.history.recall_awaited(self.plan.effects.revised)
        self.newday.advance()

    def _clock_jumped(self, seconds: float) -> None:
        super()._clock_jumped(seconds)
        self.newday.look_at_clock()

    def _peers_to_hear(self) -> Iterable[str]:
        return self.plan.memory.keys

    def _link_changed(self, peer: str, up: bool) -> None:
        self.engine.link_changed(peer, up=up)
        self.view_changed = True
        message = f"{peer} is heard" if up else f"{peer} does not answer; its agent carries on"
        event = Event(self.plan.now, "link.up" if up else "link.down", peer, {"message": message})
        self.plan.effects.events.append(event)

    def _order_by_rule(self, run: Run, target: str) -> None:
        request = OrderStream(target=target, day=date.fromisoformat(run.order.day), again=True)
        try:
            self.stager.order(request, {"run": run.order.id})
        except DaybreakError as error:
            self.plan.emit_about(run, "stream.order_failed", message=f"a rule's order: {error}")
