"""All the runs that follow some runs. Each run knows only what it comes after."""

from sqlalchemy import or_, true

from ..schema.runs import Run
from ..store.browsing import Browser
from ..store.reading import Reader
from ..store.tables import runs

MOST_SEARCHES = 20  # for so many streams' names; reading every run takes about as long


def all_that_follows(store: Reader, first: list[Run], today: str) -> list[Run]:
    successors = _Successors(store, min(run.order.day for run in first), today)
    seen, step, found = {run.order.id for run in first}, first, []
    while step:
        following = {run.order.id: run for run in successors.take(step)}
        step = [run for name, run in following.items() if name not in seen]
        seen.update(following)
        found += step
    return found


class _Successors:
    """Reads only the runs that name a stream that has been reached."""

    def __init__(self, store: Reader, since: str, today: str) -> None:
        self._store, self._days = store, runs.c.day.between(since, today)
        self._searched: set[str] = set()
        self._by_target: dict[str, list[Run]] = {}

    def take(self, earlier: list[Run]) -> list[Run]:
        new = {run.order.stream for run in earlier} - self._searched
        if new and len(self._searched) <= MOST_SEARCHES:
            self._read(new)
        targets = (name for run in earlier for name in (run.order.id, run.order.group))
        return [run for target in targets for run in self._by_target.pop(target, ())]

    def _read(self, streams: set[str]) -> None:
        self._searched |= streams
        naming = (Browser(self._store).holding(runs.c.order_, f"{name}/") for name in streams)
        where = or_(*naming) if len(self._searched) <= MOST_SEARCHES else true()
        for run in self._store.runs(self._days, where):
            for each in run.order.predecessors:
                self._by_target.setdefault(each.target, []).append(run)
