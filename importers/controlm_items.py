"""Control-M's definitions in the words of its XML. The JSON reader translates into them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from .parts import UnconvertibleError

DEEPEST = 32
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
FOLDERS = ("FOLDER", "SMART_FOLDER", "SUB_FOLDER")
# Stands for something that a reader could not translate; WHAT says what.
UNKNOWN = "?"


@dataclass(slots=True, eq=False)
class Item:
    """An element. Empty attributes are left out."""

    tag: str
    attributes: dict[str, str]
    place: str = ""
    children: list[Item] = field(default_factory=list)

    def __getitem__(self, name: str) -> str:
        return self.attributes.get(name, "")

    def word(self, name: str) -> str:
        return self.attributes.get(name, "").strip().upper()

    def flag(self, name: str) -> bool:
        return self.word(name) in ("1", "Y", "YES", "TRUE")

    def number(self, name: str, default: int = 0) -> int:
        return whole_number(self[name], name) if name in self.attributes else default

    def each(self, *tags: str) -> Iterator[Item]:
        return (child for child in self.children if child.tag in tags)

    @property
    def name(self) -> str:
        keys = ("FOLDER_NAME", "JOBNAME") if self.tag in FOLDERS[:2] else ("JOBNAME", "MEMNAME")
        return self[keys[0]] or self[keys[1]] or self["FOLDER_NAME"] or "unnamed"


def whole_number(text: str, what: str) -> int:
    if not re.fullmatch(r"\s*[+-]?[0-9]{1,9}\s*", text):
        raise UnconvertibleError(f"{what} is {text}, which is no number of up to nine digits")
    return int(text)
