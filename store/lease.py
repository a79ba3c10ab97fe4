"""Which of the masters that share a PostgreSQL store is the active one.

The writer's own connection holds the lock, so a master that loses one has lost the other. A master
that stops renewing is cut off at the server, and so cannot write when it wakes.
"""

from typing import NamedTuple

from sqlalchemy import Connection, func, select, text, update

from .database import connect, open_store
from .tables import lease

_LOCK = 0x6462_0002
_NOW = func.extract("epoch", func.clock_timestamp())  # the one clock that both masters see
_DEPOSE = text(
    "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted "
    f"AND objid = {_LOCK} AND classid = 0 "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class Sight(NamedTuple):
    holder: str
    silent_seconds: float
    news: bytes  # what the active master tells the other


class Lease:
    def __init__(self, url: str, workstation: str) -> None:
        self._workstation = workstation
        self.writer: Connection = open_store(url)
        self._side = connect(url, writer=True).execution_options(isolation_level="AUTOCOMMIT")
        self.epoch = 0
        self.taken_from = ""

    def look(self) -> Sight:
        query = select(lease.c.holder, _NOW - lease.c.renewed, lease.c.news)
        holder, silent, news = self._side.execute(query).one()
        return Sight(holder, float(silent), news)

    def take(self, *, depose: bool) -> bool:
        if depose:
            self._side.execute(_DEPOSE)
        with self.writer.begin():
            if not self.writer.scalar(text(f"SELECT pg_try_advisory_lock({_LOCK})")):
                return False
            self.taken_from = self.writer.scalar(select(lease.c.holder)) or ""
            values = {"epoch": lease.c.epoch + 1, "holder": self._workstation, "renewed": _NOW}
            self.epoch = (
                self.writer.scalar(update(lease).values(values).returning(lease.c.epoch)) or 0
            )
        return True

    def renew(self, news: bytes | None) -> bool:
        """Says whether it still holds. It has a connection of its own, to outlast long turns."""
        values = {"renewed": _NOW} | ({} if news is None else {"news": news})
        return bool(
            self._side.execute(
                update(lease).where(lease.c.epoch == self.epoch).values(values)
            ).rowcount
        )

    def close(self) -> None:
        for connection in (self.writer, self._side):
            connection.invalidate()
