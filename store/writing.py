"""Writing a store. Only its node does, inside the transaction of a turn."""

from collections.abc import Collection, Iterable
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
    insert,
    select,
    update,
)
from sqlalchemy.dialects.sqlite import insert as upsert

from ..schema.envelopes import Part, Reply
from ..schema.events import CATALOGUE, Event
from ..schema.memory import Memory
from ..schema.runs import Run
from . import tables
from .reading import Reader
from .tables import alerts, events, outbox, receipts, runs, versions

_encode = msgspec.msgpack.Encoder().encode
_PURGED_AT_ONCE = 1000


def _put(table: Table, keys: list[str], changing: Iterable[str]) -> Executable:
    statement = upsert(table)
    values = {name: statement.excluded[name] for name in changing}
    return statement.on_conflict_do_update(index_elements=keys, set_=values)


_PROGRESS = ("state", "reason", "last_day", "progress")
_PUT_RUN = _put(runs, ["id"], ("workstation", "action", "order_", *_PROGRESS))
_SET_PROGRESS = update(runs).where(runs.c.id == bindparam("run"))
_PUT_MEMORY = _put(tables.memory, ["ledger", "key"], ["value"])
_DROP_MEMORY = delete(tables.memory).where(
    tables.memory.c.ledger == bindparam("of"), tables.memory.c.key == bindparam("at")
)
_PUT_RECEIPT = _put(receipts, ["key"], ["reply"])
_TRIM = delete(outbox).where(outbox.c.peer == bindparam("of"), outbox.c.number <= bindparam("upto"))
_ADD_PART, _ADD_EVENT, _ADD_ALERT = insert(outbox), insert(events), insert(alerts)


def _progress(run: Run) -> dict[str, Any]:
    status = run.status
    return {
        "state": status.state,
        "reason": status.reason,
        "last_day": status.last_day,
        "progress": _encode((status, run.custody)),
    }


class Store(Reader):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        with connection.begin():
            self.event_number = self.last_event()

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
        self._many(_PUT_RUN, rows)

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
        self._many(_PUT_MEMORY, put)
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
        row = {"key": key, "day": day, "reply": _encode(reply) if reply else None}
        self.connection.execute(_PUT_RECEIPT, row)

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
