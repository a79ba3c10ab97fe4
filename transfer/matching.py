"""Which files a path means. No link is ever followed."""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from glob import has_magic
from posixpath import dirname, join

from .errors import FileError, TransferError
from .folder import Entry, Source
from .meter import Meter
from .names import is_safe, is_temporary

MAX_FILES = 100_000
MAX_DEPTH = 100

type Found = Iterator[tuple[str, Entry]]


class Search:
    """`excluded` is a folder to stay out of: the destination, when it lies inside the source."""

    def __init__(self, source: Source, meter: Meter, excluded: str | None = None) -> None:
        self._source = source
        self._meter = meter
        self._excluded = excluded
        self._listed: tuple[str, dict[str, Entry]] | None = None
        self.troubles: set[str] = set()  # what could hold a match, and had to be left out

    def files(self, path: str, *, literal: bool = False) -> dict[str, Entry]:
        """Links and devices are among them, as entries of kind `other`."""
        found: dict[str, Entry] = {}
        for name, entry in self._matches("" if path == "." else path, literal):
            if is_temporary(name.rpartition("/")[2]):
                continue
            found[name] = entry
            if len(found) > MAX_FILES:
                raise TransferError(
                    f"{path!r} matches more than {MAX_FILES:,} files; use narrower paths",
                    permanent=True,
                )
        return found

    def beside(self, path: str, wanted: Callable[[str], bool]) -> set[str]:
        """The files with a wanted name, in every folder that could hold a match of `path`."""
        path = "" if path == "." else path
        parts = path.split("/")
        folders = set(self._folders("", parts if parts[-1] == "**" else parts[:-1], set()))
        found = [each for folder in folders for each in self._children(folder)]
        if (entry := self._reach(path)) and entry.kind == "folder":
            found += self._below(path)
        return {name for name, _ in found if wanted(name.rpartition("/")[2])}

    def _matches(self, path: str, literal: bool) -> Found:
        entry = self._reach(path)
        if entry and entry.kind == "other":
            raise FileError(f"{path!r} is a link or a device; only plain files are transferred")
        if entry:
            yield from self._below(path) if entry.kind == "folder" else [(path, entry)]
        elif has_magic(path) and not literal:
            *parts, last = (path + "/*" if path.rpartition("/")[2] == "**" else path).split("/")
            for folder in self._folders("", parts, set()):
                found = self._children(folder, last)
                yield from (each for each in found if each[1].kind != "folder")

    def _reach(self, path: str) -> Entry | None:
        if not path:
            return Entry("folder")
        if self._excluded and f"{path}/".startswith(f"{self._excluded}/"):
            return None
        if self._source.has_folders:
            parent = self._reach(dirname(path))
            if parent and parent.kind == "other":
                raise FileError(f"{dirname(path)!r} is a link, and links are never followed")
            if not parent or parent.kind != "folder":
                return None
        return self._source.inspect(path)

    def _folders(self, folder: str, parts: list[str], seen: set[tuple[str, int]]) -> Iterator[str]:
        # With several **, there are very many ways to one folder.
        if (folder, len(parts)) in seen:
            return
        seen.add((folder, len(parts)))
        if not parts:
            yield folder
            return
        part, rest = parts[0], parts[1:]
        if has_magic(part):
            found = self._children(folder, part)
        else:
            entry = self._source.inspect(join(folder, part))
            found = [(join(folder, part), entry)] if entry else []
        if part == "**":
            yield from self._folders(folder, rest, seen)
        for path, child in found:
            if child.kind == "folder" and path != self._excluded:
                yield from self._folders(path, parts if part == "**" else rest, seen)

    def _below(self, folder: str) -> Found:
        for path, entry in self._children(folder):
            if entry.kind != "folder":
                yield path, entry
            elif path != self._excluded:
                yield from self._below(path)

    def _children(self, folder: str, pattern: str | None = None) -> list[tuple[str, Entry]]:
        self._meter.beat()
        if folder.count("/") >= MAX_DEPTH:
            raise FileError(f"folders are nested more than {MAX_DEPTH} deep; use a narrower path")
        if not self._listed or self._listed[0] != folder:
            self._listed = folder, self._entries(folder)
        entries = self._listed[1]
        if pattern is None:
            names = list(entries)
        elif pattern in entries and "*" not in pattern:
            names = [pattern]
        else:
            # As in a shell. It also leaves other programs' unfinished files alone.
            visible = (name for name in entries if name[:1] != "." or pattern[0] == ".")
            names = [name for name in visible if fnmatchcase(name, pattern)]
        unsafe = (f"{folder}/{name}".lstrip("/") for name in names if not is_safe(name))
        self.troubles.update(f"the name {path!r} is unsafe; rename it" for path in unsafe)
        return [(join(folder, name), entries[name]) for name in sorted(names) if is_safe(name)]

    def _entries(self, folder: str) -> dict[str, Entry]:
        """One closed folder must not keep the others' files from going."""
        try:
            return self._source.entries(folder)
        except FileError as error:
            if not folder:
                raise
            if folder != "lost+found":  # only root may read it, at the top of most Linux disks
                self.troubles.add(str(error))
            return {}
