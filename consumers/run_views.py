"""The views of runs: lists, progress, explanations, and what a command would touch."""

import re
import time
from collections import Counter
from collections.abc import Callable, Hashable

from sqlalchemy import true

from ..plan.ordering import Planner
from ..plan.transitions import unfit
from ..plan.why import Explainer
from ..schema import requests as r
from ..schema.envelopes import ReadAttempt
from ..schema.errors import InvalidError, RefusedError
from ..schema.patterns import Pattern
from ..schema.problems import suggest
from ..schema.runs import FOREVER, Run, RunId
from ..schema.views import Explanation, Previewed, Progress, RunPage, RunView
from ..store.browsing import Browser
from ..store.listing import Listing, Mark
from ..store.reading import Reader, matching
from ..store.tables import runs
from .downstream import all_that_follows
from .facts import StoredFacts
from .foreseen import Foreseen
from .staging import check_reach

_FEW_RUNS = 200
_RUNNING_SHOWN = 5
_MOST_ANALYSED = 50_000
_MOST_FOLLOWED = 100  # patterns whose analysis is under way
_ALL = 2**31


class RunViews:
    def __init__(self, store: Reader, planner: Callable[[StoredFacts], Planner | None]) -> None:
        self._store, self._planner = store, planner
        self._next_analysis = 0.0
        self._found_sound: Pattern | None = None  # by the last analysis
        self._analysed: dict[Hashable, Mark] = {}

    def page(self, facts: StoredFacts, request: r.GetRunPage) -> RunPage:
        pattern = Pattern.parse(request.pattern)
        if request.day:
            pattern = pattern._replace(day=request.day.isoformat())
        within = workstations_in(facts, request.domain) if request.domain else None
        listing = self._listing(facts, pattern, request.state, within)
        found, last = listing.page(_mark(request.after), request.limit)
        more = (listing.count(last, r.MOST_COUNTED) if last else 0) if request.count else None
        following = ",".join(map(str, last)) if last else None
        return RunPage([run_view(facts, run) for run in found], following, more)

    def progress(self, facts: StoredFacts, request: r.GetProgress) -> Progress:
        pattern = Pattern.parse(request.pattern)
        listing = Listing(self._store, pattern, facts.today, facts.visible)
        counts = Browser(self._store).counts(where := listing.where)
        if not (counts or self._listing(facts, pattern).page(Mark(), 1)[0]):
            raise RefusedError(f"no run matches {request.pattern}; see `daybreak runs`")
        troubled, problem = [], None
        if bad := [state for state in ("held", "failed", "skipped") if counts[state]]:
            taken = runs.c.reason.is_distinct_from("branch")
            troubled = self._store.runs(where, runs.c.state.in_(bad), taken, limit=1)
        if troubled:
            problem = Explainer(facts).problem(troubled)
        elif counts["waiting"] and self._may_analyse(counts, pattern):
            problem = self._analyse(facts, pattern)
        running = []
        if counts["running"]:
            running = self._store.runs(where, runs.c.state == "running", limit=_RUNNING_SHOWN)
        pending = counts["waiting"] or counts["running"] or not counts
        names = [run.order.id for run in running]
        verdict = "stuck" if problem else "pending" if pending else "ok"
        return Progress(verdict, dict(counts), names, problem)  # type: ignore[arg-type]

    def _may_analyse(self, counts: Counter[str], pattern: Pattern) -> bool:
        """Reading many waiting runs takes time from the work that is waited for."""
        is_due = time.monotonic() >= self._next_analysis
        if counts["waiting"] > _FEW_RUNS:
            return is_due and not counts["running"]
        return is_due or not counts["running"] or pattern != self._found_sound

    def _analyse(self, facts: StoredFacts, pattern: Pattern) -> str | None:
        """Of very many waiting runs, each call takes the next part."""
        began, key = time.monotonic(), (facts.access, pattern)
        listing = Listing(self._store, pattern, facts.today, facts.visible, state="waiting")
        start = self._analysed.pop(key, Mark())
        waiting, last = listing.page(start, _MOST_ANALYSED)
        facts.know(waiting)
        problem = Explainer(facts).problem(waiting)
        if resume := start if problem else last:
            self._analysed = dict([*self._analysed.items(), (key, resume)][-_MOST_FOLLOWED:])
        self._found_sound = None if problem else pattern
        self._next_analysis = began + 20 * (time.monotonic() - began)
        return problem

    def why(self, facts: StoredFacts, request: r.Why) -> Explanation:
        return Explainer(facts).explain(self.one(facts, request.run))

    def attempt(self, facts: StoredFacts, request: r.ReadOutput) -> tuple[str, ReadAttempt]:
        """The workstation that has the output, and what to ask of it."""
        run = self.one(facts, request.run)
        status = run.status
        attempt = request.attempt or status.attempts
        if attempt > status.attempts:
            raise RefusedError(f"{run.order.id} has no attempt {attempt}; it has {status.attempts}")
        ended = (
            attempt < status.attempts or status.state != "running" if attempt else status.finished
        )
        read = ReadAttempt(run=run.order.id, attempt=attempt, offset=request.offset, ended=ended)
        read.tail = request.tail
        return run.order.workstation, read

    def preview(self, facts: StoredFacts, request: r.Preview) -> Previewed:
        state = "failed" if request.failed else None
        found = self._find(facts, Pattern.parse(request.pattern), state)
        fit, left_out = self.sift(facts, found, request.verb, request.downstream)
        return Previewed([run_view(facts, run) for run in fit], left_out)

    def sift(
        self, facts: StoredFacts, found: list[Run], verb: r.Verb, downstream: bool
    ) -> tuple[list[Run], dict[str, str]]:
        """The runs that a command applies to, and why it does not to the others."""
        fit, left_out = [], {}
        undone = self._undone_by(facts, verb, found)
        for run in found:
            if not facts.access.may("operator", run.order.stream):
                left_out[run.order.id] = f"it needs the role operator on stream {run.order.stream}"
            elif run.order.id not in undone and (why := unfit(verb, run.order, run.status)):
                left_out[run.order.id] = why
            else:
                fit.append(run)
        for run in all_that_follows(self._store, fit, facts.today) if downstream and fit else ():
            facts.access.require("operator", run.order.stream)
            if run.status.state == "running":
                raise RefusedError(
                    f"{run.order.id} follows and is running; wait for it, or kill it"
                )
            if run.status.finished and not unfit(verb, run.order, run.status):
                fit.append(run)
        return fit, left_out

    def _undone_by(self, facts: StoredFacts, verb: r.Verb, found: list[Run]) -> set[str]:
        """The runs whose hold or release is still queued, so that their state does not show it."""
        opposite = {"hold": "release", "release": "hold"}.get(verb)
        owners = {run.order.workstation for run in found}
        if not opposite or all(facts.silent_since(it) is None for it in owners):
            return set()
        steerings = self._store.memory("steerings").steerings.values()
        return {run for it in steerings if it.command.verb == opposite for run in it.waiting}

    def one(self, facts: StoredFacts, name: str) -> Run:
        """A run by its id, or a job's newest."""
        pattern = Pattern.parse(name)
        if not pattern.is_job:
            raise InvalidError(f"{name} is not one run; write STREAM/JOB or STREAM/JOB@2027-01-05")
        facts.access.require("viewer", pattern.stream)
        if pattern.day:
            found = self._find(facts, pattern)
        elif newest := self._store.newest(pattern.stream, pattern.job, through=facts.today):
            found = self._store.members(str(newest))
        else:
            coming = self._store.runs(matching(pattern, None), runs.c.day < FOREVER)
            found = sorted(coming, key=lambda run: run.order.day)
        if not found:
            raise RefusedError(f"there is no run {name}; see `daybreak runs`")
        facts.know(found[:1])
        return found[0]

    def _find(self, facts: StoredFacts, pattern: Pattern, state: str | None = None) -> list[Run]:
        if pattern.is_job and pattern.day and facts.access.may("viewer", pattern.stream):
            run_id = RunId(pattern.stream, pattern.job, pattern.day, pattern.instance or 1)
            if run := self._store.run(str(run_id)):
                return [run] if state in (None, run.status.state) else []
        return self._listing(facts, pattern, state).page(Mark(), _ALL)[0]

    def _listing(
        self,
        facts: StoredFacts,
        pattern: Pattern,
        state: str | None = None,
        workstations: set[str] | None = None,
    ) -> Listing | Foreseen:
        day = pattern.day or ""
        is_stored = day <= facts.today or day in self._store.memory("staged").staged
        if not is_stored and (planner := self._planner(facts)):
            check_reach(day, facts.today)
            return Foreseen(planner, facts, pattern, state, workstations)
        there = true() if workstations is None else runs.c.workstation.in_(workstations)
        return Listing(self._store, pattern, facts.today, facts.visible, there, state=state)


def _mark(text: str | None) -> Mark:
    if not text:
        return Mark()
    if not (found := re.fullmatch(r"([\d-]+),([\w.-]+),(\d{1,18})", text, re.ASCII)):
        raise InvalidError("`after` is not valid; give the `next` of the page before")
    return Mark(found[1], found[2], int(found[3]))


def workstations_in(facts: StoredFacts, domain: str) -> set[str]:
    """Those of the domains below it too."""
    tree = facts.setup.tree
    if domain not in tree.domains:
        raise InvalidError(f"there is no domain {domain!r}; {suggest(domain, tree.domains)}")
    return {name for name in tree.workstations if domain in tree.path_of(name)}


def run_view(facts: StoredFacts, run: Run) -> RunView:
    order, status = run.order, run.status
    return RunView(
        order.id,
        order.stream,
        order.job,
        order.day,
        status.state,
        status.reason,
        order.workstation or None,
        status.attempts,
        status.exit_code,
        facts.time(status.started) if status.started else None,
        facts.time(status.ended) if status.ended else None,
        run.priority,
        status.note,
    )
