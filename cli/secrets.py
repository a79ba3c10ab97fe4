"""The secrets of this home. No server is needed, and no value leaves the machine."""

import getpass
import os
import sys
from codecs import BOM_UTF8
from typing import Annotated

import typer

from ..host import notices, secrets
from ..host.home import Home
from .options import by_whom, current_home
from .terminal import answer

secret = typer.Typer(
    no_args_is_help=True,
    help="Keep this workstation's secrets.\n\nExample: `daybreak secret set DB_PASSWORD`",
)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The variable that jobs get it in.")]


@secret.command("set")
def set_(name: Name) -> None:
    """Set a secret from stdin, less a BOM and its last line end, or from a hidden prompt.

    Example: `daybreak secret set DB_PASSWORD < password.txt`
    """
    if sys.stdin.isatty():
        value = os.fsencode(getpass.getpass("Value: "))
    else:
        value = sys.stdin.buffer.read(secrets.MAX_SECRET_BYTES + len(BOM_UTF8 + b"\r\n") + 1)
        value = value.removeprefix(BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")
    home = current_home()
    secrets.set_secret(home, name, value)
    _report(home, name, "set")


@secret.command()
def remove(name: Name) -> None:
    """Remove a secret.

    Example: `daybreak secret remove DB_PASSWORD`
    """
    home = current_home()
    secrets.remove_secret(home, name)
    _report(home, name, "removed")


@secret.command("list")
def list_() -> None:
    """List the names of the secrets.

    Example: `daybreak secret list`
    """
    names = secrets.list_secrets(current_home())
    answer(names, names)


def _report(home: Home, name: str, action: str) -> None:
    message = f"secret {name} {action}"
    if home.identity_file.exists():  # before the first `up` there is no log to tell
        notices.post(home, "secret.changed", secret=name, message=message, **by_whom())
    answer({"secret": name, "action": action}, [message])
