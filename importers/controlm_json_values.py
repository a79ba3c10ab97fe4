"""Values in Control-M's JSON, whose keys may repeat and may come in any letter case."""

import json
from typing import Any

from .controlm_items import DEEPEST, UNKNOWN, Item
from .draft import broken


class Pairs(list[tuple[str, Any]]):
    """An object. Its keys may repeat, and are looked up in any letter case."""

    def get(self, key: str) -> Any:
        return next((value for name, value in reversed(self) if name.lower() == key), None)

    def text(self, key: str) -> str:
        return as_text(self.get(key))

    def object(self, key: str) -> Pairs:
        return as_object(self.get(key))


def load(file: str, data: bytes) -> Any:
    try:
        root = json.loads(data, object_pairs_hook=Pairs, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise broken(
            file, error.lineno, f"not JSON, at column {error.colno}: {error.msg}"
        ) from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise broken(file, line, "JSON is UTF-8, UTF-16 or UTF-32; save it as UTF-8") from None
    except RecursionError:
        raise broken(file, 1, "it is nested too deeply") from None
    if _depth(root, 2 * DEEPEST) < 0:
        raise broken(file, 1, "it is nested too deeply")
    return root


def _depth(value: Any, room: int) -> int:
    """The room that is left below the deepest value."""
    if room < 0 or not isinstance(value, list):
        return room
    inner = [each[1] for each in value] if isinstance(value, Pairs) else value
    return min((_depth(each, room - 1) for each in inner if isinstance(each, list)), default=room)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Pairs):
        return "{...}" if value else ""
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    return "" if value is None else str(value).lower()


def as_object(value: Any) -> Pairs:
    return value if isinstance(value, Pairs) else Pairs()


def as_list(value: Any) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]


def key_table(text: str) -> dict[str, str]:
    return {key.lower(): name for key, name in (pair.split("=") for pair in text.split())}


def item_of(tag: str, **attributes: str) -> Item:
    return Item(tag, {name: value for name, value in attributes.items() if value})


def unknown(what: str) -> Item:
    return item_of(UNKNOWN, WHAT=what)


def check_repeat(item: Item, seen: dict[str, Any], key: str, value: Any) -> None:
    lower = key.lower()
    if seen.setdefault(lower, value) != value and lower not in ("comment", "description"):
        item.children.append(unknown(f"{key} is given twice, with different values"))
