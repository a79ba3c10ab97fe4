"""JSON Schemas of definitions as users write them, of outside messages, and of events."""

from typing import Any, get_args

import msgspec

from .definitions import Definitions
from .events import CATALOGUE, Level
from .language import record_of
from .merging import EXTENSION_PREFIX
from .outside import AnyMessage, MessageReply
from .shapes import Schema

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def definitions_schema() -> dict[str, Any]:
    """It fits one file of several, so it cannot check names; `daybreak check` does."""
    shared: dict[str, Schema] = {}
    record_of(Definitions).schema(shared)
    return {
        "$schema": _DIALECT,
        "title": "daybreak definitions",
        **shared.pop(Definitions.__name__),
        "type": ["object", "null"],
        "patternProperties": {
            f"^{EXTENSION_PREFIX}": {"description": "Ignored: a place for YAML anchors."}
        },
        "$defs": shared,
    }


def messages_schema() -> dict[str, Any]:
    """A reply's schema is among its `$defs`."""
    (message, _), shared = msgspec.json.schema_components([AnyMessage, MessageReply])
    forms = message["anyOf"]
    title = "daybreak messages"
    return {"$schema": _DIALECT, "title": title, "oneOf": forms, "$defs": portable(shared)}


def events_schema() -> dict[str, Any]:
    """A line of the log, which is also what subscribers get."""

    def text(description: str, **rest: object) -> dict[str, object]:
        return {"type": "string", "description": description, **rest}

    return {
        "$schema": _DIALECT,
        "title": "daybreak events",
        "type": "object",
        "required": ["time", "level", "event", "workstation"],
        "properties": {
            "time": text("With its offset and milliseconds.", format="date-time"),
            "level": text("Warnings and errors are alerts.", enum=get_args(Level.__value__)),
            "event": text("What happened.", enum=sorted(CATALOGUE)),
            "workstation": text("Where it happened."),
            "seq": {"type": "integer", "description": "Its place in this home's log."},
            "run": text("A run's or a transfer request's id."),
            "day": text("The production day.", type=["string", "null"], format="date"),
            "user": text("Who did it; `publisher:NAME` for a publisher."),
            "message": text("For people. Its wording may change."),
        },
        "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
    }


def portable(schemas: dict[str, Any]) -> dict[str, Any]:
    """With patterns that JavaScript reads too: it has no `\\Z`."""
    text = msgspec.json.encode(schemas).replace(rb'\\Z"', b'$"')
    return msgspec.json.decode(text, type=dict[str, Any])
