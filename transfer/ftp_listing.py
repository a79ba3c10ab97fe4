"""Reads what FTP servers answer to LIST and MLSD."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from .errors import TransferError
from .folder import NANOSECONDS, UNKNOWN, Entry, Kind

_UNIX = re.compile(
    r"(?P<type>[-a-zA-Z])[-a-zA-Z]{9}\S* +.*? (?P<size>\d+) +"
    r"(?:\S{3,5} +\d{1,2} +(?:\d{4}|\d?\d:\d\d)|\d{4}-\d\d-\d\d \d\d:\d\d) (?P<name>.+)"
)
_WINDOWS = re.compile(
    r"\d\d-\d\d-\d{2,4} +\d\d:\d\d(?:[AP]M)? +(?:(?P<type><\w+>) +|(?P<size>\d+) )(?P<name>.+)"
)
_KINDS: dict[str | None, Kind] = {
    **dict.fromkeys(("-", "file", None), "file"),
    **dict.fromkeys(("d", "dir", "<DIR>"), "folder"),
}


def parse_time(text: str) -> int | None:
    """In whole seconds, since MDTM and MLSD need not agree on fractions."""
    try:
        moment = datetime.fromisoformat(f"{text[:8]}T{text[8:14]}").replace(tzinfo=UTC)
    except ValueError:
        return None
    return int(moment.timestamp()) * NANOSECONDS


def parse_list(lines: Iterable[str], *, strict: bool) -> dict[str, Entry]:
    """With `strict`, a line that makes no sense is an error rather than a file left out."""
    found = {}
    for line in lines:
        if match := _UNIX.fullmatch(line) or _WINDOWS.fullmatch(line):
            name = match["name"].partition(" -> ")[0] if match["type"] == "l" else match["name"]
            if name not in (".", ".."):
                kind = _KINDS.get(match["type"], "other")
                found[name] = Entry(kind, int(match["size"] or UNKNOWN), rough=True)
        elif strict and line and not line.startswith("total "):
            raise TransferError(
                f"cannot read the listing's line {line[:100]!r}; enable MLSD on the server",
                permanent=True,
            )
    return found


def parse_mlsd(lines: Iterable[str]) -> dict[str, Entry]:
    found = {}
    for line in filter(None, lines):
        text, _, name = line.partition(" ")
        facts = dict(fact.partition("=")[::2] for fact in text.lower().split(";"))
        if facts.get("type") not in ("cdir", "pdir") and name not in (".", ".."):
            size = int(facts["size"]) if facts.get("size", "").isdecimal() else UNKNOWN
            mtime = parse_time(facts.get("modify", ""))
            rough = size == UNKNOWN or mtime is None
            found[name] = Entry(_KINDS.get(facts.get("type"), "other"), size, mtime, rough=rough)
    return found
