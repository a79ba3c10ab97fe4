"""Putting things into the plan by hand: `order` and `condition`."""

from datetime import date
from typing import Annotated

import typer

from ..schema.errors import InvalidError
from ..schema.requests import ListConditions, OrderStream, SetCondition
from ..schema.views import ConditionView, Ordered
from .client import Client
from .completing import offer
from .options import day_option
from .site import change
from .terminal import answer, answer_table, moment, say, some
from .waiting import Timeout, await_runs, insist_on_ok, tally


def order(
    target: Annotated[
        str,
        typer.Argument(metavar="STREAM[/JOB]", help="What to order.", autocompletion=offer("jobs")),
    ],
    day: Annotated[date | None, day_option(help="The day to order it for.")] = None,
    var: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="Set one of the stream's vars.")
    ] = None,
    hold: Annotated[bool, typer.Option("--hold", help="Hold the runs until released.")] = False,
    now: Annotated[bool, typer.Option("--now", help="Disregard `at` and `after`.")] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Even if it was already ordered for that day.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Then do as `daybreak wait`.")] = False,
    timeout: Timeout = None,
) -> None:
    """Order a new instance of a stream or a job, whatever its schedule.

    Example: `daybreak order invoices --var CUSTOMER=42 --wait`
    """
    if timeout is not None and not wait:
        raise InvalidError("--timeout limits --wait; add that, or leave this out")
    values = dict(map(_assignment, var or ()))
    client = Client()
    request = OrderStream(target=target, day=day, vars=values, hold=hold, now=now, again=again)
    ordered = client.post("order", request, Ordered)
    answer(ordered, ordered.runs)
    if ordered.not_due:
        say(f"left out, as not due on {ordered.day}: {', '.join(some(ordered.not_due))}")
    if wait and ordered.runs:
        progress = await_runs(client, ordered.pattern, timeout, was_up=True)
        insist_on_ok(progress, ordered.pattern)
        say(tally(progress))


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InvalidError(f"--var {text!r} is not an assignment; write --var NAME=VALUE")
    return name, value


condition = typer.Typer(
    no_args_is_help=True,
    help="Add, remove and list conditions.\n\nExample: `daybreak condition add feed-arrived`",
)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The condition.")]


@condition.command()
def add(
    name: Name,
    day: Annotated[
        str | None, typer.Option(help="A date, or `none` for no date. Default: today.")
    ] = None,
) -> None:
    """Add a condition, which releases the runs that wait for it.

    Example: `daybreak condition add feed-arrived --day 2027-01-05`
    """
    change("conditions", SetCondition(name=name, day=day))


@condition.command()
def remove(
    name: Name,
    day: Annotated[
        str | None, typer.Option(help="A date, `none`, or `any` for all. Default: today.")
    ] = None,
) -> None:
    """Remove a condition.

    Example: `daybreak condition remove feed-arrived --day any`
    """
    change("conditions", SetCondition(name=name, present=False, day=day))


@condition.command("list")
def list_(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name or a pattern.")] = "*",
    day: Annotated[str | None, typer.Option(help="Only those of this date, or `none`.")] = None,
) -> None:
    """List the conditions that are set.

    Example: `daybreak condition list 'feed-*'`
    """
    found = Client().get("conditions", ListConditions(name=name, day=day), list[ConditionView])
    rows = ((it.name, it.day, moment(it.time), it.by) for it in found)
    answer_table(found, "condition day added by", rows, empty="no condition matches")
