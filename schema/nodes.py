"""YAML text as a tree of text that remembers its lines. What a scalar means is decided later."""

import re
from collections.abc import Callable
from typing import Any, NoReturn

import yaml
from msgspec import Struct
from yaml.reader import ReaderError

from .problems import DefinitionsError, Problem, quote, shorten

MAX_DEPTH = 32
# Counted with aliases and defaults expanded. Long text counts as several values.
MAX_VALUES = 10_000_000
CHARACTERS_PER_VALUE = 64

NULLS = frozenset({"~", "null", "Null", "NULL"})
TAGS = frozenset(
    f"tag:yaml.org,2002:{name}"
    for name in ("str", "int", "float", "bool", "null", "timestamp", "seq", "map", "merge")
)
FREE_KEYS = ("env", "vars")  # under these, any key is valid and may be empty
UNQUOTED_TEMPLATE = 'YAML needs quotes around a value that starts with {{, as in "{{day}}"'
LIST_AS_KEY = "a key cannot be a list; give each name a key of its own"
# What a line that YAML refuses may hold, and the fix for it. The first match is used.
SYNTAX_FIXES = (
    (r"^```", "remove this Markdown fence"),
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"[-:,\[]\s*\{\{", UNQUOTED_TEMPLATE),
    (r"""[:-]\s+[\[{][^"']*\{\{""", "inside [ ] or { }, put quotes around a value that holds {{"),
    (r"[:,\[-]\s*[*&@`%!]", "put quotes around a value that starts with * & @ ` % or !"),
    (r'"[^"]*\\', "write \\\\ for a backslash between double quotes, or use single quotes"),
    (r":\s+[^\s\[{].*:(\s|$)", "put quotes around a value that holds a colon and a space"),
    (r"", "check the indentation, quotes and brackets here and just above"),
)


class Node(Struct, gc=False):
    """A value, with the key that it stands under. A mapping's values have their keys' lines."""

    value: str | list[Node] | dict[str, Node]
    key: str
    file: str
    line: int
    plain: bool = False  # a scalar without quotes

    @property
    def blank(self) -> bool:
        return self.plain and not self.value

    @property
    def null(self) -> bool:
        return self.plain and self.value in NULLS

    @property
    def mapping(self) -> bool:
        """Nothing at all counts as an empty mapping."""
        return isinstance(self.value, dict) or self.blank or self.null

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) and not self.null else ""

    @property
    def entries(self) -> dict[str, Node]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list[Node]:
        """A single value stands for a list of one."""
        if isinstance(self.value, list):
            return self.value
        return [] if self.blank or self.null else [self]

    def has(self, key: str) -> bool:
        return key in self.entries and not self.entries[key].null

    def at(self, *keys: str) -> Node:
        """The value under these keys, or the last one on the way that exists."""
        node = self
        for key in keys:
            if key not in node.entries:
                break
            node = node.entries[key]
        return node

    def under(self, key: str) -> dict[str, Node]:
        return self.entries[key].entries if key in self.entries else {}

    def holding(self, value: str | list[Node] | dict[str, Node], key: str | None = None) -> Node:
        """Another value in this one's place."""
        return Node(value, self.key if key is None else key, self.file, self.line)

    def size(self) -> int:
        size, left = 0, [self]
        while left:
            node = left.pop()
            size += 1 + (len(node.key) + len(node.text)) // CHARACTERS_PER_VALUE
            left.extend(node.value if isinstance(node.value, list) else node.entries.values())
        return size


