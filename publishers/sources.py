"""Looks at actions' sources, for `watch` and for transfer jobs that `wait`."""

import asyncio
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from ..host.home import Home
from ..host.secrets import read_secret
from ..schema.definitions import Action
from ..transfer.errors import FileError, TransferError
from .files import Sight

if TYPE_CHECKING:
    from ..transfer.carrier import Carrier, Survey

_LOCAL_SECONDS = 0.5
_REMOTE_SECONDS = 10.0  # at most; a short `settle` looks more often
_TROUBLE_SECONDS = 60.0  # a source that is away for less raises no alert
_REFUSED_SECONDS = 60.0
_LEFT_OPEN_SECONDS = 600.0  # after `settle`; then a writer has hung, or will never close its file
_MOST_TROUBLES = 3


def _is_local(action: Action) -> bool:
    return action.source.url.startswith("/")


def staleness(action: Action) -> float:
    """How old a sight may be. Add it to a settling time, or a growing file could seem settled."""
    return 0.0 if _is_local(action) else min(_REMOTE_SECONDS, action.settle / 3)


class Sources:
    """Its methods block. Each keeps a connection of its own for the action."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._carriers: dict[str, tuple[threading.Lock, Carrier]] = {}
        self._known: dict[tuple[Action, str], tuple[float, Survey | TransferError]] = {}
        self._next_purge = 0.0

    def look(self, name: str, action: Action, pattern: str) -> Survey:
        """A server is not asked at every look, least of all one that refuses the login."""
        key, now = (action, pattern), time.monotonic()
        if now > self._next_purge:
            self._next_purge = now + _REMOTE_SECONDS
            self._known = {each: it for each, it in list(self._known.items()) if it[0] > now}
        until, seen = self._known.get(key, (0.0, None))
        if seen is None or until <= now:
            lock, carrier = self._carrier(name, action)
            keep = staleness(action)
            try:
                with lock:
                    seen = carrier.scan(pattern, None if isinstance(seen, TransferError) else seen)
            except TransferError as error:
                seen = error
                if error.permanent and not (isinstance(error, FileError) or _is_local(action)):
                    keep = _REFUSED_SECONDS
            self._known[key] = (now + keep, seen)
        if isinstance(seen, TransferError):
            raise seen.with_traceback(None)
        return seen

    def discard(self, name: str, action: Action, path: str, token: str) -> None:
        lock, carrier = self._carrier(name, action)
        with lock:
            carrier.discard(path, token)

    def _carrier(self, name: str, action: Action) -> tuple[threading.Lock, Carrier]:
        from ..transfer.carrier import Carrier  # most agents never need it

        if name not in self._carriers or self._carriers[name][1].action != action:
            carrier = Carrier(action, partial(read_secret, self._home), self._home.journals)
            self._carriers[name] = threading.Lock(), carrier
        return self._carriers[name]


async def watch_source(
    look: Callable[[], Survey],
    settle_seconds: float,
    on_settled: Callable[[Sight, Sight], None],
    on_trouble: Callable[[str], None],
) -> NoReturn:
    """Reports the files that have newly stopped changing, along with all that are there."""
    since: dict[str, tuple[tuple[int, int], float]] = {}
    reported: Sight = {}
    told: set[str] = set()
    last_good = time.monotonic()
    while True:
        began = time.monotonic()
        try:
            survey = await asyncio.to_thread(look)
        except TransferError as error:
            if began > last_good + _TROUBLE_SECONDS or error.permanent:
                on_trouble(str(error))
            await asyncio.sleep(min(_REMOTE_SECONDS, max(_LOCAL_SECONDS, began - last_good)))
            continue
        last_good = ended = time.monotonic()
        sight: Sight = {**survey.files, **survey.unfinished}
        since = {
            path: since[path] if path in since and since[path][0] == seen else (seen, ended)
            for path, seen in sight.items()
        }
        settled = {
            path: seen
            for path, (seen, at) in since.items()
            if max(0, began - at) >= settle_seconds and path in survey.files
        }
        troubles = survey.troubles + [
            f"{path!r} has stopped growing, but waits until its writer closes it"
            for path in survey.unfinished
            if began - since[path][1] > settle_seconds + _LEFT_OPEN_SECONDS
        ]
        for trouble in [each for each in troubles if each not in told][:_MOST_TROUBLES]:
            on_trouble(trouble)
        told = set(troubles)
        if new := {path: seen for path, seen in settled.items() if reported.get(path) != seen}:
            on_settled(dict(sorted(new.items(), key=lambda each: (each[1][1], each[0]))), sight)
        reported = settled
        # A big tree takes long to list, and must not keep a core busy.
        await asyncio.sleep(max(_LOCAL_SECONDS, 5 * (ended - began)))
