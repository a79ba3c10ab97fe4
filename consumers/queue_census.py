"""Counts the queues that publishers have made. RabbitMQ can limit only all queues together."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NoReturn

from ..host.health import Problem
from ..host.home import Home
from ..host.status import read_site_view
from ..schema.errors import DaybreakError

MOST_QUEUES = 1000
_KEY = "queues:"
_UNNAMED = "amq.gen-"
_SECONDS = 60


class QueueCensus:
    def __init__(self, home: Home, reported: dict[str, str]) -> None:
        self._home = home
        self.problems = [Problem(*it) for it in reported.items() if it[0].startswith(_KEY)]

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SECONDS)
            with suppress(DaybreakError):  # no management API, or other checks say why
                self.problems = await asyncio.to_thread(self.count)

    def count(self) -> list[Problem]:
        site = read_site_view(self._home)
        if not (site and site.active):
            return []
        if not (self.problems or any(name.startswith("publisher ") for name in site.queues)):
            return self.problems
        from ..broker import management  # most watchdogs never get here
        from ..broker.address import master_address
        from ..broker.topology import Names

        queues = (queue.name for queue in management.queues(master_address(self._home)))
        return list(too_many(queues, Names(self._home.identity().site).publisher("")))


def too_many(queues: Iterable[str], prefix: str) -> Iterator[Problem]:
    """`prefix` and a publisher's name are its exchange."""
    own = re.compile(rf"{re.escape(_UNNAMED)}|{re.escape(prefix)}([^.]+)\.")
    makers = Counter(found[1] for name in queues if (found := own.match(name)))
    for maker, count in makers.items():
        if count <= MOST_QUEUES:
            continue
        if maker:
            yield Problem(
                _KEY + maker,
                f"publisher {maker} has made {count} queues, which may fill the broker; have it "
                f"reuse one, or delete them all with `daybreak publisher remove {maker}`",
            )
        else:
            yield Problem(
                _KEY + _UNNAMED,
                f"there are {count} unnamed queues, which may fill the broker; have publishers "
                "make theirs exclusive, and delete these with `rabbitmqctl delete_queue`",
            )
