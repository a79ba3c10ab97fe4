"""A transfer request is a run, so it is owned, steered, retried and reported like any other.

A transfer job's run is its own request. Those from people and watches are runs of the stream
`transfer.<action>`, a name that no defined stream can have.
"""

from ..schema.definitions import Action, Job, Transfer
from ..schema.runs import REQUESTS, AttemptEnd, Manual, Order, Run, RunId
from . import tracker, words
from .plan import Plan

WATCHED = "w"  # begins the name of a request that an agent made; the master's are numbers
_CARRY_DAYS = 30
_BY_HAND = Manual()


def request_order(
    name: str, day: str, transfer: Transfer, owner: str, version: int, priority: int = 50
) -> Order:
    stream = REQUESTS + transfer.action
    return Order(
        id=str(RunId(stream, name, day)),
        stream=stream,
        job=name,
        day=day,
        version=version,
        workstation=owner,
        spec=Job(transfer=transfer, priority=priority, overlap=True, carry_days=_CARRY_DAYS),
        manual=_BY_HAND,
    )


def is_watched(order: Order) -> bool:
    """Whether it is just what a watch could have made, and so may be taken from an agent."""
    transfer = order.spec.transfer
    return (
        transfer is not None
        and order.job.startswith(WATCHED)
        and order == request_order(order.job, order.day, transfer, order.workstation, order.version)
    )


def token(site: str, run_id: str) -> str:
    """Names a request's partial files, so that any later attempt finds them."""
    return f"{site} {run_id}"


def own_action(plan: Plan, name: str) -> Action | None:
    action = plan.setup.actions.get(name) if plan.setup else None
    return action if action and action.workstations[0] == plan.me else None


def give_up(plan: Plan, run: Run) -> None:
    tracker.fail(plan, run, "start", words.ACTION_GONE)


def stir_orphans(plan: Plan) -> None:
    """Have a look at the requests whose action is this agent's no more."""
    for run in plan.runs.values():
        if (transfer := run.order.spec.transfer) and not own_action(plan, transfer.action):
            plan.stir(run)


def mover_lost(run: Run, now: float, why: str) -> AttemptEnd:
    return AttemptEnd(run.order.id, run.status.attempts, now, 1, note=why, passing="mover")


class Queues:
    """Gives each ready request its place in its action's queue, and keeps the countdown."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._busy: dict[str, set[str]] = {}  # queued or active, by action
        self._opens: dict[str, float] = {}
        self._last_place = 0.0

    def lets_go(self, run: Run, name: str, action: Action) -> bool:
        plan, status = self._plan, run.status
        busy = self._busy.setdefault(name, set())
        if status.queued is None:
            if not busy:
                self._opens[name] = plan.now + action.countdown
            status.queued = self._last_place = max(plan.now, self._last_place + 1e-6)
            opens = self._opens.get(name, 0.0)
            status.starts_at = opens if opens > plan.now else None
            plan.touch(run)
        elif status.starts_at:
            self._opens[name] = max(status.starts_at, self._opens.get(name, 0.0))
        busy.add(run.order.id)
        return status.starts_at is None or plan.passed(run, status.starts_at)

    def enter(self, run: Run) -> None:
        if transfer := run.order.spec.transfer:
            self._busy.setdefault(transfer.action, set()).add(run.order.id)

    def leave(self, run: Run) -> None:
        if transfer := run.order.spec.transfer:
            self._busy.get(transfer.action, set()).discard(run.order.id)
