"""`systemd`: have this workstation started at boot."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..host.home import Home
from ..host.settings import Settings
from ..host.systemd import unit
from ..schema.errors import InvalidError, RefusedError
from .client import is_up
from .options import current_home
from .terminal import answer, say

systemd = typer.Typer(
    no_args_is_help=True,
    help="Run this workstation under systemd.\n\n"
    "Example: `sudo daybreak systemd install --home /var/lib/daybreak`",
)


@systemd.command()
def install(
    user: Annotated[
        bool, typer.Option("--user", help="For your own systemd, in place of the system's.")
    ] = False,
    name: Annotated[str, typer.Option(help="The unit's, for a second home.")] = "daybreak",
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write it here, in place of systemd's.")
    ] = None,
) -> None:
    """Write a unit that runs this home as its owner. Restarting it leaves jobs running.

    Example: `sudo daybreak systemd install --home /var/lib/daybreak`
    """
    import platformdirs

    home, name = current_home(), name.removesuffix(".service")
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
        raise InvalidError("--name takes letters, digits, _, . and -, as in daybreak-test")
    _check_ready(home)
    text = unit(Path(sys.argv[0]).absolute(), home.path, None if user else _owner(home))
    usual = platformdirs.user_config_path("systemd/user") if user else Path("/etc/systemd/system")
    path = (folder or usual) / f"{name}.service"
    if path.exists() and path.read_text("utf-8", "replace") != text:
        raise RefusedError(f"{path} exists and differs; remove it, or choose another --name")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except PermissionError:
        raise RefusedError(f"cannot write {path}; use sudo with --home, or add --user") from None
    systemctl = "systemctl --user" if user else "systemctl"
    steps = ["daybreak down"] * is_up(home) + ["loginctl enable-linger"] * user
    steps += [f"{systemctl} daemon-reload", f"{systemctl} enable --now {name}"]
    answer({"unit": str(path), "next": steps}, [str(path)])
    say("to start it, now and at each boot, run " + ", then ".join(f"`{it}`" for it in steps))


def _check_ready(home: Home) -> None:
    # The unit's `up` would make an empty home a master's, also where it was meant to join.
    if not home.identity_file.exists():
        raise RefusedError(
            f"{home.path} has never run; name the home with --home, "
            "or first run `daybreak up` there, with definitions or --join"
        )
    variables = (f"DAYBREAK_{key.upper()}" for key in Settings.__struct_fields__)
    if given := [name for name in variables if os.environ.get(name)]:
        raise RefusedError(
            f"the unit would not have {', '.join(given)}; move that to {home.settings} first"
        )


def _owner(home: Home) -> str:
    try:
        return home.identity_file.owner()
    except KeyError:  # a uid with no name
        return str(home.identity_file.stat().st_uid)
