"""The master's engine: it keeps a copy of every run, and all that is shared."""

from collections.abc import Callable, Collection, Iterable
from typing import Literal

from ..schema.events import CATALOGUE, Event
from ..schema.memory import ONLY, Memory, Standing
from ..schema.messages import (
    Act,
    ClockConfirmed,
    Day,
    Drain,
    Events,
    Holding,
    Inventory,
    Keys,
    Message,
    Reconciled,
    Report,
    Setup,
    Watched,
    Yielded,
)
from ..schema.runs import Order, Run, Status
from ..schema.tree import MASTER
from . import tracker
from .conditions import Conditions
from .custody import Custodian, is_same
from .deadlines import Deadlines
from .engine import Engine
from .grants import Grants
from .plan import Plan
from .pools import Pools
from .shelf import ShelvingGraph
from .shipper import Shipper
from .times import add_days


class MasterEngine(Engine):
    def __init__(
        self,
        memory: Memory,
        order_by_rule: Callable[[Run, str], None],
        read_instance: Callable[[str], list[Run]],
    ) -> None:
        plan = Plan(MASTER, memory, lambda day: ShelvingGraph(day, memory.shelf, read_instance))
        assert isinstance(plan.graph, ShelvingGraph)
        self._graph = plan.graph
        self.conditions = Conditions(plan)
        self._pools = Pools(plan, self.conditions)
        super().__init__(plan, self._pools)
        self._order_by_rule = order_by_rule
        self._grants = Grants(plan, self.conditions)
        self._shipper = Shipper(plan)
        self._deadlines = Deadlines(plan)
        self.custodian = Custodian(
            plan, self.owner, self.helm, self._shipper, self._grants, self._pools
        )
        self._links: dict[str, bool] = {}  # whether each is up, once that is known
        self._missed_on: dict[str, str] = {}
        self._heard_all = False  # since it started, each link has been found up or down
        if plan.setup:
            self._follow(plan.setup)

    # Memory.

    def load(self, runs: Iterable[Run]) -> None:
        """Take in runs from the store."""
        for run in runs:
            if run.order.id not in self.plan.runs:
                self.plan.graph.add(run)
                self.plan.stir(run)

    def begin(self, now: float) -> None:
        super().begin(now)
        self._graph.shelve_some(now, self.plan.state.day, self._is_needed)

    @property
    def next_turn(self) -> float:
        return 0.0 if self._graph.has_work else super().next_turn

    def clean(self) -> None:
        self._graph.clean(self.plan.state.day)
        super().clean()

    def _is_needed(self, run: Run) -> bool:
        """Whether the master may act on a run before anything names it."""
        order, status, custody = run.order, run.status, run.custody
        if custody.mine or custody.offered or custody.recalled or self._deadlines.follows(run):
            return True
        if status.state == "ok" and not (order.held or status.ask):
            return False
        spec, is_active = order.spec, status.state == "running" or status.ask
        return bool(is_active or order.manual or order.held or spec.pool or spec.transfer)

    # Definitions and orders.

    def configure(self, setup: Setup) -> None:
        before = self.plan.setup
        self.plan.memory.setup.put(ONLY, setup)
        if before and before.actions and before.actions != setup.actions:
            self.custodian.follow_actions(setup.actions)
        self._follow(setup)
        self.broadcast(setup)
        self._deadlines.reset()

    def stage(
        self,
        day: str,
        orders: list[Order],
        held: dict[str, str],
        *,
        whole: bool,
        streams: Collection[str] | None = None,
    ) -> None:
        """Bring a day's runs, or those of some streams, in line with these orders.

        Unless `whole`, only revise.
        """
        wanted = {order.id: order for order in orders}

        def is_unchanged(instance: list[Run]) -> bool:
            if not all(is_same(run.order, wanted.get(run.order.id)) for run in instance):
                return False
            for run in instance:
                del wanted[run.order.id]
            return True

        self._graph.take_down_unless(day, streams, is_unchanged)
        for run in list(self._graph.days.get(day, {}).values()):
            order = wanted.pop(run.order.id, None)
            if streams is not None and run.order.stream not in streams:
                continue
            by_hand = run.order.manual is not None
            revisable = (order.manual is not None) == by_hand if order else whole and not by_hand
            if revisable and not self.plan.has_left(run):
                self.custodian.revise(run, order)
        for order in wanted.values() if whole else ():
            if order.manual is None:
                self.custodian.admit(order, self._first_status(order, held), staged=True)

    def stage_more(self, orders: list[Order]) -> None:
        """Add a piece of a coming day."""
        for order in orders:
            if order.id not in self.plan.runs:
                self.custodian.admit(order, Status(), staged=True)

    def order(self, orders: list[Order], held: dict[str, str]) -> None:
        for order in orders:
            self.custodian.admit(order, self._first_status(order, held), staged=False)

    def complete(self, through: str) -> None:
        """Tell the workstations that they hold every day up to this one."""
        self.plan.hold_whole(through)
        for name in self._agents():
            self._shipper.complete(name, through)

    def bring_back(self, run_ids: Iterable[str]) -> None:
        """Return runs that have left the plan to their workstations, to take a command."""
        for run in filter(None, map(self.plan.runs.get, run_ids)):
            if self.plan.has_left(run):
                self.custodian.place(run)

    def _first_status(self, order: Order, held: dict[str, str]) -> Status:
        status, today = Status(), self.plan.state.day
        if order.day <= today:
            status.since = self.plan.now
        if order.manual and order.day < today:
            status.entered = today
        if note := held.get(order.id):
            status.state, status.note = "held", note
        return status

    def _follow(self, setup: Setup) -> None:
        self._grants.resize(setup.capacities)
        self._shipper.configure(setup)

    # The day and the clock.

    def change_day(self, day: str) -> None:
        super().change_day(day)
        self._deadlines.reset()

    def begin_first_day(self) -> None:
        self.change_day(self.plan.clock.day_at(self.plan.now))
        self.broadcast(Day(self.plan.state.day))

    def confirm_clock(self) -> None:
        self.trust_clock()
        self._deadlines.reset()
        self.broadcast(ClockConfirmed())

    # Workstations.

    def broadcast(self, message: Message) -> None:
        for name in self._agents():
            self.plan.send(name, message)

    def set_key(self, name: str, key: bytes | None) -> None:
        keys = self.plan.memory.keys
        keys.put(name, key) if key else keys.drop(name)
        self.broadcast(Keys({name: key}))

    def set_standing(self, name: str, state: Literal["new", "active", "drained", "dead"]) -> None:
        standing = self._change_standing(name)
        owned, standing.state = standing.owns, state
        if standing.owns:
            self.plan.send(name, Drain(state == "drained"))
        elif owned:
            standing.version = standing.through = None
            self.custodian.bury(name)
            if standing.restored:
                self.custodian.doubt_kept(self.plan.state.day)
            self.helm.resend(name)

    def link_changed(self, name: str, *, up: bool) -> None:
        self._links[name] = up
        if not up:
            self._deadlines.stir(name)

    def met(self, peer: str) -> None:
        self._change_standing(peer).syncing = True

    def renewed(self) -> None:
        self.plan.state.recovering = True
        self.plan.save_state()
        for name in list(self.plan.memory.keys):
            standing = self._change_standing(name)
            standing.syncing = standing.restored = True
        self.helm.forget_all()

    def _change_standing(self, name: str) -> Standing:
        standing = self.custodian.standing(name)
        self.plan.memory.standings.put(name, standing)
        return standing

    def _agents(self) -> Collection[str]:
        return [name for name, each in self.plan.memory.standings.items() if each.owns]

    def _knows_what_is_held(self) -> bool:
        """A store that may be an old copy must not hand out what an agent may have already."""
        plan = self.plan
        if plan.state.recovering:
            if any(each.restored and each.owns for each in plan.memory.standings.values()):
                return False
            plan.state.recovering = False
            plan.save_state()
            # Agents drop the runs of past days, so their silence about one proves nothing.
            self.custodian.doubt_kept(add_days(plan.state.day, -1))
        self._heard_all = self._heard_all or all(name in self._links for name in self._agents())
        return self._heard_all

    def _is_available(self, name: str) -> bool:
        standing = self.custodian.standing(name)
        return standing.state == "active" and not standing.syncing and self._links.get(name, False)

    # Messages.

    def receive(self, sender: str, message: Message) -> None:
        match message:
            case Report():
                self._take_report(sender, message)
            case Events():
                self._take_events(sender, message.events)
            case Act():
                self._act(sender, message)
            case Watched():
                self.custodian.take_watched(sender, message.orders)
            case Yielded():
                self.custodian.yielded(sender, message)
                self._deadlines.reset()
            case Holding():
                standing = self._change_standing(sender)
                standing.version, standing.through = message.version, message.through
            case Inventory() if self.custodian.standing(sender).syncing:
                self._reconcile(sender, message)
            case _:
                super().receive(sender, message)

    def _take_report(self, sender: str, report: Report) -> None:
        plan = self.plan
        for run_id, status in report.statuses.items():
            run = self.custodian.held_by(sender, run_id)
            if run and status.revision > run.status.revision:
                ended_before, had_left = run.status.ended, plan.has_left(run)
                plan.take_status(run, status)
                if had_left and not plan.has_left(run):  # rerun at a manager's gateway
                    self._shipper.reconnect(run.order)
                plan.touched[run_id] = run
                if status.ended != ended_before and status.exit_code in run.order.spec.ok_codes:
                    self._deadlines.learn(run)

    def _take_events(self, sender: str, events: list[Event]) -> None:
        for event in events:
            if event.event not in CATALOGUE:
                continue
            event.workstation = sender
            if event.event == "run.late":
                run = self.plan.runs.get(str(event.details.get("run")))
                if run and event.details.get("late") in run.custody.alerted:
                    continue  # the master has said so already
            elif event.event == "runs.missed":
                # One outage shows in the staged days first, then in those ordered afterwards.
                if self._missed_on.get(sender) == self.plan.state.day:
                    event.event = "runs.missed_too"
                self._missed_on[sender] = self.plan.state.day
            self.plan.effects.events.append(event)

    def _act(self, sender: str, act: Act) -> None:
        run = self.plan.runs.get(act.run)
        if not (run and sender in (MASTER, run.order.workstation) and _may_act(run, act)):
            super().receive(sender, act)
        elif act.verb == "set":
            self.conditions.add(act.value, act.run, run=act.run)
        elif act.verb == "clear":
            self.conditions.remove(act.value, run=act.run)
        else:
            self._order_by_rule(run, act.value)

    def _reconcile(self, name: str, inventory: Inventory) -> None:
        plan, standing = self.plan, self._change_standing(name)
        assert plan.setup
        believe = standing.restored or name == plan.setup.tree.main
        if standing.restored and not inventory.trusted:
            self.custodian.doubt_kept(plan.state.day)
        if not standing.owns:
            standing.state = "active"
        standing.syncing = standing.restored = False
        plan.effects.messages.pop(name, None)  # the snapshot says it all
        self._shipper.start_afresh(name)
        self.custodian.reconcile(name, inventory, believe=believe)
        snapshot: list[Message] = [plan.setup, Keys(dict(plan.memory.keys))]
        if plan.setup.version:
            snapshot.append(Day(plan.state.day))
        for message in (*snapshot, Drain(standing.state == "drained")):
            plan.send(name, message)
        if plan.state.through:
            self._shipper.complete(name, plan.state.through)
        self.custodian.flush()
        plan.send(name, Reconciled())
        self.helm.resend(name)
        plan.emit("link.reconciled", peer=name, runs=len(inventory.runs))

    def _may_command(self, sender: str) -> bool:
        return sender == MASTER

    # The end of a turn.

    def _review(self, run: Run) -> None:
        if run.custody.mine:
            self.owner.review(run)
        else:
            self._grants.review(run)
            self._pools.count(run)
        self._deadlines.review(run, silent=self._links.get(run.order.workstation) is False)

    def _select(self) -> bool:
        if self._knows_what_is_held() and not self.plan.graph.stirred:
            self._grants.grant()
            for run, workstation in self._pools.assignments(self._is_available):
                self.custodian.assign(run, workstation)
        self._deadlines.work_back()
        return False

    def _tell(self) -> None:
        plan = self.plan
        self.custodian.flush()
        for peer, report in self._shipper.relays().items():
            self._put_first(peer, report)
        for peer, part in self._shipper.slices().items():
            self._put_first(peer, part)
        for peer in list(plan.effects.messages):
            standing = self.custodian.standing(peer)
            if standing.syncing or not standing.owns:
                del plan.effects.messages[peer]

    def _purge(self, run: Run) -> None:
        if run.custody.mine:
            self.owner.disown(run)
        self.plan.forget(run)


def _may_act(run: Run, act: Act) -> bool:
    # The owner may have taken a revision whose answer is later in the same batch.
    return any(tracker.may_act(order, act) for order in (run.order, *run.custody.offered))
