"""Stores in memory, which can be copied, put back, and made to fail before a commit."""

from functools import cache

from daybreak.store.database import connect, migrate
from daybreak.store.writing import Store

# A new connection compiles every statement again, which would cost more than a whole seed.
_spare = []


class PowerCutError(Exception):
    pass


class FragileStore(Store):
    doomed = False

    def save_memory(self, memory):
        super().save_memory(memory)
        if self.doomed and self.connection.in_transaction():
            raise PowerCutError


@cache
def blank():
    connection = connect(None, writer=True)
    migrate(connection)
    return connection.connection.driver_connection.serialize()


class Disk:
    def __init__(self):
        self._connection = _spare.pop() if _spare else connect(None, writer=True)
        self._driver = self._connection.connection.driver_connection
        self.put_back(blank())

    def open(self):
        """What was not committed is gone."""
        self._connection.rollback()
        return FragileStore(self._connection)

    def copy(self):
        self._connection.rollback()
        return self._driver.serialize()

    def put_back(self, image):
        self._connection.rollback()
        self._driver.deserialize(image)

    def discard(self):
        _spare.append(self._connection)
