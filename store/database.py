"""Opening a store, and bringing its tables up to date."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from ..schema.errors import DaybreakError, RefusedError, UnreachableError
from . import postgresql

REVISION = "0001"
BACKUPS = "backups"  # the folder in a home
_BUSY_SECONDS = 30
_MIGRATING = 0x6462_0001  # an advisory lock
_REFUSALS = ("authentication", "password", "does not exist", "pg_hba", "denied", "no schema")

type Place = Path | str  # a SQLite file, or a PostgreSQL URL


def connect(place: Place | None, *, writer: bool, name: str = "daybreak") -> Connection:
    """With no place the store lives in memory, for simulations."""
    if not isinstance(place, str):
        return _sqlite(place, writer)
    with explaining():
        return postgresql.connect(place, writer=writer, name=name)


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


def explain(error: DBAPIError) -> DaybreakError:
    """Only the first line of what the server said, since the rest may quote values."""
    cause = str(error.orig).strip().partition("\n")[0]
    if hasattr(error.orig, "sqlite_errorname"):
        return RefusedError(f"the store cannot be used: {cause}")
    if any(words in cause for words in _REFUSALS):
        return RefusedError(f"the database refuses: {cause}; check DAYBREAK_DATABASE_URL")
    return UnreachableError(f"the store does not answer: {cause}")


@contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise explain(error) from None


def revision_of(connection: Connection) -> str | None:
    """None for an empty store."""
    with connection.begin():
        if not inspect(connection).has_table("alembic_version"):
            return None
        found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        return found


def known_revision(connection: Connection) -> str | None:
    found = revision_of(connection)
    if found and found > REVISION:
        name = connection.engine.url.database or "the database"
        raise RefusedError(f"{name} was written by a newer daybreak; upgrade this one to open it")
    return found


def open_store(place: Place, beat: Callable[[], object] = lambda: None) -> Connection:
    """A writer's connection, to a store that is up to date."""
    connection = connect(place, writer=True)
    if known_revision(connection) != REVISION:
        upgrade(place, place.parent / BACKUPS if isinstance(place, Path) else None, beat)
    return connection


def upgrade(place: Place, backups: Path | None, beat: Callable[[], object] = lambda: None) -> None:
    """`beat` is called each second. Without a folder for its backup, a store must be empty."""
    # In a process of its own, so that the node does not carry Alembic for the rest of its life.
    # The place goes by standard input, since a URL may hold a password.
    command = [sys.executable, "-P", "-m", f"{__package__}.upgrading", str(backups or "")]
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(subprocess.run, command, input=os.fsencode(place), capture_output=True)
        while not wait([work], timeout=1).done:
            beat()
    done = work.result()
    if failure := done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RefusedError(cause or f"the store's upgrade ended with code {failure}")


def open_reader(place: Place) -> Connection | None:
    """None until the store's node has brought it up to date."""
    if isinstance(place, Path) and not (place.exists() and place.stat().st_size):
        return None
    connection = connect(place, writer=False)
    with explaining():
        if revision_of(connection) == REVISION:
            return connection
    connection.close()
    return None


def migrate(connection: Connection, revision: str = "head") -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    location = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", location.replace("%", "%%"))
    with connection.begin():
        if connection.dialect.name == "postgresql":  # two masters may start at once
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATING})"))
        command.upgrade(settings, revision)
