"""Makes the destination's folders, and finds what is in them already."""

import threading
from collections import Counter
from collections.abc import Iterable
from posixpath import dirname, split

from .errors import FileError
from .folder import Entry, Folder

WORTH_A_LISTING = 16  # files bound for one remote folder


class Arrivals:
    def __init__(self, destination: Folder, paths: Iterable[str]) -> None:
        self._destination = destination
        self._expected = Counter(map(dirname, paths))
        self._ready: set[str] = set()
        self._contents: dict[str, dict[str, Entry]] = {}
        self._lock = threading.Lock()

    def prepare(self, path: str) -> Entry | None:
        """Make room for a file. Returns what has its name."""
        folder, name = split(path)
        with self._lock:
            if self._destination.has_folders:
                self._make(folder)
            many = self._expected[folder] >= WORTH_A_LISTING and not self._destination.local
            if many and folder not in self._contents:
                try:
                    self._contents[folder] = self._destination.entries(folder)
                except FileError:  # a drop box that may not be listed
                    self._expected[folder] = 0
        if folder in self._contents:
            return self._contents[folder].get(name)
        return self._destination.inspect(path)

    def _make(self, folder: str) -> None:
        if folder in self._ready:
            return
        if folder:
            self._make(dirname(folder))
        entry = self._destination.inspect(folder) if folder else None
        if entry is None:
            self._destination.make_folder(folder)
            if folder:
                self._contents[folder] = {}  # what comes meanwhile is found by the rename
        elif entry.kind != "folder":
            what = "a file" if entry.kind == "file" else "a link, and links are never followed"
            raise FileError(f"{folder!r} at the destination is {what}; make it a folder")
        self._ready.add(folder)
