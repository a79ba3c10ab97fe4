"""Opening a store, and bringing its tables up to date."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import DBAPIError

from ..schema.errors import DaybreakError, RefusedError, UnreachableError

REVISION = "0001"
_BUSY_SECONDS = 30
_MIGRATING = 0x6462_0001  # an advisory lock
# A server that has fallen silent must show as an error within seconds.
_NETWORK = {
    "connect_timeout": 5,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "keepalives_count": 5,
    "tcp_user_timeout": 8000,
}

type Place = Path | str  # a SQLite file, or a PostgreSQL URL


def connect(place: Place | None, *, writer: bool) -> Connection:
    """With no place the store lives in memory, for simulations."""
    return _postgresql(place, writer) if isinstance(place, str) else _sqlite(place, writer)


def _sqlite(path: Path | None, writer: bool) -> Connection:
    if path and writer:
        path.touch(mode=0o600)
    url = URL.create("sqlite", database=str(path) if path else None)
    arguments = {"isolation_level": None, "timeout": _BUSY_SECONDS, "check_same_thread": False}
    engine = create_engine(url, poolclass=NullPool, connect_args=arguments, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(driver: Any, _: object) -> None:
        if writer:
            driver.execute("PRAGMA journal_mode=WAL")
            driver.execute("PRAGMA synchronous=FULL")  # NORMAL can lose commits in a power cut
            driver.execute("PRAGMA journal_size_limit=67108864")
        else:
            driver.execute("PRAGMA query_only=ON")

    # The driver's own BEGIN comes too late for reads, and can fail at once as "locked".
    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        driver: Any = connection.connection.driver_connection
        driver.execute("BEGIN IMMEDIATE" if writer else "BEGIN")

    return engine.connect()


def _postgresql(url: str, writer: bool) -> Connection:
    parsed = make_url(url).set(drivername="postgresql+psycopg")
    defaults = {**_NETWORK, "application_name": "daybreak"}
    engine = create_engine(
        parsed,
        poolclass=NullPool,
        connect_args={name: value for name, value in defaults.items() if name not in parsed.query},
        hide_parameters=True,
        # One answer sees one state.
        isolation_level="READ COMMITTED" if writer else "REPEATABLE READ",
        execution_options={"postgresql_readonly": not writer},
    )
    try:
        connection = engine.connect()
    except DBAPIError as error:
        raise explain(error) from None
    if writer and connection.scalar(text("SHOW synchronous_commit")) == "off":
        connection.execute(text("SET synchronous_commit = on"))  # or a crash would lose commits
    connection.commit()
    return connection


def explain(error: DBAPIError) -> DaybreakError:
    """Only the first line of what the server said, since the rest may quote values."""
    cause = str(error.orig).strip().partition("\n")[0]
    if any(words in cause for words in ("authentication", "does not exist", "pg_hba", "denied")):
        return RefusedError(f"the database refuses: {cause}; check DAYBREAK_DATABASE_URL")
    return UnreachableError(f"the store does not answer: {cause}")


def revision_of(connection: Connection) -> str | None:
    with connection.begin():
        if not inspect(connection).has_table("alembic_version"):
            return None
        found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        return found


def open_store(place: Place) -> Connection:
    """A writer's connection, to a store that is up to date."""
    connection = connect(place, writer=True)
    found = revision_of(connection)
    if found and found > REVISION:
        name = place if isinstance(place, Path) else "the database"
        raise RefusedError(f"{name} was written by a newer daybreak; upgrade this one to open it")
    if found != REVISION:
        # In a process of its own, so that the node does not carry Alembic for the rest of its life.
        # The place goes by standard input, since a URL may hold a password.
        command = [sys.executable, "-P", "-m", f"{__package__}.upgrading"]
        done = subprocess.run(command, input=os.fsencode(place), capture_output=True)
        if failure := done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RefusedError(cause or f"the store's upgrade ended with code {failure}")
    return connection


def open_reader(place: Place) -> Connection | None:
    """None until the store's node has brought it up to date."""
    if isinstance(place, Path) and not (place.exists() and place.stat().st_size):
        return None
    connection = connect(place, writer=False)
    if revision_of(connection) == REVISION:
        return connection
    connection.close()
    return None


def migrate(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    location = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", location.replace("%", "%%"))
    with connection.begin():
        if connection.dialect.name == "postgresql":  # two masters may start at once
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATING})"))
        command.upgrade(settings, "head")
