"""A node's plan: its runs, timers and memory, and the effects of the turn in progress."""

import heapq
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ..schema.events import Detail, Event
from ..schema.memory import ONLY, Memory, NodeState
from ..schema.messages import Message, Setup
from ..schema.runs import FOREVER, Order, Reason, Run, State, Status, Wait
from .graph import Graph
from .times import SiteClock, add_days
from .transitions import ALLOWED

_SHORTEST_WAIT = 0.1  # seconds; shorter waits are not worth recording
_MOST_WAITS = 8
_FOR_REQUESTS = {  # by a run's event, and whether it was cancelled
    ("run.retrying", False): "transfer.retrying",
    ("run.failed", False): "transfer.failed",
    ("run.skipped", True): "transfer.cancelled",
}


@dataclass(slots=True)
class Effects:
    """What a turn changed, to commit; and what to do once it is committed."""

    ordered: dict[str, Run] = field(default_factory=dict)  # new, or with a new order
    revised: list[Order] = field(default_factory=list)  # those new orders
    changed: dict[str, Run] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)
    events: list[Event] = field(default_factory=list)
    messages: dict[str, list[Message]] = field(default_factory=dict)
    urgent: set[str] = field(default_factory=set)  # peers that wait for their messages
    starts: list[Run] = field(default_factory=list)
    stops: list[Run] = field(default_factory=list)
    watches: dict[str, Run | None] = field(default_factory=dict)  # None ends a file watch
    abandoned: list[Run] = field(default_factory=list)  # transfers whose partial files may go


