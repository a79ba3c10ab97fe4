"""Putting other rows in place of a stopped home's store, in either engine."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, update

from ..host.home import Home, Identity, sync_folder
from ..schema.errors import DaybreakError, RefusedError
from ..schema.memory import Memory
from ..store import tables
from ..store.backups import keep_backup
from ..store.copying import copy_rows
from ..store.database import (
    BACKUPS,
    REVISION,
    Place,
    connect,
    explaining,
    known_revision,
    migrate,
    upgrade,
)
from ..store.lease import Lease
from ..store.reading import Reader
from .standby import MOVED, check_site

_GONE_SECONDS = 2.0  # for the server to notice that this home's master has ended
_ABANDONED_SECONDS = 60.0
_ACCESS = ("users", "tokens", "publishers")


class Replaced(NamedTuple):
    kept_in: Path | None = None
    last_event: int = 0
    memory: Memory | None = None

    def keep_access(self, restored: Memory) -> None:
        """A restore must not let in again whoever has been shut out since the backup."""
        known = self.memory
        # A store that was begun afresh, after a loss, knows nothing of that.
        if known and (known.incarnation == restored.incarnation or known.users or known.publishers):
            for name in _ACCESS:
                wanted, ledger = getattr(known, name), getattr(restored, name)
                for key in ledger.keys() - wanted:
                    ledger.drop(key)
                for key, value in wanted.items():
                    ledger.put(key, value)


def _replaced(kept_in: Path, store: Reader) -> Replaced:
    found = Replaced(kept_in, store.last_event())
    with suppress(msgspec.DecodeError):  # which may be why it is being replaced
        return found._replace(memory=store.memory("incarnation", *_ACCESS))
    return found


class SqliteTarget:
    def __init__(self, home: Home, path: Path) -> None:
        self._home, self._path = home, path

    def set_aside(self) -> Replaced:
        path, folder = self._path, self._home.path / BACKUPS
        if not path.exists():
            return Replaced()
        with suppress(DaybreakError), explaining():
            kept = keep_backup(path, folder, "replaced")
            with connect(path, writer=False) as connection:
                return _replaced(kept, Reader(connection))
        # It is damaged or a newer daybreak's, which may be why it is being replaced.
        (kept := folder / f"{path.stem}-unreadable-{time.time_ns()}").mkdir(0o700, parents=True)
        for each in path.parent.glob(f"{path.name}*"):
            each.copy_into(kept)
        return Replaced(kept)

    def fill(self, source: Connection) -> None:
        remove_sqlite(draft := self._path.with_suffix(".new"))
        with connect(draft, writer=True) as target:
            migrate(target)
            with source.begin(), target.begin():
                copy_rows(source, target, tables.metadata.sorted_tables)
        _remove_journals(self._path)
        draft.replace(self._path)
        sync_folder(self._home.path)


class PostgresTarget:
    def __init__(self, home: Home, url: str, lease: Lease) -> None:
        self._home, self._url, self._lease = home, url, lease

    def take_lease(self) -> None:
        deadline = time.monotonic() + _GONE_SECONDS
        while not self._lease.take(_ABANDONED_SECONDS):
            if time.monotonic() > deadline:
                raise RefusedError(
                    f"a master on {self._lease.look().holder} is using that database; "
                    "stop it first, or name another database"
                )
            time.sleep(0.05)

    def mark_moved(self) -> None:
        """A master that still had its URL would lead the site from it, beside the real one."""
        with self._lease.writer.begin():
            self._lease.writer.execute(update(tables.lease).values(holder=MOVED))

    def set_aside(self) -> Replaced:
        self.take_lease()
        folder, writer = self._home.path / BACKUPS, self._lease.writer
        if known_revision(writer) != REVISION:
            upgrade(self._url, folder)
        with writer.begin():
            if not Reader(writer).last_event():
                return Replaced()
        kept = keep_backup(self._url, folder, "replaced")
        with writer.begin():
            return _replaced(kept, Reader(writer))

    def fill(self, source: Connection) -> None:
        wanted = [each for each in tables.metadata.sorted_tables if each is not tables.lease]
        with source.begin(), self._lease.writer.begin():
            copy_rows(source, self._lease.writer, wanted)
        self._home.on_postgresql.touch()


@contextmanager
def target_at(
    place: Place, home: Home, identity: Identity
) -> Iterator[SqliteTarget | PostgresTarget]:
    """It refuses at once what it can, so enter it while the home still runs."""
    if isinstance(place, Path):
        yield SqliteTarget(home, place)
        return
    with closing(Lease(place, identity.workstation)) as lease:
        with lease.writer.begin():
            check_site(Reader(lease.writer), identity.site)
        if others := lease.masters() - {identity.workstation}:
            raise RefusedError(
                f"a master runs on {min(others)}; run `daybreak down` there first. "
                "To bring back only a lost home, use `daybreak restore --keep-store`"
            )
        yield PostgresTarget(home, place, lease)


def remove_sqlite(path: Path) -> None:
    path.unlink(missing_ok=True)
    _remove_journals(path)


def _remove_journals(path: Path) -> None:
    for suffix in ("-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
