"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("stream", sa.Text, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("day", sa.Text, nullable=False),
        sa.Column("instance", sa.Integer, nullable=False),
        sa.Column("workstation", sa.Text, nullable=False),
        sa.Column("action", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("last_day", sa.Text, nullable=False),
        sa.Column("order_", sa.LargeBinary, nullable=False),
        sa.Column("progress", sa.LargeBinary, nullable=False),
    )
    op.create_index("runs_by_id", "runs", ["id"], unique=True)
    op.create_index("runs_by_day", "runs", ["day", "stream", "instance"])
    op.create_index("runs_by_last_day", "runs", ["last_day"])
    only = sa.text("action IS NOT NULL")
    op.create_index("runs_transfers", "runs", ["number"], sqlite_where=only, postgresql_where=only)
    op.create_table(
        "events",
        sa.Column("number", _SERIAL, primary_key=True, autoincrement=False),
        sa.Column("day", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("workstation", sa.Text, nullable=False),
        sa.Column("audit", sa.Boolean, nullable=False),
        sa.Column("details", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "alerts",
        sa.Column("number", _SERIAL, primary_key=True, autoincrement=False),
        sa.Column("acknowledged_by", sa.Text),
        sa.Column("acknowledged", sa.Double),
    )
    op.create_table(
        "outbox",
        sa.Column("peer", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("more", sa.Boolean, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "memory",
        sa.Column("ledger", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "versions",
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("definitions", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "receipts",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("day", sa.Text, nullable=False),
        sa.Column("reply", sa.LargeBinary),
    )
    op.create_index("receipts_by_day", "receipts", ["day"])
