"""Answers the console's requests."""

from collections.abc import Callable
from functools import lru_cache

from ..plan.ordering import Planner
from ..schema import console as c
from ..schema.definitions import Definitions
from ..schema.errors import RefusedError
from ..schema.runs import Run
from ..store.reading import Reader
from . import console_plans, console_run, console_site
from .console_board import Selection, board
from .console_graph import MOST_DRAWN, Picture
from .console_walks import Walk, Wiring
from .facts import StoredFacts
from .run_views import RunViews

_VERSIONS_KEPT = 4


class ConsoleViews:
    def __init__(
        self,
        store: Reader,
        runs: RunViews,
        planner: Callable[[StoredFacts], Planner | None],
        definitions: Callable[[int], Definitions | None],
        *,
        master: bool,
    ) -> None:
        self._store, self._runs, self._planner, self._master = store, runs, planner, master
        self._definitions = definitions
        self._wiring = lru_cache(_VERSIONS_KEPT)(self._read_wiring)

    def answer(self, facts: StoredFacts, request: object) -> object:
        """None for what only the master knows."""
        store = self._store
        match request:
            case c.GetHeadline():
                return console_site.headline(store, facts)
            case c.GetBoard():
                return board(store, facts, request)
            case c.GetRun():
                return console_run.detail(store, facts, self._runs.one(facts, request.run))
            case c.GetEffect():
                found = self._targets(facts, request)
                fit, unfit = self._runs.sift(facts, found, request.verb, request.downstream)
                return console_run.effect(facts, fit, unfit, self._walk(facts, 2 * c.PAGE_ROWS))
            case c.GetGraph():
                return self._picture(facts, request, for_timeline=False).graph()
            case c.GetTimeline():
                return self._picture(facts, request, for_timeline=True).timeline()
            case c.GetQueues():
                return console_site.queues(store, facts, request)
            case c.GetResources():
                return console_site.resources(facts, request, master=self._master)
            case c.GetWorkstations():
                return console_site.workstations(facts)
            case c.GetForecast() if self._master:
                return console_plans.forecast(facts, self._planner(facts), request)
            case c.GetStreams() if self._master:
                return console_plans.streams(facts, self._definitions(facts.setup.version), request)
            case c.GetDifferences() if self._master:
                return console_plans.differences(self._definitions, request)
        return None

    def _targets(self, facts: StoredFacts, request: c.GetEffect) -> list[Run]:
        if request.runs:
            return [self._runs.one(facts, name) for name in dict.fromkeys(request.runs.split(","))]
        selection = Selection(self._store, facts, request)
        if selection.total > c.MOST_AT_ONCE:
            raise RefusedError(
                f"{selection.total:,} runs match, and the most at once is {c.MOST_AT_ONCE:,}; "
                f"narrow the filter, or use `daybreak {request.verb} PATTERN`"
            )
        return selection.take(0, c.MOST_AT_ONCE)

    def _picture(self, facts: StoredFacts, scope: c.Scope, *, for_timeline: bool) -> Picture:
        picture = Picture(self._store, facts, self._walk(facts, MOST_DRAWN))
        centre = self._runs.one(facts, scope.around) if scope.around else None
        picture.gather(scope, centre, for_timeline=for_timeline)
        return picture

    def _walk(self, facts: StoredFacts, most: int) -> Walk:
        return Walk(self._store, facts, self._wiring, most)

    def _read_wiring(self, version: int) -> Wiring | None:
        definitions = self._definitions(version)
        return Wiring(definitions) if definitions else None
