"""Runs this workstation's jobs: starts each attempt once, finds it again, stops it, reports it."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ..schema.errors import DaybreakError
from ..schema.runs import AttemptEnd, Order
from .alarm import Alarm
from .attempts import (
    GRACE_SECONDS,
    Marker,
    attempt_name,
    boot_id,
    claim,
    open_appending,
    signal_group,
)
from .home import Home
from .launcher import Launcher, explain
from .output import append_note, output_patterns, search_output
from .relays import Relays
from .spawning import reap

__all__ = ["Jobs", "boot_id"]

POLL_SECONDS = 0.25
STOPPING_POLL_SECONDS = 0.02


@dataclass(slots=True, eq=False)
class _Attempt:
    order: Order
    number: int
    marker: str
    output: str
    relay: int = 0
    child: int = 0  # the wrapper's pid, while it is ours and not reaped
    recovered: bool = False  # the marker may have been lost with the power
    kill_at: float | None = None  # on the loop's clock; set once it is being stopped
    terminated: bool = False
    over: bool = False  # only the report is left


class Jobs:
    """Create and use it inside one running loop. `on_end` is never called from within a method.

    A wrapper that ends rings a pipe, so the usual end needs no signal, thread or file. Polling
    finds the rest: wrappers that were killed, and those of an earlier agent.
    """

    def __init__(
        self,
        home: Home,
        on_end: Callable[[AttemptEnd], None],
        *,
        grace_seconds: float = GRACE_SECONDS,
    ) -> None:
        self._home = home
        self._on_end = on_end
        self._grace_seconds = grace_seconds
        self._loop = asyncio.get_running_loop()
        self._attempts: dict[tuple[str, int], _Attempt] = {}
        self._children: dict[int, _Attempt] = {}
        self._unreaped: list[int] = []  # wrappers that have rung
        self._searches: set[asyncio.Task[None]] = set()
        self._alarm = Alarm(self._poll)
        self._ear, self._bell = os.pipe()
        self._relays = Relays(home.output, self._bell)
        self._launcher = Launcher(home, self._bell, self._relays)
        os.set_blocking(self._ear, False)
        self._loop.add_reader(self._ear, self._listen)

    def start(self, order: Order, attempt: int) -> None:
        """Spawn the attempt if it provably never was; otherwise find out what became of it."""
        if not (it := self._add(order, attempt)):
            return
        try:
            marker = open_appending(it.marker)
            try:
                if claim(marker):
                    it.child, it.relay = self._launcher.spawn(order, attempt, marker, it.output)
                    self._children[it.child] = it
            finally:
                os.close(marker)
        except DaybreakError as error:
            self._fail_to_start(it, str(error))
        except (OSError, ValueError) as error:
            if _is_empty(it.marker):
                self._fail_to_start(it, f"{error}; correct that, then rerun the job")
        self._alarm.within(POLL_SECONDS if it.child else 0)

    def recover(self, order: Order, attempt: int) -> None:
        """Find out what became of the attempt, and never spawn it."""
        if it := self._add(order, attempt):
            it.recovered = True
            self._alarm.within(0)

    def stop(self, run_id: str, attempt: int) -> None:
        """TERM the whole group, then KILL it. The end is reported once the group is empty."""
        it = self._attempts.get((run_id, attempt))
        if it and it.kill_at is None:
            it.kill_at = self._loop.time() + self._grace_seconds
            self._alarm.within(0)

    def close(self) -> None:
        """Stop watching. The jobs go on."""
        self._alarm.cancel()
        self._relays.close()
        for search in self._searches:
            search.cancel()
        self._attempts.clear()
        self._loop.remove_reader(self._ear)
        os.close(self._ear)
        os.close(self._bell)
        self._reap_rung()

    def _add(self, order: Order, number: int) -> _Attempt | None:
        if (order.id, number) in self._attempts:
            return None
        name = attempt_name(order.id, number)
        marker, output = f"{self._home.attempts}/{name}", f"{self._home.output}/{name}"
        it = self._attempts[order.id, number] = _Attempt(order, number, marker, output)
        return it

    def _listen(self) -> None:
        self._reap_rung()
        heard = b""
        with suppress(BlockingIOError):
            while not heard.endswith(b"\n"):
                heard += os.read(self._ear, 65536)
        for line in heard.decode(errors="replace").splitlines():
            pid, _, outcome = line.partition(" ")
            if not pid.isdecimal():
                continue
            if not outcome:
                self._relays.ended(int(pid))
            elif (it := self._children.get(int(pid))) and it.kill_at is None:
                del self._children[it.child]
                self._unreaped.append(it.child)
                self._conclude(it, outcome, time.time())

    def _reap_rung(self) -> None:
        self._unreaped = [pid for pid in self._unreaped if not reap(pid)]

    def _poll(self) -> None:
        # Reap, listen, and only then forget, so that no ring is left over for a reused pid.
        gone = [pid for pid in self._children if reap(pid)]
        self._listen()
        for pid in gone:
            if it := self._children.pop(pid, None):
                it.child = 0
        watched = [it for it in self._attempts.values() if not it.over]
        for it in watched:
            with suppress(OSError):  # out of descriptors, say: no ground for a verdict
                self._examine(it)
        if any(it.kill_at is not None for it in watched):
            self._alarm.within(STOPPING_POLL_SECONDS)
        elif watched or self._unreaped:
            self._alarm.within(POLL_SECONDS)

    def _examine(self, it: _Attempt) -> None:
        if it.child:
            self._press(it, it.child)
            return
        marker = Marker.read(it.marker)
        if marker.boot == boot_id():
            it.relay = marker.relay
        # What a job leaves in the background on purpose does not keep it running.
        if marker.outcome is not None and it.kill_at is None:
            self._conclude(it, marker.outcome, marker.written)
        elif marker.has_processes():
            self._press(it, marker.pid)
        elif marker.outcome is not None:
            self._conclude(it, marker.outcome, time.time() if it.terminated else marker.written)
        elif it.terminated:
            self._end(it, AttemptEnd(it.order.id, it.number, time.time(), None))
        elif marker.pid or it.recovered or not os.path.exists(it.marker):
            self._lose(it, marker)
        else:
            self._fail_to_start(it, "its shell ended at once; see that the home's disk has room")

    def _press(self, it: _Attempt, group: int) -> None:
        """Send a group that is being stopped the signal that is due."""
        if it.kill_at is None or group <= 1:
            return
        if not it.terminated:
            it.terminated = True
            signal_group(group, signal.SIGTERM)
        elif self._loop.time() >= it.kill_at:
            signal_group(group, signal.SIGKILL)

    def _conclude(self, it: _Attempt, outcome: str, when: float) -> None:
        if outcome.isdecimal():
            self._end(it, AttemptEnd(it.order.id, it.number, when, int(outcome)))
        elif note := explain(it.order, outcome):
            self._fail_to_start(it, note)
        else:
            self._lose(it, Marker())

    def _lose(self, it: _Attempt, marker: Marker) -> None:
        rebooted = marker.pid and marker.boot != boot_id()
        cause = "the machine restarted" if rebooted else "it left no exit code"
        note = f"{cause}; see what it did, then rerun it or set it ok"
        self._end(it, AttemptEnd(it.order.id, it.number, time.time(), None, "lost", note))

    def _fail_to_start(self, it: _Attempt, note: str) -> None:
        with suppress(OSError):  # the disk may be the very trouble
            append_note(self._home, it.order.id, it.number, f"could not start: {note}")
        self._end(it, AttemptEnd(it.order.id, it.number, time.time(), None, "start", note))

    def _end(self, it: _Attempt, end: AttemptEnd) -> None:
        it.over = True
        self._relays.settle(it.output, it.relay, partial(self._judge, it, end))

    def _judge(self, it: _Attempt, end: AttemptEnd) -> None:
        patterns = output_patterns(it.order)
        if patterns and not end.trouble:
            search = self._loop.create_task(self._search(end, patterns))
            self._searches.add(search)
            search.add_done_callback(self._searches.discard)
        else:
            self._loop.call_soon(self._report, end)

    async def _search(self, end: AttemptEnd, patterns: dict[int, str]) -> None:
        try:
            end.matched = await asyncio.to_thread(
                search_output, self._home, end.run, end.attempt, patterns
            )
        except OSError as error:
            # A rule might have failed the run, so the exit code alone is not the outcome.
            end.trouble = "lost"
            end.note = f"its rules need its output, which cannot be read: {error.strerror}"
        self._report(end)

    def _report(self, end: AttemptEnd) -> None:
        if self._attempts.pop((end.run, end.attempt), None):
            self._on_end(end)


def _is_empty(marker: str) -> bool:
    """An error in opening a marker that has been used says nothing about the job."""
    return not os.path.exists(marker) or os.path.getsize(marker) == 0
