"""What a command on the master's machine reads straight from the store, needing no broker."""

from ..host.home import Home
from ..host.settings import database_url
from ..schema.errors import RefusedError
from ..schema.memory import ONLY, Memory
from ..store.database import open_reader
from ..store.reading import Reader


def read_site_memory(home: Home) -> Memory:
    """The tree, the accounts, and what was made at the brokers."""
    if not (home.identity_file.exists() and home.identity().master):
        raise RefusedError(f"{home.path} is not a master's home; run this on the master")
    memory = Memory()
    if connection := open_reader(database_url(home) or home.master_store):
        with connection:
            memory = Reader(connection).memory(
                "setup", "accounts", "publishers", "seal", "declared"
            )
    if ONLY not in memory.setup or ONLY not in memory.seal:
        raise RefusedError("the master has yet to set up its store; run `daybreak up` first")
    return memory
