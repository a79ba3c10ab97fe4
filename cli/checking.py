"""Definitions on their own, with no server: `check` and `schema`."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer

from ..schema.advice import advise
from ..schema.definitions import Definitions
from ..schema.reading import collect, read_definitions
from .options import Defs
from .terminal import answer, count, say, write


def load(defs: Path) -> Definitions:
    return read_definitions(collect(defs))


def check(defs: Defs) -> None:
    """Validate definitions, and name every mistake with its file and line.

    Example: `daybreak check site/`
    """
    definitions = load(defs)
    counts = {
        "streams": len(definitions.streams),
        "jobs": sum(len(stream.jobs) for stream in definitions.streams.values()),
        "workstations": len(definitions.workstations),
    }
    if definitions.actions:
        counts["actions"] = len(definitions.actions)
    advice = advise(definitions)
    summary = ", ".join(count(n, noun.removesuffix("s")) for noun, n in counts.items())
    answer({**counts, "advice": advice}, [f"ok: {summary}"])
    for each in advice:
        say(f"advice: {each}")


def schema(
    of: Annotated[Literal["definitions", "messages", "events"], typer.Argument()] = "definitions",
) -> None:
    """Print the JSON Schema of definitions, of outside messages, or of events.

    Example: `daybreak schema > daybreak.schema.json`
    """
    from ..schema import json_schema

    make = {
        "definitions": json_schema.definitions_schema,
        "messages": json_schema.messages_schema,
        "events": json_schema.events_schema,
    }[of]
    write(msgspec.json.format(msgspec.json.encode(make())) + b"\n")
