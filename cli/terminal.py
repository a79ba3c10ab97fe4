"""Showing things. Data goes to stdout and messages to stderr; Rich is loaded for a terminal only.

All text passes through `printable` and none is read as markup, since much of it is users' own.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec

from ..plan.words import count as count
from ..schema.errors import InvalidError, RefusedError
from .options import given

if TYPE_CHECKING:
    from rich.console import Console

STYLES = {
    **dict.fromkeys(("ok", "up", "added"), "green"),
    **dict.fromkeys(("failed", "down", "dead", "error", "removed"), "bold red"),
    **dict.fromkeys(("held", "blocked", "suspended", "drained", "warning", "changed"), "yellow"),
    **dict.fromkeys(("running", "starting"), "cyan"),
    "skipped": "dim",
}
_STYLED_COLUMNS = {"STATE", "LINK", "LEVEL"}
_RICH_ROWS = 1000  # beyond this, colour is not worth the wait
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def write(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        raise SystemExit(141) from None  # what a shell reports after SIGPIPE


def show(lines: Iterable[str]) -> None:
    text = "".join(f"{printable(line)}\n" for line in lines)
    write(text.encode(sys.stdout.encoding, "backslashreplace"))


def show_styled(line: str, style: str) -> None:
    if sys.stdout.isatty():
        console().print(printable(line), style=style, soft_wrap=True)
    else:
        show([line])


def show_json(value: object) -> None:
    write(msgspec.json.encode(value) + b"\n")


def answer(value: object, lines: Iterable[str]) -> None:
    """Show a command's result: the value under --json, and otherwise the lines."""
    if given.json:
        show_json(value)
    else:
        show(lines)


def say(message: str) -> None:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


def answer_table(
    value: Sequence[object], columns: str, rows: Iterable[Sequence[object]], *, empty: str
) -> None:
    if given.json:
        show_json(value)
    elif value:
        show_table(columns, rows)
    else:
        say(empty)


def show_table(columns: str, rows: Iterable[Sequence[object]]) -> None:
    """`columns` are the headings, with spaces between them. No cell is ever cut or wrapped."""
    headings = columns.upper().split()
    cells = [["-" if it in (None, "") else printable(str(it)) for it in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    lines = ([*map(str.ljust, row, widths, strict=True)] for row in (headings, *cells))
    if sys.stdout.isatty() and len(cells) <= _RICH_ROWS:
        _show_in_colour(headings, lines)
    else:
        show("  ".join(line).rstrip() for line in lines)


def _show_in_colour(headings: list[str], lines: Iterable[list[str]]) -> None:
    from rich.text import Text

    def styled(heading: str, cell: str) -> Text:
        return Text(cell, STYLES.get(cell.split(" ")[0], "") if heading in _STYLED_COLUMNS else "")

    texts = [Text("  ").join(map(styled, headings, line, strict=True)) for line in lines]
    texts[0].stylize("bold")
    for text in texts:
        text.rstrip()
    console().print(Text("\n").join(texts), soft_wrap=True)


def moment(timestamp: str | None, day: str | None = None) -> str | None:
    """A timestamp to the second, without its date if that is `day`."""
    return timestamp and timestamp[:19].replace("T", " ").removeprefix(f"{day} ")


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def some(names: Sequence[str], most: int = 10) -> list[str]:
    rest = len(names) - most
    return [*names[:most], f"and {rest:,} more"] if rest > 1 else list(names)


def ask(question: str, about: Sequence[str] = ()) -> None:
    """Return only if the user agrees, or has with --yes."""
    if given.yes:
        return
    for line in some(about, 100):
        say(f"  {printable(line)}")
    if not sys.stdin.isatty():
        raise InvalidError(f"{question} There is no terminal to ask on; add --yes to go ahead")
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RefusedError("nothing was changed")
