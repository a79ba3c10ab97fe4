"""Which of the masters that share a PostgreSQL store is the active one.

The writer's own connection holds the lock, so a master that loses one has lost the other. A master
that stops renewing is cut off at the server, and so cannot write when it wakes. Each commit also
checks the epoch, which holds even where a pooler makes nonsense of the lock.
"""

import time
from contextlib import ExitStack
from typing import NamedTuple

from sqlalchemy import BigInteger, Connection, event, func, select, text, update

from ..schema.errors import UnreachableError
from .database import connect, known_revision, upgrade
from .tables import lease

_CLASS = 0x6462_0002
_SESSION = "daybreak master "
_GONE_SECONDS = 0.5  # how long a deposed master's session may take to end
_NOW = func.extract("epoch", func.clock_timestamp())  # the one clock that both masters see
# It follows the clock, so that it still rises after the database has gone back to an old copy.
_NEXT_EPOCH = func.greatest(lease.c.epoch + 1, (_NOW - 1_767_225_600).cast(BigInteger))
# By the table, so that sites in different schemas of one database have a lock each.
_LOCK = text(f"SELECT pg_try_advisory_lock({_CLASS}, 'lease'::regclass::oid::int)")
_HERE = "(SELECT oid FROM pg_database WHERE datname = current_database())"
_HOLDERS = (
    f"FROM pg_locks WHERE locktype = 'advisory' AND granted AND classid = {_CLASS} "
    f"AND objid = 'lease'::regclass AND database = {_HERE}"
)
_SILENCE = "extract(epoch FROM clock_timestamp()) - renewed"
_LOOK = text(f"SELECT holder, {_SILENCE}, EXISTS (SELECT {_HOLDERS}), news FROM lease")
_DEPOSE = text(
    f"SELECT pg_terminate_backend(pid) {_HOLDERS} AND (SELECT {_SILENCE} FROM lease) > :patience"
)
# Every master's sessions hold this one, shared, so that they can be told from another site's.
_ATTEND = text(f"SELECT pg_advisory_lock_shared({_CLASS + 1}, 'lease'::regclass::oid::int)")
_ATTENDING = text(
    "SELECT DISTINCT application_name FROM pg_locks JOIN pg_stat_activity USING (pid) "
    f"WHERE locktype = 'advisory' AND classid = {_CLASS + 1} AND objid = 'lease'::regclass "
    f"AND database = {_HERE}"
)


class LeaseLostError(UnreachableError):
    def __init__(self) -> None:
        super().__init__("another master has taken over")


class Sight(NamedTuple):
    holder: str
    silent_seconds: float
    is_held: bool
    news: bytes  # what the active master tells the other


class Lease:
    def __init__(self, url: str, workstation: str) -> None:
        self._workstation = workstation
        with ExitStack() as stack:
            self.writer: Connection = connect(url, writer=True, name=_SESSION + workstation)
            stack.callback(self.writer.invalidate)
            # An older store is upgraded by the master that gets the lease, and not under another.
            if known_revision(self.writer) is None:
                upgrade(url, None)
            side = connect(url, writer=True, name=_SESSION + workstation)
            stack.callback(side.invalidate)
            self._side = side.execution_options(isolation_level="AUTOCOMMIT")
            # A slow disk must not look like a dead master.
            self._side.execute(text("SET synchronous_commit = off"))
            self._side.execute(_ATTEND)
            self.close = stack.pop_all().close
        self.epoch = 0
        self.taken_from = ""
        self.renewed_at = 0.0  # on the monotonic clock

    def look(self) -> Sight:
        holder, silent, is_held, news = self._side.execute(_LOOK).one()
        return Sight(holder, float(silent), is_held, news)

    def masters(self) -> set[str]:
        """The workstations whose master is connected, be it active or standing by."""
        return {name.removeprefix(_SESSION) for name in self._side.scalars(_ATTENDING)}

    def take(self, patience: float) -> bool:
        """If it is free, or its holder has been silent for that many seconds."""
        deposed = self._side.scalar(_DEPOSE, {"patience": patience})
        give_up = time.monotonic() + (_GONE_SECONDS if deposed else 0)
        with self.writer.begin():
            while not self.writer.scalar(_LOCK):
                if time.monotonic() >= give_up:
                    return False
                time.sleep(0.01)
            self.taken_from = self.writer.scalar(select(lease.c.holder)) or ""
            self.renewed_at = time.monotonic()
            values = {"epoch": _NEXT_EPOCH, "holder": self._workstation, "renewed": _NOW}
            taking = update(lease).values(values).returning(lease.c.epoch)
            self.epoch = self.writer.execute(taking).scalar_one()
        event.listen(self.writer, "commit", self._check_epoch)
        return True

    def renew(self, news: bytes | None) -> None:
        """It has a connection of its own, to outlast long turns."""
        values = {"renewed": _NOW} | ({} if news is None else {"news": news})
        renewal, now = update(lease).where(lease.c.epoch == self.epoch), time.monotonic()
        if not self._side.execute(renewal.values(values)).rowcount:
            raise LeaseLostError
        self.renewed_at = now

    def _check_epoch(self, writer: Connection) -> None:
        # The epoch is the row's key, so this lock stops a takeover but no renewal.
        held = f"SELECT 1 FROM lease WHERE epoch = {self.epoch} FOR KEY SHARE"
        if not writer.exec_driver_sql(held).scalar():
            raise LeaseLostError


def last_epoch(connection: Connection) -> int:
    """A store that has moved to SQLite goes on with it, since agents refuse a lower one."""
    with connection.begin():
        epoch: int = connection.execute(select(lease.c.epoch)).scalar_one()
    return epoch
