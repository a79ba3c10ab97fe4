"""The site's conditions, which the master keeps."""

from collections.abc import Callable, Iterable

from ..schema.errors import InvalidError
from ..schema.events import Detail
from ..schema.memory import Posted
from ..schema.patterns import parse_day
from ..schema.runs import Order, Run, condition_key
from .plan import Plan


def conditions_met(order: Order, is_set: Callable[[str], bool]) -> bool:
    return all(map(is_set, order.wait_for)) and (
        not order.wait_for_any or any(map(is_set, order.wait_for_any))
    )


class Conditions:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._posted = plan.memory.conditions
        self._days: dict[str, set[str]] = {}  # by name
        self._wanting: dict[str, dict[str, None]] = {}  # run ids by key, until it next changes
        for key in self._posted:
            name, _, day = key.partition("@")
            self._days.setdefault(name, set()).add(day)

    def met(self, run: Run) -> bool:
        """The run gets another look when any of its conditions changes."""
        order = run.order
        for key in (*order.wait_for, *order.wait_for_any):
            self._wanting.setdefault(key, {})[order.id] = None
        return conditions_met(order, self._is_set)

    def change(
        self, name: str, day: str | None, present: bool, details: dict[str, Detail]
    ) -> tuple[str, bool]:
        """As a user asks. Returns the day meant, and whether anything changed."""
        if day == "any" and present:
            raise InvalidError("a condition is added for one date, or for `none`")
        day = day if day in ("any", "none") else parse_day(day or self._plan.state.day)
        key = condition_key(name, day)
        if present:
            return day, self.add(key, str(details["user"]), **details)
        return day, self.remove(key, **details)

    def add(self, key: str, by: str, **details: Detail) -> bool:
        name, _, day = key.partition("@")
        if key in self._posted:
            return False
        self._posted.put(key, Posted(self._plan.now, by))
        self._days.setdefault(name, set()).add(day)
        self._changed(name, day, "condition.added", details)
        return True

    def remove(self, key: str, **details: Detail) -> bool:
        name, _, day = key.partition("@")
        known = self._days.get(name, set())
        days = sorted(known if day == "any" else known & {day})
        for each in days:
            self._drop(name, each)
            self._changed(name, each, "condition.removed", details)
        return bool(days)

    def age_out(self, before: str) -> None:
        for name, days in list(self._days.items()):
            for day in [day for day in days if day < before]:  # "none" sorts after every date
                self._drop(name, day)
        runs = self._plan.runs
        self._wanting = {
            key: live
            for key, wanting in self._wanting.items()
            if (live := dict.fromkeys(self._unfinished(runs.get(each) for each in wanting)))
        }

    @staticmethod
    def _unfinished(runs: Iterable[Run | None]) -> Iterable[str]:
        return (run.order.id for run in runs if run and not run.status.finished)

    def _drop(self, name: str, day: str) -> None:
        self._posted.drop(condition_key(name, day))
        self._days[name].remove(day)
        if not self._days[name]:
            del self._days[name]

    def _is_set(self, key: str) -> bool:
        name, _, day = key.partition("@")
        return name in self._days if day == "any" else key in self._posted

    def _changed(self, name: str, day: str, event: str, details: dict[str, Detail]) -> None:
        for key in (condition_key(name, day), condition_key(name, "any")):
            self._plan.graph.stirred.update(self._wanting.pop(key, {}))
        self._plan.emit(event, condition=name, day=None if day == "none" else day, **details)