class Plan:
    def __init__(self, me: str, memory: Memory, graph: Callable[[str], Graph] = Graph) -> None:
        self.me = self.host = me  # the master's host is the workstation where it runs
        self.memory = memory
        self.state = memory.state.get(ONLY) or NodeState()
        self.graph = graph(self.state.through or "")
        self.runs = self.graph.runs
        self.now = 0.0
        self.effects = Effects()
        self.touched: dict[str, Run] = {}  # runs whose new status others have yet to hear
        self.loopback: deque[Message] = deque()
        self._timers: list[tuple[float, str]] = []
        self._earliest: dict[str, float] = {}
        self._waiting_for: dict[str, str] = {}

    @property
    def setup(self) -> Setup | None:
        return self.memory.setup.get(ONLY)

    @property
    def clock(self) -> SiteClock:
        site = self.memory.setup[ONLY].site
        assert site.timezone
        return SiteClock(site.timezone, site.new_day)

    def save_state(self) -> None:
        self.memory.state.put(ONLY, self.state)

    def hold_whole(self, through: str) -> None:
        """Every day up to this one has arrived whole."""
        self.state.through = through
        self.save_state()
        self.graph.hold_whole(through)

    def has_left(self, run: Run) -> bool:
        return run.status.last_day < self.state.day

    def repeats_are_over(self, order: Order) -> bool:
        """Whether the day in which they end has passed, though the clock may not say so."""
        end, day = order.repeats_end, self.state.day
        return end is not None and order.day < day and end <= self.clock.start_of(day)

    def stir(self, run: Run) -> None:
        self.graph.stirred[run.order.id] = None

    # Runs.

    def add(self, run: Run) -> None:
        self.graph.add(run)
        self.effects.ordered[run.order.id] = run
        self.effects.deleted.discard(run.order.id)
        self.stir(run)

    def reorder(self, run: Run, order: Order) -> None:
        self.graph.reorder(run, order)
        self.effects.revised.append(order)
        self.effects.ordered[order.id] = run
        self.stir(run)

    def forget(self, run: Run) -> None:
        """Take a run out of memory. The store keeps it as history."""
        self.graph.remove(run)
        self._waiting_for.pop(run.order.id, None)

    def delete(self, run: Run) -> None:
        self.forget(run)
        for pending in (self.effects.ordered, self.effects.changed, self.touched):
            pending.pop(run.order.id, None)
        self.effects.deleted.add(run.order.id)

    def save(self, run: Run) -> None:
        self.effects.changed[run.order.id] = run

    def touch(self, run: Run) -> None:
        """Call after changing the status of one's own run."""
        run.status.revision += 1
        self.effects.changed[run.order.id] = self.touched[run.order.id] = run

    def take_status(self, run: Run, status: Status) -> None:
        """Replace a status with its owner's."""
        run.status = status
        self.graph.update(run)
        self.save(run)
        self.stir(run)

    def move(
        self, run: Run, state: State, reason: Reason | None = None, note: str | None = None
    ) -> None:
        status = run.status
        if state not in ALLOWED[status.state]:
            raise AssertionError(f"{run.order.id} cannot go from {status.state} to {state}")
        status.state, status.reason, status.note = state, reason, note
        status.last_day = FOREVER
        if state != "running":
            status.ask, status.firm, run.custody.granted = 0, False, 0
        if status.finished:
            self.waiting_for(run, None)
            status.due = status.queued = None
            if run.custody.littered:
                self.effects.abandoned.append(run)
            status.last_day = max(run.order.day, self.state.day)
            if state == "failed":
                status.last_day = max(status.last_day, carried_through(run))
        self.graph.update(run)
        self.touch(run)
        self.stir(run)

    def waiting_for(self, run: Run, what: str | None, *, was: str | None = None) -> None:
        """Note what a run waits for now, and record the wait that this ends.

        The record is saved with the run's next change, so waiting costs no write.
        """
        run_id, status = run.order.id, run.status
        before = self._waiting_for.get(run_id)
        if before == what:
            return
        if what is None:
            del self._waiting_for[run_id]
        else:
            self._waiting_for[run_id] = what
        if before is None:
            return
        seconds = self.now - (status.since or self.state.day_began)
        status.since = self.now
        if seconds >= _SHORTEST_WAIT and (before := was or before):
            status.waits = (*status.waits[1 - _MOST_WAITS :], Wait(before, round(seconds, 3)))

    def waits_for(self, run: Run) -> str | None:
        return self._waiting_for.get(run.order.id)

    # Timers. One only asks for another look at a run, so a stale one is harmless.

    def wake_at(self, run: Run, instant: float) -> None:
        if instant < self._earliest.get(run.order.id, float("inf")):
            self._earliest[run.order.id] = instant
            heapq.heappush(self._timers, (instant, run.order.id))

    def passed(self, run: Run, instant: float) -> bool:
        """Whether an instant has come. If not, the run gets another look when it does."""
        if self.now >= instant:
            return True
        self.wake_at(run, instant)
        return False

    def passed_on_wall(self, run: Run, instant: float) -> bool:
        """Likewise for a time of day, which does not come while the clock is in doubt."""
        doubt = self.state.doubt_since
        return (doubt is None or instant <= doubt) and self.passed(run, instant)

    def fire_timers(self) -> None:
        while self._timers and self._timers[0][0] <= self.now:
            instant, run_id = heapq.heappop(self._timers)
            if self._earliest.get(run_id) == instant:
                del self._earliest[run_id]
                self.graph.stirred[run_id] = None

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else float("inf")

    # Telling others.

    def emit(self, event: str, **details: Detail) -> None:
        self.effects.events.append(Event(self.now, event, self.host, details))

    def emit_about(self, run: Run, event: str, **details: Detail) -> None:
        order = run.order
        if transfer := order.spec.transfer:
            details |= {"action": transfer.action, "path": transfer.path}
            if order.is_request:
                event = _FOR_REQUESTS.get((event, details.get("reason") == "cancelled"), event)
        self.emit(event, run=order.id, day=order.day, **details)

    def send(self, peer: str, message: Message, *, urgent: bool = True) -> None:
        if peer == self.me:
            self.loopback.append(message)
            return
        self.effects.messages.setdefault(peer, []).append(message)
        if urgent:
            self.effects.urgent.add(peer)


def carried_through(run: Run) -> str:
    """The last day on which an unfinished or failed run stays in the plan."""
    return add_days(run.status.entered or run.order.day, run.order.spec.carry_days)
