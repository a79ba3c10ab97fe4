"""Reading a store a page at a time, at a cost that does not grow with its history."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, get_args

from sqlalchemy import ColumnElement, and_, bindparam, func, select, true

from ..schema.events import Event
from ..schema.runs import FOREVER, REQUESTS, Run, State
from .reading import EVENT, RUNS, Reader, to_events
from .tables import events, runs

type Term = ColumnElement[bool]

STATES: tuple[State, ...] = get_args(State.__value__)
IS_JOB = ~runs.c.stream.between(REQUESTS, f"{REQUESTS}~")
IS_LATE = runs.c.late.is_not(None)

_IN_ID_RANGE = RUNS.where(runs.c.id >= bindparam("first"), runs.c.id < bindparam("end"))
_OF_JOB = _IN_ID_RANGE.order_by(runs.c.id.desc()).limit(bindparam("limit"))


class Browser:
    def __init__(self, store: Reader) -> None:
        self._store, self._connection = store, store.connection

    def of_day(self, day: str | None, today: str) -> Term:
        """A day's runs, or those in the plan, in terms that `runs_by_last_day` can seek."""
        last_days = self._distinct(runs.c.last_day, runs.c.last_day >= ("" if day else today))
        when = runs.c.day.between(day, day) if day else runs.c.day <= today
        return and_(runs.c.last_day.in_(last_days), runs.c.state.in_(STATES), when)

    def late_of_day(self, day: str | None, today: str) -> Term:
        """Likewise, for the few runs in `runs_late`."""
        own, last = runs.c.day.concat(""), runs.c.last_day.concat("")
        return and_(IS_LATE, own == day if day else and_(last >= today, own <= today))

    def counts(self, *where: Term) -> Counter[str]:
        """By state."""
        kinds = (runs.c.last_day, runs.c.state)  # the index's order, so nothing is sorted
        found: Counter[str] = Counter()
        query = select(*kinds, func.count()).where(*where).group_by(*kinds)
        for _, state, count in self._connection.execute(query):
            found[state] += count
        return found

    def late_states(self, *where: Term) -> Counter[str]:
        state = runs.c.state.concat("")
        query = select(state).where(*where)
        return Counter(self._connection.scalars(query))

    def page(self, *where: Term, offset: int = 0, limit: int) -> list[Run]:
        """By day and stream, then as they were ordered. `where` should name one state."""
        order = (runs.c.last_day, runs.c.state, runs.c.day, runs.c.stream, runs.c.number)
        return self._sorted(where, order, offset, limit)

    def late_page(self, *where: Term, offset: int = 0, limit: int) -> list[Run]:
        return self._sorted(where, (runs.c.number,), offset, limit)

    def queue(self, *where: Term, limit: int) -> list[Run]:
        """Transfers, the most urgent first."""
        return self._sorted(where, (runs.c.queue_priority.desc(), runs.c.number), 0, limit)

    def newest(self, *where: Term, limit: int) -> list[Run]:
        return self._sorted(where, (runs.c.number.desc(),), 0, limit)

    def queue_lengths(self, *where: Term) -> dict[str, int]:
        query = select(runs.c.action, func.count()).where(*where).group_by(runs.c.action)
        return {action: count for action, count in self._connection.execute(query)}  # noqa: C416

    def streams(self, day: str, visible: Term, limit: int) -> list[str]:
        return self._distinct(runs.c.stream, and_(runs.c.day == day, visible, IS_JOB), limit)

    def of_job(self, name: str, first_day: str, last_day: str, limit: int) -> list[Run]:
        """The newest runs of `stream/job` on these days, the oldest first."""
        bounds = {"first": f"{name}@{first_day}", "end": f"{name}@{last_day}~", "limit": limit}
        return self._store.decode(self._connection.execute(_OF_JOB, bounds))[::-1]

    def events_of(self, run_id: str, days: Iterable[str], limit: int) -> list[Event]:
        """A run's newest events that were stored on these days, but for `run.started`."""
        where = (events.c.day.in_(list(days)), events.c.run == run_id)
        query = select(*EVENT).where(*where).order_by((events.c.number + 0).desc()).limit(limit)
        return [event for _, event in to_events(self._connection.execute(query))]

    def _sorted(self, where: Iterable[Term], order: Any, offset: int, limit: int) -> list[Run]:
        # The numbers first, so that the runs that are passed over are never read.
        query = select(runs.c.number).where(*where).order_by(*order).offset(offset).limit(limit)
        numbers = self._connection.scalars(query).all()
        chosen = RUNS.add_columns(runs.c.number).where(runs.c.number.in_(numbers))
        rows = {row[2]: row[:2] for row in self._connection.execute(chosen)}
        return self._store.decode(rows[number] for number in numbers)

    def _distinct(self, column: Any, where: Term, limit: int | None = None) -> list[str]:
        """Hops from one value of an index to the next, and never visits the rows between."""

        def least(beyond: Term) -> Any:
            return select(column).where(beyond, where).order_by(column).limit(1).scalar_subquery()

        walk = select(least(true()).label("value")).cte(recursive=True)
        walk = walk.union_all(select(least(column > walk.c.value)).where(walk.c.value.is_not(None)))
        query = select(walk.c.value).where(walk.c.value.is_not(None)).limit(limit)
        return list(self._connection.scalars(query))


def unfinished(*states: State) -> Term:
    return and_(runs.c.last_day == FOREVER, runs.c.state.in_(states))
