"""The runs of a day that is not staged yet, listed like stored ones."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice

from ..plan.ordering import Planner
from ..schema.patterns import Pattern
from ..schema.runs import Custody, Order, Run, Status
from ..store.listing import Mark
from .facts import StoredFacts


class Foreseen:
    def __init__(
        self,
        planner: Planner,
        facts: StoredFacts,
        pattern: Pattern,
        state: str | None,
        workstations: set[str] | None,
    ) -> None:
        self._planner, self._pattern, self._workstations = planner, pattern, workstations
        self._streams = sorted(
            name
            for name in (planner.definitions.streams if state in (None, "waiting") else ())
            if fnmatchcase(name, pattern.stream) and facts.access.may("viewer", name)
        )

    def page(self, after: Mark, limit: int) -> tuple[list[Run], Mark | None]:
        found = list(islice(self._orders(after), limit + 1))
        runs = [Run(order, Status(), Custody()) for _, order in found[:limit]]
        return runs, found[limit - 1][0] if len(found) > limit else None

    def count(self, after: Mark, most: int) -> int:
        return sum(1 for _ in islice(self._orders(after), most))

    def _orders(self, after: Mark) -> Iterator[tuple[Mark, Order]]:
        day, within = self._pattern.day or "", self._workstations
        for stream in (name for name in self._streams if name >= after.stream):
            for number, order in enumerate(self._planner.each_scheduled(day, streams=[stream])):
                mark, is_there = (
                    Mark(day, stream, number),
                    within is None or order.workstation in within,
                )
                if mark > after and is_there and self._pattern.matches(order):
                    yield mark, order
