"""Writing a store. Only its node does, inside the transaction of a turn."""

from collections.abc import Collection, Iterable
from importlib import import_module
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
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
from .reading import Reader, digest
from .tables import alerts, events, outbox, receipts, rejected, runs, versions

_encode = msgspec.msgpack.Encoder().encode
_PURGED_AT_ONCE = 1000
_REJECTED_BYTES = 256 * 2**20
_ADD_REJECTED = insert(rejected)


def _put(dialect: str, table: Table, keys: list[str], changing: Iterable[str]) -> Executable:
    statement = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    values = {name: statement.excluded[name] for name in changing}
    upsert: Executable = statement.on_conflict_do_update(index_elements=keys, set_=values)
    return upsert


_PROGRESS = ("state", "reason", "last_day", "late", "queue_priority", "progress")
_SET_PROGRESS = update(runs).where(runs.c.id == bindparam("run"))
_DROP_MEMORY = delete(tables.memory).where(
    tables.memory.c.ledger == bindparam("of"), tables.memory.c.key == bindparam("at")
)
_TRIM = delete(outbox).where(outbox.c.peer == bindparam("of"), outbox.c.number <= bindparam("upto"))
_ADD_PART, _ADD_EVENT, _ADD_ALERT = insert(outbox), insert(events), insert(alerts)


def _progress(run: Run) -> dict[str, Any]:
    status = run.status
    return {
        "state": status.state,
        "reason": status.reason,
        "last_day": status.last_day,
        "late": run.is_late or None,
        "queue_priority": run.priority if status.queued or run.order.is_request else None,
        "progress": _encode((status, run.custody)),
    }


class Store(Reader):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        dialect = connection.dialect.name
        self._put_run = _put(dialect, runs, ["id"], ("workstation", "action", "order_", *_PROGRESS))
        self._put_memory = _put(dialect, tables.memory, ["ledger", "key"], ["value"])
        self._put_receipt = _put(dialect, receipts, ["key"], ["reply"])
        self._receipts: dict[str, tuple[str, Reply | None]] = {}  # of this turn
        with connection.begin():
            self.event_number = self.last_event()

    def commit(self) -> None:
        if self._receipts:
            rows = (
                {"key": digest(key), "day": day, "reply": _encode(reply) if reply else None}
                for key, (day, reply) in self._receipts.items()
            )
            self._many(self._put_receipt, rows)
            self._receipts.clear()
        self.connection.commit()

    def _many(self, statement: Executable, rows: Iterable[dict[str, Any]]) -> None:
        for chunk in batched(rows, 10_000, strict=False):  # bounds the memory of a big day
            self.connection.execute(statement, list(chunk))

    def put_runs(self, ordered: Iterable[Run]) -> None:
        rows = (
            {
                "id": run.order.id,
                "stream": run.order.stream,
                "job": run.order.job,
                "day": run.order.day,
                "instance": run.order.instance,
                "workstation": run.order.workstation,
                "action": run.order.spec.transfer and run.order.spec.transfer.action,
                "order_": _encode(run.order),
                **_progress(run),
            }
            for run in ordered
        )
        self._many(self._put_run, rows)

    def update_runs(self, changed: Iterable[Run]) -> None:
        self._many(_SET_PROGRESS, ({"run": run.order.id, **_progress(run)} for run in changed))

    def delete_runs(self, run_ids: Collection[str]) -> None:
        if run_ids:
            rows = ({"run": run_id} for run_id in run_ids)
            self._many(delete(runs).where(runs.c.id == bindparam("run")), rows)

    def save_memory(self, memory: Memory) -> None:
        put, dropped = [], []
        for name, ledger in memory:
            for key in ledger.dirty:
                if key in ledger:
                    put.append({"ledger": name, "key": key, "value": _encode(ledger[key])})
                else:
                    dropped.append({"of": name, "at": key})
            ledger.dirty.clear()
        self._many(self._put_memory, put)
        self._many(_DROP_MEMORY, dropped)

    def clear_outbox(self, peer: str) -> None:
        self.connection.execute(delete(outbox).where(outbox.c.peer == peer))

    def trim_outbox(self, applied: dict[str, int]) -> None:
        self._many(_TRIM, ({"of": peer, "upto": number} for peer, number in applied.items()))

    def add_parts(self, parts: Iterable[tuple[str, int, Part]]) -> None:
        rows = (
            {"peer": peer, "number": number, "more": part.more, "data": part.data}
            for peer, number, part in parts
        )
        self._many(_ADD_PART, rows)

    def add_events(self, new: list[Event], day: str) -> None:
        numbered = list(enumerate(new, self.event_number + 1))
        rows = (
            {
                "number": number,
                "day": day,
                "time": event.time,
                "event": event.event,
                "workstation": event.workstation,
                "audit": "user" in event.details,
                "run": None if event.event == "run.started" else event.details.get("run"),
                "details": _encode(event.details),
            }
            for number, event in numbered
        )
        self._many(_ADD_EVENT, rows)
        raised = ({"number": n} for n, event in numbered if CATALOGUE[event.event] != "info")
        self._many(_ADD_ALERT, raised)
        self.event_number += len(new)

    def acknowledge(self, numbers: Iterable[int], user: str, time: float) -> None:
        statement = update(alerts).where(alerts.c.number == bindparam("alert"))
        rows = ({"alert": n, "acknowledged_by": user, "acknowledged": time} for n in numbers)
        self._many(statement, rows)

    def put_receipt(self, key: str, day: str, reply: Reply | None) -> None:
        self._receipts[key] = day or FOREVER, reply

    def receipt(self, key: str) -> tuple[bool, Reply | None]:
        return (True, self._receipts[key][1]) if key in self._receipts else super().receipt(key)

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
