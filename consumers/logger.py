"""The logger's process, where all that follows the events runs: log, announcer and notifiers."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NoReturn

from ..host.cursors import drop_cursor, read_cursors, write_cursor
from ..host.home import Home
from ..host.pulse import Pulse
from ..host.settings import load_settings
from ..schema.definitions import Notify
from ..schema.memory import ONLY
from ..store.reading import Reader
from .event_log import keep_log, last_written
from .feed import Feed
from .notifier import notifiers
from .reader import wait_for_store
from .role import run_role

ANNOUNCER = "announcer"
_FROZEN_SECONDS = 60

type Work = Callable[[], Coroutine[Any, Any, NoReturn]]


async def keep_readers(feed: Feed) -> NoReturn:
    """Runs those that the site wants, on its active master alone. Each is named as its cursor."""
    running: dict[str, asyncio.Task[NoReturn]] = {}
    targets: dict[str, Notify] = {}
    basis: object = None
    async with asyncio.TaskGroup() as group:
        while True:
            await feed.next_look()
            wanted: dict[str, Work] = {}
            before = basis
            if feed.active:
                if (now := (feed.site.version, feed.site.subscribers)) != basis:
                    basis, (found, subscribers) = now, await feed.read(_wishes)
                    targets.clear()  # in place, since running notifiers follow it
                    targets |= found
                wanted |= notifiers(feed, targets)
                if subscribers:
                    from .announcer import announce  # most sites never need pika here

                    wanted[ANNOUNCER] = partial(announce, feed, ANNOUNCER)
            else:
                basis = None
            if feed.active and (wanted.keys() != running.keys() or basis != before):
                for name in read_cursors(feed.home).keys() - wanted:
                    drop_cursor(feed.home, name)
            for name in running.keys() - wanted:
                running.pop(name).cancel()
            running |= {name: group.create_task(wanted[name]()) for name in wanted.keys() - running}
    raise AssertionError


def _wishes(store: Reader) -> tuple[dict[str, Notify], bool]:
    memory = store.memory("setup", "publishers")
    setup = memory.setup.get(ONLY)
    return setup.notify if setup else {}, any(it.bindings for it in memory.publishers.values())


async def rewind_cursors(feed: Feed) -> None:
    """A restored store gives its lost events' numbers to new ones, which must not be missed."""
    number, moment = last_written(feed.home)
    known = await feed.read(lambda store: store.last_event_within(number, moment))
    reach = known if known < number else await feed.read(Reader.last_event)
    for name, place in read_cursors(feed.home).items():
        if place > reach:
            write_cursor(feed.home, name, reach)


async def _keep_pulse(pulse: Pulse, feed: Feed) -> NoReturn:
    while True:
        if time.monotonic() < feed.answered + _FROZEN_SECONDS:
            pulse.beat()
        await asyncio.sleep(1)


async def main(home: Home, pulse: Pulse, name: str) -> None:
    feed = Feed(home, await wait_for_store(home, pulse))
    async with asyncio.TaskGroup() as group:
        group.create_task(_keep_pulse(pulse, feed))
        await rewind_cursors(feed)
        for work in (feed.run(), keep_log(feed, load_settings(home)), keep_readers(feed)):
            group.create_task(work)


if __name__ == "__main__":
    run_role("logger", main)
