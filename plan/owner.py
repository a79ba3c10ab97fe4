"""What a node does for the runs that it owns, up to the point where they are ready."""

from collections.abc import Iterable
from typing import Protocol

from ..schema.runs import Order, Run, Stop
from . import tracker, words
from .graph import Verdict
from .plan import Plan, carried_through
from .times import add_days

# A start planned for the very end of its window must survive the timer's own delay.
_WINDOW_GRACE = 1.0
_PREDECESSORS = "its predecessors"


class Dispatcher(Protocol):
    """Takes ready runs further: an agent's selector, or the master's pools."""

    def offer(self, run: Run) -> None: ...

    def withdraw(self, run: Run) -> None: ...


class Owner:
    def __init__(self, plan: Plan, dispatcher: Dispatcher) -> None:
        self._plan = plan
        self._dispatcher = dispatcher
        self._missed: dict[str, int] = {}  # runs by day, for the one alert

    def adopt(self, run: Run) -> None:
        run.custody.mine = True
        self._plan.save(run)
        self._plan.stir(run)
        if run.order.day < self._plan.state.day:  # it may have been on its way for days
            self._expire(run)

    def adopt_staged(self, run: Run) -> None:
        """Adopt a run ordered with its whole day, which may be over already."""
        if run.order.day < self._plan.state.day:
            self._miss(run)
        self.adopt(run)

    def disown(self, run: Run) -> None:
        self._dispatcher.withdraw(run)
        run.custody.mine = False
        self._plan.save(run)

    def revise(self, run: Run, order: Order) -> None:
        self._dispatcher.withdraw(run)
        if order.spec.wait_for_file != run.order.spec.wait_for_file:
            run.status.file_seen = False
        if order.spec.transfer != run.order.spec.transfer:
            run.status.source_seen, run.status.queued = False, None
        self._plan.reorder(run, order)
        if order.day < self._plan.state.day:  # its carry_days may be fewer now
            self._expire(run)

    def look_at(self, run: Run) -> None:
        """Stir a run that no dispatcher has, unless only a predecessor's outcome can move it.

        Most of a day's runs are such, and jobs wait while the others are reviewed.
        """
        plan, order, status = self._plan, run.order, run.status
        is_timed = order.at or order.until or order.repeats_end or order.spec.late
        is_new = status.state == "waiting" and not (status.attempts or status.ask)
        if is_new and not is_timed and plan.graph.verdict(order) == Verdict.WAIT:
            plan.waiting_for(run, _PREDECESSORS)
        else:
            plan.stir(run)

    def review(self, run: Run) -> None:
        """Take a run as far as it can go now. Looking twice is harmless."""
        plan, order, status = self._plan, run.order, run.status
        if status.state not in ("waiting", "running"):
            self._dispatcher.withdraw(run)
        if order.day > plan.state.day or plan.has_left(run):
            return
        if order.spec.late:
            self._raise_late(run)
        if status.state == "waiting":
            self._advance(run)
        elif status.state == "running":
            timeout = order.spec.timeout
            if timeout and not status.stopping and plan.passed(run, tracker.elapses(run, timeout)):
                self.stop(run, "timeout")
        elif status.state == "held":
            plan.waiting_for(run, "a hold")
            if status.attempts and order.repeats_end and self._window_closed(run):
                tracker.close_window(plan, run)
        elif status.reason == "branch" and plan.graph.verdict(order) != Verdict.DEAD:
            status.since = plan.now
            plan.move(run, "waiting")
            plan.emit_about(run, "run.waiting", message="its branch is open again")

    def stop(self, run: Run, why: Stop) -> None:
        run.status.stopping = why
        self._plan.touch(run)
        self._plan.effects.stops.append(run)
        self._plan.emit_about(run, "run.stopping", reason=why)

    def _raise_late(self, run: Run) -> None:
        for kind, message in tracker.lateness(self._plan, run):
            run.status.late += (kind,)
            self._plan.touch(run)
            self._plan.emit_about(run, "run.late", late=kind, message=message)

    def _advance(self, run: Run) -> None:
        plan = self._plan
        verdict = plan.graph.verdict(run.order)
        if verdict == Verdict.DEAD:
            tracker.skip(plan, run, "branch")
            return
        if self._window_closed(run):
            tracker.close_window(plan, run)
            return
        if verdict == Verdict.MET and plan.waits_for(run) == _PREDECESSORS:
            plan.waiting_for(run, "", was=self._last_predecessor(run))
        gate = self._gate(run, verdict)
        if gate is None:
            self._dispatcher.offer(run)
        else:
            plan.waiting_for(run, gate)
            self._dispatcher.withdraw(run)

    def _gate(self, run: Run, verdict: Verdict) -> str | None:
        """What stands before a run, in words. A wait for its next attempt is not worth any."""
        plan, order, status = self._plan, run.order, run.status
        if status.due is not None:
            passed = plan.passed if status.retried else plan.passed_on_wall
            if not passed(run, status.due):
                return ""
        elif order.at and not status.attempts and not plan.passed_on_wall(run, order.at):
            return "its start time"
        if verdict == Verdict.WAIT:
            return _PREDECESSORS
        if order.spec.unconverted:
            return "its conversion"
        if order.spec.confirm and not status.confirmed:
            return "confirmation"
        return None

    def _window_closed(self, run: Run) -> bool:
        plan, order = self._plan, run.order
        status = run.status
        owed = order.catch_up and order.until is None and (status.retried or not status.attempts)
        if status.again or owed:  # each day of a stream that catches up gets one start at least
            return False
        if plan.repeats_are_over(order):
            return True
        end = order.repeats_end or order.until
        return end is not None and plan.passed_on_wall(run, end + _WINDOW_GRACE)

    def _last_predecessor(self, run: Run) -> str:
        targets = [each.target for each in run.order.predecessors]
        ended = {
            target: found.status.ended or 0.0
            for target in targets
            if (found := self._plan.runs.get(target))
        }
        return max(targets, key=lambda each: ended.get(each, self._plan.now), default=_PREDECESSORS)

    # The day.

    def begin_day(self, previous: str) -> None:
        """Carry over, expire, and open the day's runs. Days passed over were missed."""
        plan, today = self._plan, self._plan.state.day
        for day in sorted(day for day in plan.graph.days if day <= today):
            for run in _open(plan.graph.days[day].values(), previous):
                if previous < day < today:
                    self._miss(run)
                if run.status.last_day >= today:
                    if day < today:
                        self._expire(run)
                    self.look_at(run)
                elif run.status.state == "failed":
                    plan.emit_about(run, "run.dropped", message="left the plan, still failed")

    def _expire(self, run: Run) -> None:
        plan, status = self._plan, run.status
        if status.state in ("waiting", "held") and carried_through(run) < plan.state.day:
            if run.order.repeats_end and status.attempts:
                tracker.close_window(plan, run)
            else:
                tracker.skip(plan, run, "expired", "carry_days ran out")
                status.last_day = add_days(plan.state.day, -1)

    def _miss(self, run: Run) -> None:
        plan, order, status = self._plan, run.order, run.status
        if status.finished or status.attempts:
            return
        if order.catch_up or order.manual:
            status.entered = plan.state.day
            plan.touch(run)
        else:
            plan.move(run, "skipped", "expired", words.MISSED)
            status.last_day = order.day
            self.count_missed(order.day)

    def count_missed(self, day: str) -> None:
        self._missed[day] = self._missed.get(day, 0) + 1

    def alert_missed(self) -> None:
        if self._missed:
            count, days = sum(self._missed.values()), sorted(self._missed)
            self._missed.clear()
            message = (
                f"{count} runs of {words.some(days)} were missed in an outage and will not start; "
                f"to run a day's: daybreak rerun '*@{days[0]}'"
            )
            self._plan.emit("runs.missed", runs=count, day=days[0], message=message)

    def shift_clock(self, seconds: float) -> None:
        """Keep durations true across a jump of the wall clock."""
        for run in _open(self._plan.runs.values(), self._plan.state.day):
            status = run.status
            paced = run.order.spec.every is not None and seconds < 0
            if paced and status.beat is not None:
                status.beat += seconds
            if status.state == "running":
                status.clock_shift += seconds
            elif status.due is not None and (status.retried or paced):
                status.due += seconds
            if status.state == "running" or status.due is not None:
                self._plan.touch(run)
            self._plan.stir(run)


def _open(runs: Iterable[Run], day: str) -> list[Run]:
    """The node's own that were in the plan on a day, with something left to do or to alert."""
    return [
        run
        for run in runs
        if run.custody.mine
        and run.status.last_day >= day
        and run.status.state not in ("ok", "skipped")
    ]
