"""Connecting to PostgreSQL, with the settings that a store relies on."""

import select
from typing import Any

from sqlalchemy import Connection, NullPool, create_engine, event

from ..schema.errors import InvalidError, RefusedError

_DEFAULTS = {
    # A server that has fallen silent must show as an error within seconds.
    "connect_timeout": 5,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "keepalives_count": 5,
    "tcp_user_timeout": 8000,
    "target_session_attrs": "read-write",  # of several hosts, the primary
}
_EVERY_SESSION = "SET jit = off; SET idle_in_transaction_session_timeout = 0"
# A plan made while a table was small would be used for each of a big day's rows.
_WRITER = "SET enable_seqscan = off; SET statement_timeout = 0"


def parameters(url: str) -> dict[str, Any]:
    """libpq reads the URL, so it may hold all that `psql` takes."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    try:
        return conninfo_to_dict(url.replace("+psycopg://", "://", 1))
    except ProgrammingError, UnicodeError:  # its text could quote the password
        raise InvalidError(
            "the database's URL cannot be read; write it like "
            "postgresql://user:password@host:5432/daybreak, with special characters percent-encoded"
        ) from None


def connect(url: str, *, writer: bool, name: str) -> Connection:
    fixed = {"client_encoding": "utf8", "application_name": name}
    engine = create_engine(
        "postgresql+psycopg://",
        poolclass=NullPool,
        connect_args=_DEFAULTS | parameters(url) | fixed,
        hide_parameters=True,
        use_native_hstore=False,
        # One answer sees one state.
        isolation_level="READ COMMITTED" if writer else "REPEATABLE READ",
    )

    @event.listens_for(engine, "connect")
    def configure(driver: Any, _: object) -> None:
        encoding = driver.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            driver.close()
            raise RefusedError(
                f"the database's encoding is {encoding}, which cannot hold all text; "
                "create one with `createdb --encoding UTF8 --template template0`"
            )
        driver.execute(_EVERY_SESSION)
        if writer:
            driver.execute(_WRITER)
            if driver.execute("SHOW synchronous_commit").fetchone()[0] == "off":
                driver.execute("SET synchronous_commit = on")  # or a crash would lose commits
        driver.commit()
        driver.read_only = not writer

    if not writer:  # a writer must know that it was cut off, since its lease went with that
        event.listen(engine, "begin", _replace_if_cut_off)
    return engine.connect()


def _replace_if_cut_off(connection: Connection) -> None:
    """An idle connection has nothing to read but the news of its end."""
    if not connection.invalidated:
        driver: Any = connection.connection.driver_connection
        if select.select([driver], [], [], 0)[0]:
            connection.invalidate()
