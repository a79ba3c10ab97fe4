"""Mistakes in definitions, each with its place and its likely fix."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from msgspec import Struct

from .errors import InvalidError

LONGEST_QUOTE = 60
MOST_LISTED = 12


class Problem(Struct, frozen=True, order=True):
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        # Names and keys are the user's text, which must not break the line or steer a terminal.
        text = f"{self.file}:{self.line}: {self.message}"
        return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class DefinitionsError(InvalidError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def shorten(text: str) -> str:
    return text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}..."


def quote(text: str) -> str:
    return f"'{shorten(text)}'"


def either(words: Collection[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` is likely a misspelling of."""
    folded, by_folded = shorten(word).casefold(), {name.casefold(): name for name in known}
    if close := get_close_matches(folded, by_folded, n=10):
        # difflib ranks two swapped letters low, though they are the commonest slip.
        return by_folded[next((name for name in close if sorted(name) == sorted(folded)), close[0])]
    return None


def suggest(word: str, known: Collection[str], otherwise: str = "") -> str:
    """The likely fix for a word that is not among the known ones."""
    if name := nearest(word, known):
        return f"did you mean {name!r}?"
    if known and (len(known) <= MOST_LISTED or not otherwise):
        return f"use {either(known)}" + (f", or {otherwise}" if otherwise else "")
    return otherwise
