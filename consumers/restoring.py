"""Backing a home up, restoring it, and moving its store between SQLite and PostgreSQL."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import msgspec
from sqlalchemy import Connection, delete

from ..host.cursors import read_cursors
from ..host.home import Home, Identity, sync_folder, write_private
from ..host.settings import database_url, load_settings, with_setting
from ..host.status import log_position
from ..schema.errors import InvalidError, RefusedError
from ..schema.events import Detail, Event
from ..schema.memory import ONLY
from ..store import tables
from ..store.backups import keep_backup, opened_backup, write_backup
from ..store.database import (
    BACKUPS,
    REVISION,
    Place,
    connect,
    explaining,
    known_revision,
)
from ..store.reading import Reader
from ..store.writing import Store
from . import lifecycle
from .reader import leading_store
from .replacing import PostgresTarget, Replaced, SqliteTarget, remove_sqlite, target_at
from .standby import check_site

type Details = dict[str, Detail]  # who, and why

_IDENTITY = "identity.json"
_KEPT = re.compile(r"(key|token|(secrets|cursors)/\w[\w.@ -]*|\w[\w.-]*\.(json|toml|pem|key|crt))")


def back_up(home: Home, path: Path) -> None:
    place = leading_store(home)
    if isinstance(place, Path) and not place.exists():
        raise RefusedError(f"{home.path} has no store yet; there is nothing to back up")
    found = (each for it in (home.path, home.secrets, home.cursors) for each in it.glob("*"))
    names = (str(each.relative_to(home.path)) for each in found if each.is_file())
    files = {name: (home.path / name).read_bytes() for name in names if _KEPT.fullmatch(name)}
    write_backup(place, path, files)


def restore(home: Home, path: Path, confirm: Callable[[str], None], by: Details) -> Path | None:
    """Leaves the home stopped. Returns where the store that it replaced is kept."""
    lifecycle.create(home)
    with explaining(), opened_backup(path, home.path) as (copy, files), ExitStack() as undo:
        is_new = not home.identity_file.exists()
        theirs = _identity_in(path, files) if is_new else files.get(_IDENTITY)
        made_by = msgspec.json.decode(theirs, type=Identity) if theirs else None
        identity = made_by if made_by and is_new else home.identity()
        if is_new:  # its settings say where the store goes
            _add_files(home, files, undo)
        place = _place_for(home, path, copy, made_by, identity)
        _check_backup_master(copy, place)
        with target_at(place, home, identity) as target:
            if not is_new or isinstance(place, str):
                confirm(f"Stop {identity.workstation}, and replace its store with {path}?")
            with lifecycle.stopped(home):
                kept = (replaced := target.set_aside()).kept_in
                _renew(home, identity, copy, replaced, by)
                target.fill(copy)
                if isinstance(place, str) and home.master_store.exists():
                    kept = SqliteTarget(home, home.master_store).set_aside().kept_in
                    remove_sqlite(home.master_store)
                if made_by and made_by.workstation == identity.workstation:
                    secrets = {k: v for k, v in files.items() if k.startswith("secrets/")}
                    _add_files(home, secrets, undo)
                if is_new:
                    _become(home, files)
        undo.pop_all()
        return kept


def restore_home(home: Home, path: Path) -> None:
    """A lost master's home, beside a store in PostgreSQL that has gone on without it."""
    if home.identity_file.exists():
        raise RefusedError(f"{home.path} is a home already; name a new folder with --home")
    lifecycle.create(home)
    with opened_backup(path, home.path) as (_, files), ExitStack() as undo:
        theirs = _identity_in(path, files)
        _add_files(home, files, undo)
        identity = msgspec.json.decode(theirs, type=Identity)
        if not identity.master or isinstance(url := _master_store(home, identity), Path):
            raise InvalidError("--keep-store is for a master on PostgreSQL; set its database_url")
        with explaining(), connect(url, writer=False) as connection:
            if not known_revision(connection):
                raise RefusedError("the database is empty; leave --keep-store out to fill it")
            check_site(Reader(connection), identity.site)
        home.on_postgresql.touch()
        _become(home, files)
        undo.pop_all()


