"""Other systems' names as ours, with no two alike."""

import re
import unicodedata
from collections.abc import Hashable

from ..schema.scalars import MAX_NAME, is_name

_ROOM_FOR_A_NUMBER = 8


def tidy(text: str) -> str:
    if is_name(text):
        return text
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_-]+", "-", plain).strip("-")[:MAX_NAME] or "unnamed"


class Names:
    """Names that differ only by case count as alike, since streams become files."""

    __slots__ = ("_by_key", "_taken")

    def __init__(self) -> None:
        self._taken: dict[str, int] = {}
        self._by_key: dict[Hashable, str] = {}

    def new(self, wanted: str) -> str:
        name = stem = tidy(wanted)
        while name.lower() in self._taken:
            self._taken[stem.lower()] += 1
            name = f"{stem[: MAX_NAME - _ROOM_FOR_A_NUMBER]}-{self._taken[stem.lower()]}"
        self._taken[name.lower()] = 1
        return name

    def of(self, key: Hashable, wanted: str) -> str:
        """The same name each time for the same key."""
        if key not in self._by_key:
            self._by_key[key] = self.new(wanted)
        return self._by_key[key]
