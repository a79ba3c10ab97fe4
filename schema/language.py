"""The language of definitions: the shape of each type, with its short forms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, lru_cache
from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from msgspec import NODEFAULT, structs

from . import action_checks, checks, locations, scalars
from .cron import cron_problem
from .definitions import (
    Action,
    After,
    Calendar,
    Condition,
    DayRule,
    Definitions,
    Do,
    Endpoint,
    Job,
    Notify,
    Resource,
    Rule,
    Site,
    Starts,
    Stream,
    TimeOfDay,
    Weekday,
)
from .holidays import OWN_DATES, holidays_problem
from .marks import Between, Form, NameIn, NotEmpty
from .nodes import Node
from .problems import quote, suggest
from .rrules import parse_rrule
from .scalars import NAME
from .scope import Scope
from .shapes import Key, ListOf, MapOf, Record, Scalar, Schema, Shape, WordOr, Written, choice
from .templates import template_problem, uses_template

# An editor takes 010 or true for a number or a boolean, where daybreak reads text.
TEXT = {"type": ["string", "number", "boolean"]}


def _matching(pattern: str, *other_types: str) -> Schema:
    return {"type": ["string", *other_types], "pattern": f"^(?:{pattern})$"}


def _spellings(words: tuple[str, ...], suffix: str = "") -> Schema:
    starts = (word[:3] for word in words)
    stems = "|".join("".join(f"[{c}{c.upper()}]" for c in start) for start in starts)
    return _matching(f"(?:{stems})[A-Za-z]*{suffix}") | {"examples": [word[:3] for word in words]}


def _checked(find_problem: Callable[[str], str | None]) -> Scalar:
    find_once = lru_cache(maxsize=4096)(find_problem)

    def parse(text: str) -> str:
        if problem := find_once(scalars.parse_text(text)):
            raise ValueError(problem)
        return text

    return Scalar(parse, {"type": "string"})


def _name_in(section: str) -> Scalar:
    def resolve(name: str, node: Node, scope: Scope) -> str:
        scope.check_name(section, name, node)
        return name

    return Scalar(scalars.parse_text, _matching(NAME, "number", "boolean"), resolve=resolve)


def _resolve_job(text: str, node: Node, scope: Scope) -> str:
    stream, slash, job = text.rpartition("/")
    stream = stream if slash else scope.stream
    scope.check_job(stream, job, node)
    return f"{stream}/{job}"


def _resolve_order(text: str, node: Node, scope: Scope) -> str:
    stream, slash, job = text.partition("/")
    scope.check_job(stream, job if slash else "*", node)
    return text.removesuffix("/*")


def _resolve_template(text: str, node: Node, scope: Scope) -> str:
    if "{{" in text and (problem := template_problem(text, scope.variables)):
        scope.reject(node, problem)
    return text


def _resolve_command(text: str, node: Node, scope: Scope) -> str:
    if "{{" in text and uses_template(text, scope.variables):
        scope.reject(
            node,
            'templates are never filled into a command; use "$DAYBREAK_DAY" or a variable, '
            'as in env: {STAMP: "{{day:%Y%m%d}}"} and "$STAMP"',
        )
    return text


class Command(Shape):
    """Here alone, a single value differs from a list of one: it goes through the shell."""

    line = Scalar(scalars.parse_text, TEXT, resolve=_resolve_command)
    arguments = ListOf(replace(line, parse=scalars.parse_any_text), may_be_empty=False)

    def read(self, node: Node, scope: Scope) -> Any:
        if not isinstance(node.value, list):
            return self.line.read(node, scope)
        if node.value and node.value[0].value == "":
            scope.reject(node, "the first argument is empty; name the program there")
        return self.arguments.read(node, scope)

    def write(self, value: str | tuple[str, ...]) -> Written:
        return value if isinstance(value, str) else list(value)

    def schema(self, shared: dict[str, Schema]) -> Schema:
        return self.arguments.schema(shared)


@dataclass
class DoShape(Shape):
    """A verb, or a mapping of one verb to its object."""

    objects: dict[str, Shape]
    bare = ("set_ok", "set_failed", "rerun")

    def read(self, node: Node, scope: Scope) -> Do | None:
        if node.text in self.bare:
            return Do(verb=node.text)  # type: ignore[arg-type]
        entries = dict(node.entries)
        note = entries.pop("description", None)
        description = note.text if note else ""
        if len(entries) > 1:
            scope.reject(
                node, "one step has several verbs; list them, as in [{set: a}, {alert: b}]"
            )
            return None
        verb: Any = next(iter(entries), node.text)
        if verb not in entries or verb not in self.objects:
            scope.reject(node, self._fix(verb))
            return None
        value = self.objects[verb].read(entries[verb], scope)
        if isinstance(value, Condition):
            return Do(verb=verb, condition=value, description=description)
        return value and Do(verb=verb, text=value, description=description)

    def _fix(self, verb: str) -> str:
        if verb in self.bare:
            return f"{verb} takes no value; write it alone, as in [{verb}]"
        if verb in self.objects:
            return f"{verb} needs a value; write {{{verb}: ...}}"
        return f"cannot do {quote(verb)}; {suggest(verb, [*self.bare, *self.objects])}"

    def write(self, value: Do) -> Written:
        if value.verb in self.bare:
            return value.verb
        note: dict[str, Written] = {"description": value.description} if value.description else {}
        return {value.verb: self.objects[value.verb].write(value.condition or value.text)} | note

    def schema(self, shared: dict[str, Schema]) -> Schema:
        steps = [
            {
                "type": "object",
                "properties": {verb: shape.schema(shared), "description": TEXT},
                "required": [verb],
                "additionalProperties": False,
            }
            for verb, shape in self.objects.items()
        ]
        return {"anyOf": [{"enum": list(self.bare)}, *steps]}


class StreamRecord(Record):
    def read(self, node: Node, scope: Scope) -> Any:
        scope.stream, scope.variables = node.key, frozenset(node.under("vars"))
        return super().read(node, scope)


INTEGER = _matching(scalars.INTEGER, "integer")
FORMS: dict[str, Shape] = {
    "any text": Scalar(scalars.parse_any_text, {"type": [*TEXT["type"], "null"]}),
    "template": Scalar(scalars.parse_text, TEXT, resolve=_resolve_template),
    "any template": Scalar(
        scalars.parse_any_text, {"type": [*TEXT["type"], "null"]}, resolve=_resolve_template
    ),
    "location": Scalar(locations.parse_location, _matching(r"(?:/|[a-z0-9]+://).*")),
    "server": Scalar(locations.parse_server, _matching("https?://.+")),
    "host key": Scalar(locations.parse_host_key, {"type": "string"}),
    "path": Scalar(locations.parse_path, TEXT),
    "path template": Scalar(locations.parse_path, TEXT, resolve=_resolve_template),
    "rate": Scalar(locations.parse_rate, _matching(locations.RATE), locations.show_rate),
    "name": Scalar(scalars.parse_name, _matching(NAME, "number", "boolean")),
    "variable": Scalar(scalars.parse_variable, _matching(f"(?!DAYBREAK_){scalars.VARIABLE}")),
    "job": Scalar(
        scalars.parse_text, _matching(rf"(?:{NAME}/)?(?:{NAME}|\*)", "number"), resolve=_resolve_job
    ),
    "order": Scalar(
        scalars.parse_text, _matching(rf"{NAME}(?:/{NAME}|/\*)?", "number"), resolve=_resolve_order
    ),
    "command": Command(),
    "duration": Scalar(
        scalars.parse_duration,
        {"anyOf": [_matching(scalars.DURATION), {"const": 0}], "type": ["string", "number"]},
        scalars.show_duration,
    ),
    "day of the month": Scalar(
        scalars.parse_day_of_month,
        INTEGER | {"minimum": -31, "maximum": 31, "not": {"const": 0}},
        int,
    ),
    "day of the week": Scalar(
        scalars.parse_day_of_week, _spellings(scalars.WEEKDAYS), scalars.show_day_of_week
    ),
    "month": Scalar(
        scalars.parse_month,
        {"anyOf": [_spellings(scalars.MONTHS), INTEGER | {"minimum": 1, "maximum": 12}]},
        scalars.show_month,
    ),
    "time zone": Scalar(scalars.parse_zone, {"type": "string"}),
    "pattern": Scalar(scalars.parse_pattern, TEXT),
    "rrule": Scalar(parse_rrule, {"type": "string"}),
    "cron": _checked(cron_problem),
    "holidays": replace(_checked(holidays_problem), not_one=OWN_DATES),
}
TYPES: dict[type, Shape] = {
    str: Scalar(scalars.parse_text, TEXT),
    int: Scalar(scalars.parse_integer, INTEGER, int),
    bool: Scalar(
        scalars.parse_boolean,
        {
            "enum": [
                True,
                False,
                *(f(w) for w in scalars.BOOLEANS for f in (str, str.title, str.upper)),
            ]
        },
        bool,
    ),
    date: Scalar(scalars.parse_date, _matching(scalars.DATE)),
    TimeOfDay: Scalar(scalars.parse_time, _matching(scalars.TIME), scalars.show_time),
    Weekday: Scalar(
        scalars.parse_weekday,
        _spellings(scalars.WEEKDAYS, f"(?:{scalars.NTH})?"),
        scalars.show_weekday,
    ),
}
# What a record's type does not say: its short form, and the checks between its keys.
RECORDS: dict[type, dict[str, Any]] = {
    Action: {"check": action_checks.check_action},
    After: {"short": "job"},
    Calendar: {"check": checks.check_calendar},
    Condition: {"short": "name"},
    DayRule: {"check": checks.check_day_rule, "example": "daily or a rule like {weekdays: [mon]}"},
    Endpoint: {"short": "url", "check": action_checks.check_endpoint},
    Job: {"example": "keys, as in {run: COMMAND}"},
    Notify: {"check": checks.check_notify},
    Resource: {"short": "count"},
    Rule: {"check": checks.check_rule},
    Site: {"check": checks.check_site},
    Starts: {"short": "times", "check": checks.check_starts},
    Stream: {"stand_ins": {"schedule": (), "jobs": {}}},
}


@cache
def record_of(kind: type) -> Record:
    keys = {field.encode_name: _key(field) for field in structs.fields(kind)}
    note = keys.pop("description", None)
    keys["description"] = note or Key(None, FORMS["any text"], "A note for people.")
    if kind is Stream:
        keys["defaults"] = Key(None, record_of(Job), "Job keys for all of the stream's jobs.")
    if kind is Definitions:
        # Reading supplies the sections that the type requires.
        keys = {name: replace(key, required=False) for name, key in keys.items()}
    return (StreamRecord if kind is Stream else Record)(kind, keys, **RECORDS.get(kind, {}))


def _key(field: structs.FieldInfo) -> Key:
    default = field.default if field.default_factory is NODEFAULT else field.default_factory()
    help_text = next((mark for mark in _unwrap(field.type)[1] if isinstance(mark, str)), "")
    return Key(
        field.name,
        _shape(field.type),
        help_text,
        field.required,
        None if field.required else default,
    )


def _unwrap(kind: Any) -> tuple[Any, list[Any]]:
    """A type without its aliases, marks and `| None`, and those marks."""
    marks: list[Any] = []
    while True:
        if isinstance(kind, TypeAliasType):
            kind = kind.__value__
        elif get_origin(kind) is Annotated:
            kind, *more = get_args(kind)
            marks += more
        elif get_origin(kind) is Union and get_args(kind)[1:] == (NoneType,):
            kind = get_args(kind)[0]
        else:
            return kind, marks


def _shape(annotation: Any, *inherited: Any) -> Shape:
    kind, marks = _unwrap(annotation)
    marked = {type(mark): mark for mark in (*inherited, *marks)}
    if NameIn in marked:
        return _name_in(marked[NameIn].section)
    if marked.get(Form) == Form("schedule"):
        return WordOr("manual", (), _shape(kind, NotEmpty()))
    shape = FORMS[marked[Form].name] if Form in marked else _shape_of_type(kind, marked)
    return replace(shape, bounds=marked.get(Between)) if isinstance(shape, Scalar) else shape


def _shape_of_type(kind: Any, marked: dict[type, Any]) -> Shape:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return choice(arguments)
    if origin is tuple:
        return ListOf(_shape(arguments[0]), may_be_empty=NotEmpty not in marked)
    if origin is dict:
        return MapOf(_shape(arguments[0]), _shape(arguments[1]))
    if origin is Union:
        (word,) = get_args(arguments[0])
        return WordOr(word, word, _shape(arguments[1], *marked.values()))
    if kind is DayRule:
        return WordOr("daily", DayRule(), record_of(DayRule))
    if kind is Do:
        condition = record_of(Condition)
        return DoShape(
            {"alert": TYPES[str], "set": condition, "clear": condition, "order": FORMS["order"]}
        )
    return TYPES.get(kind) or record_of(kind)
