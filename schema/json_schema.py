"""A JSON Schema of definitions as users write them, for completion and help in editors."""

from typing import Any

from .definitions import Definitions
from .language import record_of
from .merging import EXTENSION_PREFIX
from .shapes import Schema


def definitions_schema() -> dict[str, Any]:
    """It fits one file of several, so it cannot check names; `daybreak check` does."""
    shared: dict[str, Schema] = {}
    record_of(Definitions).schema(shared)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "daybreak definitions",
        **shared.pop(Definitions.__name__),
        "type": ["object", "null"],
        "patternProperties": {
            f"^{EXTENSION_PREFIX}": {"description": "Ignored: a place for YAML anchors."}
        },
        "$defs": shared,
    }
