"""People and programs that may use the site: `user`, `publisher` and `rejected`."""

import getpass
import sys
from typing import Annotated, get_type_hints

import msgspec
import typer

from ..schema import requests as r
from ..schema.access import Allowance, Grant
from ..schema.errors import InvalidError, RefusedError
from ..schema.views import (
    Credentials,
    NewToken,
    PublisherView,
    RejectedView,
    Settled,
    UserView,
)
from .client import Client
from .confidential import keep_output_private
from .site import change
from .terminal import answer, answer_table, moment, say, some

Name = Annotated[str, typer.Argument(metavar="NAME")]
Roles = Annotated[
    list[str] | None,
    typer.Option("--role", metavar="ROLE[:STREAMS]", help="viewer, operator or admin; repeatable."),
]
Password = Annotated[
    bool, typer.Option("--password", help="Read a password from stdin or a hidden prompt.")
]
Allow = Annotated[
    list[str],
    typer.Option(
        metavar="PATTERN", help="order:S, condition:C, transfer:A or events:E; repeatable."
    ),
]
Ids = Annotated[list[int], typer.Argument(metavar="ID...", min=1, help="From `daybreak rejected`.")]

_USER_NAME = "letters, digits and _ . @ -"

user = typer.Typer(
    no_args_is_help=True,
    help="Manage users and their tokens.\n\nExample: `daybreak user add night --role operator`",
)


@user.command("add")
def add_user(name: Name, role: Roles = None, password: Password = False) -> None:
    """Add a user. Without a password, only its tokens let it in.

    Example: `daybreak user add night --role viewer --role 'operator:eod-*' --password`
    """
    _checked([name], get_type_hints(r.SetUser, include_extras=True)["name"], "the name", _USER_NAME)
    change("users", r.SetUser(name=name, verb="add", roles=_roles(role), password=_ask(password)))


@user.command("set")
def set_user(name: Name, role: Roles = None, password: Password = False) -> None:
    """Replace a user's roles, or its password, which ends its sessions.

    Example: `daybreak user set night --role viewer`
    """
    if not (role or password):
        raise InvalidError("give --role or --password")
    change("users", r.SetUser(name=name, verb="set", roles=_roles(role), password=_ask(password)))


@user.command("password")
def change_password() -> None:
    """Change the password of the user whose DAYBREAK_TOKEN this is.

    It asks for the current one and the new one, or reads them as two lines from stdin.

    Example: `daybreak user password`
    """
    current = _read_password("Current password: ")
    change("password", r.ChangePassword(password=current, new_password=_ask(True) or ""))


@user.command("remove")
def remove_user(name: Name) -> None:
    """Remove a user, with its tokens and sessions.

    Example: `daybreak user remove night`
    """
    change("users", r.SetUser(name=name, verb="remove"))


@user.command("list")
def list_users() -> None:
    """List the users, their roles and their tokens' ids.

    Example: `daybreak user list`
    """
    found = Client().get("users", r.ListUsers(), list[UserView])
    rows = (
        (it.name, " ".join(it.roles), it.password and "yes", " ".join(t.id for t in it.tokens))
        for it in found
    )
    answer_table(found, "user roles password tokens", rows, empty="there are no users")


@user.command()
def token(
    name: Name, days: Annotated[int | None, typer.Option(min=1, help="Default: for good.")] = None
) -> None:
    """Print a new token for a user, to use as DAYBREAK_TOKEN.

    Example: `daybreak user token night --days 90 --reason 'the release pipeline'`
    """
    made = Client().post("tokens", r.MakeToken(user=name, days=days), NewToken)
    keep_output_private()
    answer(made, [made.token])
    say(f"it is shown only now; to end it: daybreak user revoke {made.id}")


@user.command()
def revoke(id: Annotated[str, typer.Argument(metavar="ID", help="From `user list`.")]) -> None:
    """End a token.

    Example: `daybreak user revoke 3f9a1c07b2de`
    """
    change("revoke", r.RevokeToken(id=id))


def _roles(given: list[str] | None) -> list[str]:
    return _checked(given or [], Grant, "--role", "viewer, admin or operator:payroll-*")


