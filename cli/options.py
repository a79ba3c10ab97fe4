"""The options that many commands share. They may stand before or after the command's name."""

import os
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..host.home import Home
from ..host.settings import find_home
from .completing import offer

if TYPE_CHECKING:
    from ..schema.events import Detail


class Given:
    home: Path | None = None
    json: bool = False
    reason: str | None = None
    yes: bool = False


given = Given()


def current_home() -> Home:
    return find_home(given.home)


def remote_url() -> str | None:
    return os.environ.get("DAYBREAK_URL") or None


def _shared(name: str, *flags: str, **settings: Any) -> Any:
    def keep(value: Any) -> None:
        if value:
            setattr(given, name, value)

    return typer.Option(f"--{name}", *flags, callback=keep, expose_value=False, **settings)


def shared_options(
    home: Annotated[
        Path | None,
        _shared("home", metavar="DIR", help="Where the state lives. Default: DAYBREAK_HOME."),
    ] = None,
    json: Annotated[bool, _shared("json", help="Print one JSON value.")] = False,
    reason: Annotated[
        str | None, _shared("reason", metavar="TEXT", help="Why, for the audit trail.")
    ] = None,
    yes: Annotated[bool, _shared("yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Never called: Typer makes the options from its signature, and each command borrows them."""


def by_whom() -> dict[str, Detail]:
    """For the audit trail, of a command that passes through no gateway."""
    import getpass

    by: dict[str, Detail] = {"user": str(os.getuid())}
    with suppress(OSError):  # a container may run under a uid with no name
        by["user"] = getpass.getuser()
    return by | {"reason": given.reason} if given.reason else by


def day_option(*flags: str, help: str) -> Any:
    return typer.Option(*flags, parser=_parse_day, metavar="YYYY-MM-DD", help=help)


def _parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a date; write it like 2027-01-05") from None


Defs = Annotated[Path, typer.Argument(metavar="DEFS", help="A YAML file, or a folder of them.")]
Pattern = Annotated[
    str,
    typer.Argument(
        metavar="PATTERN",
        help="A run id, stream/job, or a pattern like stream/*.",
        autocompletion=offer("jobs"),
    ),
]
RunMissed = Annotated[
    bool,
    typer.Option(
        "--run-missed", help="Run what was due earlier today, in place of holding it. Sets --today."
    ),
]
Today = Annotated[bool, typer.Option("--today", help="Also update today's runs not yet started.")]
