"""Carries jobs' output from their pipes to their files, with or without the agent.

A job writes to a pipe, since a file would be erased each time that it opened /dev/stderr with `>`.
Each pipe has a relay: a small shell that stands by until the agent lets go of it, by choice or by
dying, and then copies the pipe until its last writer is gone. Only a job that ends at once has its
output moved by the agent, which can then lend the same pipe and relay to the next.
"""

import fcntl
import os
import select
import sys
import termios
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from .alarm import Alarm
from .attempts import group_members, open_appending, signal_group
from .spawning import reap, spawn_shell

_TICK_SECONDS = 0.01
_HELD_SECONDS = 0.1  # then a running job's relay is let go
_HELD_BYTES = 16 * 1024  # or sooner, before its pipe fills
_MOST_HELD = 64  # each takes four of the agent's descriptors
_SPARE_SECONDS = 1.0
_TRIES_TO_OPEN = 50  # before any output is dropped
_ON_THE_WAY_BYTES = 4 * 2**20  # more than the largest pipe and `cat` hold between them

# It gets the pipe as descriptor 0, the leash as 1, the agent's bell as 2 and its file's name as 3.
# On a full disk the file cannot be made, or `cat` fails. The job must neither die of that nor wait
# for long, so what it writes meanwhile is dropped.
_NAME = "relay"
_SCRIPT = """\
trap '' HUP INT QUIT TERM; exec 4>&2 2>/dev/null
read -r file <&1; read -r file <&3 || exit
exec >/dev/null 3<&-; umask 077; file=$OUTPUT$file
until [ -d "${file%/*}" ] || mkdir "${file%/*}"; command exec >>"$file"; do
  if [ $((TRIES -= 1)) -ge 0 ]; then sleep 0.2
  else [ $(dd bs=65536 count=1 | wc -c) -gt 0 ] || break; fi
done
until cat; do case $? in 126|127) break; esac; done
echo $$ >&4"""


@dataclass(slots=True)
class _Relay:
    pid: int
    pipe: int
    leash: int  # closing it sets the relay going
    name_in: int
    name_out: int
    since: float = 0.0  # when it was lent, or came back
    reusable: bool = True  # not once another user has had it, who could go on reading it

    def close(self) -> None:
        for descriptor in (self.name_in, self.name_out, self.pipe, self.leash):
            os.close(descriptor)


class _Wait(NamedTuple):
    relay: int
    size: int  # of the file, when the job was over
    since: float
    then: Callable[[], object]


