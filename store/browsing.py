"""Reading a store a page at a time, at a cost that does not grow with its history."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import batched
from operator import eq
from typing import Any, NamedTuple, get_args

from sqlalchemy import (
    CTE,
    ColumnElement,
    LargeBinary,
    Select,
    and_,
    bindparam,
    false,
    func,
    literal,
    select,
    true,
    tuple_,
    union_all,
)

from ..schema.events import Event
from ..schema.patterns import is_glob
from ..schema.runs import FOREVER, REQUESTS, Run, State
from .dialects import glob
from .reading import EVENT, RUNS, Reader, to_events
from .tables import events, memory, runs

type Term = ColumnElement[bool]

STATES: tuple[State, ...] = get_args(State.__value__)
IS_JOB = ~runs.c.stream.between(REQUESTS, f"{REQUESTS}~")
IS_LATE = runs.c.late.is_not(None)

_IN_ID_RANGE = RUNS.where(runs.c.id >= bindparam("first"), runs.c.id < bindparam("end"))
_OF_JOB = _IN_ID_RANGE.order_by(runs.c.id.desc()).limit(bindparam("limit"))
_NUMBERED = RUNS.add_columns(runs.c.number).where(
    runs.c.number.in_(bindparam("numbers", expanding=True))
)
_CONDITION = (
    select(memory.c.key)
    .where(
        memory.c.ledger == "conditions", memory.c.key.between(bindparam("first"), bindparam("last"))
    )
    .limit(1)
)


class Shelf(NamedTuple):
    """Runs that lie side by side in `runs_by_last_day`, by stream. A plan has a handful."""

    day: str
    last_day: str
    state: str


def distinct(column: Any, where: Term, start: Any = "") -> CTE:
    """Hops from one value of an index to the next, and never visits the rows between."""

    def least(beyond: Term) -> Any:
        query = select(column).where(beyond, where).order_by(column).limit(1)
        return query.correlate_except(runs).scalar_subquery()

    walk = select(least(column >= start).label("value")).cte(recursive=True)
    return walk.union_all(select(least(column > walk.c.value)).where(walk.c.value.is_not(None)))


@cache
def _shelves(dialect: str) -> Select[Any]:
    days = distinct(runs.c.day, runs.c.day <= bindparam("through"), bindparam("since"))
    last_days = distinct(runs.c.last_day, true(), bindparam("kept"))
    states = union_all(*(select(literal(state).label("value")) for state in STATES)).subquery()
    key = (runs.c.last_day, runs.c.state, runs.c.day)
    wanted = (last_days.c.value, states.c.value, days.c.value)
    # By equalities PostgreSQL may take `runs_by_day`, and read a whole day for an empty shelf.
    start = (
        and_(*map(eq, key, wanted, strict=True))
        if dialect == "sqlite"
        else tuple_(*key) >= tuple_(*wanted)
    )
    first = select(_joined(*key)).where(start).order_by(*key).limit(1).scalar_subquery()
    every = select(days.c.value, last_days.c.value, states.c.value)
    every = every.select_from(days.join(last_days, true()).join(states, true()))
    return every.where(_joined(*wanted).is_not(None), first == _joined(*wanted))


def _joined(first: Any, second: Any, third: Any) -> Any:
    return first.concat(second).concat(third)


def on_shelves(shelves: list[Shelf]) -> Term:
    # With one day alone, SQLite would sort by `runs_by_day` and read the whole day.
    days = ["", *sorted({it.day for it in shelves})]
    return and_(
        runs.c.last_day.in_(sorted({it.last_day for it in shelves})),
        runs.c.state.in_(sorted({it.state for it in shelves})),
        runs.c.day.in_(days),
    )


def beginning(pattern: str) -> str:
    return re.split(r"[*?]", pattern)[0]


def named(column: Any, pattern: str, above: str = "") -> list[Term]:
    """For a name, or a pattern of names. What it begins with can be sought in an index."""
    if not is_glob(pattern):
        return [column == pattern if pattern > above else false()]
    start = beginning(pattern)
    # One lower bound, since of two SQLite may seek by the wrong one.
    terms = [column > above] if above >= start and above else [column >= start] if start else []
    terms += [column < f"{start}~"] if start else []
    return terms if pattern == f"{start}*" else [*terms, glob(column, pattern)]


class Browser:
    def __init__(self, store: Reader) -> None:
        self._store, self._connection = store, store.connection

    def of_day(self, day: str | None, today: str) -> Term:
        """A day's runs, or those in the plan, in terms that `runs_by_last_day` can seek."""
        return on_shelves(self.shelves(day, today))

    def shelves(self, day: str | None, today: str, state: str | None = None) -> list[Shelf]:
        """Those that hold a day's runs or the plan's, the oldest day first."""
        bounds = {"since": day or "", "through": day or today, "kept": "" if day else today}
        query = _shelves(self._connection.dialect.name)
        found = map(Shelf._make, self._connection.execute(query, bounds))
        return sorted(shelf for shelf in found if state in (None, shelf.state))

    def late_of_day(self, day: str | None, today: str) -> Term:
        """Likewise, for the few runs in `runs_late`."""
        own, last = runs.c.day.concat(""), runs.c.last_day.concat("")
        return and_(IS_LATE, own == day if day else and_(last >= today, own <= today))

    def id_holds(self, word: str) -> Term:
        """In any case. SQLite's LIKE minds none, and `lower` would double its time."""
        pattern = "%" + re.sub(r"[%_!]", r"!\g<0>", word) + "%"
        is_sqlite = self._connection.dialect.name == "sqlite"
        return (runs.c.id.like if is_sqlite else runs.c.id.ilike)(pattern, escape="!")

    def holding(self, column: ColumnElement[bytes], text: str) -> Term:
        """Rows with it anywhere in a packed value, which spares decoding the others."""
        is_sqlite = self._connection.dialect.name == "sqlite"
        position = func.instr if is_sqlite else func.pg_catalog.position
        return position(column, literal(text.encode(), LargeBinary)) > 0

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
        name = distinct(runs.c.stream, and_(runs.c.day == day, visible, IS_JOB)).c.value
        return list(self._connection.scalars(select(name).where(name.is_not(None)).limit(limit)))

    def numbered(self, numbers: Iterable[int]) -> list[Run]:
        found = []
        for chunk in batched(numbers, 1000, strict=False):
            rows = {it[2]: it[:2] for it in self._connection.execute(_NUMBERED, {"numbers": chunk})}
            found += self._store.decode(rows[number] for number in chunk)
        return found

    def has_condition(self, first: str, last: str) -> bool:
        """Whether one is set with a key in this range."""
        return self._connection.scalar(_CONDITION, {"first": first, "last": last}) is not None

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
        return self.numbered(self._connection.scalars(query).all())


def unfinished(*states: State) -> Term:
    return and_(runs.c.last_day == FOREVER, runs.c.state.in_(states))
