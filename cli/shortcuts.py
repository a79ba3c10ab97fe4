"""Spares plain arguments their trip through pydantic, whose import is a third of a command's time.

Only a value that is plainly right is taken here. Typer judges all others, and words the errors.
"""

import os
from pathlib import Path
from typing import Any

from typer.core import TyperArgument, TyperOption


class _Shortcut:
    def coerce(self, value: object, param: Any, ctx: object) -> object:
        if value is None:
            return None
        described = param.type_descriptor
        info = described.parameter_info
        rules = (info.parser, info.pattern, info.min_length, info.max_length)
        if isinstance(value, str) and value.isascii() and all(it is None for it in rules):
            if described.validation_annotation is str:
                return value
            if value in (choices := described.choices or ()):
                return choices[choices.index(value)]
            if param.name == "home" and os.access(value, os.R_OK):
                return Path(value)
        usual = super(type(param), param).get_runtime_param()  # type: ignore[misc]
        return usual.coerce(value, param=param, ctx=ctx)


def take_shortcuts() -> None:
    """A Typer that no longer asks for `get_runtime_param` is only slower."""
    for kind in (TyperArgument, TyperOption):
        setattr(kind, "get_runtime_param", _Shortcut)  # noqa: B010
