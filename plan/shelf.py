"""The master's graph, which keeps a big plan's idle instances in the store alone.

Most of the master's runs are copies that it only needs when news of them comes. An instance of
those is shelved whole, and taken down again as soon as one of its runs is asked for. So the
engine sees no difference, as long as it scans through the methods and not through the dicts.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable
from itertools import chain, islice
from typing import Any, NamedTuple

from ..schema.memory import Ledger, Shelved
from ..schema.runs import Order, Predecessor, Run, RunId, group_of
from .graph import Graph, Verdict

_RUNS_IN_A_TURN = 3000


class Room(NamedTuple):
    """When an instance is shelved."""

    coming: int = 20_000  # of a coming day: once there are more runs than this in memory
    current: int = 300_000  # of today or before
    idle_seconds: float = 1.0


class _Runs(dict[str, Run]):
    take_down: Callable[[str], bool]

    def __missing__(self, run_id: str) -> Run:
        if self.take_down(run_id):
            return self[run_id]
        raise KeyError(run_id)

    def __contains__(self, run_id: Any) -> bool:
        return self.get(run_id) is not None

    def get(self, run_id: str, _: Any = None, /) -> Any:
        return dict.get(self, run_id) or (
            dict.get(self, run_id) if self.take_down(run_id) else None
        )


class ShelvingGraph(Graph):
    room = Room()

    def __init__(
        self, through: str, shelf: Ledger[Shelved], read: Callable[[str], list[Run]]
    ) -> None:
        """`read` gives the stored runs of an instance."""
        super().__init__(through)
        self.runs = runs = _Runs()
        runs.take_down = self._take_down
        self._shelf, self._read = shelf, read
        self._shelved: dict[str, dict[str, None]] = {}  # by day
        self._highest: dict[str, dict[str, int]] = {}  # shelved instance, by day and stream
        self._watchers: dict[str, Counter[str]] = {}  # workstations of shelved waiters, by target
        self._unread: set[str] = set()  # runs whose counts may lack a shelved target's outcome
        self._leaving: dict[str, None] = {}
        # When each instance last changed: those of today or before, and those of coming days.
        self._used: tuple[OrderedDict[str, float], ...] = (OrderedDict(), OrderedDict())
        self._now, self._today = 0.0, ""
        for name, entry in shelf.items():
            self._enter(name, entry)

    # Shelving.

    def shelve_some(self, now: float, today: str, is_needed: Callable[[Run], bool]) -> None:
        """Call between turns, when the store has all that is in memory."""
        self._today = today
        for name in list(islice(self._leaving, _RUNS_IN_A_TURN)):
            self._strike(name)
        left = _RUNS_IN_A_TURN
        while left > 0 and (idle := self._next_idle()):
            self._unuse(idle)
            members = list(super().members(idle))
            left -= len(members) + 1
            if members and not any(map(is_needed, members)) and not self._may_turn(members):
                self._shelve(idle, members)
        self._now = now  # last, so that what a long turn has just used does not look idle

    @property
    def has_work(self) -> bool:
        return bool(self._leaving or self._next_idle())

    def clean(self, today: str) -> None:
        """Begin to forget the instances that have left the plan, unless a run waits for one."""
        past = (name for day, names in self._shelved.items() if day < today for name in names)
        left = [name for name in past if self._shelf[name].last_day < today]
        for entry in map(self._shelf.__getitem__, left):
            self._unwatch(entry)
            entry.awaits = entry.workstations = ()
        awaited = set(map(group_of, self.targets())) if left else ()
        self._leaving = dict.fromkeys(name for name in left if name not in awaited)

    def _next_idle(self) -> str | None:
        room = self.room
        for used, most in ((self._used[1], room.coming), (self._used[0], room.current)):
            if used and len(self.runs) > most:
                name, since = next(iter(used.items()))
                if abs(self._now - since) >= room.idle_seconds:  # the clock may go back
                    return name
        return None

    def _may_turn(self, members: list[Run]) -> bool:
        """Whether the verdict on an instance may change by its day becoming whole, or not."""
        is_whole = members[0].order.day <= min(self._today, self._through)
        return not is_whole and all(run.status.finished or run.status.was_ok for run in members)

    def _shelve(self, name: str, members: list[Run]) -> None:
        stream, suffix = name.split("*")
        awaits = {
            (each.target, run.order.workstation)
            for run in members
            for each in run.order.predecessors
            if not (each.target.endswith(suffix) and each.target.startswith(stream))
        }
        workstations = tuple(sorted({run.order.workstation for run in members}))
        last_day = max(run.status.last_day for run in members)
        entry = Shelved(len(members), last_day, workstations, tuple(sorted(awaits)))
        for run in members:
            self._drop(run.order)  # unannounced, so that its waiters' counts stay true
            self.stirred.pop(run.order.id, None)
        self._shelf.put(name, entry)
        self._enter(name, entry)

    def _take_down(self, target: str) -> bool:
        if not self._shelf or (name := group_of(target)) not in self._shelf:
            return False
        self._strike(name)
        for run in self._read(name):
            super().add(run)
        self._use(name, RunId.parse(name).day)
        return True

    def _enter(self, name: str, entry: Shelved) -> None:
        stream, _, day, instance = RunId.parse(name)
        self._shelved.setdefault(day, {})[name] = None
        highest = self._highest.setdefault(day, {})
        highest[stream] = max(instance, highest.get(stream, 0))
        for target, workstation in entry.awaits:
            self._watchers.setdefault(target, Counter())[workstation] += 1

    def _strike(self, name: str) -> None:
        day = RunId.parse(name).day
        self._unwatch(self._shelf[name])
        self._shelf.drop(name)
        self._leaving.pop(name, None)
        del self._shelved[day][name]
        if not self._shelved[day]:
            del self._shelved[day], self._highest[day]

    def _unwatch(self, entry: Shelved) -> None:
        for target, workstation in entry.awaits:
            counts = self._watchers[target]
            counts[workstation] -= 1
            if not counts[workstation]:
                del counts[workstation]
            if not counts:
                del self._watchers[target]

    def _use(self, name: str, day: str) -> None:
        is_coming = day > self._today
        self._used[not is_coming].pop(name, None)
        used = self._used[is_coming]
        used[name] = self._now
        used.move_to_end(name)

    def _unuse(self, name: str) -> None:
        for used in self._used:
            used.pop(name, None)

    # What a graph does, with the shelf counted in.

    def add(self, run: Run) -> None:
        self._take_down(name := run.order.group)
        super().add(run)
        self._use(name, run.order.day)

    def remove(self, run: Run) -> None:
        super().remove(run)
        if (name := run.order.group) not in self._groups:
            self._unuse(name)

    def reorder(self, run: Run, order: Order) -> None:
        super().reorder(run, order)
        self._use(order.group, order.day)

    def update(self, run: Run) -> None:
        super().update(run)
        self._use(run.order.group, run.order.day)

    def verdict(self, order: Order) -> Verdict:
        if order.id in self._unread:
            self._unread.remove(order.id)
            for each in order.predecessors:
                self._take_down(each.target)
        return super().verdict(order)

    def verdict_on(self, predecessor: Predecessor) -> Verdict:
        self._take_down(predecessor.target)
        return super().verdict_on(predecessor)

    def last_instance(self, stream: str, day: str) -> int:
        return max(super().last_instance(stream, day), self._highest.get(day, {}).get(stream, 0))

    def watchers(self, target: str) -> Iterable[str]:
        in_memory = super().watchers(target)
        shelved = self._watchers.get(target)
        return dict.fromkeys(chain(in_memory, shelved)) if shelved else in_memory

    def is_awaited(self, target: str, is_spent: Callable[[Run], bool]) -> bool:
        return target in self._watchers or super().is_awaited(target, is_spent)

    def targets(self) -> Iterable[str]:
        return chain(super().targets(), self._watchers)

    def dates(self) -> Collection[str]:
        return self.days.keys() | self._shelved.keys()

    def count(self, day: str) -> int:
        shelved = (self._shelf[name].runs for name in self._shelved.get(day, ()))
        return super().count(day) + sum(shelved)

    def runs_on(self, day: str) -> list[Run]:
        for name in list(self._shelved.get(day, ())):
            self._take_down(name)
        return super().runs_on(day)

    def runs_at(self, workstations: Collection[str]) -> list[Run]:
        for name, entry in list(self._shelf.items()):
            if any(each in workstations for each in entry.workstations):
                self._take_down(name)
        return super().runs_at(workstations)

    def take_down_unless(
        self, day: str, streams: Collection[str] | None, stays: Callable[[list[Run]], bool]
    ) -> None:
        """Look at a day's shelved instances one by one, without holding them all."""
        for name in list(self._shelved.get(day, ())):
            is_meant = streams is None or name.partition("/")[0] in streams
            if is_meant and not stays(self._read(name)):
                self._take_down(name)

    def _link(self, order: Order) -> None:
        super()._link(order)
        if self._shelf and any(group_of(it.target) in self._shelf for it in order.predecessors):
            self._unread.add(order.id)

    def _unlink(self, order: Order) -> None:
        super()._unlink(order)
        self._unread.discard(order.id)
