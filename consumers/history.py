"""Runs that have left the master's memory, brought back from its store when they matter again."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from ..plan.master import MasterEngine
from ..plan.times import add_days
from ..schema.runs import Order, Predecessor, Run, RunId
from ..store.reading import Reader


class History:
    def __init__(self, engine: MasterEngine, store: Reader) -> None:
        self._engine, self._plan, self._store = engine, engine.plan, store

    def recall(self, run_ids: Iterable[str]) -> None:
        """These runs, with the runs that they wait for."""
        plan, absent, found = self._plan, [], []
        for run_id in run_ids:
            if (run := plan.runs.get(run_id)) is None:
                absent.append(run_id)
            elif plan.has_left(run):  # it is kept for a successor, but its own predecessors are not
                found.append(run)
        if absent or found:
            self._load(stored := self._store.runs_by_id(absent))
            self.recall_awaited(run.order for run in (*found, *stored))

    def recall_awaited(self, orders: Iterable[Order]) -> None:
        self.recall_targets(dict.fromkeys(it.target for o in orders for it in o.predecessors))

    def recall_targets(self, targets: Iterable[str]) -> None:
        plan, run_ids = self._plan, []
        for target in list(targets):
            if (name := RunId.parse(target)).day < plan.state.day and target not in plan.runs:
                if name.job == "*":
                    self._load(self._store.members(target))
                else:
                    run_ids.append(target)
        self._load(self._store.runs_by_id(run_ids))

    def last_instance(self, stream: str, job: str | None, day: str) -> int:
        """The highest of a job on a day, or of its stream; 0 if there is none."""
        plan = self._plan
        past = day < plan.state.day
        last = plan.graph.last_instance(stream, day)
        if past:
            last = max(last, self._store.last_instance(stream, day))
        while job and last:
            run_id = str(RunId(stream, job, day, last))
            if run_id in plan.runs or (past and self._store.run(run_id)):
                break
            last -= 1
        return last

    def ground(self, orders: list[Order], by_hand: Callable[[str], bool]) -> list[Order]:
        """Orders that wait only for runs that exist or are still to come.

        A job has no runs from before it was first applied, whatever its calendar says.
        """
        graph, today = self._plan.graph, self._plan.state.day
        targets = {each.target for order in orders for each in order.predecessors}
        if targets:
            if any(order.day < today for order in orders):  # part of an instance may have left
                self.recall_targets(targets)
            targets -= {order.id for order in orders}
            targets -= {order.group for order in orders} if targets else set()
        self.recall_targets(targets)
        absent = (RunId.parse(target) for target in targets if not graph.members(target))
        stand_ins = {
            str(name): self._stand_in(name)
            for name in absent
            if name.day <= today and not by_hand(name.stream)
        }
        if not stand_ins:
            return orders
        self.recall_targets(filter(None, stand_ins.values()))
        return [_with_stand_ins(order, stand_ins) for order in orders]

    def _stand_in(self, name: RunId) -> str | None:
        earlier = self._store.newest(name.stream, name.job, through=add_days(name.day, -1))
        return str(earlier) if earlier else None

    def _load(self, runs: list[Run]) -> None:
        deleted = self._plan.effects.deleted  # the store has yet to hear of that
        self._engine.load(run for run in runs if run.order.id not in deleted)


def _with_stand_ins(order: Order, stand_ins: dict[str, str | None]) -> Order:
    def is_absent(each: Predecessor) -> bool:
        if each.target not in stand_ins:
            return False
        name = RunId.parse(each.target)  # a job of its own instance may yet be ordered by hand
        return (name.stream, name.day) != (order.stream, order.day)

    if not any(map(is_absent, order.predecessors)):
        return order
    clauses, never = [], order.never
    for clause in (*((each,) for each in order.after), *order.after_any):
        kept = [each for each in clause if not is_absent(each)]
        absent = [each for each in clause if is_absent(each) and each.state != "failed"]
        earlier = [(stand_ins[each.target], each.state) for each in absent]
        if not kept and earlier and not all(target for target, _ in earlier):
            continue  # met
        kept = kept or [Predecessor(target, state) for target, state in earlier if target]
        never |= not kept
        clauses.append(tuple(dict.fromkeys(kept)))
    after = tuple(dict.fromkeys(clause[0] for clause in clauses if len(clause) == 1))
    after_any = tuple(clause for clause in clauses if len(clause) > 1)
    return replace(order, after=after, after_any=after_any, never=never)
