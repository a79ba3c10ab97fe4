"""Who owns each run: handing runs to agents, revising and recalling them, taking them back.

The master keeps a run while its pool has not assigned it, and while its workstation has not joined
or is dead. A run has one owner at a time, and a new one gets it only after the old has let go.
"""

from msgspec.structs import replace

from ..schema.definitions import Action
from ..schema.memory import Standing
from ..schema.messages import Copy, Inventory, Recall, Yielded
from ..schema.runs import Custody, Order, Run, Status
from . import tracker, words
from .grants import Grants
from .owner import Owner
from .plan import Plan, carried_through
from .pools import Pools
from .shipper import Shipper
from .steering import Helm
from .transfers import is_watched

# Added to a revision when the master overrules an owner, to pass any that it has not seen.
_OVERRULE = 1_000_000
_RESTORED = "the master's store was replaced"


class Custodian:
    def __init__(
        self, plan: Plan, owner: Owner, helm: Helm, shipper: Shipper, grants: Grants, pools: Pools
    ) -> None:
        self._plan = plan
        self._owner = owner
        self._helm = helm
        self._shipper = shipper
        self._grants = grants
        self._pools = pools
        self._recalls: dict[str, list[str]] = {}
        self._dropped: list[str] = []

    def standing(self, workstation: str) -> Standing:
        return self._plan.memory.standings.get(workstation) or Standing()

    def admit(self, order: Order, status: Status, *, staged: bool) -> None:
        run = Run(order, status, Custody())
        self._plan.add(run)
        self.place(run, staged=staged)

    def place(self, run: Run, *, staged: bool = False) -> None:
        """Give a run that no agent holds to its workstation, or keep it here."""
        if self.standing(run.order.workstation).owns:
            if run.custody.mine:
                self._owner.disown(run)
            self._shipper.hand_over(run, staged=staged)
        else:
            (self._owner.adopt_staged if staged else self._owner.adopt)(run)
            self._shipper.share(run.order)

    def assign(self, run: Run, workstation: str) -> None:
        self._plan.waiting_for(run, None)
        self._plan.reorder(run, replace(run.order, workstation=workstation))
        self._plan.emit_about(run, "run.assigned", to=workstation)
        self.place(run)

    def take_watched(self, sender: str, orders: list[Order]) -> None:
        for order in orders:
            if (
                order.workstation == sender
                and is_watched(order)
                and order.id not in self._plan.runs
            ):
                self._plan.add(Run(order, Status(), Custody()))
                self._shipper.share(order)

    def follow_actions(self, actions: dict[str, Action]) -> None:
        """Waiting requests go where their action has gone."""
        for run in list(self._plan.runs.values()):
            order, transfer = _intended(run), run.order.spec.transfer
            if order and transfer and (action := actions.get(transfer.action)):
                self.revise(run, replace(order, workstation=action.workstations[0]))

    # New versions.

    def revise(self, run: Run, order: Order | None) -> None:
        """Aim for another order, or for no run at all, unless the run has begun."""
        custody, current = run.custody, run.order
        if order and not order.workstation and order.spec.pool == current.spec.pool:
            order = replace(order, workstation=current.workstation)
        if run.status.begun or is_same(order, _intended(run)):
            return
        if custody.mine:
            self._replace(run, order)
            return
        if order and order.workstation == current.workstation and not custody.recalled:
            custody.offered += (order,)
            self._shipper.revise(order)
        else:
            if not custody.recalled:
                self._recalls.setdefault(current.workstation, []).append(current.id)
            custody.recalled, custody.successor = True, order
        self._plan.save(run)

    def yielded(self, sender: str, answer: Yielded) -> None:
        for run_id, version in answer.revised.items():
            if run := self.held_by(sender, run_id):
                self._take_offer(run, version)
        for run_id, status in answer.given_up.items():
            if (run := self.held_by(sender, run_id)) and run.custody.recalled:
                if run.custody.successor:  # or it goes as it stood here, and is alerted if open
                    self._plan.take_status(run, status)
                self._shipper.copy(run_id, sender)
                self._replace(run, run.custody.successor)
            elif run_id in self._plan.runs:  # it was another's all along, of which it knows nothing
                self._shipper.copy(run_id, sender)
        for run_id in answer.kept:
            if run := self.held_by(sender, run_id):
                _clear_intent(run)
                self._plan.save(run)

    def held_by(self, workstation: str, run_id: str) -> Run | None:
        run = self._plan.runs.get(run_id)
        return (
            run if run and run.order.workstation == workstation and not run.custody.mine else None
        )

    def flush(self) -> None:
        for workstation, runs in self._recalls.items():
            self._plan.send(workstation, Recall(runs))
        if self._dropped:
            message = f"new definitions removed unfinished runs: {words.some(self._dropped)}"
            self._plan.emit("run.dropped", runs=len(self._dropped), message=message)
        self._recalls, self._dropped = {}, []

    def _take_offer(self, run: Run, version: int) -> None:
        offered = run.custody.offered
        at = next((at for at, order in enumerate(offered) if order.version == version), None)
        if at is not None:
            run.custody.offered = offered[at + 1 :]
            self._plan.reorder(run, offered[at])
            self._shipper.share(run.order)
            # Its new predecessors may have changed since the offer, unheard.
            self._shipper.supply(run.order)

    def _replace(self, run: Run, order: Order | None) -> None:
        """Change a run that no agent holds."""
        plan = self._plan
        self._let_go(run)
        if order is None:
            if run.order.day <= plan.state.day and not run.status.finished:
                self._dropped.append(run.order.id)
            plan.delete(run)
            return
        run.status.file_seen = False
        plan.reorder(run, order)
        self.place(run)

    def _let_go(self, run: Run) -> None:
        self._grants.release(run)
        self._pools.discount(run)
        self._shipper.share(run.order)
        if run.custody.mine:
            self._owner.disown(run)
        _clear_intent(run)

    # Agents that are gone, new or restored.

    def runs_of(self, workstation: str) -> list[Run]:
        return self._plan.graph.runs_at({workstation})

    def bury(self, workstation: str) -> None:
        """Take back the runs of a workstation that was declared dead."""
        runs = [run for run in self.runs_of(workstation) if not run.custody.mine]
        self._take_back(runs, f"{workstation} was declared dead", hold_all=True)

    def reconcile(self, name: str, inventory: Inventory, *, believe: bool) -> None:
        """Agree with an agent on its runs. `believe` lets it tell the master of orders too."""
        plan = self._plan
        theirs = {copy.order.id: copy for copy in inventory.runs if copy.order.workstation == name}
        for run_id, copy in theirs.items():
            if run_id not in plan.runs:
                self._alert_unheard(copy, Status())
        for run_id, copy in theirs.items() if inventory.trusted else ():
            if believe or (run_id not in plan.runs and is_watched(copy.order)):
                self._believe(copy)
        doubtful = []
        for run in self.runs_of(name):
            known = theirs.get(run.order.id)
            if run.custody.mine:
                self.place(run)
            elif known and inventory.trusted:
                self._resume(run, known)
            else:
                if known and _is_news(known.status, run.status):
                    self._take_known(run, known)
                    if known.status.state == "running":  # its agent will find the process
                        self._resume(run, known)
                        continue
                doubtful.append(run)
        self._take_back(doubtful, f"the store of {name} or of the master was replaced")
        for run_id in theirs:
            if not self.held_by(name, run_id):
                self._recalls.setdefault(name, []).append(run_id)
        self._shipper.copy_overseen(name)

    def _take_known(self, run: Run, known: Copy) -> None:
        self._alert_unheard(known, run.status)
        self._take_offer(run, known.order.version)
        self._plan.take_status(run, known.status)

    def _alert_unheard(self, copy: Copy, heard: Status) -> None:
        """The alert of a bad end was lost with the link, or with the master's store."""
        status = copy.status
        if status.state not in ("failed", "skipped") or status.reason == "branch":
            return
        if _ending(status) == _ending(heard):
            return
        if status.note == words.MISSED:
            self._owner.count_missed(copy.order.day)
        else:
            about = {"run": copy.order.id, "day": copy.order.day, "reason": status.reason}
            message = words.failure(status.reason, status)
            self._plan.emit(f"run.{status.state}", message=message, **about)

    def doubt_kept(self, through: str) -> None:
        """Hold the runs up to a day that the master keeps, but may once have given to an agent."""
        kept = (run for run in self._plan.runs.values() if run.custody.mine)
        self._take_back([run for run in kept if run.order.day <= through], _RESTORED)

    def _believe(self, copy: Copy) -> None:
        run = self._plan.runs.get(copy.order.id)
        if run is None:
            self._plan.add(Run(copy.order, copy.status, Custody()))
            return
        other = run.order.workstation
        if other != copy.order.workstation and not run.custody.mine:
            if run.status.begun:
                return
            self._recalls.setdefault(other, []).append(run.order.id)
        self._let_go(run)
        self._plan.reorder(run, copy.order)

    def _resume(self, run: Run, known: Copy) -> None:
        """The agent has the run. Only what was in the link is lost."""
        intended = _intended(run)
        self._take_known(run, known)
        self._plan.touched[run.order.id] = run
        _clear_intent(run)
        self._shipper.hand_over(run)
        self.revise(run, intended)

    def _take_back(self, runs: list[Run], why: str, *, hold_all: bool = False) -> None:
        """Nobody can say what became of these, so none goes on without an operator."""
        plan, held = self._plan, []
        self._helm.presume_obeyed(runs)
        for run in runs:
            order, status, intended = run.order, run.status, _intended(run)
            status.revision += _OVERRULE
            status.ask, status.firm, status.stopping = 0, False, None
            plan.touch(run)
            is_due = hold_all or (order.at or 0) <= plan.now
            if status.state == "running":
                status.ended = plan.now
                tracker.fail(plan, run, "lost", why)
            elif status.state == "waiting" and order.day <= plan.state.day and is_due:
                plan.move(run, "held", note=f"it may have run already: {why}")
                plan.emit_about(run, "run.held", message=status.note)
                held.append(order.id)
            if not status.finished and carried_through(run) < plan.state.day:
                status.entered = plan.state.day  # so that an operator has time to see it
            self._replace(run, order if status.begun else intended)
        if held:
            message = f"held {words.some(held)}, which may have run already: {why}"
            plan.emit("runs.held", runs=len(held), message=f"{message}; check, then release")


def _is_news(restored: Status, heard: Status) -> bool:
    """Whether an old copy of an agent's store knows more than the master has heard.

    Revisions cannot say: the copy counts on from the backup until it learns that it is old.
    """
    if restored.attempts != heard.attempts:
        return restored.attempts > heard.attempts
    if heard.finished or restored.reason in ("window", "expired"):  # it only saw the time pass
        return False
    return restored.revision >= heard.revision


def _ending(status: Status) -> tuple[str | None, int, bool]:
    return status.reason, status.attempts, status.note == words.MISSED


def _intended(run: Run) -> Order | None:
    custody = run.custody
    if custody.recalled:
        return custody.successor
    return custody.offered[-1] if custody.offered else run.order


def _clear_intent(run: Run) -> None:
    run.custody.offered, run.custody.recalled, run.custody.successor = (), False, None


def is_same(one: Order | None, other: Order | None) -> bool:
    """But for the version."""
    if one is None or other is None:
        return one is other
    return replace(one, version=other.version) == other
