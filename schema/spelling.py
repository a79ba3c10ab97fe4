"""The likely fix for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A clause to append to an error: the nearest known name, else `otherwise`, if any."""
    by_folded = {name.casefold(): name for name in known}
    if close := get_close_matches(word.casefold(), by_folded, n=1):
        return f"; did you mean {by_folded[close[0]]!r}?"
    return f"; {otherwise}" if otherwise else ""
