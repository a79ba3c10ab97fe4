"""Writing a store. Only its node does, inside the transaction of a turn."""

from collections.abc import Collection, Iterable
from functools import partial
from importlib import import_module
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from ..schema.envelopes import Part, Reply
from ..schema.events import CATALOGUE, Event
from ..schema.memory import Memory
from ..schema.requests import Publish
from ..schema.runs import FOREVER, Run
from . import tables
from .prepared import Prepared
from .reading import Reader, digest
from .tables import alerts, events, outbox, receipts, rejected, runs, versions

_encode = msgspec.msgpack.Encoder().encode
_PURGED_AT_ONCE = 1000
_KEYS_AT_ONCE = 10_000  # a statement has only so many parameters
_REJECTED_BYTES = 256 * 2**20
_ADD_REJECTED = insert(rejected)
_KNOWN_KEYS = select(receipts.c.key).where(receipts.c.key.in_(bindparam("keys", expanding=True)))


_ORDER = ("id", "stream", "job", "day", "instance", "workstation", "action", "order_")
_PROGRESS = ("state", "reason", "last_day", "late", "queue_priority", "progress")
_EVENT = ("number", "day", "time", "event", "workstation", "audit", "run", "details")


def _progress(run: Run) -> tuple[Any, ...]:
    status = run.status
    priority = run.priority if status.queued or run.order.is_request else None
    packed = _encode((status, run.custody))
    return status.state, status.reason, status.last_day, run.is_late or None, priority, packed


def _whole(run: Run) -> tuple[Any, ...]:
    it = run.order
    action = it.spec.transfer and it.spec.transfer.action
    names = it.id, it.stream, it.job, it.day, it.instance, it.workstation
    return *names, action, _encode(it), *_progress(run)


def _event(number: int, day: str, it: Event) -> tuple[Any, ...]:
    run = None if it.event == "run.started" else it.details.get("run")
    is_audit = "user" in it.details
    return number, day, it.time, it.event, it.workstation, is_audit, run, _encode(it.details)


