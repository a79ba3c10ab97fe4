"""The day board: counts by state, and one page of runs with the trouble first."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import and_

from ..plan import words
from ..plan.times import check_day
from ..plan.why import Explainer
from ..schema.console import PAGE_ROWS, Board, Filter, GetBoard, Row
from ..schema.runs import Run
from ..store.browsing import IS_JOB, STATES, Browser, Term, named
from ..store.reading import Reader
from ..store.tables import runs
from .facts import StoredFacts
from .run_views import run_view, workstations_in

STREAMS_OFFERED = 200
_ORDER = ("failed", "late", "held", "running", "waiting", "skipped", "ok")
_EXPLAINING_SECONDS = 0.04


class _Section(NamedTuple):
    where: Term
    size: int
    is_late: bool = False


class Selection:
    """The runs that pass a filter, in the board's order."""

    def __init__(self, store: Reader, facts: StoredFacts, request: Filter) -> None:
        self._browser = browser = Browser(store)
        if request.day:
            check_day(request.day)
        day = request.day.isoformat() if request.day else None
        wanted = and_(*_terms(browser, facts, request))
        late = browser.late_of_day(day, facts.today) & wanted
        every = browser.of_day(day, facts.today) & wanted
        counts, lates = browser.counts(every), browser.late_states(late)
        self.counts: dict[str, int] = {state: counts[state] for state in STATES}
        self.counts["late"] = lates.total()

        def section(name: str, *, alone: bool) -> _Section:
            if name == "late" and alone:
                return _Section(late, lates.total(), True)
            if name == "late":  # a run is listed once
                others = runs.c.state.concat("") != "failed"
                return _Section(late & others, lates.total() - lates["failed"], True)
            where = every & (runs.c.state == name)
            if alone or name == "failed" or not lates[name]:
                return _Section(where, counts[name])
            return _Section(where & runs.c.late.is_(None), counts[name] - lates[name])

        names = (request.state,) if request.state else _ORDER
        self._sections = [section(name, alone=len(names) == 1) for name in names]
        self.total = sum(each.size for each in self._sections)

    def take(self, offset: int, limit: int) -> list[Run]:
        found: list[Run] = []
        for where, size, is_late in self._sections:
            if offset < size and len(found) < limit:
                read = self._browser.late_page if is_late else self._browser.page
                found += read(where, offset=offset, limit=min(limit - len(found), size - offset))
            offset = max(0, offset - size)
        return found


def board(store: Reader, facts: StoredFacts, request: GetBoard) -> Board:
    selection = Selection(store, facts, request)
    page = min(request.page, max(1, -(-selection.total // PAGE_ROWS)))
    found = selection.take((page - 1) * PAGE_ROWS, PAGE_ROWS)
    reasons = _Reasons(store, facts, found)
    rows = [Row(run_view(facts, run), run.is_late, reasons.of(run)) for run in found]
    day = request.day.isoformat() if request.day else facts.today
    streams = Browser(store).streams(day, facts.visible, STREAMS_OFFERED)
    return Board(day, selection.counts, selection.total, page, rows, streams)


def _terms(browser: Browser, facts: StoredFacts, request: Filter) -> Iterator[Term]:
    yield facts.visible & IS_JOB
    yield from map(browser.id_holds, request.search.split())
    if request.stream:
        yield from named(runs.c.stream, request.stream)
    if request.domain:
        yield runs.c.workstation.in_(workstations_in(facts, request.domain))
    if request.workstation:
        yield runs.c.workstation == request.workstation


class _TooFarError(Exception):
    pass


class _Reasons:
    """One line for each row: down to the root cause while there is time, then only a step."""

    def __init__(self, store: Reader, facts: StoredFacts, found: list[Run]) -> None:
        self._facts = facts
        self._deadline = time.thread_time() + _EXPLAINING_SECONDS
        self._explainer = Explainer(self)  # type: ignore[arg-type]
        waiting = (run for run in found if run.status.state == "waiting")
        targets = {it.target for run in waiting for it in run.order.predecessors[:PAGE_ROWS]}
        near = [*found, *store.runs_by_id(targets)]
        self._passed = {run.order.id for run in near if run.status.state == "ok"}
        facts.know(near)

    def __getattr__(self, name: str) -> object:
        return getattr(self._facts, name)

    def members(self, target: str) -> list[Run]:
        if time.thread_time() > self._deadline:
            raise _TooFarError
        return self._facts.members(target)

    def of(self, run: Run) -> str:
        if run.status.state in ("ok", "running"):
            return run.status.note or "" if run.status.state == "ok" else ""
        awaited = [it.target for it in run.order.predecessors if it.target not in self._passed]
        try:
            if not awaited:  # nothing to walk, so there is always time
                return Explainer(self._facts).explain(run).summary
            if run.status.state != "waiting" or time.thread_time() < self._deadline:
                return self._explainer.explain(run).summary
        except _TooFarError:
            pass
        return f"comes after {words.some(awaited)}"
