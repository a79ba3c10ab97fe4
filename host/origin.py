"""Tells a home from a copy of it, which may hold runs as waiting that have run since.

A snapshot of a whole disk or machine cannot be told from the original.
"""

from contextlib import suppress

from .home import Home, write_private


def is_copy(home: Home) -> bool:
    try:
        return home.origin.read_bytes() != _stamp(home)
    except FileNotFoundError:
        return False


def mark_original(home: Home) -> None:
    with suppress(OSError):  # a full disk
        if not home.origin.exists() or is_copy(home):
            write_private(home.origin, _stamp(home))


def _stamp(home: Home) -> bytes:
    # `cp` and `tar` may get the same inode, and `rsync` passes over the key, which never changes.
    return f"{home.agent_store.stat().st_ino} {home.key.stat().st_ctime_ns}\n".encode()
