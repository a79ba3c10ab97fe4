"""Reading the given files, and telling their formats from their content."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from ..schema.errors import InvalidError
from .crontab import SETTING
from .draft import broken

MAX_SIZE = 256 * 2**20
FORMATS = "Control-M XML or JSON, composer text or a crontab"

type Format = Literal["Control-M XML", "Control-M JSON", "composer", "crontab", "empty"]

_COMPOSER = re.compile(
    r"\$[a-z]+|(?:schedule|jobstream|cpuname|cpuclass|domain|vartable|runcyclegroup|username|folder"
    r"|eventrule)\b|[a-z/][\w/-]*#[\w/-]+\s*(?:$|scriptname|docommand|task)",
    re.IGNORECASE,
)
_CRON_ENTRY = re.compile(r"-?[0-9*~]|@[a-z]", re.IGNORECASE)


class Source(NamedTuple):
    file: str
    format: Format
    data: bytes = b""  # XML and JSON say what their encoding is
    text: str = ""


def read_source(path: Path, encoding: str) -> Source:
    file = str(path)
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_SIZE + 1)
    except IsADirectoryError:
        raise InvalidError(f"{file} is a folder; name its files, as in {path / '*'}") from None
    except OSError as error:
        raise InvalidError(f"cannot read {file}: {error.strerror}; give {FORMATS}") from None
    if len(data) > MAX_SIZE:
        raise InvalidError(f"{file} is larger than {MAX_SIZE // 2**20} MiB; export it in parts")
    first = data[:4096].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
    if first == b"<":
        return Source(file, "Control-M XML", data)
    if first in (b"{", b"["):
        return Source(file, "Control-M JSON", data)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InvalidError(f"--encoding {encoding} is unknown; try latin-1 or utf-16") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        cause = f"this is not {encoding} text; name its encoding, as in --encoding latin-1"
        raise broken(file, line, cause) from None
    if "\0" in text:
        cause = "this holds a NUL; if it is text, name its encoding, as in --encoding utf-16-le"
        raise broken(file, text.count("\n", 0, text.index("\0")) + 1, cause)
    if re.search(r"\r(?!\n)", text) and "\n" not in text:
        raise broken(file, 1, "its lines end in CR alone; save it with LF or CRLF")
    return Source(file, _format_of(file, text), text=text)


def _format_of(file: str, text: str) -> Format:
    # A row of stars is a comment to composer, and no entry to cron.
    first = re.search(r"^[ \t]*+(?!#|\*\*|\* +[A-Za-z]{2})(\S.*)", text, re.MULTILINE)
    if first is None:
        return "empty"
    line = first[1].rstrip()
    if SETTING.fullmatch(line) or _CRON_ENTRY.match(line):
        return "crontab"
    if _COMPOSER.match(line):
        return "composer"
    raise broken(file, text.count("\n", 0, first.start()) + 1, f"this is not {FORMATS}")
