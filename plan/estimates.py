"""When ordered runs could start and end, judging by their times and predecessors alone."""

from collections.abc import Callable, Mapping, Sequence
from math import inf

from ..schema.runs import Order, Predecessor, RunId
from .times import SiteClock
from .walking import sources_first


def start_times(orders: Sequence[Order], clock: SiteClock) -> dict[str, float]:
    """By run id: `at`, else the latest start time of its predecessors here, else New Day."""
    new_days = {day: clock.start_of(day) for day in {order.day for order in orders}}

    def start(order: Order, starts: dict[str, float]) -> float:
        if order.at is not None:
            return order.at
        latest = new_days[order.day]
        for each in order.predecessors:
            latest = max(latest, starts.get(each.target, latest))
        return latest

    return _propagate(orders, start)


def end_times(
    orders: Sequence[Order], clock: SiteClock, durations: Mapping[str, float]
) -> dict[str, float]:
    """By run id, when its first attempt would end if nothing were scarce; infinity if unknown."""

    def end(order: Order, ends: dict[str, float]) -> float:
        def met(each: Predecessor) -> float:
            if each.target in ends:
                return ends[each.target]
            # An earlier day's run is taken as done. One of this day has yet to be ordered by hand.
            return -inf if RunId.parse(each.target).day < order.day else inf

        ready = max(
            [
                clock.start_of(order.day) if order.at is None else order.at,
                *map(met, order.after),
                *(min(map(met, group)) for group in order.after_any),
            ]
        )
        return inf if order.never else ready + duration_of(order, durations)

    return _propagate(orders, end)


def duration_of(order: Order, durations: Mapping[str, float]) -> float:
    return 0.0 if order.spec.is_milestone else durations.get(order.name, inf)


def _propagate(
    orders: Sequence[Order], value_of: Callable[[Order, dict[str, float]], float]
) -> dict[str, float]:
    """Value each run after its predecessors. A `stream/*` takes the greatest of its runs."""
    values: dict[str, float] = {}
    waiting: dict[str, Order] = {}
    # Most runs are defined after their predecessors, and need no walk.
    for order in orders:
        for each in order.predecessors:
            if each.target not in values:
                waiting[order.id] = order
                break
        else:
            values[order.id] = value_of(order, values)
    members = _members(orders, waiting)

    def sources(name: str) -> list[str]:
        if name in waiting:
            return [each.target for each in waiting[name].predecessors]
        return members.get(name, [])

    seen: set[str] = set()
    for root in waiting:
        for name in sources_first(root, sources, seen):
            if name in waiting:
                values[name] = value_of(waiting[name], values)
            elif name in members:
                values[name] = max(values[member] for member in members[name])
    return values


def _members(orders: Sequence[Order], waiting: dict[str, Order]) -> dict[str, list[str]]:
    """The runs of each stream's instance that one of `waiting` could name as `stream/*`."""
    targets = (each.target for order in waiting.values() for each in order.predecessors)
    streams = {RunId.parse(target).stream for target in targets if "*" in target}
    members: dict[str, list[str]] = {}
    for order in orders:
        if order.stream in streams:
            members.setdefault(order.group, []).append(order.id)
    return members
