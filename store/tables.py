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
    Text,
)

metadata = MetaData()

# In SQLite only INTEGER makes a primary key the row id.
Serial = BigInteger().with_variant(Integer, "sqlite")

runs = Table(
    "runs",
    metadata,
    Column("number", Serial, primary_key=True),  # keeps the order in which they were ordered
    Column("id", Text, nullable=False),
    Column("stream", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("day", Text, nullable=False),
    Column("instance", Integer, nullable=False),
    Column("workstation", Text, nullable=False),
    Column("action", Text),  # a transfer's
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("last_day", Text, nullable=False),
    Column("order_", LargeBinary, nullable=False),
    Column("progress", LargeBinary, nullable=False),  # its status and custody
    Index("runs_by_id", "id", unique=True),
    Index("runs_by_day", "day", "stream", "instance"),
    Index("runs_by_last_day", "last_day"),
)
_IS_TRANSFER = runs.c.action.is_not(None)
Index("runs_transfers", runs.c.number, sqlite_where=_IS_TRANSFER, postgresql_where=_IS_TRANSFER)

events = Table(
    "events",
    metadata,
    Column("number", Serial, primary_key=True, autoincrement=False),
    Column("day", Text, nullable=False),  # the node's when it was stored
    Column("time", Double, nullable=False),
    Column("event", Text, nullable=False),
    Column("workstation", Text, nullable=False),
    Column("audit", Boolean, nullable=False),  # kept for ever
    Column("details", LargeBinary, nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("number", Serial, primary_key=True, autoincrement=False),  # its event's
    Column("acknowledged_by", Text),
    Column("acknowledged", Double),
)

outbox = Table(
    "outbox",
    metadata,
    Column("peer", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("more", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# The ledgers of `schema.memory`, among them each link's inbox position.
memory = Table(
    "memory",
    metadata,
    Column("ledger", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("author", Text, nullable=False),
    Column("reason", Text),
    Column("summary", Text, nullable=False),
    Column("definitions", LargeBinary, nullable=False),
)

# Changes and notices already taken, so that a repeat acts once.
receipts = Table(
    "receipts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("day", Text, nullable=False),
    Column("reply", LargeBinary),  # none while the answer is still to come
    Index("receipts_by_day", "day"),
)
