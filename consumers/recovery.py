"""A restored master, until each agent has said what was ordered after the backup."""

from contextlib import suppress

from ..plan import words
from ..plan.master import MasterEngine
from ..schema.errors import InvalidError
from ..schema.messages import Inventory
from ..schema.runs import Manual, Order
from .history import History
from .staging import Stager

_LOST = "it was ordered after the backup that was restored, and no agent had it"


class Recovery:
    def __init__(self, engine: MasterEngine, stager: Stager, history: History) -> None:
        self._engine, self._plan = engine, engine.plan
        self._stager, self._history = stager, history
        self._instances: dict[tuple[str, str, int], Manual] = {}

    @property
    def awaited(self) -> list[str]:
        """While there are any, a new order could get the id of a run that one of them has."""
        standings = self._plan.memory.standings if self._plan.state.recovering else {}
        return [name for name, each in standings.items() if each.restored and each.owns]

    def note(self, inventory: Inventory) -> None:
        """Call before the engine takes it."""
        for order in (copy.order for copy in inventory.runs):
            is_whole = order.manual and not (order.manual.job or order.is_request)
            if order.manual and is_whole and order.id not in self._plan.runs:
                self._instances[order.stream, order.day, order.instance] = order.manual

    def complete(self) -> None:
        """Order again the parts of those instances that only the master had, such as a pool's."""
        if not self._instances or self.awaited:
            return
        plan, planner = self._plan, self._stager.planner
        orders: list[Order] = []
        for (stream, day, instance), manual in self._instances.items():
            with suppress(InvalidError):  # its definition came after the backup too
                orders += planner.manual(stream, day, instance, manual, plan.now, lambda _: 0)[0]
        self._instances = {}
        if lost := [order for order in orders if order.id not in plan.runs]:
            lost = self._history.ground(lost, lambda name: planner.stream(name).days is None)
            names = [order.id for order in lost]
            self._engine.order(lost, dict.fromkeys(names, _LOST))
            message = f"held {words.some(names)}: {_LOST}; check, then release"
            plan.emit("runs.held", runs=len(names), message=message)
