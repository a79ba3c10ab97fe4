"""A mover's process. The resident one may hold several movers, of several actions."""

import asyncio
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NoReturn

from loguru import logger

from ..broker.post import Post
from ..broker.sealing import SealError, unseal
from ..broker.session import Consumer, Delivery
from ..broker.topology import mover_box, offers_box
from ..host.home import Home, file_stamp
from ..host.pulse import Pulse
from ..host.secrets import read_secret
from ..host.status import read_crew
from ..plan.transfers import token
from ..schema.envelopes import Carrying, Offer, Ruling
from ..schema.movers import LEASE_SECONDS, Crew
from ..schema.packing import squeeze
from ..schema.runs import AttemptEnd, Moved
from ..transfer.carrier import Carrier
from ..transfer.delivery import Result
from ..transfer.errors import CancelledError, FileError, TransferError
from .role import run_role
from .serving import keep_pulse

_REPORT_SECONDS = 0.5
_RATE_SECONDS = 5.0
_CREW_SECONDS = 0.5


class Mover:
    def __init__(self, home: Home, post: Post, crew: Crew, name: str, position: int) -> None:
        self._home, self._post, self._name, self._position = home, post, name, position
        self.crew = crew
        self._carrier: Carrier | None = None
        self._thread = ThreadPoolExecutor(1)  # the loop's own pool would cap `concurrency`
        self._offers: asyncio.Queue[Delivery] = asyncio.Queue()
        self._report: Carrying | None = None
        self._verdict, self._ruled, self._lease_ends = "", asyncio.Event(), 0.0
        self.owner = crew.actions[name].workstations[0]
        queue = post.names.queue
        # The broker gives each offer to the free mover with the highest priority.
        self._competing = Consumer(
            queue(self.owner, offers_box(name)), self._offers.put_nowait, 1, -position
        )
        rulings = Consumer(queue(post.workstation, mover_box(name, position)), self._on_ruling)
        self.consumers = [rulings, self._competing]

    async def run(self) -> NoReturn:
        try:
            await self._compete()
        finally:
            self._thread.submit(self._hang_up)
            self._thread.shutdown(wait=False)

    async def _compete(self) -> NoReturn:
        while True:
            delivery = await self._offers.get()
            # Cancelled first, or the acknowledgement would bring the next offer here too.
            await self._competing.suspend()
            delivery.ack()
            if isinstance(offer := self._open(delivery), Offer):
                await self._perform(offer)
            self._competing.resume()

    async def _perform(self, offer: Offer) -> None:
        # An offer may be repeated, and reach two movers of one process.
        moved, claim = Moved(self._position), secrets.token_hex(8)
        self._report = report = Carrying(
            self._name, offer.run, offer.attempt, claim, os.getpid(), moved
        )
        self._verdict, self._lease_ends = "", 0.0
        # A ruling that lay long in the queue may have been overtaken.
        while self._verdict != "over" and time.monotonic() > self._lease_ends:
            await self._tell(report)
        if self._verdict == "over":
            return
        dismissed, readings = threading.Event(), deque([(time.monotonic(), 0)])
        # The owner cannot see a mover elsewhere die, so it goes by silence, and so must this.
        is_remote = self.owner != self._post.workstation

        def must_stop() -> bool:
            expired = is_remote and time.monotonic() > self._lease_ends
            return expired or self._verdict != "go" or dismissed.is_set()

        copy = asyncio.wrap_future(self._thread.submit(self._carry, offer, moved, must_stop))
        try:
            while not (await asyncio.wait([copy], timeout=_REPORT_SECONDS))[0]:
                moved.rate = _rate(readings, moved.bytes)
                self._send(report)
        finally:
            dismissed.set()
            report.end, listing = await copy
            report.listing = squeeze(listing.encode(errors="backslashreplace"))
            if (task := asyncio.current_task()) and task.cancelling():
                self._send(report)
        # Competing again before the owner knows, so that the next offer finds this mover free.
        self._competing.resume()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._competing.started.wait(), _REPORT_SECONDS)
        while self._verdict not in ("over", "recorded"):
            await self._tell(report)
        if self._verdict == "recorded" and report.end.exit_code == 0 and self._carrier:
            self._carrier.forget(self._token(offer))

    def _carry(
        self, offer: Offer, moved: Moved, must_stop: Callable[[], bool]
    ) -> tuple[AttemptEnd, str]:
        def on_progress(done: int, size: int, files_done: int, files: int) -> None:
            moved.bytes, moved.files_done = done, files_done
            moved.size, moved.files = (size, files) if files else (None, None)

        end, carrier = AttemptEnd(offer.run, offer.attempt, 0.0, 1), self._current_carrier()
        try:
            results = carrier.carry(
                offer.path,
                self._token(offer),
                on_progress,
                must_stop,
                first=offer.attempt == 1,
                literal=offer.literal,
                settled=offer.settled,
            )
        except CancelledError:
            end.note, end.passing = "its mover was stopped", "mover"
        except TransferError as error:
            end.note, end.passing = str(error), None if error.permanent else "error"
            end.tidy = isinstance(error, FileError)
        except Exception as error:
            logger.exception("a transfer failed")
            end.note = f"unexpected {type(error).__name__}; see {self._home.logs}"
        else:
            end.exit_code, moved.sha256 = 0, None if results[1:] else results[0].sha256
            moved.resumed = sum(it.resumed_from for it in results)
            return end, _listing(results)
        delivered = []
        with suppress(OSError):
            delivered = carrier.delivered(self._token(offer))
        return end, f"{_listing(delivered)}daybreak: {end.note}\n"

    def _current_carrier(self) -> Carrier:
        action = self.crew.actions[self._name]
        if self._carrier is None or self._carrier.action != action:
            self._hang_up()
            self._carrier = Carrier(action, partial(read_secret, self._home), self._home.journals)
        return self._carrier

    def _hang_up(self) -> None:
        if self._carrier:
            self._carrier.close()

    def _token(self, offer: Offer) -> str:
        return token(self._post.identity.site, offer.run)

    def _send(self, report: Carrying) -> None:
        report.sent = time.monotonic()
        self._post.tell(self.owner, "calls", report)

    async def _tell(self, report: Carrying) -> None:
        self._ruled.clear()
        self._send(report)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ruled.wait(), _REPORT_SECONDS)

    def _on_ruling(self, delivery: Delivery) -> None:
        ruling, report = self._open(delivery), self._report
        if not (isinstance(ruling, Ruling) and report and self._verdict in ("", "go", "stop")):
            return
        # One for a mover that had this position before may have lain in the queue.
        if ruling.token == report.token:
            self._verdict, self._lease_ends = ruling.verdict, ruling.asked + LEASE_SECONDS
            self._ruled.set()

    def _open(self, delivery: Delivery) -> object:
        with suppress(SealError):
            return unseal(delivery.body, lambda _: self.crew.keys.get(self.owner)).body
        return None


