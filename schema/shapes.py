"""The shapes that values take in YAML. Each reads a value, writes it back and describes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from .marks import Between
from .nodes import Node
from .problems import either, nearest, quote, suggest
from .scope import Scope

type Written = str | int | bool | list[Written] | dict[str, Written]
type Schema = dict[str, Any]


class Shape(ABC):
    @abstractmethod
    def read(self, node: Node, scope: Scope) -> Any:
        """The value; or None, after a problem was reported."""

    @abstractmethod
    def write(self, value: Any) -> Written:
        """The value in the shortest form that users write."""

    @abstractmethod
    def schema(self, shared: dict[str, Schema]) -> Schema:
        """The JSON Schema. Records go into `shared`, and are referred to."""


@dataclass
class Scalar(Shape):
    parse: Callable[[str], Any]
    accepts: Schema
    show: Callable[[Any], Written] = str
    # Checks a parsed value against the rest of the definitions, and may complete it.
    resolve: Callable[[Any, Node, Scope], Any] | None = None
    bounds: Between | None = None
    not_one: str = "if it is text, add quotes"  # the fix for a list or a mapping

    def read(self, node: Node, scope: Scope) -> Any:
        if not isinstance(node.value, str):
            found = "list" if isinstance(node.value, list) else "mapping"
            scope.reject(node, f"takes one value, not a {found}; {self.not_one}")
            return None
        try:
            value = self.parse(node.value)
        except ValueError as error:
            scope.reject(node, "has no value; give one, or remove it" if node.blank else str(error))
            return None
        if self.bounds and not self.bounds.low <= value <= self.bounds.high:
            scope.reject(
                node, f"{node.value} is out of range; use {self._range(self.bounds, value)}"
            )
            return None
        return self.resolve(value, node, scope) if self.resolve else value

    def _range(self, bounds: Between, value: float) -> str:
        if bounds.high == Between(0).high and value < bounds.low:
            return f"at least {self.show(bounds.low)}"
        return f"{self.show(bounds.low)} to {self.show(bounds.high)}"

    def write(self, value: Any) -> Written:
        return self.show(value)

    def schema(self, shared: dict[str, Schema]) -> Schema:
        if self.bounds and "integer" in self.accepts["type"]:
            return self.accepts | {"minimum": self.bounds.low, "maximum": self.bounds.high}
        return self.accepts


def choice(words: Collection[str]) -> Scalar:
    def parse(text: str) -> str:
        if text not in words:
            raise ValueError(f"cannot be {quote(text)}; {suggest(text, words)}")
        return text

    return Scalar(parse, {"enum": list(words)})


@dataclass
class ListOf(Shape):
    item: Shape
    may_be_empty: bool = True

    def read(self, node: Node, scope: Scope) -> tuple[Any, ...] | None:
        if "," in node.text:
            scope.reject(node, f"a list needs brackets; write {quote(f'[{node.text}]')}")
            return None
        items = node.items
        if not items and not self.may_be_empty:
            scope.reject(node, "is empty; list at least one value, or remove the key")
        values = [self._read_item(item, scope) for item in items]
        return tuple([value for value in values if value is not None])

    def _read_item(self, item: Node, scope: Scope) -> Any:
        # As a mapping, a stray dash would be a rule with no keys, which matches every day.
        if item.plain and (item.blank or (item.null and not isinstance(self.item, Scalar))):
            scope.reject(item, "an item of the list is empty; fill it in, or remove it")
            return None
        return self.item.read(item, scope)

    def write(self, value: tuple[Any, ...]) -> Written:
        return [self.item.write(item) for item in value]

    def schema(self, shared: dict[str, Schema]) -> Schema:
        item = self.item.schema(shared)
        return {
            "anyOf": [{"type": "array", "items": item, "minItems": 1 - self.may_be_empty}, item]
        }


@dataclass
class MapOf(Shape):
    """A mapping whose keys the user chooses."""

    key: Shape
    value: Shape

    def read(self, node: Node, scope: Scope) -> dict[str, Any] | None:
        if not expect_mapping(node, scope, "`name: value` pairs"):
            return None
        values = {}
        for key, entry in node.entries.items():
            self.key.read(Node(key, node.key, entry.file, entry.line), scope)
            if (value := self.value.read(entry, scope)) is not None:
                values[key] = value
        return values

    def write(self, value: dict[str, Any]) -> dict[str, Written]:
        return {key: self.value.write(each) for key, each in value.items()}

    def schema(self, shared: dict[str, Schema]) -> Schema:
        value = self.value.schema(shared)
        may_be_blank = isinstance(self.value, Record) and not self.value.required
        return {
            "type": ["object", "null"],
            "propertyNames": self.key.schema(shared),
            "additionalProperties": _or_null(value) if may_be_blank else value,
        }


@dataclass
class WordOr(Shape):
    """A word that stands for a whole value, or else another shape."""

    word: str
    meaning: Any
    other: Shape

    def read(self, node: Node, scope: Scope) -> Any:
        if node.value == self.word:
            return self.meaning
        if node.text and nearest(node.text, [self.word]):
            scope.reject(node, f"cannot be {quote(node.text)}; did you mean '{self.word}'?")
            return None
        return self.other.read(node, scope)

    def write(self, value: Any) -> Written:
        return self.word if value == self.meaning else self.other.write(value)

    def schema(self, shared: dict[str, Schema]) -> Schema:
        return {"anyOf": [{"const": self.word}, self.other.schema(shared)]}


@dataclass
class Key:
    attribute: str | None  # None: checked, but not kept
    shape: Shape
    help: str
    required: bool = False
    default: Any = None


@dataclass
class Record(Shape):
    """A mapping with fixed keys."""

    kind: type
    keys: dict[str, Key]
    short: str | None = None  # the key whose value may stand for the whole mapping
    check: Callable[[Any, Node, Scope], None] | None = None
    # For required keys that could not be read, so that the other keys are still cross-checked.
    stand_ins: dict[str, Any] = field(default_factory=dict)
    example: str = ""

    def __post_init__(self) -> None:
        self.required = [name for name, key in self.keys.items() if key.required]
        # A generated file makes the same slip in every job.
        self._fix = lru_cache(maxsize=256)(self._find_fix)

    def read(self, node: Node, scope: Scope) -> Any:
        if not isinstance(node.value, dict):
            if self.short:
                node = node.holding({self.short: node})
            elif not expect_mapping(node, scope, self.example or self._wanted()):
                return None
        values = dict(self.stand_ins)
        for name, entry in node.entries.items():
            if (key := self.keys.get(name)) is None:
                scope.report(entry, f"unknown key {quote(name)}; {self._fix(name, entry.blank)}")
            elif key.required or not entry.null:
                value = key.shape.read(entry, scope)
                if value is not None and key.attribute:
                    values[key.attribute] = value
        if self.required and not self._has_required(values, node, scope):
            return None
        record = self.kind(**values)
        if self.check:
            self.check(record, node, scope)
        return record

    def _wanted(self) -> str:
        return f"keys such as {either([*self.keys][:3])}"

    def _find_fix(self, name: str, blank: bool) -> str:
        if blank and (":" in name or not nearest(name, self.keys)):
            return "remove it; or add a space after a key's colon, or quote a value with a comma"
        return suggest(name, self.keys)

    def _has_required(self, values: dict[str, Any], node: Node, scope: Scope) -> bool:
        for name in self.required:
            if name not in node.entries and not nearest(name, node.entries.keys() - self.keys):
                meaning = self.keys[name].help.lower().removesuffix(".")
                scope.reject(node, f"`{name}` is missing; add it ({meaning})")
        return all(self.keys[name].attribute in values for name in self.required)

    def write(self, value: Any) -> Written:
        written = self.write_keys(value)
        return written[self.short] if self.short and written.keys() == {self.short} else written

    def write_keys(self, value: Any) -> dict[str, Written]:
        """Those that differ from their defaults."""
        return {
            name: key.shape.write(each)
            for name, key in self.keys.items()
            if key.attribute and (each := getattr(value, key.attribute)) != key.default
        }

    def schema(self, shared: dict[str, Schema]) -> Schema:
        name = self.kind.__name__
        if name not in shared:
            shared[name] = {
                "type": "object",
                "properties": {name: _key_schema(key, shared) for name, key in self.keys.items()},
                "required": self.required,
                "additionalProperties": False,
            }
        whole = {"$ref": f"#/$defs/{name}"}
        return (
            {"anyOf": [self.keys[self.short].shape.schema(shared), whole]} if self.short else whole
        )


def _key_schema(key: Key, shared: dict[str, Schema]) -> Schema:
    schema = key.shape.schema(shared)
    if not key.required:
        schema = _or_null(schema)
    if key.default is not None and (default := key.shape.write(key.default)) not in ("", [], {}):
        schema = schema | {"default": default}
    return schema | {"description": key.help}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}


def expect_mapping(node: Node, scope: Scope, wanted: str) -> bool:
    if node.mapping:
        return True
    found = quote(node.value) if isinstance(node.value, str) else "a list; remove its - or [ ]"
    scope.reject(node, f"expected {wanted}, but found {found}")
    return False
