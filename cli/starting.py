"""`init`: a site to start from."""

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer
import tzlocal

from ..schema.errors import RefusedError
from .terminal import answer, say


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path(),
) -> None:
    """Write site.yaml: a small site that runs as it is, with comments on what to add.

    Example: `daybreak init`
    """
    path, starter = folder / "site.yaml", files(__package__) / "starter.yaml"
    text = starter.read_text("utf-8").replace("UTC", tzlocal.get_localzone_name() or "UTC")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise RefusedError(f"{path} exists already; name another folder") from None
    answer({"file": str(path)}, [str(path)])
    say(f"next: daybreak up {shlex.quote(str(path))} --detach, then daybreak order hello --wait")
