"""A backup: one SQLite file with a store as it was at one instant, and maybe its home's files."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Column, Connection, LargeBinary, MetaData, Table, Text, insert, select
from sqlalchemy.exc import DBAPIError

from ..host.home import sync_folder
from ..schema.errors import InvalidError, RefusedError
from .copying import copy_rows, tables_of
from .database import REVISION, Place, connect, explaining, known_revision, migrate, revision_of

_files = Table(
    "home_files",
    MetaData(),
    Column("name", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)


def write_backup(place: Place, path: Path, files: Mapping[str, bytes]) -> None:
    """The store's node may go on writing. The file is whole and on disk, or absent."""
    with _scratch(path.parent) as draft, explaining():
        with connect(place, writer=False) as source, connect(draft, writer=True) as target:
            if not (revision := known_revision(source)):
                raise RefusedError("the store is empty; there is nothing to back up yet")
            migrate(target, revision)
            with source.begin(), target.begin():
                copy_rows(source, target, tables_of(target))
                _files.create(target)
                for name, data in files.items():
                    target.execute(insert(_files).values(name=name, data=data))
            _driver(target).execute("PRAGMA journal_mode=DELETE")  # so that it is one file
        draft.replace(path)
    sync_folder(path.parent)


def keep_backup(place: Place, folder: Path, occasion: str) -> Path:
    folder.mkdir(mode=0o700, exist_ok=True)
    store = place.stem if isinstance(place, Path) else "master"
    path = folder / f"{store}-{occasion}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.backup"
    write_backup(place, path, {})
    return path


@contextmanager
def opened_backup(path: Path, folder: Path) -> Iterator[tuple[Connection, dict[str, bytes]]]:
    """A checked and upgraded copy, made in that folder, and the home's files by name."""
    with _scratch(folder) as draft:
        try:
            draft.touch(mode=0o600)
            path.copy(draft)
            with connect(draft, writer=True) as copy:
                files = _check(path, copy)
        except DBAPIError, sqlite3.DatabaseError:
            raise _not_a_backup(path) from None
        with explaining(), connect(draft, writer=True) as copy:
            migrate(copy)
            yield copy, files


def _check(path: Path, copy: Connection) -> dict[str, bytes]:
    revision = revision_of(copy)
    if not revision or _driver(copy).execute("PRAGMA integrity_check").fetchone() != ("ok",):
        raise _not_a_backup(path)
    if revision > REVISION:
        raise RefusedError(f"{path} was made by a newer daybreak; upgrade this one to restore it")
    with copy.begin():
        return {name: data for name, data in copy.execute(select(_files))}  # noqa: C416


def _not_a_backup(path: Path) -> InvalidError:
    return InvalidError(f"{path} is damaged, or no backup; give a file that `daybreak backup` made")


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".daybreak-", dir=folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(folder)) from None
    with scratch as name:
        yield Path(name) / "store.db"
