"""Listing and acknowledging alerts."""

from typing import Annotated

import typer

from ..schema.errors import InvalidError
from ..schema.requests import Acknowledge, ListAlerts
from ..schema.views import AlertView
from .client import Client
from .site import change
from .terminal import answer_table, moment, say

alerts = typer.Typer()


@alerts.callback(invoke_without_command=True)
def list_(
    context: typer.Context,
    all: Annotated[bool, typer.Option("--all", help="Acknowledged ones too.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 200,
) -> None:
    """List the alerts that no one has acknowledged.

    Example: `daybreak alerts --all`
    """
    if context.invoked_subcommand:
        return
    found = Client().get("alerts", ListAlerts(all=all, limit=limit), list[AlertView])
    columns = "id time level event about message" + " acknowledged" * all
    rows = (
        (it.id, moment(it.time), it.level, it.event, it.run or it.workstation, it.message)
        + (it.acknowledged_by,) * all
        for it in found
    )
    answer_table(found, columns, rows, empty="no alerts")
    if len(found) == limit:
        say("there may be more; raise --limit")


@alerts.command()
def ack(
    ids: Annotated[
        list[int] | None, typer.Argument(metavar="[ID]...", min=0, help="From `daybreak alerts`.")
    ] = None,
    all: Annotated[bool, typer.Option("--all", help="Every open alert.")] = False,
) -> None:
    """Acknowledge alerts.

    Example: `daybreak alerts ack 12 13 --reason 'the feed was late'`
    """
    if bool(ids) == all:
        raise InvalidError("give either the alerts' ids or --all")
    change("alerts", Acknowledge(alerts=ids or [], all=all))
