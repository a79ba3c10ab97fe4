"""The likely fix for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A clause to append to an error: the nearest known name, else `otherwise`, if any."""
    folded, by_folded = word.casefold(), {name.casefold(): name for name in known}
    if close := get_close_matches(folded, by_folded, n=10):
        # difflib ranks two swapped letters low, though they are the commonest slip.
        best = next((name for name in close if sorted(name) == sorted(folded)), close[0])
        return f"; did you mean {by_folded[best]!r}?"
    return f"; {otherwise}" if otherwise else ""
