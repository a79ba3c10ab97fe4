"""Commands on this home's store as a whole: `backup`, `restore` and `move-store`."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from ..host import notices
from ..host.home import Home
from ..schema.errors import InvalidError, RefusedError
from .options import by_whom, current_home
from .terminal import answer, ask, say

_START = "jobs have gone on meanwhile; start this workstation with `daybreak up`"


def backup(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="Or a folder. Default: `backups` in the home."),
    ] = None,
) -> None:
    """Save this workstation's store, keys, settings and secrets in one file, while it runs.

    Example: `daybreak backup /mnt/backups/`
    """
    from ..consumers.restoring import back_up
    from ..store.database import BACKUPS

    home = _existing_home()
    if file is None:
        (file := home.path / BACKUPS).mkdir(mode=0o700, exist_ok=True)
    if file.is_dir():
        file /= f"{home.identity().workstation}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup"
    if file.resolve().parent == home.path or (file.exists() and not file.is_file()):
        raise InvalidError(f"a backup cannot take the place of {file}; name a file elsewhere")
    if file.exists():
        ask(f"Replace {file}?")
    back_up(home, file.resolve())
    notices.post(home, "store.backed_up", message=f"backed up to {file.absolute()}", **by_whom())
    answer({"file": str(file), "bytes": file.stat().st_size}, [str(file)])
    say("keep this file private: it holds the keys and the secrets")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `backup` made.")],
    keep_store: Annotated[
        bool, typer.Option("--keep-store", help="Only a lost home; PostgreSQL stays as it is.")
    ] = False,
) -> None:
    """Stop this workstation and put a backup in place of its store, or make a new home from one.

    Jobs and the other workstations go on. Nothing that has run runs again.

    Example: `daybreak restore main.backup --yes`
    """
    from ..consumers import restoring

    if not file.is_file():
        raise InvalidError(f"there is no file {file}; give one that `daybreak backup` made")
    kept = None
    if keep_store:
        restoring.restore_home(current_home(), file)
    else:
        kept = restoring.restore(current_home(), file, ask, by_whom())
    answer({"replaced": kept and str(kept)}, [])
    say("restored" + (f"; the store that it replaced is in {kept}" if kept else ""))
    say(_START)


def move_store(
    to: Annotated[
        str, typer.Argument(metavar="URL", help="An empty PostgreSQL database, or `sqlite`.")
    ],
) -> None:
    """Stop this workstation and move the master's store to PostgreSQL, or back to SQLite.

    Example: `daybreak move-store postgresql://daybreak@db.example.com/daybreak --yes`
    """
    from ..consumers import restoring

    url = None if to == "sqlite" else to
    if url and not url.startswith(("postgresql://", "postgres://")):
        raise InvalidError("give `sqlite`, or a URL like postgresql://user@host:5432/daybreak")
    home, engine = _existing_home(), "PostgreSQL" if url else "SQLite"
    kept = restoring.move_store(home, url, ask)
    notices.post(home, "store.moved", message=f"the store was moved to {engine}", **by_whom())
    answer({"backup": str(kept)}, [])
    say(f"the store is now in {engine}, as {home.settings} says; a backup is in {kept}")
    if os.environ.get("DAYBREAK_DATABASE_URL", url) != url:
        say("unset DAYBREAK_DATABASE_URL, which still names the old place")
    say(_START)


def _existing_home() -> Home:
    if not (home := current_home()).identity_file.exists():
        raise RefusedError(f"{home.path} is no workstation's home; name one with --home")
    return home
