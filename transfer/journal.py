"""What one attempt at a request leaves for the next, in a file on the mover's workstation.

Losing it costs time, never data: the next attempt then compares instead of trusting.
"""

import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from .names import tag

KEEP_SECONDS = 90 * 86_400

# mark: path, version, offset, SHA-256 up to there
# upload: path, version, S3's upload id
# receipt: path, version, the result's other fields
type Note = Literal["mark", "upload", "receipt"]


class Journal:
    def __init__(self, folder: Path, token: str) -> None:
        self.folder = folder
        self._file = folder / f"{tag(token)}.jsonl"
        self._lock = threading.Lock()

    def write(self, kind: Note, notes: Iterable[Iterable[Any]], *, durable: bool = False) -> None:
        # The line break comes first, to end a line that a crash tore.
        text = "".join(f"\n{json.dumps([kind, *note])}" for note in notes)
        with self._lock:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._file.open("a", encoding="ascii") as file:
                file.write(text)
        if durable:
            for path in (self._file, self.folder):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def read(self, kind: Note) -> Iterator[list[Any]]:
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            for line in file:
                if line.startswith(f'["{kind}"'.encode()):
                    with suppress(ValueError):
                        yield json.loads(line)[1:]

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)


def remove_old_journals(folder: Path) -> None:
    """Those of requests that ended on another workstation."""
    for file in folder.glob("*.jsonl"):
        with suppress(FileNotFoundError):
            if file.stat().st_mtime < time.time() - KEEP_SECONDS:
                file.unlink()
