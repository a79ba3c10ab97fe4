"""From files on disk to checked definitions."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yaml.reader import Reader, ReaderError

from .checks import check_streams
from .cycles import check_cycles
from .definitions import Definitions
from .errors import InvalidError
from .language import record_of
from .merging import apply_defaults, merge_documents, supply_tree
from .nodes import Parser, unreadable
from .problems import DefinitionsError, Problem
from .scope import Scope
from .tree_checks import check_tree

__all__ = ["MAX_SIZE", "DefinitionsError", "Problem", "collect", "read_definitions"]

MAX_SIZE = 64 * 2**20  # of all files together
TOO_LARGE = f"the definitions are larger than {MAX_SIZE // 2**20} MiB; leave out other files"
SUFFIXES = (".yaml", ".yml")
# Hidden files, and editors' locks and backups. Their other leftovers have other suffixes.
IGNORED_PREFIXES = (".", "#", "~")


def collect(path: Path) -> dict[str, str]:
    """The text of a file, or of each YAML file in and below a folder, by file name."""
    files: dict[str, str] = {}
    problems, room = [], MAX_SIZE
    try:
        for file in _yaml_files(path) if path.is_dir() else [path]:
            name = os.fsencode(file).decode(errors="backslashreplace")
            with file.open("rb") as stream:
                data = stream.read(room + 1)
            if (room := room - len(data)) < 0:
                raise DefinitionsError([Problem(name, 1, TOO_LARGE)])
            try:
                files[name] = Reader(data).prefix(len(data)).rstrip("\0").removeprefix("\ufeff")
            except ReaderError as error:
                line = data.count(b"\n", 0, error.position) + 1
                problems.append(Problem(name, line, unreadable(error)))
    except OSError as error:
        raise InvalidError(
            f"cannot read {error.filename or path}: {error.strerror}; "
            "give a YAML file, or a folder of them, that you may read"
        ) from None
    if problems:
        raise DefinitionsError(problems)
    if not files:
        raise InvalidError(f"{path} holds no .yaml or .yml file; give the folder of definitions")
    return files


def _yaml_files(folder: Path) -> Iterator[Path]:
    seen, left = set(), [folder]
    while left:
        path = left.pop()
        # Links may lead to one file twice, or round in a circle.
        if (real := os.path.realpath(path)) in seen:
            continue
        if path.is_dir():
            seen.add(real)
            inside = (each for each in path.iterdir() if not each.name.startswith(IGNORED_PREFIXES))
            left += sorted(inside, reverse=True)
        # A broken link is let through to be reported: skipping it would drop its definitions.
        elif path.suffix.lower() in SUFFIXES and (path.is_file() or not path.exists()):
            seen.add(real)
            yield path


def read_definitions(files: dict[str, str]) -> Definitions:
    """Raises DefinitionsError, with every problem at once."""
    if sum(map(len, files.values())) > MAX_SIZE:
        raise DefinitionsError(
            [Problem(max(files, key=lambda name: len(files[name])), 1, TOO_LARGE)]
        )
    with _collector_paused():
        return _read(files)


def _read(files: dict[str, str]) -> Definitions:
    parser = Parser()
    documents = [document for name, text in files.items() for document in parser.parse(name, text)]
    scope = Scope(complete=parser.complete)
    root = merge_documents(documents, scope)
    supply_tree(root)
    apply_defaults(root, parser)
    scope.learn_names(root)
    definitions: Definitions = record_of(Definitions).read(root, scope)
    if scope.complete:
        check_tree(definitions, root, scope)
    check_streams(definitions, root, scope)
    check_cycles(definitions, root, scope)
    if problems := parser.problems + scope.problems:
        raise DefinitionsError(problems)
    return definitions


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes millions of objects and no cycles, so the collector would only waste time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
