"""Credentials on stdout."""

import os
import stat
import sys
from contextlib import suppress


def keep_output_private() -> None:
    """Call before printing credentials: the shell's `> FILE` makes a file that all can read."""
    with suppress(OSError):  # it is someone else's, or stdout has no descriptor
        mode = os.fstat(out := sys.stdout.fileno()).st_mode
        if stat.S_ISREG(mode):
            os.fchmod(out, stat.S_IMODE(mode) & 0o700)
