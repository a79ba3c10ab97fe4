"""Reading a store. Call inside a transaction, so that one answer sees one state."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import batched, chain
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    and_,
    bindparam,
    exists,
    false,
    func,
    or_,
    select,
    true,
)

from ..schema.definitions import Definitions
from ..schema.envelopes import Part, Reply
from ..schema.events import Detail, Event
from ..schema.memory import Ledger, Memory
from ..schema.packing import decoder, unpack
from ..schema.patterns import Pattern, is_glob
from ..schema.runs import FOREVER, REQUESTS, Custody, Order, Run, RunId, Status
from . import tables
from .dialects import glob
from .tables import alerts, events, outbox, receipts, rejected, runs, versions

_order = msgspec.msgpack.Decoder(Order).decode
_progress = msgspec.msgpack.Decoder(tuple[Status, Custody]).decode
_details = msgspec.msgpack.Decoder(dict[str, Detail]).decode
_RESENT_BYTES = 16 * 1024 * 1024

RUNS = select(runs.c.order_, runs.c.progress)
_RUN = RUNS.where(runs.c.id == bindparam("id"))
_OF_INSTANCE = (runs.c[name] == bindparam(name) for name in ("day", "stream", "instance"))
_INSTANCE = RUNS.where(*_OF_INSTANCE).order_by(runs.c.number)
_RECEIPT = select(receipts.c.reply).where(receipts.c.key == bindparam("key"))
EVENT = (events.c.number, events.c.time, events.c.event, events.c.workstation, events.c.details)
_EVENTS = select(*EVENT).where(events.c.number > bindparam("after")).order_by(events.c.number)
IS_REQUEST = func.substr(runs.c.stream, 1, len(REQUESTS)) == REQUESTS


def digest(key: str) -> bytes:
    return blake2b(key.encode(errors="backslashreplace"), digest_size=16).digest()


def among(patterns: list[str]) -> ColumnElement[bool]:
    """The runs of the streams that these match."""
    return (
        true() if "*" in patterns else or_(false(), *(glob(runs.c.stream, it) for it in patterns))
    )


def in_plan(today: str) -> ColumnElement[bool]:
    return and_(runs.c.last_day >= today, runs.c.day.concat("") <= today)  # picks the first index


def matching(pattern: Pattern, today: str | None) -> ColumnElement[bool]:
    """Runs of the pattern's day; without one, those in the plan, or of any day if no `today`."""
    terms = []
    for column, name in ((runs.c.stream, pattern.stream), (runs.c.job, pattern.job)):
        if not is_glob(name):
            terms.append(column == name)
        elif name != "*":
            terms.append(glob(column, name))
    if is_glob(pattern.stream) and not pattern.wants_requests:
        terms.append(~IS_REQUEST)
    if pattern.is_job:  # a range of ids
        name = f"{pattern.stream}/{pattern.job}"
        start = f"{name}@{pattern.day or ''}"
        terms += [runs.c.id >= start, runs.c.id < f"{start}~"]
    if pattern.instance:
        terms.append(runs.c.instance == pattern.instance)
    if pattern.day:
        terms.append(runs.c.day == pattern.day)
    elif today is not None:
        terms.append(in_plan(today))
    return and_(True, *terms)


def to_events(rows: Iterable[Any]) -> Iterator[tuple[int, Event]]:
    """Rows of `EVENT`."""
    for number, time, event, workstation, details in rows:
        yield number, Event(time, event, workstation, _details(details))


