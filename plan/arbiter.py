"""Hands out slots, resources and locks: all of a run's claims at once, best rank first.

A ticket queues only at the claim that blocks it, and nothing passes it there, so a big need is not
starved and other work is not blocked. When it moves on to queue elsewhere it reserves its units at
the claim that it leaves. Only a better rank can block a ticket, so there is no deadlock.
"""

import heapq
from collections.abc import Iterator
from itertools import count

from ..schema.runs import ACTION, JOB, LOCK, LOCK_UNITS, SLOT, Run

type Rank = tuple[int, str, float]
type _Entry = tuple[Rank, int, Ticket]


def rank(run: Run, boost: int = 0) -> Rank:
    """Highest priority first, then oldest. Ties go in order of request."""
    if queued := run.status.queued:
        return (-run.priority - boost, "", queued)
    return (-run.priority - boost, run.order.day, run.order.instance)


class Ticket:
    __slots__ = ("blocker", "claims", "entry", "key", "queue")

    def __init__(self, key: str, claims: dict[str, int], rank: Rank, number: int) -> None:
        self.key = key
        self.claims = claims
        self.entry = (rank, number)
        self.queue: str | None = None  # the claim at which it stands
        self.blocker: str | None = None  # the most telling claim that has blocked it


class Arbiter:
    def __init__(self) -> None:
        self._capacities: dict[str, int] = {}
        self._used: dict[str, int] = {}
        self._held: dict[str, dict[str, int]] = {}
        self._tickets: dict[str, Ticket] = {}
        self._queues: dict[str, list[_Entry]] = {}
        self._reserved: dict[str, Ticket] = {}
        self._candidates: list[_Entry] = []
        self._numbers = count()

    def resize(self, capacities: dict[str, int]) -> None:
        if capacities != self._capacities:
            self._capacities = capacities
            self._queues.clear()
            self._reserved.clear()
            for ticket in self._tickets.values():
                ticket.queue = None
                heapq.heappush(self._candidates, (*ticket.entry, ticket))

    def capacity(self, claim: str) -> int:
        return capacity(self._capacities, claim)

    def request(self, key: str, claims: dict[str, int], rank: Rank) -> None:
        self._tickets[key] = ticket = Ticket(key, claims, rank, next(self._numbers))
        heapq.heappush(self._candidates, (*ticket.entry, ticket))

    def is_free(self, claims: dict[str, int], rank: Rank) -> bool:
        """Whether a request made now would be granted at once."""
        return self._blocker(Ticket("", claims, rank, next(self._numbers))) is None

    def waits(self, key: str) -> bool:
        return key in self._tickets

    def holds(self, key: str) -> bool:
        return key in self._held

    def take(self, key: str, claims: dict[str, int]) -> None:
        """Hold claims whatever the capacity: the run has them already."""
        self._held[key] = claims
        for claim, units in claims.items():
            self._used[claim] = self._used.get(claim, 0) + units

    def release(self, key: str) -> None:
        """Give back what a key holds, or withdraw its request. Harmless if it has neither."""
        if ticket := self._tickets.get(key):
            self._retire(ticket)
        for claim, units in self._held.pop(key, {}).items():
            self._used[claim] -= units
            if not self._used[claim]:
                del self._used[claim]
            self._wake(claim)

    def grants(self) -> Iterator[Ticket]:
        """Grant all that can be granted. The caller may request and release meanwhile."""
        while self._candidates:
            ticket = heapq.heappop(self._candidates)[2]
            if self._tickets.get(ticket.key) is not ticket:
                continue
            blocker = self._blocker(ticket)
            if blocker is None:
                self.take(ticket.key, ticket.claims)
                self._retire(ticket)
                yield ticket
            elif blocker != ticket.queue:
                self._requeue(ticket, blocker)

    def _blocker(self, ticket: Ticket) -> str | None:
        for claim, units in ticket.claims.items():
            limit = self.capacity(claim)
            if units > limit:
                return ""  # can never be met, so it stands aside until the next resize
            reserver = self._reserved.get(claim)
            if reserver and reserver.entry < ticket.entry:
                units += reserver.claims[claim]
            if self._used.get(claim, 0) + units > limit:
                return claim
            if claim in self._queues and (head := self._head(claim)) and head.entry < ticket.entry:
                return claim
        return None

    def _requeue(self, ticket: Ticket, blocker: str) -> None:
        left, ticket.queue = ticket.queue, blocker
        heapq.heappush(self._queues.setdefault(blocker, []), (*ticket.entry, ticket))
        if blocker != SLOT or ticket.blocker is None:
            ticket.blocker = blocker
        if left is None:
            return
        reserver = self._reserved.get(left)
        # A reserved slot would stand idle while unrelated work waits.
        if left != SLOT and (reserver is None or ticket.entry < reserver.entry):
            self._reserved[left] = ticket
        self._wake(left)

    def _retire(self, ticket: Ticket) -> None:
        del self._tickets[ticket.key]
        left, ticket.queue = ticket.queue, None
        for claim in ticket.claims:
            if self._reserved.get(claim) is ticket:
                del self._reserved[claim]
                self._wake(claim)
        if left is not None:
            self._wake(left)

    def _head(self, claim: str) -> Ticket | None:
        queue = self._queues.get(claim)
        while queue:
            if (ticket := queue[0][2]).queue == claim:
                return ticket
            heapq.heappop(queue)
        self._queues.pop(claim, None)
        return None

    def _wake(self, claim: str) -> None:
        if claim in self._queues and (head := self._head(claim)):
            heapq.heappush(self._candidates, (*head.entry, head))


def capacity(capacities: dict[str, int], claim: str) -> int:
    if claim.startswith(JOB):
        return 1
    # A lock has no count. Neither has a resource or limit that a later version removed.
    return LOCK_UNITS if claim.startswith(LOCK) else capacities.get(claim, LOCK_UNITS)


def local_claims(run: Run) -> dict[str, int]:
    """What its agent must grant, but for the slot."""
    order = run.order
    claims = dict(order.local) if order.local else {}
    if not order.spec.overlap:
        claims[JOB + order.name] = 1
    if transfer := order.spec.transfer:
        claims[ACTION + transfer.action] = 1
    return claims
