"""Predicts that a `late.end` will be missed, from the durations of earlier runs.

Working back from each deadline gives every run before it a latest end, and so a timer. Nothing is
estimated again until one of those passes.
"""

from collections.abc import Iterable, Iterator
from statistics import median

from ..schema.runs import Run
from ..schema.views import timestamp
from . import tracker, words
from .graph import Verdict, is_group
from .plan import Plan

PREDICTED = "predicted"
_DURATIONS_KEPT = 9

type Estimate = tuple[float, str]  # an end, and the run that decides it


class Deadlines:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._timed: dict[str, None] = {}  # unfinished runs that have `late`
        self._fresh: list[str] = []  # deadlines not yet worked back from
        self._latest: dict[str, tuple[float, str]] = {}  # a run's latest end, and for whose sake

    def learn(self, run: Run) -> None:
        """Record an ok attempt's duration."""
        status, durations = run.status, self._plan.memory.durations
        if status.started and status.ended and not run.order.is_request:
            seconds = round(status.ended - tracker.elapses(run, 0), 3)
            known = durations.get(run.order.name, [])
            durations.put(run.order.name, [*known[1 - _DURATIONS_KEPT :], seconds])

    def reset(self) -> None:
        """Call when the graph or the day has changed."""
        self._timed = {each: None for each in self._timed if each in self._plan.runs}
        self._latest.clear()
        self._fresh = list(self._timed)

    def follows(self, run: Run) -> bool:
        """Whether it has a deadline, or comes before one."""
        is_timed = run.order.spec.late and run.status.state not in ("ok", "skipped")
        return bool(is_timed) or run.order.id in self._latest

    def stir(self, workstation: str) -> None:
        for run_id in self._timed:
            if (run := self._plan.runs.get(run_id)) and run.order.workstation == workstation:
                self._plan.stir(run)

    def review(self, run: Run, *, silent: bool) -> None:
        order = run.order
        if order.spec.late:
            if run.status.state in ("ok", "skipped"):
                self._timed.pop(order.id, None)
            elif order.id not in self._timed:
                self._timed[order.id] = None
                self._fresh.append(order.id)
            if order.day <= self._plan.state.day and not run.custody.mine:
                self._alert_for_agent(run, silent)
        if (latest := self._latest.get(order.id)) and self._is_open(run):
            latest_end, target = latest
            running = run.status.state == "running"
            must_start = latest_end if running else latest_end - self._usual(run)
            if self._end_if_ready(run) > latest_end or self._plan.passed(run, must_start + 0.001):
                self._predict(target)

    def work_back(self) -> None:
        if not self._fresh:
            return
        plan, fresh, self._fresh = self._plan, self._fresh, []
        targets = [run for each in fresh if (run := plan.runs.get(each)) and self._is_watched(run)]
        for run in targets:
            self._tighten(run.order.id, run.order.late_end or 0, run.order.id)
        for name in reversed(self._ancestry(run.order.id for run in targets)):
            latest_end, target = self._latest[name]
            if found := plan.runs.get(name):
                plan.stir(found)
                latest_end -= self._usual(found)
            for earlier in self._before(name):
                self._tighten(earlier, latest_end, target)

    def _alert_for_agent(self, run: Run, silent: bool) -> None:
        for kind, message in tracker.lateness(self._plan, run):
            if silent and kind not in run.custody.alerted:
                text = f"{message}, as far as is known: {run.order.workstation} is silent"
                self._alert(run, kind, text)

    def _alert(self, run: Run, kind: str, message: str, cause: str | None = None) -> None:
        run.custody.alerted += (kind,)
        self._plan.save(run)
        details = {"cause": cause} if cause else {}
        self._plan.emit_about(run, "run.late", late=kind, message=message, **details)

    def _is_open(self, run: Run) -> bool:
        return run.status.state not in ("ok", "skipped") and not run.status.was_ok

    def _is_watched(self, run: Run) -> bool:
        plan = self._plan
        return (
            run.order.day <= plan.state.day
            and plan.now < (run.order.late_end or 0)
            and plan.state.doubt_since is None
            and self._is_open(run)
            and PREDICTED not in run.custody.alerted
        )

    def _tighten(self, name: str, latest_end: float, target: str) -> None:
        if name not in self._latest or latest_end < self._latest[name][0]:
            self._latest[name] = (latest_end, target)

    def _before(self, name: str) -> list[str]:
        if is_group(name):
            return [member.order.id for member in self._plan.graph.members(name)]
        run = self._plan.runs.get(name)
        if run is None or self._plan.has_left(run):
            return []
        return [each.target for each in run.order.predecessors if each.state != "failed"]

    def _ancestry(self, names: Iterable[str]) -> list[str]:
        """These and all before them, predecessors first."""
        ordered: list[str] = []
        seen: set[str] = set()
        stack = [(name, False) for name in names]
        while stack:
            name, expanded = stack.pop()
            if expanded:
                ordered.append(name)
            elif name not in seen:
                seen.add(name)
                stack.append((name, True))
                stack += [(earlier, False) for earlier in self._before(name)]
        return ordered

    def _usual(self, run: Run) -> float:
        known = self._plan.memory.durations.get(run.order.name)
        return median(known) if known else 0.0

    def _end_if_ready(self, run: Run) -> float:
        status, now = run.status, self._plan.now
        if status.state == "running":
            return max(now, tracker.elapses(run, self._usual(run)))
        return max(now, status.due or run.order.at or now) + self._usual(run)

    def _predict(self, target: str) -> None:
        plan = self._plan
        late = plan.runs.get(target)
        if late and self._is_watched(late):
            end, cause = self._critical_path(target)
            if end <= (late.order.late_end or 0):
                return
            zone, over = plan.clock.zone, max(1, round(end - (late.order.late_end or 0)))
            message = (
                f"is predicted to end at {timestamp(end, zone)}, {words.duration(over)} late, "
                f"because {cause} is {plan.runs[cause].status.state}"
            )
            self._alert(late, PREDICTED, message, cause)
        self.reset()  # this deadline may have hidden a looser one

    def _critical_path(self, target: str) -> Estimate:
        """A run's estimated end, and the first unfinished run on the chain that decides it."""
        ends: dict[str, Estimate] = {}
        for name in self._ancestry([target]):
            run = self._plan.runs.get(name)
            if run is None:
                if members := [ends[each] for each in self._before(name) if each in ends]:
                    ends[name] = max(members)
            elif self._is_open(run):
                ends[name] = (self._end_if_ready(run), name)
                before = max(self._awaited_ends(run, ends), default=None)
                if before and run.status.state != "running":
                    ends[name] = max(
                        (before[0] + self._usual(run), before[1]), ends[name], key=_end
                    )
        return ends[target]

    def _awaited_ends(self, run: Run, ends: dict[str, Estimate]) -> Iterator[Estimate]:
        """For each requirement that is not met, its soonest alternative."""
        graph = self._plan.graph
        for clause in (*((each,) for each in run.order.after), *run.order.after_any):
            verdicts = {each: graph.verdict_on(each) for each in clause}
            left = [each for each in clause if verdicts[each] != Verdict.DEAD]
            if left and all(
                verdicts[each] == Verdict.WAIT and each.state != "failed" and each.target in ends
                for each in left
            ):
                yield min(ends[each.target] for each in left)


def _end(estimate: Estimate) -> float:
    return estimate[0]
