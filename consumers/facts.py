"""The state of the site as one request sees it. Make it inside a transaction."""

import time
from functools import cache, cached_property

from ..host.home import Home
from ..host.status import read_site_view
from ..plan.times import SiteClock
from ..schema.access import Access
from ..schema.errors import UnreachableError
from ..schema.memory import ONLY, NodeState, Posted
from ..schema.runs import Run
from ..schema.views import WorkstationView, timestamp
from ..store.browsing import Browser, unfinished
from ..store.reading import Reader, among

_FEW, _READ_AHEAD = 8, 2000


class StoredFacts:
    def __init__(self, home: Home, store: Reader, access: Access, *, master: bool) -> None:
        self.access = access
        self.visible = among(access.patterns("viewer"))
        self.home, self._store, self._master = home, store, master
        memory = store.memory("setup", "state")
        if ONLY not in memory.setup:
            raise UnreachableError("this workstation is still starting; try again")
        self.now = time.time()
        self.setup = memory.setup[ONLY]
        self.state = memory.state.get(ONLY) or NodeState()
        self.today = self.state.day
        self.clock = SiteClock(self.setup.site.timezone or "UTC", self.setup.site.new_day)
        self._members: dict[str, list[Run]] = {}
        self._awaited: list[str] = []  # by runs that are known, so likely to be asked for
        self._is_set = cache(Browser(store).has_condition)

    def time(self, instant: float) -> str:
        return timestamp(instant, self.clock.zone)

    def know(self, found: list[Run]) -> None:
        self._members |= {run.order.id: [run] for run in found}
        self._expect(found)

    def members(self, target: str) -> list[Run]:
        if target not in self._members:
            self._read_ahead()
        if target not in self._members:
            self._members[target] = self._store.members(target)
            self._expect(self._members[target])
        return self._members[target]

    def _expect(self, found: list[Run]) -> None:
        for run in found:
            if len(predecessors := run.order.predecessors) > _FEW:
                self._awaited += (each.target for each in predecessors)

    def _read_ahead(self) -> None:
        """A query for each of a wide fan's runs would take ten times as long."""
        awaited, self._awaited = self._awaited[:_READ_AHEAD], self._awaited[_READ_AHEAD:]
        if len(unknown := {it for it in awaited if it not in self._members}) > _FEW:
            self.know(self._store.runs_by_id(unknown))

    def running(self) -> list[Run]:
        return self._running

    def is_set(self, condition: str) -> bool | None:
        if not self._master:
            return None
        name, _, day = condition.partition("@")
        if day == "any":
            return self._is_set(f"{name}@", f"{name}@~")
        return self._is_set(condition, condition)

    def standing(self, workstation: str) -> str:
        view = self._workstations.get(workstation)
        return view.state if view else "new" if self._master else "active"

    def silent_since(self, workstation: str) -> str | None:
        view = self._workstations.get(workstation)
        is_own = not self._master and workstation == self.home.identity().workstation
        if view is None or view.link == "up" or is_own:
            return None
        return view.last_heard or ""

    def disk_is_full(self, workstation: str) -> bool:
        view = self._workstations.get(workstation)
        return view is not None and view.disk_full

    @cached_property
    def conditions(self) -> dict[str, Posted]:
        return self._store.memory("conditions").conditions

    @cached_property
    def _running(self) -> list[Run]:
        return self._store.runs(unfinished("running"))

    @cached_property
    def _workstations(self) -> dict[str, WorkstationView]:
        view = read_site_view(self.home)
        return {each.name: each for each in view.workstations} if view else {}
