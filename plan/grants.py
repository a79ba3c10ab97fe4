"""The master's grants of what is shared.

What a run holds follows from its status alone, so it is freed once however the run ends, and a
silent agent's runs keep theirs.
"""

from ..schema.messages import Grant
from ..schema.runs import Run
from .arbiter import Arbiter, rank
from .conditions import Conditions
from .holdings import Holdings
from .plan import Plan


def holds_grant(run: Run) -> bool:
    status = run.status
    return status.state == "running" or 0 < status.ask == run.custody.granted


class Grants:
    def __init__(self, plan: Plan, conditions: Conditions) -> None:
        self._plan = plan
        self._conditions = conditions
        self._arbiter = Arbiter()
        self._holdings = Holdings(plan)
        self._asks: dict[str, int] = {}  # the ask that each queued or holding run is known by

    def resize(self, capacities: dict[str, int]) -> None:
        self._arbiter.resize(capacities)
        self._holdings.resize(capacities)

    def review(self, run: Run) -> None:
        order, status = run.order, run.status
        if not status.ask:
            self.release(run)
            return
        met = status.state == "running" or self._conditions.met(run)
        if not met:
            self._holdings.withdraw(run)
        met = met and self._holdings.admits(run)
        held = holds_grant(run)
        if self._asks.get(order.id) != status.ask or not (met or held):
            self._free(run)
        if held and not self._arbiter.holds(order.id):
            self._free(run)
            self._arbiter.take(order.id, order.shared or {})
            self._asks[order.id] = status.ask
        elif met and order.id not in self._asks:
            self._arbiter.request(order.id, order.shared or {}, rank(run))
            self._asks[order.id] = status.ask
        if not met and (held or status.firm):
            self._plan.send(order.workstation, Grant(order.id, status.ask, granted=False))

    def release(self, run: Run) -> None:
        self._holdings.withdraw(run)
        self._free(run)

    def _free(self, run: Run) -> None:
        if self._asks.pop(run.order.id, None):
            self._arbiter.release(run.order.id)

    def grant(self) -> None:
        self._holdings.settle()
        for ticket in self._arbiter.grants():
            run = self._plan.runs[ticket.key]
            run.custody.granted = run.status.ask
            self._plan.save(run)
            self._plan.send(run.order.workstation, Grant(run.order.id, run.status.ask))
