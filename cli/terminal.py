"""Showing things. Data goes to stdout and messages to stderr; Rich is loaded for a terminal only.

All text passes through `printable` and none is read as markup, since much of it is users' own.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import batched, chain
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
_ROWS_AT_ONCE = 10_000  # a longer table may widen as it goes, since it is never held whole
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
    _show_as_they_are(map(printable, lines))


def _show_as_they_are(lines: Iterable[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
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
    cells = (["-" if it in (None, "") else printable(str(it)) for it in row] for row in rows)
    widths, is_styled = (
        [0] * len(headings),
        sys.stdout.isatty() and os.environ.get("TERM") != "dumb",
    )
    for block in batched(chain([headings], cells), _ROWS_AT_ONCE, strict=False):
        widths = [
            max(width, *map(len, column)) for width, *column in zip(widths, *block, strict=True)
        ]
        lines = []
        for row in block:
            padded = [*map(str.ljust, row, widths, strict=True)]
            if is_styled and row is not headings:
                padded = [*map(_coloured, headings, padded, strict=True)]
            line = "  ".join(padded).rstrip()
            lines.append(_painter("bold")(line) if is_styled and row is headings else line)
        _show_as_they_are(lines)


def _coloured(heading: str, cell: str) -> str:
    style = heading in _STYLED_COLUMNS and STYLES.get(cell.partition(" ")[0])
    return _painter(style)(text := cell.rstrip()) + cell[len(text) :] if style else cell


@cache
def _painter(style: str) -> Callable[[str], str]:
    """Rich's console would take longer over a table than all the rest of the command."""
    from rich.style import Style

    parsed = Style.parse(style)
    return (parsed.without_color if os.environ.get("NO_COLOR") else parsed).render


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