def _listing(results: list[Result]) -> str:
    return "".join(f"{it.outcome} {it.sha256 or '-'} {it.size} {it.path!r}\n" for it in results)


def _rate(readings: deque[tuple[float, int]], done: int) -> float:
    now = time.monotonic()
    readings.append((now, done))
    while now - readings[1][0] > _RATE_SECONDS:
        readings.popleft()
    return round(max(0, done - readings[0][1]) / (now - readings[0][0]))


async def main(home: Home, pulse: Pulse, name: str) -> None:
    post = Post(home)
    working: dict[tuple[str, int, str], tuple[Mover, asyncio.Task[NoReturn]]] = {}
    tied: list[asyncio.Task[NoReturn]] = []
    stamp: object = None
    async with asyncio.TaskGroup() as group:
        while True:
            if (latest := file_stamp(home.crew)) != stamp or not tied:
                stamp, crew = latest, read_crew(home)
                post.tree, before = crew.tree, set(working)
                own = crew.processes.get(name, ())
                wanted = {(action, at, crew.actions[action].workstations[0]) for action, at in own}
                leaving = [working.pop(key)[1] for key in before - wanted]
                for task in leaving:
                    task.cancel()
                await asyncio.gather(*leaving, return_exceptions=True)  # they report first
                for key in wanted - before:
                    mover = Mover(home, post, crew, key[0], key[1])
                    working[key] = mover, group.create_task(mover.run())
                for mover, _ in working.values():
                    mover.crew = crew
                if wanted != before or not tied:
                    for task in tied:
                        task.cancel()
                    await asyncio.gather(*tied, return_exceptions=True)
                    consumers = [it for mover, _ in working.values() for it in mover.consumers]
                    session = post.connect(f"mover {name}", consumers)
                    tied = [
                        group.create_task(it) for it in (session.run(), keep_pulse(pulse, post))
                    ]
            await asyncio.sleep(_CREW_SECONDS)


if __name__ == "__main__":
    run_role("mover", main)
