"""How the roles that only read get at their home's store."""

import asyncio

from ..host.home import Home
from ..host.pulse import Pulse
from ..store.database import open_reader
from ..store.reading import Reader


async def wait_for_store(home: Home, pulse: Pulse) -> Reader:
    """Its node creates it and brings it up to date."""
    while (connection := open_reader(home.leading_store)) is None:
        pulse.beat("starting")
        await asyncio.sleep(0.1)
    return Reader(connection)
