"""A stream or a job under way: its keys, and what did not convert."""

from dataclasses import dataclass, field
from typing import Any, Self

type Keys = dict[str, Any]


class UnconvertibleError(Exception):
    """Something that daybreak cannot do the same way. The message says what."""


@dataclass(slots=True, eq=False)
class Part:
    """A gap stops a job until someone deals with it. A note tells of a difference."""

    keys: Keys = field(default_factory=dict, kw_only=True)
    gaps: list[str] = field(default_factory=list, kw_only=True)
    notes: list[str] = field(default_factory=list, kw_only=True)

    def gap(self, *whats: str) -> None:
        self.gaps += [what for what in dict.fromkeys(whats) if what not in self.gaps]

    def note(self, what: str) -> None:
        if what not in self.notes:
            self.notes.append(what)

    def add(self, key: str, item: object) -> None:
        items = self.keys.setdefault(key, [])
        if item not in items:
            items.append(item)

    def describe(self, *texts: str) -> None:
        if text := " ".join(filter(None, (self.keys.get("description"), *texts))):
            self.keys["description"] = text

    def trying(self) -> Self:
        """In a `with`, turns what cannot be converted into a gap."""
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if isinstance(error, UnconvertibleError):
            self.gap(str(error))
        return isinstance(error, UnconvertibleError)
