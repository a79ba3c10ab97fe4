"""Calls the quickest commands without Typer, whose checks import pydantic and double their time.

Only a line that is plainly right is taken here. Typer reads all others, and words the errors.
"""

import inspect
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_type_hints

import msgspec

from .options import given

QUICK = ("runs", "why", "status")  # at most their first parameter is an argument


def plain_call(command: Callable[..., None], words: list[str]) -> Callable[[], None] | None:
    signature, kinds = inspect.signature(command), get_type_hints(command)
    options = {f"--{name}": name for name in [*list(signature.parameters)[1:], "home"]}
    arguments, values, left = [], {}, iter(words)
    for word in left:
        if word in options:
            values[options[word]] = next(left, "-")
        elif word != "--json":
            arguments.append(word)
    texts, home = [*arguments, *values.values()], values.pop("home", None)
    if len(arguments) > 1 or any(it.startswith("-") or not it.isascii() for it in texts):
        return None
    if home is not None and not os.access(home, os.R_OK):
        return None
    try:
        # Strictly, so that numbers and flags, which may have rules of their own, do not pass.
        typed = {name: msgspec.convert(text, kinds[name]) for name, text in values.items()}
        signature.bind(*arguments, **typed)
    except msgspec.ValidationError, TypeError:
        return None
    given.home, given.json = Path(home) if home else None, "--json" in words
    return partial(command, *arguments, **typed)
