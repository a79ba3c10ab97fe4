"""The migrations build exactly the tables that the code uses."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from daybreak.schema.errors import RefusedError
from daybreak.store.database import REVISION, connect, migrate, open_store, revision_of
from daybreak.store.tables import metadata


def test_the_migrations_equal_the_tables():
    with connect(None, writer=True) as connection:
        migrate(connection)
        assert revision_of(connection) == REVISION
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []


def test_a_store_from_a_newer_daybreak_is_refused(tmp_path):
    with open_store(tmp_path / "store.db") as connection, connection.begin():
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(RefusedError, match="upgrade"):
        open_store(tmp_path / "store.db")
