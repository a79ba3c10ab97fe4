"""The selector: takes an agent's ready runs through files, grants and claims, and starts them.

A run that needs the master asks while holding nothing. If its local claims are busy when the grant
comes, it gives the grant back, queues for them, and asks again holding them. A grant is therefore
only ever held while waiting for a slot, and the two arbiters cannot deadlock.
"""

from ..schema.messages import Grant, Setup
from ..schema.runs import SLOT, Order, Run
from ..schema.tree import MASTER
from . import tracker, transfers, words
from .arbiter import Arbiter, local_claims, rank
from .plan import Plan

_CLAIMS = "+"  # ends the key of a ticket for local claims without the slot
_HOLDER_BOOST = 1000  # a run that holds resources gets the next slot, so that they are not idle


def needs_grant(order: Order, setup: Setup) -> bool:
    if order.shared or order.held or order.wait_for or order.wait_for_any:
        return True
    workstation = setup.tree.workstations.get(order.workstation)
    return workstation is not None and workstation.kind == "standard"


class Selector:
    def __init__(self, plan: Plan, boot: str) -> None:
        self._plan = plan
        self._boot = boot
        self._arbiter = Arbiter()
        self._watched: dict[str, str] = {}  # what each run waits for, in words
        self._queues = transfers.Queues(plan)
        self._ready_since: dict[str, float] = {}  # of the runs that wait for their turn

    def resize(self, setup: Setup) -> None:
        workstation = setup.tree.workstations.get(self._plan.me)
        self._arbiter.resize({**setup.capacities, SLOT: workstation.slots if workstation else 0})

    def resume(self, run: Run) -> None:
        """Count what a run holds that was running before this process started."""
        self._arbiter.take(run.order.id, _with_slot(run, local_claims(run)))
        self._queues.enter(run)

    def offer(self, run: Run) -> None:
        plan, order, status = self._plan, run.order, run.status
        assert plan.setup
        transfer = order.spec.transfer
        action = transfer and transfers.own_action(plan, transfer.action)
        if order.spec.wait_for_file and not status.file_seen:
            self._watch(run, f"file {order.spec.wait_for_file}")
        elif transfer and not action:
            transfers.give_up(plan, run)
        elif transfer and transfer.wait and not status.source_seen:
            self._watch(run, f"its source {transfer.path}")
        elif transfer and action and not self._queues.lets_go(run, transfer.action, action):
            plan.waiting_for(run, "the countdown")
        elif plan.state.drained:  # it must not hold what other workstations could use
            plan.waiting_for(run, "its workstation to resume")
            self.withdraw(run)
        elif self._arbiter.waits(order.id) or self._arbiter.waits(order.id + _CLAIMS):
            pass
        elif not needs_grant(order, plan.setup):
            self._request(run, local_claims(run))
        elif not status.ask:
            self._ask(run)
        elif run.custody.granted == status.ask:
            self._use_grant(run)
        elif status.firm and not self._arbiter.holds(order.id + _CLAIMS):
            self._ask(run)  # a restart has freed what it held

    def withdraw(self, run: Run) -> None:
        run_id, status = run.order.id, run.status
        self._arbiter.release(run_id)
        self._arbiter.release(run_id + _CLAIMS)
        self._unwatch(run_id)
        self._ready_since.pop(run_id, None)
        self._queues.leave(run)
        if status.ask and status.state != "running":
            status.ask, status.firm, run.custody.granted = 0, False, 0
            self._plan.touch(run)

    def file_settled(self, run: Run) -> None:
        if run.order.id in self._watched:
            self._unwatch(run.order.id)
            if run.order.spec.wait_for_file and not run.status.file_seen:
                run.status.file_seen = True
            else:
                run.status.source_seen = True
            self._plan.touch(run)
            self._plan.stir(run)

    def granted(self, run: Run, grant: Grant) -> None:
        if run.status.state != "waiting" or run.status.ask != grant.ask:
            return
        if grant.granted:
            run.custody.granted = grant.ask
            self._plan.save(run)
        else:
            self.withdraw(run)
        self._plan.stir(run)

    def select(self) -> bool:
        """Start what can start. Stops early, saying so, if other runs need a look first."""
        for ticket in self._arbiter.grants():
            run = self._plan.runs[ticket.key.removesuffix(_CLAIMS)]
            if ticket.key.endswith(_CLAIMS):
                self._ask(run, firm=True)
                continue
            was = words.claim(ticket.blocker) if ticket.blocker else None
            self._plan.waiting_for(run, None, was=was)
            ready_since = self._ready_since.pop(run.order.id, self._plan.now)
            if not run.order.spec.is_milestone:
                self._start(run, ready_since)
                continue
            # A milestone ends here, and its successors may outrank what is queued.
            run.status.started = run.status.ended = self._plan.now
            tracker.succeed(self._plan, run)
            return True
        return False

    def _watch(self, run: Run, what: str) -> None:
        self._plan.waiting_for(run, what)
        if self._watched.get(run.order.id) != what:
            self._watched[run.order.id] = what
            self._plan.effects.watches[run.order.id] = run

    def _unwatch(self, run_id: str) -> None:
        if self._watched.pop(run_id, None):
            self._plan.effects.watches[run_id] = None

    def _request(self, run: Run, claims: dict[str, int], boost: int = 0) -> None:
        self._plan.waiting_for(run, "its turn")
        self._ready_since.setdefault(run.order.id, self._plan.now)
        self._arbiter.request(run.order.id, _with_slot(run, claims), rank(run, boost))

    def _ask(self, run: Run, *, firm: bool = False) -> None:
        order, plan = run.order, self._plan
        wanted = [f"condition {words.condition(key)}" for key in order.wait_for]
        wanted += [f"condition {words.condition(key)}" for key in order.wait_for_any]
        wanted += [words.claim(claim) for claim in (*(order.held or ()), *(order.shared or ()))]
        plan.waiting_for(run, words.some(wanted) or "the master's grant")
        plan.touch(run)
        run.status.ask, run.status.firm = run.status.revision, firm
        plan.effects.urgent.add(MASTER)

    def _use_grant(self, run: Run) -> None:
        key, claims = run.order.id + _CLAIMS, local_claims(run)
        if self._arbiter.holds(key) or self._arbiter.is_free(claims, rank(run)):
            if not self._arbiter.holds(key):
                self._arbiter.take(key, claims)
            self._request(run, {}, _HOLDER_BOOST if run.order.shared or run.order.local else 0)
        else:
            self.withdraw(run)
            self._plan.effects.urgent.add(MASTER)
            self._arbiter.request(key, claims, rank(run))

    def _start(self, run: Run, ready_since: float) -> None:
        plan, status = self._plan, run.status
        waits = {"queued": round(max(0.0, plan.now - ready_since), 3)}
        if planned := status.due or (not (status.attempts or run.order.manual) and run.order.at):
            waits["delay"] = round(plan.now - planned, 3)
        if run.order.repeats_end and not status.retried:
            tracker.begin_repeat(plan, run)
        status.attempts += 1
        status.started, status.ended, status.exit_code = plan.now, None, None
        status.due, status.clock_shift, status.starts_at, status.moved = None, 0.0, None, None
        if status.late:
            status.late = tuple(kind for kind in status.late if kind != "duration")
        run.custody.boot = self._boot
        plan.move(run, "running")
        if not run.order.is_request:
            plan.emit_about(run, "run.started", attempt=status.attempts, **waits)
        plan.effects.starts.append(run)


def _with_slot(run: Run, claims: dict[str, int]) -> dict[str, int]:
    if run.order.spec.run is not None:
        claims[SLOT] = 1  # last, so that a run queues at a resource rather than at the slots
    return claims