def _allowed(given: list[str]) -> list[str]:
    example = "order:invoices, condition:feed-*, transfer:upload or events:run.failed.*"
    return _checked(given, Allowance, "--allow", example)


def _checked(given: list[str], kind: object, option: str, example: str) -> list[str]:
    for text in given:
        try:
            msgspec.convert(text, kind)
        except msgspec.ValidationError:
            raise InvalidError(f"{option} {text!r} is not valid; write {example}") from None
    return given


def _ask(wanted: bool) -> str | None:
    if not wanted:
        return None
    password = _read_password("New password: ")
    if sys.stdin.isatty() and password != _read_password("Again: "):
        raise InvalidError("the two passwords differ; nothing was changed")
    return password


def _read_password(prompt: str) -> str:
    return getpass.getpass(prompt) if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")


publisher = typer.Typer(
    no_args_is_help=True,
    help="Manage the outside systems that may send messages.\n\n"
    "Example: `daybreak publisher add shop --allow order:invoices`",
)


@publisher.command("add")
def add_publisher(name: Name, allow: Allow) -> None:
    """Add a publisher, and print its credentials.

    Example: `daybreak publisher add shop --allow order:invoices --allow 'events:run.*'`
    """
    _checked([name], r.Name, "the name", "letters, digits, _ and -")
    request = r.SetPublisher(name=name, verb="add", allow=_allowed(allow))
    made = Client().post("publishers", request, Credentials)
    lines = [
        *(f"url {url}" for url in made.urls),
        f"exchange {made.exchange}",
        f"token {made.token}",
    ]
    keep_output_private()
    answer(made, lines + (made.ca or "").splitlines())
    say("these are shown only now; the token is for POST /api/messages")
    if made.needs_loading:
        say("the URL works once the output of `daybreak broker definitions` is loaded")
    if made.ca:
        say("the certificate is the authority that the publisher must trust for TLS")


@publisher.command("set")
def set_publisher(name: Name, allow: Allow) -> None:
    """Replace what a publisher is allowed. Its credentials stay.

    Example: `daybreak publisher set shop --allow 'order:invoice*'`
    """
    change("publishers", r.SetPublisher(name=name, verb="set", allow=_allowed(allow)))


@publisher.command("remove")
def remove_publisher(name: Name) -> None:
    """Remove a publisher and its queues. Messages that still wait go to `daybreak rejected`.

    Example: `daybreak publisher remove shop`
    """
    change("publishers", r.SetPublisher(name=name, verb="remove"))


@publisher.command("list")
def list_publishers() -> None:
    """List the publishers.

    Example: `daybreak publisher list`
    """
    found = Client().get("publishers", r.ListPublishers(), list[PublisherView])
    rows = ((it.name, it.exchange, " ".join(it.allow)) for it in found)
    answer_table(found, "publisher exchange allow", rows, empty="there are no publishers")


rejected = typer.Typer()


@rejected.callback(invoke_without_command=True)
def list_rejected(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, help="At most this many, the newest.")] = 1000,
) -> None:
    """List the outside messages that were refused. --json shows how each body begins.

    Example: `daybreak rejected`
    """
    if not context.invoked_subcommand:
        found = Client().get("rejected", r.ListRejected(limit=limit), list[RejectedView])
        rows = ((it.id, moment(it.time), it.publisher, it.reason) for it in found)
        answer_table(found, "id time publisher reason", rows, empty="no message was rejected")


@rejected.command()
def replay(ids: Ids) -> None:
    """Try messages again, with what their publishers are allowed now.

    Example: `daybreak rejected replay 4 5`
    """
    _settle(r.SettleRejected(verb="replay", ids=ids))


@rejected.command()
def drop(ids: Ids) -> None:
    """Delete messages for good.

    Example: `daybreak rejected drop 4 --reason 'sent again by the shop'`
    """
    _settle(r.SettleRejected(verb="drop", ids=ids))


def _settle(request: r.SettleRejected) -> None:
    settled = Client().post("rejected", request, Settled)
    answer(settled, (f"{request.verb}: {number}" for number in settled.done))
    if settled.refused:
        reasons = [f"{number}: {why}" for number, why in settled.refused.items()]
        raise RefusedError("\n  ".join([f"{request.verb} was refused:", *some(reasons)]))
