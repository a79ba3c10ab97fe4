"""How the roles that only read get at their home's store."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.exc import OperationalError

from ..host.home import Home
from ..host.pulse import Pulse
from ..host.settings import database_url
from ..schema.errors import UnreachableError
from ..store.database import Place, explain, open_reader
from ..store.reading import Reader


def leading_store(home: Home) -> Place:
    """The store that this home's views and log read."""
    if not home.identity().master:
        return home.agent_store
    return database_url(home) or home.master_store


def open_reader_of(home: Home) -> Reader | None:
    """None until its node has created it and brought it up to date."""
    connection = open_reader(leading_store(home))
    return Reader(connection) if connection else None


async def wait_for_store(home: Home, pulse: Pulse) -> Reader:
    while True:
        with suppress(UnreachableError):
            if reader := open_reader_of(home):
                return reader
        pulse.beat("starting")
        await asyncio.sleep(0.1)


@contextmanager
def reading(store: Reader) -> Iterator[None]:
    """One transaction. After the server was away, the next one connects again."""
    try:
        with store.connection.begin():
            yield
    except OperationalError as error:
        raise explain(error) from None
