"""The views of what has happened: events, the audit trail, and rejected messages."""

import fnmatch
import re
from operator import ge, lt

from sqlalchemy import ColumnElement, true

from ..schema import requests as r
from ..schema.access import PUBLISHER
from ..schema.errors import InvalidError
from ..schema.events import CATALOGUE, Event, flatten
from ..schema.packing import expand
from ..schema.patterns import Pattern
from ..schema.problems import suggest
from ..schema.runs import RunId
from ..schema.views import EventPage, RejectedView
from ..store.browsing import Browser
from ..store.reading import Reader
from ..store.tables import events
from .facts import StoredFacts
from .permission import stream_of

_MOST_READ = 200_000  # in one request; `next` lets the caller go on
_MOST_SCANNED = 2_000_000  # likewise, by the database
_BODY_SHOWN = 2000
_LEVELS = ("info", "warning", "error")


def list_events(store: Reader, facts: StoredFacts, request: r.ListEvents) -> EventPage:
    """Those after a number, or else the newest. Oldest first either way."""
    levels = _LEVELS[_LEVELS.index(request.level) :]
    names = [name for name, level in CATALOGUE.items() if level in levels]
    names = fnmatch.filter(names, request.event)
    if not fnmatch.filter(CATALOGUE, request.event):
        fix = suggest(request.event, CATALOGUE, "see the catalogue in docs/monitoring.md")
        raise InvalidError(f"{request.event!r} matches no event; {fix}")
    where: list[ColumnElement[bool]] = [
        events.c.event.in_(names) if len(names) < len(CATALOGUE) else true()
    ]
    if request.event == "*":  # or a quiet site would show nothing else
        where.append(events.c.event != "watchdog.heartbeat")
    last = store.last_event()
    lowest, highest = request.after or 0, last if request.before is None else request.before - 1
    highest = min(highest, last)
    if request.audit or request.user:  # these have an index
        where.append(events.c.audit == true())
    elif request.after is None:
        lowest = max(0, highest - _MOST_SCANNED)
    else:
        highest = min(highest, lowest + _MOST_SCANNED)
    where.append(events.c.number.between(lowest + 1, highest))
    for moment, compare in ((request.since, ge), (request.until, lt)):
        if moment:
            zoned = moment.replace(tzinfo=moment.tzinfo or facts.clock.zone)
            where.append(compare(events.c.time, zoned.timestamp()))
    if request.workstation:
        where.append(events.c.workstation == request.workstation)
    pattern = Pattern.parse(request.run) if request.run else None
    if pattern:
        may_be_about = Browser(store).holding(events.c.details, _plain_piece(pattern))
        where.append(may_be_about | (events.c.event == "stream.ordered"))

    def is_wanted(event: Event) -> bool:
        return (
            facts.access.may("viewer", stream_of(event))
            and request.user in (None, event.details.get("user"))
            and (not pattern or _is_about(event, pattern))
        )

    found, stopped_at = [], None
    for count, (number, event) in enumerate(store.search_events(*where, after=request.after), 1):
        if is_wanted(event):
            found.append(flatten(number, event, facts.clock.zone))
        if len(found) >= request.limit or count >= _MOST_READ:
            stopped_at = number
            break
    if request.after is None:
        return EventPage(found[::-1], last, stopped_at or (lowest + 1 if lowest else None))
    return EventPage(found, stopped_at or highest)


def _plain_piece(pattern: Pattern) -> str:
    """The longest text that the id of every matching run holds."""
    return max(re.split(r"[*?]", f"{pattern.stream}/{pattern.job}@{pattern.day or ''}"), key=len)


def _is_about(event: Event, pattern: Pattern) -> bool:
    details = event.details
    if event.event == "stream.ordered":  # it names no job
        is_stream = fnmatch.fnmatchcase(str(details["stream"]), pattern.stream)
        return is_stream and pattern.day in (None, details["day"])
    ids = str(details.get("run") or details.get("ids") or "").split()
    piece = _plain_piece(pattern)
    return any(pattern.matches(RunId.parse(run)) for run in ids if piece in run)


def rejected(store: Reader, facts: StoredFacts, request: r.ListRejected) -> list[RejectedView]:
    return [
        RejectedView(
            number,
            facts.time(time),
            user.removeprefix(PUBLISHER),
            reason,
            message_id,
            expand(body, _BODY_SHOWN)[1:_BODY_SHOWN].decode(errors="backslashreplace"),
        )
        for number, time, user, reason, message_id, body in store.rejected(request.limit)
    ]
