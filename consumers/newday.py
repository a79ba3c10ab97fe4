"""New Day. Each step is one commit, so after a crash it goes on from where it was."""

from ..plan.master import MasterEngine
from ..plan.times import add_days
from ..schema.events import Detail
from ..schema.memory import ONLY, Cycle
from ..schema.messages import Day
from .staging import Stager

STEPS = (
    "suspended",
    "link_stopped",
    "date_changed",
    "agents_told",
    "cleaned",
    "ordered",
    "link_started",
    "resumed",
)


class NewDay:
    def __init__(self, engine: MasterEngine, stager: Stager) -> None:
        self._engine, self._plan, self._stager = engine, engine.plan, stager
        self._look = True  # at the clock; the day may have ended while the master was down
        self._confirmed = False
        self._suspended = False

    @property
    def cycle(self) -> Cycle | None:
        return self._plan.memory.cycle.get(ONLY)

    @property
    def link_stopped(self) -> bool:
        done = self.cycle.step if self.cycle else 0
        return STEPS.index("link_stopped") < done <= STEPS.index("link_started")

    @property
    def next_at(self) -> float | None:
        day = self._plan.state.day
        return self._plan.clock.end_of(day) if day else None

    @property
    def has_work(self) -> bool:
        return self._suspended if self.cycle else self._look or self._stager.is_behind

    def look_at_clock(self, *, confirmed: bool = False) -> None:
        self._look, self._confirmed = True, self._confirmed or confirmed

    def suspended(self) -> None:
        """The consumers that change the plan are cancelled."""
        self._suspended = self.cycle is not None

    def start(self, day: str) -> None:
        plan = self._plan
        plan.memory.cycle.put(ONLY, Cycle(day, plan.state.day, 0, plan.now))
        plan.emit("newday.started", day=day)

    def leap(self, day: str) -> None:
        """Go at once to a day that had begun before the master's store went back."""
        plan, cycle = self._plan, self.cycle
        if day > (previous := plan.state.day):
            self._engine.change_day(day)
            self._engine.broadcast(Day(day))
            self._stager.catch_up(cycle.previous if cycle else previous)
            if cycle:
                cycle.day, cycle.previous = max(cycle.day, day), day
                plan.memory.cycle.put(ONLY, cycle)

    def advance(self) -> None:
        if cycle := self.cycle:
            if self._suspended:
                self._step(cycle)
            return
        if self._look:
            day = self._engine.day_due(confirmed=self._confirmed)
            self._look = self._confirmed = False
            if day:
                self.start(day)
                return
        if self._stager.is_behind:
            self._stager.stage_next()

    def _step(self, cycle: Cycle) -> None:
        engine, plan, name = self._engine, self._plan, STEPS[cycle.step]
        assert plan.setup
        details: dict[str, Detail] = {}
        cycle.step += 1
        plan.memory.cycle.put(ONLY, cycle)
        # Consoles learn of the link from the site view, which follows the step's number.
        match name:
            case "date_changed":
                engine.change_day(cycle.day)
            case "agents_told":
                engine.broadcast(Day(cycle.day))
            case "cleaned":
                engine.clean()
                engine.conditions.age_out(add_days(cycle.day, -plan.setup.site.history_days))
            case "ordered":
                self._stager.catch_up(cycle.previous)
                details["runs"] = plan.graph.count(cycle.day)
            case "resumed":
                plan.memory.cycle.drop(ONLY)
                self._suspended, self._look = False, True
                details["seconds"] = round(plan.now - cycle.began, 3)
        plan.emit(f"newday.{name}", day=cycle.day, **details)
