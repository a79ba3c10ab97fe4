"""The tables of a node's store. The master's and an agent's are the same."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    true,
)

from .dialects import PlainText

metadata = MetaData()

# In SQLite only INTEGER makes a primary key the row id.
Serial = BigInteger().with_variant(Integer, "sqlite")

runs = Table(
    "runs",
    metadata,
    Column("number", Serial, primary_key=True),  # keeps the order in which they were ordered
    Column("id", PlainText, nullable=False),
    Column("stream", PlainText, nullable=False),
    Column("job", PlainText, nullable=False),
    Column("day", PlainText, nullable=False),
    Column("instance", Integer, nullable=False),
    Column("workstation", PlainText, nullable=False),
    Column("action", PlainText),  # a transfer's
    Column("state", PlainText, nullable=False),
    Column("reason", PlainText),
    Column("last_day", PlainText, nullable=False),
    Column("late", Boolean),  # true while it is late and open, else null
    Column("queue_priority", Integer),  # a transfer's, once it has joined its queue
    Column("order_", LargeBinary, nullable=False),
    Column("progress", LargeBinary, nullable=False),  # its status and custody
    Index("runs_by_id", "id", unique=True),
    Index("runs_by_day", "day", "stream", "instance"),
    Index("runs_by_last_day", "last_day", "state", "day", "stream"),
)
_IS_TRANSFER = runs.c.action.is_not(None)
Index("runs_transfers", runs.c.number, sqlite_where=_IS_TRANSFER, postgresql_where=_IS_TRANSFER)
_IS_LATE = runs.c.late.is_not(None)
Index("runs_late", runs.c.number, sqlite_where=_IS_LATE, postgresql_where=_IS_LATE)

events = Table(
    "events",
    metadata,
    Column("number", Serial, primary_key=True, autoincrement=False),
    Column("day", PlainText, nullable=False),  # the node's when it was stored
    Column("time", Double, nullable=False),
    Column("event", PlainText, nullable=False),
    Column("workstation", PlainText, nullable=False),
    Column("audit", Boolean, nullable=False),  # kept for ever
    Column("run", PlainText),  # null for `run.started`, whose attempt's end says it all
    Column("details", LargeBinary, nullable=False),
)
_OF_RUN, _IS_AUDIT = events.c.run.is_not(None), events.c.audit == true()
# The day comes first, so that a night's writes fall close together.
Index("events_by_run", events.c.day, events.c.run, sqlite_where=_OF_RUN, postgresql_where=_OF_RUN)
Index("events_audited", events.c.number, sqlite_where=_IS_AUDIT, postgresql_where=_IS_AUDIT)

alerts = Table(
    "alerts",
    metadata,
    Column("number", Serial, primary_key=True, autoincrement=False),  # its event's
    Column("acknowledged_by", PlainText),
    Column("acknowledged", Double),
)

outbox = Table(
    "outbox",
    metadata,
    Column("peer", PlainText, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("more", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# The ledgers of `schema.memory`, among them each link's inbox position.
memory = Table(
    "memory",
    metadata,
    Column("ledger", PlainText, primary_key=True),
    Column("key", PlainText, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("author", PlainText, nullable=False),
    Column("reason", PlainText),
    Column("summary", PlainText, nullable=False),
    Column("definitions", LargeBinary, nullable=False),
)

# Changes and notices already taken, so that a repeat acts once.
receipts = Table(
    "receipts",
    metadata,
    Column("key", LargeBinary, primary_key=True),  # a digest
    Column("day", PlainText, nullable=False),
    Column("reply", LargeBinary),  # none while the answer is still to come
    Index("receipts_by_day", "day"),
)

# Outside messages that were refused.
rejected = Table(
    "rejected",
    metadata,
    Column("number", Serial, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("sender", PlainText, nullable=False),
    Column("reason", PlainText, nullable=False),
    Column("content_type", PlainText),
    Column("message_id", PlainText),
    Column("body", LargeBinary, nullable=False),
)

# One row. See `store.lease`.
lease = Table(
    "lease",
    metadata,
    Column("epoch", BigInteger, primary_key=True, autoincrement=False),
    Column("holder", PlainText, nullable=False),
    Column("renewed", Double, nullable=False),
    Column("news", LargeBinary, nullable=False),
)