class Relays:
    """A relay that ends writes the line "PID" to the descriptor `bell`."""

    def __init__(self, folder: Path, bell: int) -> None:
        self._folder, self._bell = str(folder), bell
        self._spare: list[_Relay] = []  # oldest first
        self._held: dict[str, _Relay] = {}  # likewise, by file
        self._loose: set[int] = set()  # at work on their own
        self._ending: set[int] = set()
        self._waits: dict[str, _Wait] = {}  # by file
        self._alarm = Alarm(self._tick)

    def lend(self, file: str, *, reusable: bool) -> tuple[int, int]:
        """The relay's pid, and a descriptor for the job to write to, which the caller closes."""
        if len(self._held) >= _MOST_HELD:
            self._let_go(self._held.pop(next(iter(self._held))))
        relay = self._held[file] = self._take_spare() or self._spawn()
        relay.since, relay.reusable = time.monotonic(), reusable
        self._alarm.within(_TICK_SECONDS)
        os.write(relay.name_in, os.fsencode(f"{file.removeprefix(self._folder)}\n"))
        return relay.pid, os.open(f"/proc/self/fd/{relay.pipe}", os.O_WRONLY)

    def settle(self, file: str, relay: int, then: Callable[[], object]) -> None:
        """Call `then`, perhaps at once, when all that has been written so far is in the file."""
        if held := self._held.pop(file, None):
            if _empty(held.pipe, file):
                self._take_back(held)
                then()
                return
            self._let_go(held)
            relay = held.pid
        if relay in self._loose or (relay not in self._ending and _is_behind(relay)):
            self._waits[file] = _Wait(relay, _size(file), time.monotonic(), then)
            self._alarm.within(_TICK_SECONDS)
        else:
            then()

    def ended(self, relay: int) -> None:
        if relay in self._loose:
            self._loose.remove(relay)
            self._ending.add(relay)
            self._alarm.within(_TICK_SECONDS)
        for file in [file for file, it in self._waits.items() if it.relay == relay]:
            self._waits.pop(file).then()

    def close(self) -> None:
        """As when the agent dies."""
        self._alarm.cancel()
        for relay in (*self._spare, *self._held.values()):
            relay.close()

    def _take_spare(self) -> _Relay | None:
        while self._spare:
            if not reap((relay := self._spare.pop()).pid):
                return relay
            relay.close()
        return None

    def _spawn(self) -> _Relay:
        with ExitStack() as own, ExitStack() as theirs:
            with ExitStack() as at_once:  # or the relay would be a writer while it starts
                pipe, _ = _pipe(own, at_once)
            held_by, leash = _pipe(theirs, own)
            name_out, name_in = _pipe(own, own)
            path = f"{os.defpath}:{os.environ.get('PATH', os.defpath)}"
            pid = spawn_shell(
                ["sh", "-c", _SCRIPT, _NAME],
                {"PATH": path, "OUTPUT": self._folder, "TRIES": str(_TRIES_TO_OPEN)},
                (pipe, held_by, self._bell, name_out),
            )
            own.pop_all()
        return _Relay(pid, pipe, leash, name_in, name_out)

    def _take_back(self, relay: _Relay) -> None:
        os.read(relay.name_out, select.PIPE_BUF)
        if relay.reusable:
            relay.since = time.monotonic()
            self._spare.append(relay)
            self._alarm.within(_SPARE_SECONDS)
        else:
            self._dismiss(relay)

    def _let_go(self, relay: _Relay) -> None:
        relay.close()
        self._loose.add(relay.pid)

    def _dismiss(self, relay: _Relay) -> None:
        relay.close()  # with no file named, it ends
        self._ending.add(relay.pid)
        self._alarm.within(_TICK_SECONDS)

    def _tick(self) -> None:
        now = time.monotonic()
        self._ending = {pid for pid in self._ending if not reap(pid)}
        while self._spare and now >= self._spare[0].since + _SPARE_SECONDS:
            self._dismiss(self._spare.pop(0))
        for file, relay in list(self._held.items()):
            if now >= relay.since + _HELD_SECONDS or _waiting_bytes(relay.pipe) >= _HELD_BYTES:
                self._let_go(self._held.pop(file))
        for file, wait in list(self._waits.items()):
            if now >= wait.since + _TICK_SECONDS and self._is_over(file, wait):
                self._waits.pop(file).then()
        if self._held or self._waits or self._ending:
            self._alarm.within(_TICK_SECONDS)
        elif self._spare:
            self._alarm.within(_SPARE_SECONDS)

    def _is_over(self, file: str, wait: _Wait) -> bool:
        """For a relay that has not rung: the job has left a writer behind, or it is not ours."""
        if wait.relay in self._loose and reap(wait.relay):
            self._loose.remove(wait.relay)
        return _size(file) >= wait.size + _ON_THE_WAY_BYTES or not _is_behind(wait.relay)


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _empty(pipe: int, file: str) -> bool:
    """Move what a pipe holds to the file, if its writers are gone. False leaves it to the relay."""
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    state = sum(events for _, events in poll.poll(0))
    if state != select.POLLHUP | select.POLLIN:
        return state == select.POLLHUP
    with suppress(OSError), open(open_appending(file), "wb", buffering=0) as output:
        fcntl.fcntl(output, fcntl.F_SETFL, 0)  # splice does not append
        output.seek(0, os.SEEK_END)
        # In one step, so that no byte is ever in the agent's hands alone.
        while os.splice(pipe, output.fileno(), _ON_THE_WAY_BYTES, flags=os.SPLICE_F_NONBLOCK):
            pass
        return True
    return False


def _waiting_bytes(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def _size(file: str) -> int:
    with suppress(OSError):
        return os.path.getsize(file)
    return 0


def _is_behind(relay: int) -> bool:
    """A write wakes `cat` before it returns, so one that sleeps has copied all that came before."""
    if relay <= 1 or not signal_group(relay, 0):
        return False
    try:
        members = {it.pid: it for it in group_members(relay)}
        for member in members.values():
            if member.name() in ("cat", "dd"):
                return member.status() != psutil.STATUS_SLEEPING
        # It has yet to start `cat`, unless its pid has gone to a stranger.
        if relay not in members:
            return False
        command = members[relay].cmdline()
        return not command or command[3:] == [_NAME]
    except psutil.AccessDenied:
        return False
    except psutil.Error, OSError:
        return True  # look again