class Reader:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    # Runs.

    def runs(self, *where: ColumnElement[bool], limit: int | None = None) -> list[Run]:
        query = RUNS.where(*where).order_by(runs.c.number + 0).limit(limit)
        return self.decode(chain.from_iterable(self.connection.execute(query).partitions(5000)))

    def decode(self, rows: Iterable[Any]) -> list[Run]:
        """Rows of `RUNS`."""
        return [Run(_order(order), *_progress(progress)) for order, progress in rows]

    def transfers(self, *where: ColumnElement[bool], ended: int) -> list[Run]:
        """All that are unfinished and the newest of the rest, oldest first."""
        query = RUNS.add_columns(runs.c.number).where(runs.c.action.is_not(None), *where)
        newest = query.where(runs.c.last_day < FOREVER).order_by(runs.c.number.desc()).limit(ended)
        unfinished = query.where(runs.c.last_day == FOREVER)
        rows = [row for each in (newest, unfinished) for row in self.connection.execute(each)]
        return [Run(_order(o), *_progress(p)) for o, p, _ in sorted(rows, key=lambda row: row[2])]

    def run(self, run_id: str) -> Run | None:
        row = self.connection.execute(_RUN, {"id": run_id}).first()
        return Run(_order(row[0]), *_progress(row[1])) if row else None

    def runs_by_id(self, run_ids: Iterable[str]) -> list[Run]:
        chunks = batched(run_ids, 500, strict=False)
        return [run for chunk in chunks for run in self.runs(runs.c.id.in_(chunk))]

    def members(self, target: str) -> list[Run]:
        """The run or the stream's instance that a predecessor names."""
        name = RunId.parse(target)
        if name.job != "*":
            return [run] if (run := self.run(target)) else []
        return self.decode(self.connection.execute(_INSTANCE, name._asdict()))

    def unshelved(self, today: str) -> list[Run]:
        """The runs that a master holds in memory."""
        memory = tables.memory.c
        suffix = func.substr(runs.c.id, func.length(runs.c.stream) + func.length(runs.c.job) + 2)
        instance = runs.c.stream.concat("/*").concat(suffix)
        is_shelved = exists().where(memory.ledger == "shelf", memory.key == instance)
        return self.runs(runs.c.last_day >= today, ~is_shelved)

    def newest(self, stream: str, job: str, *, through: str) -> RunId | None:
        """The last run of a job, or instance of a stream if `job` is `*`, up to a day."""
        where = (matching(Pattern(stream, job), None), runs.c.day <= through)
        query = select(runs.c.day, runs.c.instance).where(*where)
        newest = query.order_by(runs.c.day.desc(), runs.c.instance.desc()).limit(1)
        row = self.connection.execute(newest).first()
        return RunId(stream, job, *row) if row else None

    def last_instance(self, stream: str, day: str) -> int:
        where = (runs.c.day == day, runs.c.stream == stream)
        return self.connection.scalar(select(func.max(runs.c.instance)).where(*where)) or 0

    def tally(self, where: ColumnElement[bool]) -> list[tuple[str, str | None, int]]:
        """How many runs have each state and reason."""
        kinds = (runs.c.state, runs.c.reason)
        query = select(*kinds, func.count()).where(where).group_by(*kinds)
        return [(state, reason, count) for state, reason, count in self.connection.execute(query)]

    # Memory and links.

    def memory(self, *ledgers: str) -> Memory:
        """These ledgers, or all of them."""
        return self._memory(tables.memory.c.ledger.in_(ledgers) if ledgers else true())

    def entries(self, **keys: str) -> Memory:
        """One entry of each ledger that is named."""
        table = tables.memory
        wanted = (and_(table.c.ledger == name, table.c.key == key) for name, key in keys.items())
        return self._memory(or_(*wanted))

    def some(self, ledger: str, keys: Iterable[str]) -> Memory:
        table = tables.memory
        return self._memory(and_(table.c.ledger == ledger, table.c.key.in_(list(keys))))

    def _memory(self, where: ColumnElement[bool]) -> Memory:
        memory, query = Memory(), select(tables.memory).where(where)
        known: dict[str, Ledger[Any]] = vars(memory)
        for name, key, value in self.connection.execute(query):
            known[name][key] = msgspec.msgpack.decode(value, type=known[name].kind)
        return memory

    def last_sent(self) -> dict[str, int]:
        query = select(outbox.c.peer, func.max(outbox.c.number)).group_by(outbox.c.peer)
        return {peer: number for peer, number in self.connection.execute(query)}  # noqa: C416

    def outbox(self, peer: str, first: int) -> list[Part]:
        """A link's parts from a number on, up to a bounded size."""
        where = (outbox.c.peer == peer, outbox.c.number >= first)
        query = select(outbox.c.data, outbox.c.more).where(*where).order_by(outbox.c.number)
        parts, size = [], 0
        with self.connection.execute(query) as rows:
            for data, more in rows:
                parts.append(Part(data, more))
                if (size := size + len(data)) >= _RESENT_BYTES:
                    break
        return parts

    def receipt(self, key: str) -> tuple[bool, Reply | None]:
        """Whether a change was taken, and its reply if it has one yet."""
        row = self.connection.execute(_RECEIPT, {"key": digest(key)}).first()
        stored = row[0] if row else None
        return row is not None, msgspec.msgpack.decode(stored, type=Reply) if stored else None

    # Events.

    def last_event(self) -> int:
        return self.connection.scalar(select(func.max(events.c.number))) or 0

    def events(self, after: int, limit: int) -> Iterator[tuple[int, Event]]:
        return to_events(self.connection.execute(_EVENTS.limit(limit), {"after": after}))

    def search_events(
        self, *where: ColumnElement[bool], after: int | None
    ) -> Iterator[tuple[int, Event]]:
        """Forwards from a number, or without one, backwards from the newest.

        Loop over it directly: kept unfinished, it pins SQLite's snapshot.
        """
        number, forwards = events.c.number, after is not None
        query = select(*EVENT).where(*where, number > (after or 0))
        query = query.order_by(number if forwards else number.desc())
        # One cursor, since with stale statistics PostgreSQL would read all anew for each page.
        with self.connection.execute(query.execution_options(yield_per=1000)) as rows:
            yield from to_events(rows)

    def events_numbered(self, numbers: list[int]) -> Iterator[Event]:
        for chunk in batched(numbers, 500, strict=False):
            yield from (it for _, it in self.search_events(events.c.number.in_(chunk), after=0))

    def last_event_within(self, number: int, time: float) -> int:
        where = (events.c.number <= number, events.c.time <= time)
        query = select(events.c.number).where(*where).order_by(events.c.number.desc())
        return self.connection.scalar(query.limit(1)) or 0

    def alerts(self, *, open_only: bool, limit: int) -> list[tuple[int, Event, str, float]]:
        """The newest alerts, oldest first, each with who acknowledged it and when."""
        query = select(*EVENT, alerts.c.acknowledged_by, alerts.c.acknowledged)
        query = query.join_from(alerts, events, alerts.c.number == events.c.number)
        if open_only:
            query = query.where(alerts.c.acknowledged.is_(None))
        rows = self.connection.execute(query.order_by(alerts.c.number.desc()).limit(limit)).all()
        return [
            (number, Event(time, event, workstation, _details(details)), by, at)
            for number, time, event, workstation, details, by, at in reversed(rows)
        ]

    def open_alerts(self) -> set[int]:
        query = select(alerts.c.number).where(alerts.c.acknowledged.is_(None))
        return set(self.connection.scalars(query))

    # Rejected messages.

    def rejected(self, limit: int) -> list[tuple[int, float, str, str, str | None, bytes]]:
        columns = (column for column in rejected.c if column.name != "content_type")
        query = select(*columns).order_by(rejected.c.number.desc()).limit(limit)
        return [tuple(row) for row in reversed(self.connection.execute(query).all())]

    def rejected_message(self, number: int) -> tuple[str, str | None, str | None, bytes] | None:
        columns = (rejected.c[name] for name in ("sender", "content_type", "message_id", "body"))
        row = self.connection.execute(select(*columns).where(rejected.c.number == number)).first()
        return tuple(row) if row else None

    def count(self, table: Table, *where: ColumnElement[bool]) -> int:
        return self.connection.scalar(select(func.count()).select_from(table).where(*where)) or 0

    # Definitions.

    def definitions(self, version: int) -> Definitions | None:
        query = select(versions.c.definitions).where(versions.c.version == version)
        packed = self.connection.scalar(query)
        return unpack(packed, decoder(Definitions)) if packed else None

    def versions(self) -> list[tuple[int, float, str, str | None, str]]:
        columns = (column for column in versions.c if column.name != "definitions")
        return [tuple(row) for row in self.connection.execute(select(*columns).order_by("version"))]
