"""The runs that a node holds, and who waits for whom.

A target is a run, or a stream's whole instance. Counters make an outcome cost as much as the
number of runs that name it, whatever else those runs wait for.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from enum import IntEnum

from ..schema.definitions import Outcome
from ..schema.runs import Order, Predecessor, Run, Status


class Verdict(IntEnum):
    WAIT = 0
    MET = 1
    DEAD = 2  # the outcome did not happen


type Verdicts = dict[Outcome, Verdict]

_PENDING, _OK, _BAD, _BRANCH = range(4)
_WANTS: dict[Outcome, tuple[Outcome]] = {"ok": ("ok",), "failed": ("failed",), "ended": ("ended",)}


def _kind(status: Status) -> int:
    if status.state == "ok" or status.was_ok:
        return _OK
    if status.state in ("failed", "skipped"):
        return _BRANCH if status.reason == "branch" else _BAD
    return _PENDING


def _judge(tally: Sequence[int]) -> Verdicts:
    pending, ok, bad, branch = tally
    if branch and not (pending or ok or bad):
        return {"ok": Verdict.DEAD, "failed": Verdict.DEAD, "ended": Verdict.DEAD}
    ended = Verdict.MET if (ok or bad) and not pending else Verdict.WAIT
    if bad:
        return {"ok": Verdict.WAIT, "failed": Verdict.MET, "ended": ended}
    return {"ok": ended, "failed": Verdict.DEAD if ended else Verdict.WAIT, "ended": ended}


_OF_RUN = [_judge([int(kind == each) for each in range(4)]) for kind in range(4)]


def verdict(want: Outcome, members: Iterable[Run]) -> Verdict:
    tally = [0, 0, 0, 0]
    for member in members:
        tally[_kind(member.status)] += 1
    return _judge(tally)[want]


def is_group(target: str) -> bool:
    return "/*@" in target


class _Group:
    __slots__ = ("day", "members", "tally")

    def __init__(self, day: str) -> None:
        self.day = day
        self.members: dict[str, Run] = {}
        self.tally = [0, 0, 0, 0]


class _Target:
    __slots__ = ("verdicts", "waiters", "workstations")

    def __init__(self, verdicts: Verdicts, workstation: str) -> None:
        self.verdicts = verdicts
        self.waiters: dict[str, tuple[Outcome, ...]] = {}  # what each wants of it in `after`
        # How many waiters each has. Most targets have all on one, and a dict is 200 bytes.
        self.workstations: dict[str, int] | str = workstation

    def join(self, order: Order) -> None:
        if self.workstations != order.workstation:
            if isinstance(self.workstations, str):
                self.workstations = {self.workstations: len(self.waiters)}
            self.workstations[order.workstation] = self.workstations.get(order.workstation, 0) + 1
        self.waiters[order.id] = ()

    def leave(self, order: Order) -> None:
        del self.waiters[order.id]
        if not isinstance(self.workstations, str):
            self.workstations[order.workstation] -= 1
            if not self.workstations[order.workstation]:
                del self.workstations[order.workstation]


class Graph:
    def __init__(self, through: str) -> None:
        self._through = through  # a later day may have arrived only in part
        self.runs: dict[str, Run] = {}
        self.days: dict[str, dict[str, Run]] = {}
        self.stirred: dict[str, None] = {}  # runs that need another look, in order
        self._instances: dict[str, dict[str, int]] = {}  # the highest, by day and stream
        self._groups: dict[str, _Group] = {}
        self._targets: dict[str, _Target] = {}
        self._kinds: dict[str, int] = {}  # of the runs that are not pending
        self._counts: dict[str, list[int]] = {}  # a run's `after`, by verdict

    def add(self, run: Run) -> None:
        order = run.order
        self.runs[order.id] = run
        group = self._groups.get(name := order.group)
        if group is None:
            self.days.setdefault(order.day, {})
            group = self._groups[name] = _Group(order.day)
            highest = self._instances.setdefault(order.day, {})
            highest[order.stream] = max(order.instance, highest.get(order.stream, 0))
        group.members[order.id] = self.days[order.day][order.id] = run
        if kind := _kind(run.status):
            self._kinds[order.id] = kind
        group.tally[kind] += 1
        if kind or name in self._targets:  # an absent run counts as pending already
            self._announce(order.id, name)
        if order.after or order.after_any:
            self._link(order)

    def remove(self, run: Run) -> None:
        self._drop(run.order)
        self._announce(run.order.id, run.order.group)

    def _drop(self, order: Order) -> None:
        self._unlink(order)
        del self.runs[order.id], self.days[order.day][order.id]
        if not self.days[order.day]:
            del self.days[order.day], self._instances[order.day]
        group = self._groups[name := order.group]
        del group.members[order.id]
        group.tally[self._kinds.pop(order.id, _PENDING)] -= 1
        if not group.members:
            del self._groups[name]

    def reorder(self, run: Run, order: Order) -> None:
        self._unlink(run.order)
        run.order = order
        self._link(order)

    def update(self, run: Run) -> None:
        """Call after a run's status changed."""
        order = run.order
        old, new = self._kinds.get(order.id, _PENDING), _kind(run.status)
        if old != new:
            self._kinds[order.id] = new
            tally = self._groups[name := order.group].tally
            tally[old] -= 1
            tally[new] += 1
            self._announce(order.id, name)

    def hold_whole(self, through: str) -> None:
        first, last = sorted((self._through, through))
        self._through = through
        for name, group in self._groups.items() if first != last else ():
            if first < group.day <= last:
                self._announce(name)

    def verdict(self, order: Order) -> Verdict:
        """On all of a run's predecessors together."""
        if order.never:
            return Verdict.DEAD
        counts = self._counts.get(order.id)
        if counts is None:
            return Verdict.MET
        if counts[Verdict.DEAD]:
            return Verdict.DEAD
        result = Verdict.WAIT if counts[Verdict.WAIT] else Verdict.MET
        for alternatives in order.after_any:
            found = {self._targets[each.target].verdicts[each.state] for each in alternatives}
            if found == {Verdict.DEAD}:
                return Verdict.DEAD
            if Verdict.MET not in found:
                result = Verdict.WAIT
        return result

    def verdict_on(self, predecessor: Predecessor) -> Verdict:
        return self._verdicts(predecessor.target)[predecessor.state]

    def members(self, target: str) -> Iterable[Run]:
        if run := self.runs.get(target):
            return (run,)
        return self._groups[target].members.values() if target in self._groups else ()

    def last_instance(self, stream: str, day: str) -> int:
        return self._instances.get(day, {}).get(stream, 0)

    def dates(self) -> Collection[str]:
        """The days that have runs."""
        return self.days.keys()

    def count(self, day: str) -> int:
        return len(self.days.get(day, ()))

    def runs_on(self, day: str) -> list[Run]:
        return list(self.days.get(day, {}).values())

    def runs_at(self, workstations: Collection[str]) -> list[Run]:
        return [run for run in self.runs.values() if run.order.workstation in workstations]

    def is_awaited(self, target: str, is_spent: Callable[[Run], bool]) -> bool:
        waiters = self._targets[target].waiters if target in self._targets else ()
        return not all(is_spent(self.runs[each]) for each in waiters)

    def watchers(self, target: str) -> Iterable[str]:
        """The workstations whose runs wait for a target."""
        found = self._targets[target].workstations if target in self._targets else ()
        return (found,) if isinstance(found, str) else found

    def targets(self) -> Iterable[str]:
        return self._targets

    def _verdicts(self, target: str) -> Verdicts:
        if group := self._groups.get(target):
            pending, *others = group.tally
            return _judge((pending + (group.day > self._through), *others))
        return _OF_RUN[self._kinds.get(target, _PENDING)]

    def _announce(self, *names: str) -> None:
        for name in names:
            target = self._targets.get(name)
            if target is None or (new := self._verdicts(name)) == target.verdicts:
                continue
            old, target.verdicts = target.verdicts, new
            for waiter, wants in target.waiters.items():
                counts = self._counts[waiter]
                for want in wants:
                    counts[old[want]] -= 1
                    counts[new[want]] += 1
                self.stirred[waiter] = None

    def _link(self, order: Order) -> None:
        self._counts[order.id] = counts = [0, 0, 0]
        for alternatives in order.after_any:
            for each in alternatives:
                self._join(order, each)
        for each in order.after:
            target = self._join(order, each)
            target.waiters[order.id] += _WANTS[each.state]
            counts[target.verdicts[each.state]] += 1

    def _join(self, order: Order, predecessor: Predecessor) -> _Target:
        name = predecessor.target
        target = self._targets.get(name)
        if target is None:
            target = self._targets[name] = _Target(self._verdicts(name), order.workstation)
        if order.id not in target.waiters:
            target.join(order)
        return target

    def _unlink(self, order: Order) -> None:
        self._counts.pop(order.id, None)
        for name in {each.target for each in order.predecessors}:
            target = self._targets[name]
            target.leave(order)
            if not target.waiters:
                del self._targets[name]
