"""Gathers what each workstation must be told in a turn into one slice."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from ..schema.definitions import Job
from ..schema.messages import Copy, Report, Setup, Slice
from ..schema.runs import Order, Run, RunId
from .graph import is_group
from .plan import Plan

_NOTHING = Job()


@dataclass(slots=True)
class _Part:
    own: dict[str, None] = field(default_factory=dict)
    staged: dict[str, None] = field(default_factory=dict)
    revised: list[Order] = field(default_factory=list)
    copies: dict[str, None] = field(default_factory=dict)
    needs: dict[str, None] = field(default_factory=dict)  # targets that its runs wait for
    members: dict[str, list[str]] = field(default_factory=dict)
    watchers: dict[str, set[str]] = field(default_factory=dict)
    through: str | None = None
    whole: bool = False


class Shipper:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._parts: dict[str, _Part] = {}
        self._overseers: dict[str, list[str]] = {}
        # Who has asked for a whole instance while a day is staged, and so hears of each new member.
        self._subscribed: set[tuple[str, str]] = set()

    def configure(self, setup: Setup) -> None:
        """Follow a new tree. New overseers get the runs that they now oversee."""
        self._subscribed.clear()
        before = self._overseers
        self._overseers = {name: setup.tree.overseers(name) for name in setup.tree.workstations}
        gained = {
            name: new
            for name, overseers in self._overseers.items()
            if name in before and (new := set(overseers) - set(before[name]))
        }
        for run in self._plan.graph.runs_at(gained) if gained else ():
            for overseer in gained[run.order.workstation]:
                self.copy(run.order.id, overseer)

    def hand_over(self, run: Run, *, staged: bool = False) -> None:
        order, part = run.order, self._part(run.order.workstation)
        (part.staged if staged else part.own)[order.id] = None
        self.supply(order, staged=staged)
        self.share(order)

    def reconnect(self, order: Order) -> None:
        """A run is back in the plan at its owner's word.

        It is not handed over: by now its owner may have finished and dropped it.
        """
        self.supply(order)
        self.share(order)
        self._list_watchers(order, self._part(order.workstation))

    def revise(self, order: Order) -> None:
        self._part(order.workstation).revised.append(order)
        self.supply(order)

    def supply(self, order: Order, *, staged: bool = False) -> None:
        """See that a run's workstation hears of its predecessors."""
        for each in order.predecessors:
            if staged and is_group(each.target) and order.day > self._plan.state.day:
                if (each.target, order.workstation) in self._subscribed:
                    continue
                self._subscribed.add((each.target, order.workstation))
            self._part(order.workstation).needs[each.target] = None

    def share(self, order: Order) -> None:
        """A run is new, changed or gone: tell all that keep a copy."""
        for name in self._audience(order):
            if name != order.workstation:
                self.copy(order.id, name)

    def copy(self, run_id: str, workstation: str) -> None:
        self._part(workstation).copies[run_id] = None

    def copy_overseen(self, overseer: str) -> None:
        overseen = {name for name, overseers in self._overseers.items() if overseer in overseers}
        for run in self._plan.graph.runs_at(overseen) if overseen else ():
            self.copy(run.order.id, overseer)

    def complete(self, workstation: str, through: str) -> None:
        self._subscribed.clear()
        self._part(workstation).through = through

    def start_afresh(self, workstation: str) -> None:
        self._part(workstation).whole = True

    def relays(self) -> dict[str, Report]:
        """Outcomes go straight between agents too; this copy covers new and broken routes."""
        reports: dict[str, Report] = {}
        for run_id, run in self._plan.touched.items():
            # A run of an earlier day may be back at its workstation as a mere copy.
            echo = run.order.day < self._plan.state.day or run.custody.mine
            for name in self._audience(run.order):
                if echo or name != run.order.workstation:
                    reports.setdefault(name, Report({})).statuses[run_id] = run.status
        return reports

    def slices(self) -> dict[str, Slice]:
        for name, part in list(self._parts.items()):
            for target in part.needs:
                self._connect(target, name)
        parts, self._parts = self._parts, {}
        return {name: self._pack(name, part) for name, part in parts.items() if name}

    def _part(self, workstation: str) -> _Part:
        return self._parts.get(workstation) or self._parts.setdefault(workstation, _Part())

    def _audience(self, order: Order) -> list[str]:
        graph = self._plan.graph
        overseers = self._overseers.get(order.workstation, ())
        return [*graph.watchers(order.id), *graph.watchers(order.group), *overseers]

    def _connect(self, target: str, workstation: str) -> None:
        members = self._plan.graph.members(target)
        if is_group(target) and RunId.parse(target).day >= self._plan.state.day:
            # It may have a copy from when it last followed them, of a run that has gone since.
            self._part(workstation).members[target] = [run.order.id for run in members]
        for run in members:
            owner = run.order.workstation
            if owner != workstation or run.order.day < self._plan.state.day:
                self.copy(run.order.id, workstation)
            if owner != workstation and not self._plan.has_left(run):
                self._part(owner).watchers.setdefault(target, set()).add(workstation)

    def _pack(self, name: str, part: _Part) -> Slice:
        runs = self._plan.runs
        packed = Slice(revised=part.revised, through=part.through, whole=part.whole)
        for ids, copies in ((part.own, packed.own), (part.staged, packed.staged)):
            for run in filter(None, map(runs.get, ids)):
                if run.order.workstation == name and not run.custody.mine:
                    copies.append(Copy(run.order, run.status))
                    self._list_watchers(run.order, part)
        for run_id in part.copies:
            if (found := runs.get(run_id)) is None:
                packed.gone.append(run_id)
            else:
                oversees = name in self._overseers.get(found.order.workstation, ())
                order = found.order if oversees else _outline(found.order)
                packed.copies.append(Copy(order, found.status))
        packed.members = part.members
        packed.watchers = {target: sorted(names) for target, names in part.watchers.items()}
        return packed

    def _list_watchers(self, order: Order, part: _Part) -> None:
        for target in (order.id, order.group):
            for name in self._plan.graph.watchers(target):
                if name != order.workstation:
                    part.watchers.setdefault(target, set()).add(name)


def _outline(order: Order) -> Order:
    """An order without its command and values, which are no business of a mere successor."""
    return replace(order, spec=_NOTHING, vars=None, manual=None, after=(), after_any=())