def move_store(home: Home, url: str | None, confirm: Callable[[str], None]) -> Path:
    """To PostgreSQL, or without a URL to SQLite. Returns where a backup of it is kept."""
    identity = home.identity()
    if not identity.master or identity.backup:
        raise RefusedError("give this command in the home of the root's manager")
    # The file comes first, so that a move that was interrupted can be given again.
    source = home.master_store if home.master_store.exists() else database_url(home)
    place = url or home.master_store
    if source in (None, place):
        raise RefusedError("the store is there already" if source else "there is no store yet")
    assert source
    settings = with_setting(home, "database_url", url)
    with explaining(), ExitStack() as stack:
        origin = stack.enter_context(target_at(source, home, identity))
        with connect(source, writer=False) as connection:
            if known_revision(connection) != REVISION:
                raise RefusedError("the store is an older daybreak's; run `daybreak up` once first")
            _check_backup_master(connection, place)
        target = stack.enter_context(target_at(place, home, identity))
        confirm(f"Stop {identity.workstation}, and move its store?")
        stack.enter_context(lifecycle.stopped(home))
        if isinstance(origin, PostgresTarget):
            origin.take_lease()
        target.set_aside()
        kept = keep_backup(source, home.path / BACKUPS, "before-move")
        if not url:
            home.on_postgresql.unlink(missing_ok=True)
        with connect(source, writer=False) as connection:
            target.fill(connection)
        if isinstance(origin, PostgresTarget):
            origin.mark_moved()
        write_private(home.settings, settings)
        if url:
            remove_sqlite(home.master_store)
        sync_folder(home.path)
        return kept


def _identity_in(path: Path, files: dict[str, bytes]) -> bytes:
    if _IDENTITY not in files:
        raise RefusedError(f"{path} holds only a store; restore it in the home that made it")
    return files[_IDENTITY]


def _become(home: Home, files: dict[str, bytes]) -> None:
    """The identity comes last, since it is what makes a folder a home."""
    for path in (home.key, home.token, home.identity_file):
        write_private(path, files[path.name])


def _place_for(
    home: Home, path: Path, copy: Connection, made_by: Identity | None, identity: Identity
) -> Place:
    """A backup from before an upgrade has no identity, and may be of a master's own agent."""
    with copy.begin():
        seal = Reader(copy).memory("seal").seal.get(ONLY)
    if (seal[0] if seal else (made_by or identity).site) != identity.site:
        raise RefusedError(f"{path} is a backup of another site; name a new folder with --home")
    if seal and identity.master:
        return _master_store(home, identity)
    is_own = (
        made_by.workstation == identity.workstation
        if made_by
        else path.resolve().parent == home.path / BACKUPS
    )
    if seal or not is_own:
        raise RefusedError(f"{path} is another workstation's backup; restore it in its own home")
    return home.agent_store


def _check_backup_master(store: Connection, place: Place) -> None:
    with store.begin():
        memory = Reader(store).memory("setup", "seal")
    if isinstance(place, Path) and memory.seal and memory.setup[ONLY].tree.masters[1:]:
        raise InvalidError(
            "this site has a backup master, which needs PostgreSQL; name a database, "
            "or first apply definitions with no `backup` in the root domain"
        )


def _master_store(home: Home, identity: Identity) -> Place:
    if home.identity_file.exists():
        return leading_store(home)
    from_ticket = identity.backup and identity.backup.database_url
    return load_settings(home).database_url or from_ticket or home.master_store


def _add_files(home: Home, files: dict[str, bytes], undo: ExitStack) -> None:
    """What the home has already stays."""
    for name, data in files.items():
        path = home.path / name
        if _KEPT.fullmatch(name) and name != _IDENTITY and not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            write_private(path, data)
            undo.callback(path.unlink)


def _renew(
    home: Home, identity: Identity, copy: Connection, replaced: Replaced, by: Details
) -> None:
    """Make it a new incarnation, which starts nothing until it has compared with its peers."""
    store = Store(copy)
    memory = store.memory()
    replaced.keep_access(memory)
    for ledger in (memory.incarnation, memory.links):
        for key in list(ledger):
            ledger.drop(key)
    if state := memory.state.get(ONLY):
        state.reconciled = False
        memory.state.put(ONLY, state)
    store.save_memory(memory)
    copy.execute(delete(tables.outbox))
    # Numbers are never used again, or the readers of events would pass over the new ones.
    read = (log_position(home)[0], *read_cursors(home).values())
    store.event_number = max(store.event_number, replaced.last_event, *read)
    details = by | {"message": "the store was restored from a backup; what came later is not in it"}
    restored = Event(time.time(), "store.restored", identity.workstation, details)
    store.add_events([restored], state.day if state else "")
    store.commit()
