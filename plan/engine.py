"""The engine: inputs and the time go in, changed runs and effects come out.

A turn is `begin`, any number of inputs, then `finish`. Inputs only record facts; nothing starts
until `finish`, so an order and its cancellation that arrive together cancel out.
"""

from abc import ABC, abstractmethod
from collections import deque

from ..schema.messages import Command, Message, Obeyed, Slice
from ..schema.runs import Run
from .owner import Dispatcher, Owner
from .plan import Effects, Plan
from .steering import Helm
from .times import add_days

DOUBTFUL_JUMP = 86_400.0  # seconds
_LONGEST_OUTAGE_DAYS = 31
_PURGED_IN_A_TURN = 2000


class Engine(ABC):
    """What the master and the agents do alike."""

    def __init__(self, plan: Plan, dispatcher: Dispatcher) -> None:
        self.plan = plan
        self.owner = Owner(plan, dispatcher)
        self.helm = Helm(plan, self.owner, dispatcher)
        self._purging: deque[str] = deque()

    def begin(self, now: float) -> None:
        self.plan.now = now

    def finish(self) -> Effects:
        plan = self.plan
        self._purge_some()
        plan.fire_timers()
        stirred = plan.graph.stirred
        while True:
            while stirred or plan.loopback:
                while plan.loopback:
                    self.receive(plan.me, plan.loopback.popleft())
                batch = list(stirred)
                stirred.clear()
                for run_id in batch:
                    if run := plan.runs.get(run_id):
                        self._review(run)
            if not (self._select() or stirred or plan.loopback):
                break
        self.owner.alert_missed()
        self._tell()
        plan.touched.clear()
        effects, plan.effects = plan.effects, Effects()
        return effects

    @property
    def next_turn(self) -> float:
        """When a turn is needed even if nothing arrives."""
        return 0.0 if self._purging or self.plan.graph.stirred else self.plan.next_timer

    def receive(self, sender: str, message: Message) -> None:
        match message:
            case Command() if self._may_command(sender):
                self.helm.obey(sender, message)
            case Obeyed():
                self.helm.answered(sender, message)
            case _:
                kind = type(message).__name__
                text = f"{sender} may not send {kind} to {self.plan.me}; it was dropped"
                self.plan.emit("link.refused", peer=sender, message=text)

    def change_day(self, day: str) -> None:
        """The day never goes back."""
        state = self.plan.state
        if day > state.day:
            previous, state.day, state.day_began = state.day, day, self.plan.now
            self.plan.save_state()
            self.owner.begin_day(previous or day)

    def day_due(self, *, confirmed: bool = False) -> str | None:
        """The day that the clock shows, if it is a new one and the clock can be trusted."""
        plan, state = self.plan, self.plan.state
        if not state.day or state.doubt_since is not None:
            return None
        day = plan.clock.day_at(plan.now)
        # A clock that was wrong at boot made no jump to see, and the day could never go back.
        if day > add_days(state.day, _LONGEST_OUTAGE_DAYS) and not confirmed:
            self.doubt_clock(plan.now - plan.clock.start_of(state.day))
            return None
        return day if day > state.day else None

    def clean(self) -> None:
        """Begin to drop the runs that have left the plan, a few in each turn."""
        days = self.plan.graph.days
        self._purging = deque(
            run_id for day in days if day < self.plan.state.day for run_id in days[day]
        )
        self.helm.forget_answered()

    def clock_jumped(self, seconds: float) -> None:
        plan, state = self.plan, self.plan.state
        self.owner.shift_clock(seconds)
        plan.emit("clock.jumped", seconds=round(seconds, 3))
        if state.doubt_since is not None and abs(state.doubt_jump + seconds) <= DOUBTFUL_JUMP:
            self.trust_clock()
        elif state.doubt_since is not None or abs(seconds) > DOUBTFUL_JUMP:
            self.doubt_clock(seconds)

    def doubt_clock(self, seconds: float) -> None:
        plan, state = self.plan, self.plan.state
        state.doubt_jump += seconds
        if state.doubt_since is None:
            state.doubt_since = min(plan.now, plan.now - seconds)
            message = (
                f"the clock jumped by {seconds / 3600:+.1f} hours, so timed starts and New Day "
                "have stopped; correct the clock, or if it is right: daybreak clock confirm"
            )
            plan.emit("clock.doubted", seconds=round(seconds), message=message)
        plan.save_state()

    def trust_clock(self) -> None:
        self.plan.state.doubt_since, self.plan.state.doubt_jump = None, 0.0
        self.plan.save_state()
        self.owner.shift_clock(0)

    def _put_first(self, peer: str, message: Message) -> None:
        """State goes ahead of the messages of the same turn that speak about it."""
        messages = self.plan.effects.messages.setdefault(peer, [])
        messages.insert(0, message)
        if isinstance(message, Slice):
            self.plan.effects.urgent.add(peer)

    def _purge_some(self) -> None:
        plan = self.plan
        awaited: dict[str, bool] = {}
        for _ in range(min(len(self._purging), _PURGED_IN_A_TURN)):
            run = plan.runs.get(self._purging.popleft())
            if run is None or not self._is_spent(run):
                continue
            for target in (run.order.id, run.order.group):
                if target not in awaited:
                    awaited[target] = plan.graph.is_awaited(target, self._is_spent)
            if not (awaited[run.order.id] or awaited[run.order.group]):
                self._purge(run)

    def _is_spent(self, run: Run) -> bool:
        return self.plan.has_left(run)

    @abstractmethod
    def met(self, peer: str) -> None:
        """A link starts afresh: whatever was in it is gone."""

    @abstractmethod
    def renewed(self) -> None:
        """This node's store has turned out to be an old copy."""

    @abstractmethod
    def _review(self, run: Run) -> None: ...

    @abstractmethod
    def _select(self) -> bool: ...

    @abstractmethod
    def _tell(self) -> None: ...

    @abstractmethod
    def _purge(self, run: Run) -> None: ...

    @abstractmethod
    def _may_command(self, sender: str) -> bool: ...
