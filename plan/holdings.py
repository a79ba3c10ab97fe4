"""The resources that an instance of a stream holds, from its first start until nothing is left.

They are taken all at once, and no job needs them, so two instances cannot deadlock.
"""

from ..schema.runs import Run
from .arbiter import Arbiter, rank
from .plan import Plan


class Holdings:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._held = plan, plan.state.holdings
        self._arbiter = Arbiter()
        self._askers: dict[str, dict[str, Run]] = {}  # by instance
        self._unfinished: dict[str, str] = {}  # one of each instance, which saves a search
        for group, claims in self._held.items():
            self._arbiter.take(group, claims)

    def resize(self, capacities: dict[str, int]) -> None:
        self._arbiter.resize(capacities)

    def admits(self, run: Run) -> bool:
        """Whether a run that is otherwise ready may go on. If not, its instance queues."""
        group, claims = run.order.group, run.order.held
        if not claims or group in self._held:
            return True
        if run.status.state == "running":  # begun before the master's store went back
            self._arbiter.release(group)
            self._arbiter.take(group, claims)
            self._hold(group, claims)
            return True
        if not self._arbiter.waits(group):
            self._arbiter.request(group, claims, rank(run))
        self._askers.setdefault(group, {})[run.order.id] = run
        return False

    def withdraw(self, run: Run) -> None:
        if self._askers and (askers := self._askers.get(group := run.order.group)):
            askers.pop(run.order.id, None)
            if not askers:
                del self._askers[group]
                self._arbiter.release(group)

    def settle(self) -> None:
        for group in [group for group in self._held if not self._goes_on(group)]:
            del self._held[group]
            self._arbiter.release(group)
            self._plan.save_state()
        for ticket in self._arbiter.grants():
            self._hold(ticket.key, ticket.claims)

    def _hold(self, group: str, claims: dict[str, int]) -> None:
        self._held[group] = claims
        self._plan.save_state()
        for run in self._askers.pop(group, {}).values():
            self._plan.stir(run)

    def _goes_on(self, group: str) -> bool:
        known = self._plan.runs.get(self._unfinished.pop(group, ""))
        if not known or known.status.finished:
            members = reversed([*self._plan.graph.members(group)])
            known = next((run for run in members if not run.status.finished), None)
        if known:
            self._unfinished[group] = known.order.id
        return known is not None
