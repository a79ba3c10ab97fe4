"""What has happened, and who did it: `events` and `audit`."""

import re
import time
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from ..schema.errors import InvalidError, UnreachableError
from ..schema.requests import ListEvents
from ..schema.views import EventPage
from .client import Client
from .eventlog import show_event
from .options import given
from .terminal import answer_table, moment, say, show_json

FOLLOW_SECONDS = 0.5
_PAGE = 10_000
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_NOT_WHAT = ("time", "level", "event", "workstation", "seq", "user", "reason")


class Level(StrEnum):
    info = "info"
    warning = "warning"
    error = "error"


def _parse_time(text: str) -> datetime:
    try:
        if ago := re.fullmatch(r"([0-9]+)([smhd])", text):
            parsed = datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        else:
            parsed = datetime.fromisoformat(text)
    except ValueError, OverflowError:
        raise typer.BadParameter(
            f"{text!r} is not a time; write it like 2h, 2027-01-05 or '2027-01-05 18:30'"
        ) from None
    return parsed


def _time_option(help: str) -> Any:
    return typer.Option(parser=_parse_time, metavar="TIME", help=help)


Names = Annotated[
    str, typer.Option("--event", metavar="NAME", help="Such as run.failed or 'link.*'.")
]
Runs = Annotated[
    str | None, typer.Option("--run", metavar="PATTERN", help="Only about these runs.")
]
User = Annotated[str | None, typer.Option("--user", metavar="NAME", help="Only this user's.")]
Since = Annotated[
    datetime | None, _time_option("A date and time in the site's zone, or an age such as 2h.")
]
Until = Annotated[datetime | None, _time_option("Only before this.")]
Limit = Annotated[int | None, typer.Option(min=0, metavar="N", help="At most this many.")]


def events(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as they happen.")] = False,
    event: Names = "*",
    run: Runs = None,
    workstation: Annotated[str | None, typer.Option(metavar="NAME", help="Only its own.")] = None,
    user: User = None,
    level: Annotated[Level, typer.Option(help="This level and above.")] = Level.info,
    since: Since = None,
    until: Until = None,
    after: Annotated[
        int | None, typer.Option(min=0, metavar="SEQ", help="All that came after this one.")
    ] = None,
    limit: Limit = None,
) -> None:
    """Show the newest events. With --follow and --json, each is a line of JSON.

    Example: `daybreak events --follow --level warning --run 'nightly/*'`
    """
    if follow and until:
        raise InvalidError("--follow has no end; remove it or --until")
    request = ListEvents(
        event=event,
        run=run,
        workstation=workstation,
        user=user,
        level=level.value,
        since=since,
        until=until,
        after=after,
    )
    client = Client()
    found, reached = _fetch(client, request, limit, 10 if follow else 100)
    if given.json and not follow:
        show_json(found)
    elif found or follow:
        _show(found)
    else:
        say("no events")
    if follow:
        _follow(client, replace(request, after=reached, limit=_PAGE))


def audit(
    user: User = None,
    event: Names = "*",
    run: Runs = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
) -> None:
    """Show who changed what, when and why. The trail is kept for ever.

    Example: `daybreak audit --since 7d --user night-shift`
    """
    request = ListEvents(audit=True, user=user, event=event, run=run, since=since, until=until)
    found, _ = _fetch(Client(), request, limit, 200)
    rows = (
        (moment(it["time"]), it["user"], it["event"], _what(it), it.get("reason")) for it in found
    )
    answer_table(found, "time user event what reason", rows, empty="no changes")
    if limit is None and not since and len(found) == 200:
        say("there may be more; give --since or --limit")


def _what(event: dict[str, Any]) -> str:
    facts = (f"{key}={it}" for key, it in event.items() if key not in _NOT_WHAT and it is not None)
    return event.get("message") or " ".join(facts)


def _fetch(
    client: Client, request: ListEvents, limit: int | None, usual: int
) -> tuple[list[dict[str, Any]], int]:
    """The events, oldest first, and the number to follow from."""
    if limit is None:
        limit = usual if request.after is None and not request.since else 2**53
    # Fixed first, since a busy site never runs out of newer ones.
    end = client.get("events", ListEvents(before=1), EventPage).next
    request, more = replace(request, before=end + 1), True
    found: list[dict[str, Any]] = []
    while more and len(found) < limit:
        request.limit = min(limit - len(found), _PAGE)
        page = client.get("events", request, EventPage)
        if request.after is None:
            found[:0], more, request.before = page.events, bool(page.earlier), page.earlier
        else:
            found += page.events
            more, request.after = request.after < page.next < end, page.next
    return found, end if request.after is None else request.after


def _show(found: list[dict[str, Any]]) -> None:
    for each in found:
        (show_json if given.json else show_event)(each)


def _follow(client: Client, request: ListEvents) -> None:
    """It outlasts a restart of the site, and then goes on where it was."""
    is_away = False
    while True:
        try:
            page = client.get("events", request, EventPage)
        except UnreachableError as error:
            if not is_away:
                say(f"{error}; waiting")
            is_away = True
        else:
            _show(page.events)
            is_away, request = False, replace(request, after=page.next)
            if len(page.events) == _PAGE:
                continue
        time.sleep(FOLLOW_SECONDS)
