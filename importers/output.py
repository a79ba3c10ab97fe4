"""The output folder: what an import would replace there, and writing it."""

from pathlib import Path

from ..schema.errors import InvalidError
from ..schema.reading import SUFFIXES
from .writing import HEADER

REPORT_FILE = "import-report.txt"


def survey(folder: Path, names: list[str]) -> tuple[list[Path], list[Path]]:
    """The files that would be replaced or removed, and other definitions, which would stay."""
    if folder.exists() and not folder.is_dir():
        raise InvalidError(f"{folder} is a file; give --out a folder")
    wanted = {folder / name for name in names}
    doomed = {path for path in wanted if path.exists(follow_symlinks=False)}
    others = {path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES} - doomed
    # An earlier import's streams would otherwise run beside the new ones.
    doomed |= {path for path in others if path.parent == folder / "streams" and _imported(path)}
    return sorted(doomed), sorted(others - doomed)


def _imported(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(HEADER)) == HEADER.encode()


def write_files(folder: Path, files: dict[str, str], doomed: list[Path]) -> None:
    for parent in {(folder / name).parent for name in files}:
        parent.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        path = folder / name
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    for path in set(doomed) - {folder / name for name in files}:
        path.unlink()