class Parser:
    """Parses files one after another, within one allowance of values for them all."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.complete = True  # no file was given up
        self._values = 0
        self._file = ""
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._next: Callable[[], Any]

    def parse(self, file: str, text: str) -> list[Node]:
        """A file's documents."""
        # libyaml refuses the bytes of a lone surrogate, and tells where they are.
        data = text.encode(errors="surrogatepass")
        self._file, self._anchors, self._next = file, {}, yaml.CBaseLoader(data).get_event
        documents = []
        try:
            while event := self._next():
                if isinstance(event, yaml.DocumentStartEvent):
                    event = self._next()
                    assert event and event.start_mark
                    documents.append(self._node(event, "", event.start_mark.line + 1, 0))
        except yaml.MarkedYAMLError as error:
            self._give_up(*_explain(error, text))
        except ReaderError as error:
            self._give_up(data.count(b"\n", 0, error.position) + 1, unreadable(error))
        return documents

    def spend(self, values: int, node: Node) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            self._refuse(
                node.file,
                node.line,
                f"with aliases and defaults expanded, the definitions pass {MAX_VALUES:,} values; "
                "repeat less",
            )

    def _node(self, event: Any, key: str, line: int, depth: int) -> Node:
        kind, before = type(event), self._values
        if kind is yaml.ScalarEvent:
            node = Node(event.value, key, self._file, line, event.implicit[0])
            self._values += len(event.value) // CHARACTERS_PER_VALUE
        elif kind is yaml.AliasEvent:
            return self._alias(event.anchor, key, line)
        elif depth == MAX_DEPTH:
            self._refuse(self._file, line, f"nested more than {MAX_DEPTH} deep; check the brackets")
        elif kind is yaml.MappingStartEvent:
            entries = self._mapping(key, depth + 1)
            node = Node(
                "null" if entries is None else entries, key, self._file, line, entries is None
            )
        else:
            node = Node(self._sequence(key, depth + 1), key, self._file, line)
        self.spend(1 + len(key) // CHARACTERS_PER_VALUE, node)
        if event.tag and event.tag not in TAGS:
            self._report(line, f"YAML takes {quote(event.tag)} for a tag; put the value in quotes")
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - before
        return node

    def _alias(self, anchor: str, key: str, line: int) -> Node:
        if anchor not in self._anchors:
            name = shorten(anchor)
            self._report(
                line, f"*{name} needs a finished &{name} above it in this file, or quotes if text"
            )
            return Node("null", key, self._file, line, plain=True)
        node, size = self._anchors[anchor]
        node = Node(node.value, key, self._file, line, node.plain)
        self.spend(size, node)
        return node

    def _sequence(self, key: str, depth: int) -> list[Node]:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._node(event, key, event.start_mark.line + 1, depth))
        return items

    def _mapping(self, owner: str, depth: int) -> dict[str, Node] | None:
        """None if it only looks like a mapping, as {{day}} does."""
        entries: dict[str, Node] = {}
        misread = False
        while type(event := self._next()) is not yaml.MappingEndEvent:
            line = event.start_mark.line + 1
            simple = type(event) is yaml.ScalarEvent and not event.anchor
            key = event.value if simple else self._node(event, "", line, depth).value
            if not isinstance(key, str):
                self._node(self._next(), "", line, depth)
                self._report(line, UNQUOTED_TEMPLATE if isinstance(key, dict) else LIST_AS_KEY)
                misread = True
                continue
            value = self._next()
            node = self._node(value, key, line, depth)
            # YAML reads {A: x,y} as A: x, and an empty y.
            if (
                owner in FREE_KEYS
                and entries
                and value.end_mark.index == event.end_mark.index
                and not next(reversed(entries.values())).blank
            ):
                self._report(line, f"{quote(key)} has no colon; quote a value with a comma in it")
            if (first := entries.setdefault(key, node)) is not node:
                self._report(
                    line, f"{quote(key)} is repeated from line {first.line}; remove or rename one"
                )
        if misread and not entries:
            return None
        return self._merge(entries) if "<<" in entries else entries

    def _merge(self, entries: dict[str, Node]) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        for source in reversed(entries.pop("<<").items):
            if not isinstance(source.value, dict):
                self._report(source.line, "<< merges mappings, as in <<: *common")
            merged |= source.entries
        return merged | entries

    def _report(self, line: int, message: str) -> None:
        self.problems.append(Problem(self._file, line, message))

    def _give_up(self, line: int, message: str) -> None:
        self.complete = False
        self._report(line, message)

    def _refuse(self, file: str, line: int, message: str) -> NoReturn:
        raise DefinitionsError([*self.problems, Problem(file, line, message)])


def unreadable(error: ReaderError) -> str:
    return f"this is not plain text ({error.reason}); save the file as UTF-8"


def _explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    lines = text.rstrip().split("\n")
    found = error.problem_mark.line if error.problem_mark else 0
    began = error.context_mark.line if error.context_mark else found
    # An open quote or bracket, or a key without its colon, is only noticed further down.
    noticed_late = found >= len(lines) or re.search("flow|simple key", error.context or "")
    index = min(began if noticed_late else found, len(lines) - 1)
    # After a key's colon, one makes the line into text that runs on into the next.
    for near in range(max(index - 1, 0), index + 1):
        if re.search(r"(^ *|:|-)\xa0", lines[near]):
            return near + 1, "YAML takes a no-break space for text; type a plain space instead"
    fix = next(fix for pattern, fix in SYNTAX_FIXES if re.search(pattern, lines[index][:500]))
    if fix is UNQUOTED_TEMPLATE:
        return index + 1, fix
    where = f" on line {found + 1}" if index < found < len(lines) else ""
    return index + 1, f"not valid YAML ({error.problem}{where}); {fix}"
