"""Sends alerts to the `notify` targets. Each URL has its own place, so none waits for another."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from datetime import tzinfo
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import Any, NoReturn

from loguru import logger

from ..host import notices
from ..host.cursors import read_cursor, write_cursor
from ..host.health import read_problems
from ..host.notifications import Notification, send, urls_in
from ..schema.access import EVERY
from ..schema.definitions import Notify
from ..schema.errors import DaybreakError, UnreachableError
from ..schema.events import CATALOGUE, Event
from ..schema.views import timestamp
from ..store.reading import Reader
from ..store.tables import events
from .feed import Cursor, Feed
from .permission import stream_of

LOOK_SECONDS = 1.0
GATHER_SECONDS = 2.0  # what fails together is told together
QUIET_SECONDS = 30.0  # between two notifications to one URL
RETRY_SECONDS = (5.0, 15.0, 30.0, 60.0, 120.0, 300.0)  # the last, for as long as it takes
STRANDED_SECONDS = 20.0
_WINDOW = 50_000  # events in one read, so that the log is never kept waiting
_MOST_LINES = 20
_LONGEST_LINE = 400
_ALL_CLEARS = ("watchdog.cleared", "link.up")
_LEVELS = ("info", "warning", "error")


def notifiers(
    feed: Feed, targets: dict[str, Notify]
) -> Iterator[tuple[str, Callable[[], Coroutine[Any, Any, NoReturn]]]]:
    """One for each URL, by the name of its cursor."""
    for name, target in targets.items():
        count = 1  # which will report that the secret is missing
        with suppress(DaybreakError):
            count = len(urls_in(feed.home, target.secret))
        for place in range(1, count + 1):
            yield _cursor_name(name, place), partial(_notify, feed, targets, name, place)


def _cursor_name(target: str, place: int) -> str:
    return f"notify.{target}.{place}"


async def _notify(feed: Feed, targets: dict[str, Notify], name: str, place: int) -> NoReturn:
    home, own = feed.home, _cursor_name(name, place)
    # A URL that is added to a secret has no use for old news.
    if read_cursor(home, own) is None and (first := read_cursor(home, _cursor_name(name, 1))):
        with suppress(OSError):
            write_cursor(home, own, first)
    cursor = await Cursor.open(feed, own, first="definitions.applied")
    await Notifier(feed, targets, name, place, cursor).run()


@lru_cache
def event_names(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """A pattern picks among the alerts and their all-clears. A whole name picks any event."""
    alerts = [name for name, level in CATALOGUE.items() if level != "info" or name in _ALL_CLEARS]
    picked = (name for name in alerts if any(fnmatchcase(name, it) for it in patterns or "*"))
    return (*picked, *(name for name in patterns if name in CATALOGUE))


class Digest:
    """Any number of events, as one notification of bounded size."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._shown: list[Event] = []

    def add(self, event: Event) -> None:
        self.counts[event.event] += 1
        # The first of each kind is shown, since the cause of a storm may come amid its effects.
        if len(self._shown) < _MOST_LINES or self.counts[event.event] == 1:
            self._shown.append(event)

    def notification(self, zone: tzinfo) -> Notification:
        total, lines = self.counts.total(), [_line(event, zone) for event in self._shown]
        if total == 1:
            title = f"{self._shown[0].event} {_subject(self._shown[0])}"
        else:
            kinds = ", ".join(f"{count:,} {name}" for name, count in self.counts.most_common(3))
            title = f"{total:,} events: {kinds}" + ", ..." * (len(self.counts) > 3)
        if total > len(lines):
            lines.append(f"and {total - len(lines):,} more; see `daybreak alerts`")
        level = max((CATALOGUE[name] for name in self.counts), key=_LEVELS.index)
        return Notification(f"daybreak: {title}", "\n".join(lines), level)


def _subject(event: Event) -> str:
    run = event.details.get("run")
    return f"{run} on {event.workstation}" if run else f"on {event.workstation}"


def _line(event: Event, zone: tzinfo) -> str:
    moment = timestamp(event.time, zone)
    line = f"{moment[:10]} {moment[11:19]}{moment[23:]} {event.event} {_subject(event)}"
    message = " ".join(str(event.details.get("message") or "").split())
    message = "".join(filter(str.isprintable, message[:_LONGEST_LINE]))
    return f"{line}: {message}" if message else line


