"""The `daybreak` command. Only the module of the command that is given is imported."""

import atexit
import gc
import keyword
import os
import sys
from importlib import import_module
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperGroup

from ..schema.errors import DaybreakError, InvalidError
from .options import shared_options
from .terminal import say, show


class Entry(NamedTuple):
    module: str
    panel: str
    changes: bool = False  # it takes --reason and --yes


def _entries(panel: str, module: str, views: str = "", changes: str = "") -> dict[str, Entry]:
    return {name: Entry(module, panel, True) for name in changes.split()} | {
        name: Entry(module, panel) for name in views.split()
    }


# Each is the function or the Typer of that name in its module.
COMMANDS = {
    **_entries("The site", "updown", changes="up down"),
    **_entries("The site", "status", "status"),
    **_entries("The site", "doctor", "doctor"),
    **_entries("The site", "systemd", "systemd"),
    **_entries("The site", "broker", "broker"),
    **_entries("The site", "site", "route", "newday switchover clock workstation enroll"),
    **_entries("The site", "backups", changes="backup restore move-store"),
    **_entries("The site", "secrets", changes="secret"),
    **_entries("Definitions", "starting", "init"),
    **_entries("Definitions", "checking", "check schema"),
    **_entries("Definitions", "forecast", "forecast"),
    **_entries("Definitions", "applying", "versions", "apply"),
    **_entries("Definitions", "importing", "import"),
    **_entries("Watching", "runs", "runs why log"),
    **_entries("Watching", "waiting", "wait"),
    **_entries("Watching", "alerts", changes="alerts"),
    **_entries("Watching", "events", "events audit"),
    **_entries("Watching", "notify", "notify"),
    **_entries("Access", "accounts", changes="user publisher rejected"),
    **_entries("Transfers", "transfers", "transfers host-key", "transfer"),
    **_entries("Steering", "ordering", changes="order condition"),
    **_entries(
        "Steering", "steering", changes="hold release confirm kill cancel priority rerun set-ok"
    ),
}


def main() -> None:
    # A quick command is mostly imports, which collections would walk in vain, also at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        build(sys.argv[1:])(prog_name="daybreak")
    except Exception as error:
        if os.environ.get("DAYBREAK_DEBUG"):
            raise
        failure = _for_the_user(error)
        say(str(failure))
        sys.exit(failure.exit_code)


def build(arguments: list[str]) -> Any:
    """The command line, with every command unless the arguments name one."""
    # Rich draws the help and the usage errors, so off a terminal they are plain.
    app = typer.Typer(rich_markup_mode="markdown" if sys.stdout.isatty() else None)
    app.callback(no_args_is_help=True, epilog="Example: `daybreak up site.yaml`")(_root)
    named = _command_name(arguments)
    for name in [named] if named in COMMANDS else COMMANDS:
        command, panel = _load(name), COMMANDS[name].panel
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(command)
    root = typer.main.get_command(app)
    _lend_options(root)
    return root


def _load(name: str) -> Any:
    return getattr(import_module(f".{COMMANDS[name].module}", __package__), _identifier(name))


def _identifier(command: str) -> str:
    return command.replace("-", "_") + "_" * keyword.iskeyword(command)


def _command_name(arguments: list[str]) -> str:
    words = iter(arguments)
    for word in words:
        if word in ("--home", "--reason"):
            next(words, None)
        elif word == "--help" or not word.startswith("-"):
            return word
    return ""


def _lend_options(root: Any) -> None:
    lender = typer.Typer(add_completion=False)
    lender.command()(shared_options)
    options = typer.main.get_command(lender).params

    def lend(command: Any, changes: bool) -> None:
        command.params += [it for it in options if changes or it.name in ("home", "json")]
        if isinstance(command, TyperGroup):
            for name, each in command.commands.items():
                lend(each, COMMANDS[name].changes if command is root else changes)

    lend(root, True)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        show([f"daybreak {version('daybreak')}"])
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Workload automation on RabbitMQ.

    Exit codes: 0 done; 1 the work failed or was refused; 2 bad usage or definitions;
    3 unreachable, timed out or not yet confirmed.
    """


def _for_the_user(error: Exception) -> DaybreakError:
    match error:
        case DaybreakError():
            return error
        case UnicodeEncodeError():
            return InvalidError("an argument or a file's name is not UTF-8; write it in UTF-8")
        case PermissionError(filename=str(path)):
            return DaybreakError(f"{path}: Permission denied; use another place, or get access")
        case OSError(strerror=str(cause)):
            return DaybreakError(f"{error.filename}: {cause}" if error.filename else cause)
    return DaybreakError(
        f"unexpected {type(error).__name__}: {error}; set DAYBREAK_DEBUG=1 for the traceback"
    )
