"""The runs that match a pattern, found by seeking, so that the others cost nothing."""

import heapq
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import CTE, ColumnElement, and_, any_, false, func, literal, or_, select, true

from ..schema.patterns import Pattern, is_glob
from ..schema.runs import Run
from .browsing import IS_JOB, Browser, Shelf, Term, beginning, distinct, named, on_shelves
from .reading import Reader
from .tables import runs


class Mark(NamedTuple):
    """A run's place in a listing. It never changes, so pages neither repeat a run nor miss one."""

    day: str = ""
    stream: str = ""
    number: int = 0


class Listing:
    """By day and stream, then as they were ordered. Without a day in the pattern, the plan's."""

    def __init__(
        self, store: Reader, pattern: Pattern, today: str, *where: Term, state: str | None = None
    ) -> None:
        self._browser, self._connection, self._pattern = Browser(store), store.connection, pattern
        self._shelves = self._browser.shelves(pattern.day, today, state)
        self._where = [*where]
        is_one_instance = pattern.instance and not is_glob(pattern.stream)
        self._by_shelves = is_glob(pattern.job) and not is_one_instance
        if is_glob(pattern.stream) and not pattern.wants_requests:
            self._where.append(IS_JOB)
        if pattern.instance:
            self._where.append(runs.c.instance + 0 == pattern.instance)

    @property
    def where(self) -> Term:
        """For all of them at once."""
        if self._by_shelves:
            return and_(on_shelves(self._shelves), *self._names(self._pattern.stream), *self._where)
        return or_(false(), *(where for _, where in self._parts(Mark())))

    def page(self, after: Mark, limit: int) -> tuple[list[Run], Mark | None]:
        """With the mark of its last run, if others follow."""
        found: list[Mark] = []
        for day, parts in groupby(self._parts(after), key=lambda part: part[0]):
            if (wanted := limit + 1 - len(found)) > 0:
                merged = heapq.merge(*(self._first(where, wanted) for _, where in parts))
                found += (Mark(day, *row) for row in islice(merged, wanted))
        chosen = self._browser.numbered([mark.number for mark in found[:limit]])
        return chosen, found[limit - 1] if len(found) > limit else None

    def count(self, after: Mark, most: int) -> int:
        count = 0
        for _, where in self._parts(after):
            some = select(literal(1)).select_from(runs).where(where).limit(most - count).subquery()
            count += self._connection.scalar(select(func.count()).select_from(some)) or 0
        return count

    def _first(self, where: Term, limit: int) -> list[tuple[str, int]]:
        order = (runs.c.stream, runs.c.number)
        query = select(*order).where(where).order_by(*order).limit(limit)
        return [(stream, number) for stream, number in self._connection.execute(query)]

    def _parts(self, after: Mark) -> Iterator[tuple[str, Term]]:
        """Terms that share out the runs, each with its day and each one range of an index."""
        for day, group in groupby(self._shelves, attrgetter("day")):
            shelves, above = list(group), after.stream if day == after.day else ""
            if day < after.day:
                continue
            if above and fnmatchcase(above, self._pattern.stream):  # the rest of the mark's stream
                rest = runs.c.number + 0 > after.number
                yield from ((day, it & rest) for it in self._ranges(shelves, above, ""))
            yield from ((day, it) for it in self._ranges(shelves, self._pattern.stream, above))

    def _ranges(self, shelves: list[Shelf], stream: str, above: str) -> list[Term]:
        if not self._by_shelves:
            return [and_(self._sought(shelves, stream, above), *self._where)]
        return [and_(_on(it), *self._names(stream, above), *self._where) for it in shelves]

    def _names(self, stream: str, above: str = "") -> list[Term]:
        return [*named(runs.c.stream, stream, above), *named(runs.c.job, self._pattern.job)]

    def _sought(self, shelves: list[Shelf], stream: str, above: str) -> Term:
        """One instance, or one job's runs with a look among the ids for each stream."""
        day = shelves[0].day
        rest = f"/{self._pattern.job}@{day}"
        if is_glob(self._pattern.job):
            its = (runs.c.day == day, runs.c.instance == self._pattern.instance)
            is_its = and_(*its, *self._names(stream, above))
        elif is_glob(stream):
            within = and_(runs.c.day == day, runs.c.stream < f"{beginning(stream)}~")
            streams = distinct(runs.c.stream, within, max(beginning(stream), above))
            is_wanted = and_(true(), *named(streams.c.value, stream, above))
            is_its = self._in_each(streams, rest, is_wanted)
        else:
            is_its = _begins(runs.c.id, literal(stream + rest)) if stream > above else false()
        return and_(
            is_its,
            runs.c.last_day.concat("").in_(sorted({it.last_day for it in shelves})),
            runs.c.state.concat("").in_(sorted({it.state for it in shelves})),
        )

    def _in_each(self, streams: CTE, rest: str, is_wanted: Term) -> Term:
        each = runs.alias()
        is_its = _begins(each.c.id, streams.c.value.concat(rest))
        if self._connection.dialect.name == "sqlite":
            numbers = select(each.c.number).join_from(streams, each, is_its)
            return runs.c.number.in_(numbers.where(is_wanted))
        # Left to choose, PostgreSQL compares every run with every stream.
        own = select(each.c.number).where(is_its).correlate(streams).offset(0).lateral()
        found = select(own.c.number).join_from(streams, own, true()).where(is_wanted)
        return runs.c.number == any_(func.array(found.scalar_subquery()))


def _begins(column: ColumnElement[str], first: ColumnElement[str]) -> Term:
    return and_(column >= first, column < first.concat("~"))


def _on(shelf: Shelf) -> Term:
    return and_(*(runs.c[name] == value for name, value in shelf._asdict().items()))