class Notifier:
    def __init__(
        self, feed: Feed, targets: dict[str, Notify], name: str, place: int, cursor: Cursor
    ) -> None:
        self._feed, self._targets, self._name, self._place = feed, targets, name, place
        self._cursor, self._through = cursor, cursor.number
        self._digest = Digest()
        self._links_down: set[str] = set()
        # The watchdog's open problems, each with when to stop waiting for its event.
        self._awaited: dict[tuple[str, str], float | None] = dict.fromkeys(self._problems())
        self._told_early: set[tuple[str, str]] = set()

    async def run(self) -> NoReturn:
        while True:
            await self._gather()
            pause = LOOK_SECONDS
            if self._digest.counts:
                await asyncio.sleep(GATHER_SECONDS)
                await self._deliver()
                self._digest, pause = Digest(), QUIET_SECONDS
            self._cursor.number = self._through
            self._cursor.save()
            await asyncio.sleep(pause)

    async def _deliver(self) -> None:
        home, failures = self._feed.home, 0
        while True:
            await self._gather()
            try:
                urls = urls_in(home, self._targets[self._name].secret)
                url = urls[min(self._place, len(urls)) - 1]
                await send(url, self._digest.notification(self._feed.zone))
            except DaybreakError as error:
                if not failures:
                    self._report("notify.failed", f"is not reached, and is tried again: {error}")
                await asyncio.sleep(RETRY_SECONDS[min(failures, len(RETRY_SECONDS) - 1)])
                failures += 1
            else:
                if failures:
                    self._report("notify.recovered", "is reached again")
                return

    def _report(self, event: str, what: str) -> None:
        message = f"URL {self._place} of {self._name} {what}"
        logger.log(CATALOGUE[event].upper(), "{}", message)
        with suppress(OSError):
            details = {"target": self._name, "place": self._place, "message": message}
            notices.post(self._feed.home, event, **details)  # type: ignore[arg-type]

    async def _gather(self) -> None:
        latest = self._feed.latest
        with suppress(UnreachableError):
            while self._through < latest:
                through = min(latest, self._through + _WINDOW)
                for event in await self._feed.try_read(partial(self._events, through)):
                    if self._is_news(event) and self._is_wanted(event):
                        self._digest.add(event)
                self._through = through
        self._gather_stranded()

    def _events(self, through: int, store: Reader) -> list[Event]:
        target = self._targets.get(self._name)
        names = event_names(target.events) if target else ()
        where = (events.c.event.in_(names), events.c.number <= through)
        return [event for _, event in store.search_events(*where, after=self._through)]

    def _is_wanted(self, event: Event) -> bool:
        target, stream = self._targets[self._name], stream_of(event)
        return event.event in event_names(target.events) and (
            not target.streams
            or (stream != EVERY and any(fnmatchcase(stream, it) for it in target.streams))
        )

    def _is_news(self, event: Event) -> bool:
        details, where = event.details, event.workstation
        match event.event:
            case "link.down":
                self._links_down.add(where)
            case "link.up":  # every start has one
                was_down = where in self._links_down
                self._links_down.discard(where)
                return was_down or "link.up" in self._targets[self._name].events
            case "notify.failed":
                return (details["target"], details["place"]) != (self._name, self._place)
            case "watchdog.problem" if where == self._feed.identity.workstation:
                problem = str(details.get("problem")), str(details["message"])
                self._awaited[problem] = None
                if problem in self._told_early:
                    self._told_early.remove(problem)
                    return False
        return True

    def _problems(self) -> list[tuple[str, str]]:
        return list(read_problems(self._feed.home).items())

    def _gather_stranded(self) -> None:
        """With the master or its store down no event is stored, and that is the worst news."""
        now, here = time.monotonic(), self._feed.identity.workstation
        limit = now + STRANDED_SECONDS
        self._awaited = {each: self._awaited.get(each, limit) for each in self._problems()}
        for (key, message), deadline in self._awaited.items():
            if deadline is not None and now > deadline:
                self._awaited[key, message] = None
                self._told_early.add((key, message))
                event = Event(time.time(), "watchdog.problem", here, {"message": message})
                if self._is_wanted(event):
                    self._digest.add(event)