class Store(Reader):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        memory, prepared = tables.memory, partial(Prepared, connection)

        def put(table: Table, keys: int, *names: str) -> Prepared:
            """The first names are the key. What follows from it is never written again."""
            new = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
            values = {name: new.excluded[name] for name in names[keys:] if name not in _ORDER[:5]}
            return prepared(
                new.on_conflict_do_update(index_elements=names[:keys], set_=values), names
            )

        is_run = runs.c.id == bindparam("run")
        is_entry = (memory.c.ledger == bindparam("of")) & (memory.c.key == bindparam("at"))
        is_applied = (outbox.c.peer == bindparam("of")) & (outbox.c.number <= bindparam("upto"))
        self._put_run = put(runs, 1, *_ORDER, *_PROGRESS)
        self._set_progress = prepared(update(runs).where(is_run), (*_PROGRESS, "run"))
        self._drop_run = prepared(delete(runs).where(is_run), ("run",))
        self._put_memory = put(memory, 2, "ledger", "key", "value")
        self._drop_memory = prepared(delete(memory).where(is_entry), ("of", "at"))
        self._add_part = prepared(insert(outbox), ("peer", "number", "more", "data"))
        self._trim = prepared(delete(outbox).where(is_applied), ("of", "upto"))
        self._add_event = prepared(insert(events), _EVENT)
        self._add_alert = prepared(insert(alerts), ("number",))
        self._put_receipt = put(receipts, 1, "key", "day", "reply")
        self._receipts: dict[str, tuple[str, Reply | None]] = {}  # of this turn
        self._new_keys: set[str] = set()  # likewise
        with connection.begin():
            self.event_number = self.last_event()

    def commit(self) -> None:
        self._new_keys.clear()
        if self._receipts:
            self._put_receipt.run(
                (digest(key), day, _encode(reply) if reply else None)
                for key, (day, reply) in self._receipts.items()
            )
            self._receipts.clear()
        self.connection.commit()

    def put_runs(self, ordered: Iterable[Run]) -> None:
        self._put_run.run(map(_whole, ordered))

    def update_runs(self, changed: Iterable[Run]) -> None:
        self._set_progress.run((*_progress(run), run.order.id) for run in changed)

    def delete_runs(self, run_ids: Collection[str]) -> None:
        self._drop_run.run(zip(run_ids))

    def save_memory(self, memory: Memory) -> None:
        put, dropped = [], []
        for name, ledger in memory:
            for key in ledger.dirty:
                if key in ledger:
                    put.append((name, key, _encode(ledger[key])))
                else:
                    dropped.append((name, key))
            ledger.dirty.clear()
        self._put_memory.run(put)
        self._drop_memory.run(dropped)

    def clear_outbox(self, peer: str) -> None:
        self.connection.execute(delete(outbox).where(outbox.c.peer == peer))

    def trim_outbox(self, applied: dict[str, int]) -> None:
        self._trim.run(applied.items())

    def add_parts(self, parts: Iterable[tuple[str, int, Part]]) -> None:
        self._add_part.run((peer, number, part.more, part.data) for peer, number, part in parts)

    def add_events(self, new: list[Event], day: str) -> None:
        numbered = list(enumerate(new, self.event_number + 1))
        self._add_event.run(_event(number, day, event) for number, event in numbered)
        self._add_alert.run((n,) for n, event in numbered if CATALOGUE[event.event] != "info")
        self.event_number += len(new)

    def acknowledge(self, numbers: Iterable[int], user: str, time: float) -> None:
        statement = update(alerts).where(alerts.c.number == bindparam("alert"))
        if rows := [{"alert": n, "acknowledged_by": user, "acknowledged": time} for n in numbers]:
            self.connection.execute(statement, rows)

    def put_receipt(self, key: str, day: str, reply: Reply | None) -> None:
        self._receipts[key] = day or FOREVER, reply

    def receipt(self, key: str) -> tuple[bool, Reply | None]:
        if key in self._receipts:
            return True, self._receipts[key][1]
        return (False, None) if key in self._new_keys else super().receipt(key)

    def look_ahead(self, keys: Iterable[str]) -> None:
        """Learn in one query which of these have no receipt, since this turn will ask of each."""
        if len(wanted := {digest(key): key for key in islice(keys, _KEYS_AT_ONCE)}) > 1:
            known = set(self.connection.scalars(_KNOWN_KEYS, {"keys": list(wanted)}))
            self._new_keys.update(key for each, key in wanted.items() if each not in known)

    def reject(
        self, number: int, time: float, sender: str, reason: str, message: Publish, body: bytes
    ) -> None:
        row = (number, time, sender, reason, message.content_type, message.message_id, body)
        self.connection.execute(_ADD_REJECTED, dict(zip(rejected.c.keys(), row, strict=True)))

    def reject_again(self, number: int, reason: str) -> None:
        self.connection.execute(
            update(rejected).where(rejected.c.number == number).values(reason=reason)
        )

    def drop_rejected(self, number: int) -> None:
        self.connection.execute(delete(rejected).where(rejected.c.number == number))

    def trim_rejected(self, sender: str) -> None:
        """Keep a sender's newest, so that one that has gone wrong cannot fill the disk."""
        own, number = rejected.c.sender == sender, rejected.c.number
        size = func.sum(func.length(rejected.c.body) + 200).over(order_by=number.desc())
        sizes = select(number, size.label("size")).where(own).subquery()
        last = select(func.max(sizes.c.number)).where(sizes.c.size > _REJECTED_BYTES)
        self.connection.execute(delete(rejected).where(own, number <= last.scalar_subquery()))

    def add_version(
        self, version: int, time: float, user: str, reason: str | None, summary: str, packed: bytes
    ) -> None:
        self.connection.execute(
            insert(versions).values((version, time, user, reason, summary, packed))
        )

    def purge(self, before: str, keep: Collection[str]) -> bool:
        """Delete a little of the history before a day, but these runs. Says if more is left."""
        first_kept = select(events.c.number).where(events.c.day >= before).order_by("number")
        # The newest event always stays, so that numbers are never used again.
        limit = self.connection.scalar(first_kept.limit(1)) or self.event_number
        self.connection.execute(delete(alerts).where(alerts.c.number < limit))
        old_runs = select(runs.c.id).where(runs.c.last_day < before)
        found = self.connection.scalars(old_runs.limit(_PURGED_AT_ONCE + len(keep))).all()
        self.delete_runs(spent := [run_id for run_id in found if run_id not in keep])
        more = [
            len(spent) >= _PURGED_AT_ONCE,
            self._delete_some(events.c.number, events.c.number < limit, ~events.c.audit),
            self._delete_some(receipts.c.key, receipts.c.day < before),
        ]
        return any(more)

    def _delete_some(self, key: Any, *where: ColumnElement[bool]) -> bool:
        some = select(key).where(*where).limit(_PURGED_AT_ONCE)
        return self.connection.execute(delete(key.table).where(key.in_(some))).rowcount > 0
