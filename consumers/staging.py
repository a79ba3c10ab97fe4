"""Turns the newest definitions into runs: whole days ahead of time, and instances by hand."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile

from msgspec.structs import replace

from ..plan.master import MasterEngine
from ..plan.ordering import Planner, missed
from ..plan.times import add_days
from ..plan.transfers import request_order
from ..schema.definitions import Definitions, Transfer
from ..schema.errors import InvalidError, RefusedError
from ..schema.events import Detail
from ..schema.locations import parse_path
from ..schema.memory import ONLY
from ..schema.messages import Setup
from ..schema.problems import suggest
from ..schema.requests import OrderStream, RequestTransfer
from ..schema.runs import REQUESTS, Manual, Order, RunId
from ..schema.views import Ordered
from ..store.reading import Reader
from .history import History

FARTHEST_DAYS = 366
PIECE_RUNS = 1000  # staged in one turn
_WORKSTATIONS_IN_A_PIECE = 20  # with more, pieces grow, or each would be many tiny messages
_MISSED = "its start time had passed when it was applied, so it may have run elsewhere"


def planner_for(definitions: Definitions | None, setup: Setup) -> Planner:
    if definitions is None:
        raise RefusedError("no definitions have been applied yet; run `daybreak apply DEFS`")
    return Planner(replace(definitions, site=setup.site), setup.version)


def check_reach(day: str, today: str) -> None:
    if day > add_days(today, FARTHEST_DAYS):
        raise InvalidError(f"{day} is over {FARTHEST_DAYS} days ahead; use `daybreak forecast`")


class Stager:
    def __init__(self, engine: MasterEngine, store: Reader, history: History) -> None:
        self._engine, self._plan = engine, engine.plan
        self._store, self._history = store, history
        self._staged = engine.plan.memory.staged
        self._planner: Planner | None = None
        self._unstaged: dict[str, Iterator[Order]] = {}  # the rest of a day that is partly staged

    @property
    def planner(self) -> Planner:
        setup = self._plan.setup
        assert setup
        if self._planner is None:
            self._planner = planner_for(self._store.definitions(setup.version), setup)
        return self._planner

    # Whole days.

    def adopt(self, planner: Planner, *, today: bool, run_missed: bool) -> list[str]:
        """Follow new definitions. Returns the runs held because their start had passed."""
        old, self._planner, plan, held = self._planner, planner, self._plan, []
        # With `today`, what a coming day waits for may come or go in any stream.
        affected = planner.affected_since(old) if old and not today else None
        self._unstaged.clear()
        if today:
            for day in sorted(day for day in plan.graph.dates() if day < plan.state.day):
                runs = {run.order.id: run for run in plan.graph.runs_on(day)}
                if not all(run.status.begun for run in runs.values()):
                    carried = [it for it in self._orders(day, plan.now) if it.id in runs]
                    self._engine.stage(day, self._ground(carried), {}, whole=False)
            held = self._stage_today(run_missed)
        # In one turn, since the days wait for each other's runs. New big days follow in pieces.
        is_small = sum(len(it.jobs) for it in planner.definitions.streams.values()) <= PIECE_RUNS
        for day in sorted(
            {*self._staged, *plan.graph.dates(), *(self._horizon() if is_small else ())}
        ):
            if day > plan.state.day:
                self._stage(day, affected if old and self._staged.get(day) == old.version else None)
        whole = takewhile(self._staged.__contains__, self._horizon())
        self._engine.complete(max(whole, default=plan.state.day))
        return held

    def doubt(self) -> None:
        """The staged days may hold orders of versions that this store never saw."""
        for day in list(self._staged):
            self._staged.put(day, 0)

    def catch_up(self, previous: str) -> None:
        """See that today is ordered, and the days that an outage passed over."""
        plan = self._plan
        assert plan.setup
        today = plan.state.day
        day = max(previous, add_days(today, -plan.setup.site.history_days - 1))
        while (day := add_days(day, 1)) <= today:
            if day not in self._staged:
                self._stage(day)
        for day in [day for day in self._staged if day <= today]:
            self._staged.drop(day)

    @property
    def is_behind(self) -> bool:
        plan = self._plan
        return bool(plan.state.day) and (plan.state.through or "") < self._horizon()[-1]

    def stage_next(self) -> None:
        """One more piece of the coming days, so that other work gets a turn in between."""
        plan = self._plan
        day = next(day for day in self._horizon() if day > (plan.state.through or ""))
        if day not in self._staged and day not in plan.graph.dates():
            self._unstaged.setdefault(day, self.planner.each_scheduled(day))
        if day in self._unstaged:
            size = PIECE_RUNS * (1 + len(plan.memory.keys) // _WORKSTATIONS_IN_A_PIECE)
            piece = list(islice(self._unstaged[day], size))
            self._engine.stage_more(self._ground(piece))
            if len(piece) == size:
                return
            self._note_staged(day, plan.graph.count(day))
        self.reach(day)  # what a restart has cut short is finished at once
        self._engine.complete(day)

    def reach(self, day: str) -> None:
        """Stage a coming day now, if it is not yet."""
        today = self._plan.state.day
        if day > today and day not in self._staged:
            check_reach(day, today)
            self._stage(day)

    def _horizon(self) -> list[str]:
        plan = self._plan
        assert plan.setup
        return [add_days(plan.state.day, n + 1) for n in range(plan.setup.site.days_ahead)]

    def _stage(self, day: str, streams: set[str] | None = None) -> None:
        orders = self._orders(day, streams=streams)
        if day < self._plan.state.day:
            # If part of it was staged before an outage, that part may have run and left the plan.
            self._history.recall(order.id for order in orders)
        orders = self._ground(orders)
        self._engine.stage(day, orders, {}, whole=True, streams=streams)
        self._note_staged(day, len(orders) if streams is None else self._plan.graph.count(day))

    def _note_staged(self, day: str, runs: int) -> None:
        self._unstaged.pop(day, None)
        self._staged.put(day, self.planner.version)
        self._plan.emit("day.staged", day=day, runs=runs, version=self.planner.version)

    def _stage_today(self, run_missed: bool) -> list[str]:
        plan = self._plan
        orders = self._ground(self._orders(plan.state.day, since=plan.now))
        late = set() if run_missed else missed(orders, plan.now, self.planner.clock)
        held = [order.id for order in orders if order.id in late and order.id not in plan.runs]
        self._engine.stage(plan.state.day, orders, dict.fromkeys(held, _MISSED), whole=True)
        return [run_id for run_id in held if run_id in plan.runs]

    def _orders(
        self, day: str, since: float | None = None, streams: set[str] | None = None
    ) -> list[Order]:
        """The scheduled ones, and again those that were ordered by hand and have not begun."""
        graph = self._plan.graph
        # Without `since` only runs ordered by hand matter, and open ones are never shelved.
        runs = graph.days.get(day, {}).values() if since is None else graph.runs_on(day)
        names = [it for it in self.planner.definitions.streams if streams is None or it in streams]
        orders = {order.id: order for order in self.planner.scheduled(day, since, names, runs)}
        by_hand = {
            (order.stream, order.instance, order.manual.job): order.manual
            for run in runs
            if (order := run.order).manual and not (run.status.begun or order.is_request)
        }
        for (stream, instance, _), manual in by_hand.items():
            with suppress(InvalidError):  # what is no longer defined stays as it was ordered
                for order in self._manual(stream, day, instance, manual)[0]:
                    if (run := self._plan.runs.get(order.id)) and run.order.manual == manual:
                        orders[order.id] = order
        return list(orders.values())

    def _ground(self, orders: list[Order]) -> list[Order]:
        return self._history.ground(orders, self._is_manual)

    # By hand.

    def order(self, request: OrderStream, details: dict[str, Detail]) -> Ordered:
        """`details` go into its event."""
        stream, slash, job = request.target.partition("/")
        manual = Manual(job if slash and job != "*" else None, request.vars, request.now)
        planner, today = self.planner, self._plan.state.day
        day = request.day.isoformat() if request.day else today
        is_scheduled = planner.stream(stream).days is not None
        self.reach(day)
        last = self._history.last_instance(stream, manual.job, day)
        orders, not_due = self._manual(stream, day, last + 1, manual)
        if last and is_scheduled and not request.again:
            raise RefusedError(
                f"{request.target} is already ordered for {day}; "
                "add --again for another instance, or use `daybreak rerun`"
            )
        if not orders:
            raise RefusedError(f"no job of {stream} is due on {day}; order one as {stream}/JOB")
        orders = self._ground(orders)
        run_ids = [order.id for order in orders]
        note = f"ordered on hold by {details.get('user')}"
        self._engine.order(orders, dict.fromkeys(run_ids, note) if request.hold else {})
        pattern = f"{RunId(stream, manual.job or '*', day)}:{last + 1}"
        facts = {"stream": stream, "day": day, "runs": len(orders), "message": f"ordered {pattern}"}
        self._plan.emit("stream.ordered", **facts, **details)  # type: ignore[arg-type]
        return Ordered(day, pattern, run_ids, not_due)

    def request(self, request: RequestTransfer, details: dict[str, Detail]) -> list[str]:
        """One transfer request for each path. `details` go into their events."""
        plan, setup = self._plan, self._plan.setup
        assert setup
        if not (action := setup.actions.get(request.action)):
            fix = suggest(request.action, setup.actions, "add it to `actions`")
            raise InvalidError(f"there is no action {request.action!r}; {fix}")
        try:
            wanted = [Transfer(action=request.action, path=parse_path(it)) for it in request.paths]
        except ValueError as error:
            raise InvalidError(str(error)) from None
        last, owner = plan.memory.requests.get(ONLY, 0), action.workstations[0]
        day, version = plan.state.day, setup.version
        # One call's numbers are consecutive, and a restored store's count is behind the agents'.
        number = last
        while (number := number + 1) <= last + len(wanted):
            if str(RunId(REQUESTS + request.action, str(number), day)) in plan.runs:
                last = number
        orders = []
        for transfer in wanted:
            last += 1
            orders.append(request_order(str(last), day, transfer, owner, version, request.priority))
        plan.memory.requests.put(ONLY, last)
        self._engine.order(orders, {})
        for order in orders:
            plan.emit_about(plan.runs[order.id], "transfer.requested", **details)
        return [order.id for order in orders]

    def _manual(
        self, stream: str, day: str, instance: int, manual: Manual
    ) -> tuple[list[Order], list[str]]:
        def latest(name: str) -> int:
            return self._history.last_instance(stream, name.partition("/")[2], day)

        return self.planner.manual(stream, day, instance, manual, self._plan.now, latest)

    def _is_manual(self, stream: str) -> bool:
        return self.planner.stream(stream).days is None
