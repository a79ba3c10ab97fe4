"""Commands on the site as a whole: its day, its clock and its workstations."""

from typing import Annotated, Any

import typer

from ..schema.requests import (
    Change,
    ConfirmClock,
    Enroll,
    GetRoute,
    SetWorkstation,
    StartNewDay,
    Switchover,
)
from ..schema.views import Done
from .client import Client
from .completing import offer
from .confidential import keep_output_private
from .terminal import answer, ask, say, show_json

_NAMES = offer("workstations")
Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The workstation.", autocompletion=_NAMES)
]


def change(path: str, request: Change) -> None:
    done = Client().post(path, request, Done)
    answer(done, [done.message])


def newday() -> None:
    """Run New Day now, for the next date. Runs without `at` start at once.

    Example: `daybreak newday --yes`
    """
    ask("Start the next day now? The date never goes back.")
    change("newday", StartNewDay())


def switchover() -> None:
    """Make the backup master the active one, or the other way round.

    Example: `daybreak switchover --reason 'kernel upgrade on main'`
    """
    change("switchover", Switchover())


clock = typer.Typer(
    no_args_is_help=True,
    help="Deal with a jump of the clock.\n\nExample: `daybreak clock confirm`",
)


@clock.command()
def confirm() -> None:
    """Accept a big jump of the clock, so that timed starts go on.

    Example: `daybreak clock confirm --reason 'the machine was suspended'`
    """
    change("clock", ConfirmClock())


workstation = typer.Typer(
    no_args_is_help=True,
    help="Take a workstation out of service, or back.\n\n"
    "Example: `daybreak workstation drain lon3`",
)


@workstation.command()
def drain(name: Name) -> None:
    """Start nothing more there. Running jobs go on.

    Example: `daybreak workstation drain lon3 --reason 'kernel upgrade'`
    """
    change("workstations", SetWorkstation(name=name, verb="drain"))


@workstation.command()
def resume(name: Name) -> None:
    """Let a drained workstation start jobs again.

    Example: `daybreak workstation resume lon3`
    """
    change("workstations", SetWorkstation(name=name, verb="resume"))


@workstation.command()
def dead(name: Name) -> None:
    """Give a workstation up: hold its runs and revoke its key.

    Example: `daybreak workstation dead lon3 --yes`
    """
    ask(f"Declare {name} dead? Its runs are held, and it needs a new ticket to come back.")
    change("workstations", SetWorkstation(name=name, verb="dead"))


def enroll(name: Name) -> None:
    """Print the single-use ticket with which a workstation joins.

    Example: `daybreak enroll lon3 > lon3.ticket`
    """
    ticket = Client().post("enroll", Enroll(name=name), dict[str, Any])
    keep_output_private()
    show_json(ticket)
    if ticket.get("keeps_password"):
        say("first have the output of `daybreak broker definitions` loaded at its broker")
    say(f"keep this ticket private, and run `daybreak up --join FILE` with it on {name}")


def route(
    source: Annotated[
        str, typer.Argument(metavar="A", help="The sending workstation.", autocompletion=_NAMES)
    ],
    target: Annotated[
        str, typer.Argument(metavar="B", help="The receiving one.", autocompletion=_NAMES)
    ],
) -> None:
    """Print the domains that a message crosses between two workstations.

    Example: `daybreak route lon3 tokyo1`
    """
    domains = Client().get("route", GetRoute(source=source, target=target), list[str])
    answer(domains, [" -> ".join(domains)])
