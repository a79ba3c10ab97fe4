"""Brings the store named on standard input up to date, after a backup into the folder given."""

import os
import sys
from pathlib import Path

from ..schema.errors import DaybreakError, RefusedError
from .backups import keep_backup
from .database import REVISION, Place, connect, explaining, known_revision, migrate


def _upgrade(place: Place, backups: str) -> None:
    with explaining(), connect(place, writer=True) as connection:
        if known_revision(connection) not in (None, REVISION):
            if not backups:
                raise RefusedError("the store is an older daybreak's; start its master first")
            keep_backup(place, Path(backups), "before-upgrade")
        migrate(connection)


if __name__ == "__main__":
    name = os.fsdecode(sys.stdin.buffer.read())
    try:
        _upgrade(name if "://" in name else Path(name), sys.argv[1])
    except (DaybreakError, OSError) as error:
        sys.exit(f"the store is unchanged, since its upgrade failed: {error}")
