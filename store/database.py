"""Opening a store, and bringing its tables up to date."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, event, inspect, text

from ..schema.errors import RefusedError

REVISION = "0001"
_BUSY_SECONDS = 30


def connect(path: Path | None, *, writer: bool) -> Connection:
    """A connection to a SQLite store. With no path it lives in memory, for simulations."""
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


def revision_of(connection: Connection) -> str | None:
    with connection.begin():
        if not inspect(connection).has_table("alembic_version"):
            return None
        found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        return found


def open_store(path: Path) -> Connection:
    """The one writer's connection, to a store that is up to date."""
    connection = connect(path, writer=True)
    found = revision_of(connection)
    if found and found > REVISION:
        raise RefusedError(f"{path} was written by a newer daybreak; upgrade this one to open it")
    if found != REVISION:
        # In a process of its own, so that the node does not carry Alembic for the rest of its life.
        subprocess.run([sys.executable, "-P", "-m", __name__, path], check=True)
    return connection


def open_reader(path: Path) -> Connection | None:
    """None until the store's node has brought it up to date."""
    if not (path.exists() and path.stat().st_size):
        return None
    connection = connect(path, writer=False)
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
        command.upgrade(settings, "head")


if __name__ == "__main__":
    migrate(connect(Path(sys.argv[1]), writer=True))
