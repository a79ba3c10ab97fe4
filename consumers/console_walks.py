"""Finding the runs before and after a run, across streams and through conditions."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from ..plan.graph import is_group
from ..schema.console import Edge
from ..schema.definitions import Definitions
from ..schema.runs import Order, Run, RunId
from ..store.browsing import Browser
from ..store.reading import Reader
from ..store.tables import runs
from .facts import StoredFacts

_MOST_CANDIDATES = 400


class Wiring:
    """Which jobs name which, in one version of the definitions. Runs only know their way back."""

    def __init__(self, definitions: Definitions) -> None:
        self.followers: dict[str, list[str]] = {}  # by `stream/job`, `stream/*` or condition
        self.setters: dict[str, list[str]] = {}
        for stream, definition in definitions.streams.items():
            for job, spec in definition.jobs.items():
                name = f"{stream}/{job}"
                for after in (*spec.after, *spec.after_any):
                    self.followers.setdefault(after.job, []).append(name)
                for condition in (*spec.wait_for, *spec.wait_for_any):
                    self.followers.setdefault(condition.name, []).append(name)
                for condition in spec.sets:
                    self.setters.setdefault(condition.name, []).append(name)


class Walk:
    """Gathers runs that the caller may see, until there are `most`."""

    def __init__(
        self, store: Reader, facts: StoredFacts, wiring: Callable[[int], Wiring | None], most: int
    ) -> None:
        self._store, self._browser, self._facts = store, Browser(store), facts
        self._wiring, self._most = wiring, most
        self._looked_up: dict[tuple[str, str], list[Run]] = {}
        self._groups: set[str] = set()
        self.found: dict[str, Run] = {}
        self.cut = False

    def add(self, candidates: Iterable[Run]) -> list[Run]:
        """Returns those that are new."""
        new = []
        for run in candidates:
            order = run.order
            if order.id not in self.found and self._facts.access.may("viewer", order.stream):
                if len(self.found) >= self._most:
                    self.cut = True
                    break
                self.found[order.id] = run
                new.append(run)
        return new

    def spread(self, start: list[Run], *, back: int = 0, forth: int = 0) -> None:
        """So many steps each way, the nearest first."""
        earlier = later = start
        for step in range(max(back, forth)):
            if self.cut or not (earlier or later):
                return
            earlier = self.add(self._before(earlier)) if step < back else []
            later = self.add(it for run in later for it in self._after(run)) if step < forth else []

    def edges(self) -> Iterator[Edge]:
        """Into each run that was found. A source may be missing, or a whole stream."""
        setters: dict[str, list[str]] = {}
        for run in self.found.values():
            for key in _keys_met_by(run.order):
                setters.setdefault(key, []).append(run.order.id)
        for run in self.found.values():
            order, required = run.order, set(run.order.after)
            for each in order.predecessors:
                label = "" if each.state == "ok" else each.state
                yield Edge(each.target, order.id, label, each not in required)
            for key in (*order.wait_for, *order.wait_for_any):
                for source in setters.get(key, ()):
                    yield Edge(source, order.id, key.partition("@")[0], key not in order.wait_for)

    def _before(self, later: list[Run]) -> Iterator[Run]:
        targets = dict.fromkeys(each.target for run in later for each in run.order.predecessors)
        unknown = (it for it in targets if it not in self.found and not is_group(it))
        yield from self._store.runs_by_id(islice(unknown, self._most + 1))
        for target in filter(is_group, targets):
            yield from self._members(target)
        for order in (run.order for run in later):
            for key in (*order.wait_for, *order.wait_for_any):
                name, _, day = key.partition("@")
                wiring, since = self._wiring(order.version), min(day, order.day)
                for job in wiring.setters.get(name, ())[:_MOST_CANDIDATES] if wiring else ():
                    yield from (it for it in self._of(job, since) if key in _keys_met_by(it.order))

    def _after(self, run: Run) -> Iterator[Run]:
        order = run.order
        names, keys = {order.id, order.group}, _keys_met_by(order)
        for each in self._candidates(order):
            later = each.order
            if any(it.target in names for it in later.predecessors) or not keys.isdisjoint(
                (*later.wait_for, *later.wait_for_any)
            ):
                yield each

    def _candidates(self, order: Order) -> Iterator[Run]:
        if not (wiring := self._wiring(order.version)):  # a manager keeps no definitions
            yield from self._members(order.group, again=True)
            return
        conditions = (key.partition("@")[0] for key in order.sets)
        left, seen = [order.name, f"{order.stream}/*", *conditions], set[str]()
        while left:
            for name in wiring.followers.get(left.pop(), ()):
                if len(seen) >= _MOST_CANDIDATES:
                    self.cut = True
                    return
                if name not in seen:
                    seen.add(name)
                    yield from (found := self._of(name, order.day))
                    if all(it.order.day != order.day for it in found):
                        left.append(name)  # it is not due, so its followers take its place

    def _members(self, group: str, *, again: bool = False) -> list[Run]:
        if group in self._groups and not again:
            return []
        self._groups.add(group)
        if (group, "") not in self._looked_up:
            stream, _, day, instance = RunId.parse(group)
            where = (runs.c.day == day, runs.c.stream == stream, runs.c.instance == instance)
            self._looked_up[group, ""] = self._browser.newest(*where, limit=_MOST_CANDIDATES)[::-1]
        return self._looked_up[group, ""]

    def _of(self, job: str, since: str) -> list[Run]:
        if (job, since) not in self._looked_up:
            through = max(since, self._facts.today)
            self._looked_up[job, since] = self._browser.of_job(
                job, since, through, _MOST_CANDIDATES
            )
        return self._looked_up[job, since]


def _keys_met_by(order: Order) -> set[str]:
    return {*order.sets, *(f"{key.partition('@')[0]}@any" for key in order.sets)}
