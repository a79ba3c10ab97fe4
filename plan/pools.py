"""Assigns each ready run of a pool, once, to the least busy live member with a free slot."""

import heapq
from collections.abc import Callable, Iterator
from itertools import count

from ..schema.runs import Run
from .arbiter import Rank, rank
from .conditions import Conditions
from .plan import Plan


class Pools:
    def __init__(self, plan: Plan, conditions: Conditions) -> None:
        self._plan = plan
        self._conditions = conditions
        self._queues: dict[str, list[tuple[Rank, int, str]]] = {}
        self._queued: dict[str, int] = {}
        self._numbers = count()
        self._busy: dict[str, set[str]] = {}

    def offer(self, run: Run) -> None:
        order = run.order
        if order.workstation or not order.spec.pool:
            self._plan.waiting_for(run, f"workstation {order.workstation}")
        elif not self._conditions.met(run):
            self._plan.waiting_for(run, "its conditions")
            self.withdraw(run)
        elif order.id not in self._queued:
            self._plan.waiting_for(run, f"a member of pool {order.spec.pool}")
            self._queued[order.id] = number = next(self._numbers)
            queue = self._queues.setdefault(order.spec.pool, [])
            heapq.heappush(queue, (rank(run), number, order.id))

    def withdraw(self, run: Run) -> None:
        self._queued.pop(run.order.id, None)

    def count(self, run: Run) -> None:
        """Keep track of how busy a run makes its workstation."""
        status, busy = run.status, self._busy.setdefault(run.order.workstation, set())
        about_to_start = run.order.spec.pool and status.state == "waiting" and not status.attempts
        if status.state == "running" or about_to_start:
            busy.add(run.order.id)
        else:
            busy.discard(run.order.id)

    def discount(self, run: Run) -> None:
        self._busy.get(run.order.workstation, set()).discard(run.order.id)

    def assignments(self, available: Callable[[str], bool]) -> Iterator[tuple[Run, str]]:
        setup = self._plan.setup
        for pool, queue in self._queues.items():
            if not queue or not setup:
                continue
            slots = {
                name: workstation.slots
                for name, workstation in setup.tree.workstations.items()
                if pool in workstation.pools and available(name)
            }
            while queue and slots:
                load, name = min((len(self._busy.get(n, ())) / s, n) for n, s in slots.items())
                if load >= 1:
                    break
                _, number, run_id = heapq.heappop(queue)
                if self._queued.get(run_id) == number:
                    self._busy.setdefault(name, set()).add(run_id)
                    yield self._plan.runs[run_id], name
