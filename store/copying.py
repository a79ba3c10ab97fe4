"""Copying one store over another, whichever engine each is in."""

from sqlalchemy import Connection, MetaData, Table, delete, insert, select, text

_ROWS_AT_ONCE = 1000


def copy_rows(source: Connection, target: Connection, tables: list[Table]) -> None:
    """Both are of one revision, and inside a transaction."""
    for table in tables:
        target.execute(delete(table))
        query = select(table).execution_options(yield_per=_ROWS_AT_ONCE)
        with source.execute(query) as rows:
            for chunk in rows.mappings().partitions():
                target.execute(insert(table), [dict(row) for row in chunk])
        if target.dialect.name == "postgresql":
            if (serial := table.autoincrement_column) is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', '{serial.name}')"
                target.execute(text(f"SELECT setval({sequence}, max({serial})) FROM {table.name}"))
            target.execute(text(f"ANALYZE {table.name}"))


def tables_of(connection: Connection) -> list[Table]:
    """As they are, for a store of an older revision."""
    found = MetaData()
    found.reflect(connection)
    return found.sorted_tables
