"""An agent's engine: it owns its workstation's runs and keeps copies of those it needs."""

from collections.abc import Container, Iterable

from ..schema.definitions import Transfer
from ..schema.memory import ONLY, Memory, Seen
from ..schema.messages import (
    ClockConfirmed,
    Command,
    Copy,
    Day,
    Drain,
    Events,
    Grant,
    Holding,
    Inventory,
    Keys,
    Message,
    Recall,
    Reconciled,
    Report,
    Setup,
    Slice,
    Watched,
    Yielded,
)
from ..schema.runs import AttemptEnd, Custody, Order, Run, Status
from ..schema.tree import MASTER
from . import tracker, transfers
from .engine import Engine
from .plan import Effects, Plan
from .selector import Selector
from .times import add_days

_SEEN_DAYS = 90


class AgentEngine(Engine):
    def __init__(self, name: str, memory: Memory, boot: str) -> None:
        plan = Plan(name, memory)
        self._selector = Selector(plan, boot)
        super().__init__(plan, self._selector)
        self.paused = False  # while the node reads what arrived during its absence
        self.hears_master = False
        self._overseers: list[str] = []
        self._roll_at = float("inf")
        self._watched: list[Order] = []  # made in this turn
        self._last_name = 0
        self._forgot_on: dict[str, str] = {}
        if plan.setup:
            self._configure(plan.setup)

    def load(self, runs: Iterable[Run]) -> None:
        plan = self.plan
        for run in runs:
            plan.graph.add(run)
        plan.graph.stirred.clear()
        for run in plan.runs.values():
            if run.custody.mine and run.order.day <= plan.state.day <= run.status.last_day:
                self.owner.look_at(run)

    def resume(self) -> list[Run]:
        """Count and return the runs that were running before this process started."""
        own = (run for run in self.plan.runs.values() if run.custody.mine)
        running = [run for run in own if run.status.state == "running"]
        for run in running:
            self._selector.resume(run)
        return running

    # Inputs.

    def attempt_ended(self, end: AttemptEnd) -> None:
        run = self._own(end.run)
        if run and run.status.state == "running" and run.status.attempts == end.attempt:
            self._selector.withdraw(run)
            tracker.end_attempt(self.plan, run, end)

    def file_settled(self, run_id: str) -> None:
        if run := self._own(run_id):
            self._selector.file_settled(run)

    def files_settled(
        self, action: str, files: dict[str, tuple[int, int]], present: Container[str]
    ) -> None:
        """Request each of a watch's files, once for each size and time."""
        plan, seen = self.plan, self.plan.memory.watched
        if not (plan.setup and plan.state.day and transfers.own_action(plan, action)):
            return
        if self._forgot_on.get(action) != plan.state.day:
            # Not at once: a share that is away for a night must not have its files sent again.
            self._forgot_on[action], old = plan.state.day, add_days(plan.state.day, -_SEEN_DAYS)
            for key in [key for key, each in seen.items() if each.day < old]:
                name, _, path = key.partition(" ")
                if name == action and path not in present:
                    seen.drop(key)
        for path, (size, mtime) in files.items():
            known = seen.get(key := f"{action} {path}")
            if known and (known.size, known.mtime) == (size, mtime):
                continue
            seen.put(key, Seen(size, mtime, plan.state.day))
            # By the clock, so that a re-installed agent does not use a name again.
            self._last_name = max(self._last_name + 1, int(plan.now * 1e6))
            name, day = f"{transfers.WATCHED}{self._last_name:x}", plan.state.day
            transfer = Transfer(action=action, path=path)
            order = transfers.request_order(name, day, transfer, plan.me, plan.setup.version)
            plan.add(run := Run(order, Status(since=plan.now), Custody()))
            self.owner.adopt(run)
            plan.emit_about(run, "transfer.requested")
            self._watched.append(order)

    def met(self, peer: str) -> None:
        plan = self.plan
        own = [run for run in plan.runs.values() if run.custody.mine]
        if peer != MASTER:
            known = {run.order.id: run.status for run in own if peer in self._audience(run)}
            plan.send(peer, Report(known))
            self.helm.give_up_starts(peer)
            self.helm.resend(peer)
            return
        for run in own:
            if run.status.state == "waiting" and run.status.ask:
                self._selector.withdraw(run)  # this master may not know of its grant
                plan.stir(run)
        copies = [Copy(run.order, run.status) for run in own]
        plan.send(MASTER, Inventory(copies, plan.state.reconciled, plan.state.master_day))

    def renewed(self) -> None:
        self.plan.state.reconciled = False
        self.plan.save_state()
        self.helm.forget_all()

    def receive(self, sender: str, message: Message) -> None:
        if isinstance(message, Report):
            self._take_report(sender, message)
        elif not (sender == MASTER and self._obey_master(message)):
            if isinstance(message, Command) and self._may_command(sender):
                self._void(message)
            super().receive(sender, message)

    def _obey_master(self, message: Message) -> bool:
        plan, state = self.plan, self.plan.state
        match message:
            case Setup():
                before = plan.setup
                plan.memory.setup.put(ONLY, message)
                if before and before.actions != message.actions:
                    transfers.stir_orphans(plan)
                self._configure(message)
                self._confirm()
            case Keys():
                for name, key in message.keys.items():
                    plan.memory.keys.put(name, key) if key else plan.memory.keys.drop(name)
            case Slice():
                self._take_slice(message)
            case Recall():
                self._give_up(message)
            case Grant():
                if run := self._own(message.run):
                    self._selector.granted(run, message)
            case Day():
                if state.doubt_since is not None and plan.clock.day_at(plan.now) == message.day:
                    self.trust_clock()  # the master's clock agrees
                self.change_day(message.day)
                # Only now can no message be on its way about a run that is dropped.
                state.master_day = message.day
                plan.save_state()
                self.clean()
            case Reconciled():
                state.reconciled = True
                plan.save_state()
            case Drain():
                if state.drained != message.drained:
                    for run in plan.runs.values():
                        plan.stir(run)
                state.drained = message.drained
                plan.save_state()
            case ClockConfirmed():
                self.trust_clock()
            case _:
                return False
        return True

    def change_day(self, day: str) -> None:
        super().change_day(day)
        self._plan_roll()

    @property
    def next_turn(self) -> float:
        return min(super().next_turn, self._roll_at) if self._may_roll else super().next_turn

    def finish(self) -> Effects:
        if self.plan.now >= self._roll_at and self._may_roll:
            self._roll()
        return super().finish()

    @property
    def _may_roll(self) -> bool:
        return not (self.hears_master or self.paused) and self.plan.state.doubt_since is None

    def _plan_roll(self) -> None:
        plan = self.plan
        if plan.state.day and plan.setup:
            self._roll_at = plan.clock.start_of(add_days(plan.state.day, 1))

    def _roll(self) -> None:
        if day := self.day_due():
            self.change_day(day)
            self.plan.emit("day.rolled", day=day, message="began the day by its own clock")

    def _configure(self, setup: Setup) -> None:
        self._selector.resize(setup)
        self._overseers = setup.tree.overseers(self.plan.me)
        self._plan_roll()

    def _confirm(self) -> None:
        if setup := self.plan.setup:  # a first snapshot has its slice ahead of its setup
            self.plan.send(MASTER, Holding(setup.version, self.plan.state.through))

    def _own(self, run_id: str) -> Run | None:
        run = self.plan.runs.get(run_id)
        return run if run and run.custody.mine else None

    # Slices.

    def _take_slice(self, part: Slice) -> None:
        plan = self.plan
        if part.whole:
            # A restored master may know less than these copies, and would never outrank them.
            for stale in [run for run in plan.runs.values() if not run.custody.mine]:
                plan.delete(stale)
        for copy in part.copies:
            if not self._own(copy.order.id):
                self._take_copy(copy)
        gone = list(part.gone)
        for target, members in part.members.items():
            gone += sorted({run.order.id for run in plan.graph.members(target)} - {*members})
        for run_id in gone:
            if (run := plan.runs.get(run_id)) and not run.custody.mine:
                plan.delete(run)
        for copies, adopt in ((part.own, self.owner.adopt), (part.staged, self.owner.adopt_staged)):
            for copy in copies:
                if run := self._take_over(copy):
                    adopt(run)
        for target, names in part.watchers.items():
            known = plan.memory.watchers.get(target, [])
            plan.memory.watchers.put(target, sorted({*known, *names}))
        for name in {name for names in part.watchers.values() for name in names}:
            if name and name != plan.me and name not in plan.memory.links:
                plan.send(name, Report({}))  # opens the link before an outcome needs it
        if part.revised:
            self._revise(part)
        if part.through:
            plan.hold_whole(part.through)
            self._confirm()

    def _take_copy(self, copy: Copy) -> Run:
        run = self.plan.runs.get(copy.order.id)
        if run is None:
            self.plan.add(run := Run(copy.order, copy.status, Custody()))
            return run
        moved = False
        if copy.order != run.order:
            # After a restore, two owners' revisions may have been counted apart.
            moved = copy.order.workstation != run.order.workstation
            self.plan.reorder(run, copy.order)
        if moved or copy.status.revision > run.status.revision:
            self.plan.take_status(run, copy.status)
        return run

    def _take_over(self, copy: Copy) -> Run | None:
        """A run that is already this agent's stays as it is, unless the store is in doubt."""
        if copy.order.id not in self.plan.runs:
            return self._take_copy(copy)
        if run := self._own(copy.order.id):
            if self.plan.state.reconciled or copy.status.revision <= run.status.revision:
                return None
            self.owner.disown(run)
        run = self._take_copy(copy)
        self.plan.take_status(run, copy.status)
        return run

    def _revise(self, part: Slice) -> None:
        answer = Yielded()
        for order in part.revised:
            run = self._own(order.id)
            if run and not run.status.begun:
                self.owner.revise(run, order)
                answer.revised[order.id] = order.version
            else:
                answer.kept.append(order.id)
        self.plan.send(MASTER, answer)

    def _give_up(self, recall: Recall) -> None:
        answer = Yielded()
        for run_id in recall.runs:
            run = self._own(run_id)
            if run and (not run.status.begun or not self.plan.state.reconciled):
                # It stays as a copy, so that nothing here takes its absence for an outcome.
                self.owner.disown(run)
                self.plan.touched.pop(run_id, None)
                answer.given_up[run_id] = run.status
            else:
                answer.kept.append(run_id)
        self.plan.send(MASTER, answer)

    # Others' outcomes.

    def _take_report(self, sender: str, report: Report) -> None:
        for run_id, status in report.statuses.items():
            run = self.plan.runs.get(run_id)
            if (
                run
                and not run.custody.mine
                and sender in (MASTER, run.order.workstation)
                and status.revision > run.status.revision
            ):
                self.plan.take_status(run, status)

    def _void(self, command: Command) -> None:
        """A rerun's successor must not start on the outcome that the rerun replaces."""
        for run_id, revision in command.void.items():
            run = self.plan.runs.get(run_id)
            if run and not run.custody.mine and run.status.revision <= revision:
                self.plan.take_status(run, Status(revision=revision, attempts=run.status.attempts))

    def _may_command(self, sender: str) -> bool:
        return sender in (MASTER, self.plan.me, *self._overseers)

    # The end of a turn.

    def _review(self, run: Run) -> None:
        if run.custody.mine:
            self.owner.review(run)

    def _select(self) -> bool:
        state = self.plan.state
        may_start = state.reconciled and not (state.drained or self.paused)
        return may_start and self._selector.select()

    def _watchers(self, run: Run) -> list[str]:
        watchers = self.plan.memory.watchers
        if not watchers:
            return []
        return [*watchers.get(run.order.id, ()), *watchers.get(run.order.group, ())]

    def _audience(self, run: Run) -> set[str]:
        return {*self._watchers(run), *self._overseers} - {self.plan.me}

    def _tell(self) -> None:
        plan, effects = self.plan, self.plan.effects
        if plan.touched:
            everything = Report({run_id: run.status for run_id, run in plan.touched.items()})
            reports = dict.fromkeys((MASTER, *self._overseers), everything)
            if not effects.starts:  # no more news follows soon, and someone may be waiting
                effects.urgent.add(MASTER)
            for run_id, run in plan.touched.items():
                if run.status.state == "running":
                    continue
                if run.order.shared or run.order.held or run.order.spec.pool:
                    effects.urgent.add(MASTER)
                for peer in self._watchers(run):
                    effects.urgent.add(peer or MASTER)  # "" is a pool's run, still at the master
                    if peer and peer != plan.me:
                        reports.setdefault(peer, Report({})).statuses[run_id] = run.status
            for peer, report in reports.items():
                self._put_first(peer, report)
        if self._watched:
            self._put_first(MASTER, Watched(self._watched))
            self._watched = []
        if effects.events:
            plan.send(MASTER, Events(effects.events), urgent=False)

    def _is_spent(self, run: Run) -> bool:
        setup, workstation = self.plan.setup, run.order.workstation
        assert setup
        followed = run.custody.mine or self.plan.me in setup.tree.overseers(workstation)
        return not followed or run.status.last_day < self.plan.state.master_day

    def _purge(self, run: Run) -> None:
        plan = self.plan
        if run.order.id in plan.touched:
            return  # its last status has yet to be sent
        if run.custody.mine:
            self.owner.disown(run)
        plan.delete(run)
        plan.memory.watchers.drop(run.order.id)
        if not plan.graph.members(run.order.group):
            plan.memory.watchers.drop(run.order.group)
