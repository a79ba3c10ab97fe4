"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("id", _TEXT, nullable=False),
        sa.Column("stream", _TEXT, nullable=False),
        sa.Column("job", _TEXT, nullable=False),
        sa.Column("day", _TEXT, nullable=False),
        sa.Column("instance", sa.Integer, nullable=False),
        sa.Column("workstation", _TEXT, nullable=False),
        sa.Column("action", _TEXT),
        sa.Column("state", _TEXT, nullable=False),
        sa.Column("reason", _TEXT),
        sa.Column("last_day", _TEXT, nullable=False),
        sa.Column("late", sa.Boolean),
        sa.Column("queue_priority", sa.Integer),
        sa.Column("order_", sa.LargeBinary, nullable=False),
        sa.Column("progress", sa.LargeBinary, nullable=False),
    )
    op.create_index("runs_by_id", "runs", ["id"], unique=True)
    op.create_index("runs_by_day", "runs", ["day", "stream", "instance"])
    op.create_index("runs_by_last_day", "runs", ["last_day", "state", "day", "stream"])
    only = sa.text("action IS NOT NULL")
    op.create_index("runs_transfers", "runs", ["number"], sqlite_where=only, postgresql_where=only)
    only = sa.text("late IS NOT NULL")
    op.create_index("runs_late", "runs", ["number"], sqlite_where=only, postgresql_where=only)
    op.create_table(
        "events",
        sa.Column("number", _SERIAL, primary_key=True, autoincrement=False),
        sa.Column("day", _TEXT, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("event", _TEXT, nullable=False),
        sa.Column("workstation", _TEXT, nullable=False),
        sa.Column("audit", sa.Boolean, nullable=False),
        sa.Column("run", _TEXT),
        sa.Column("details", sa.LargeBinary, nullable=False),
    )
    for name, columns, where in (
        ("events_by_run", ["day", "run"], sa.text("run IS NOT NULL")),
        ("events_audited", ["number"], sa.column("audit", sa.Boolean) == sa.true()),
    ):
        op.create_index(name, "events", columns, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "alerts",
        sa.Column("number", _SERIAL, primary_key=True, autoincrement=False),
        sa.Column("acknowledged_by", _TEXT),
        sa.Column("acknowledged", sa.Double),
    )
    op.create_table(
        "outbox",
        sa.Column("peer", _TEXT, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("more", sa.Boolean, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "memory",
        sa.Column("ledger", _TEXT, primary_key=True),
        sa.Column("key", _TEXT, primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "versions",
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("author", _TEXT, nullable=False),
        sa.Column("reason", _TEXT),
        sa.Column("summary", _TEXT, nullable=False),
        sa.Column("definitions", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "receipts",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("day", _TEXT, nullable=False),
        sa.Column("reply", sa.LargeBinary),
    )
    op.create_index("receipts_by_day", "receipts", ["day"])
    op.create_table(
        "rejected",
        sa.Column("number", _SERIAL, primary_key=True, autoincrement=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("sender", _TEXT, nullable=False),
        sa.Column("reason", _TEXT, nullable=False),
        sa.Column("content_type", _TEXT),
        sa.Column("message_id", _TEXT),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    lease = op.create_table(
        "lease",
        sa.Column("epoch", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("holder", _TEXT, nullable=False),
        sa.Column("renewed", sa.Double, nullable=False),
        sa.Column("news", sa.LargeBinary, nullable=False),
    )
    op.bulk_insert(lease, [{"epoch": 1, "holder": "", "renewed": 0, "news": b""}])
