"""Starting and stopping a home, as `up` and `down` do."""

import fcntl
import os
import secrets
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from zoneinfo import ZoneInfoNotFoundError

import msgspec
import tzlocal

from ..broker.address import has_private_broker
from ..broker.private import prepare_node
from ..host.home import Home, Identity, write_private
from ..host.keys import create_key
from ..host.logs import diagnostics_file
from ..host.pulse import label
from ..host.roster import Entry, end_processes, read_roster, role_command, roster_file
from ..host.settings import load_settings
from ..host.status import process_state
from ..schema.errors import RefusedError, UnreachableError
from .children import last_words, read_tail, spawn

_POLL_SECONDS = 0.05
_FAILURES_TO_GIVE_UP = 2  # one may be a race with another process that is starting


def create(home: Home) -> None:
    """What every home has. Whatever it has already, it keeps."""
    with _explaining_os_errors(home):
        if home.path.is_dir() and set(home.path.iterdir()) <= {home.settings}:
            home.path.chmod(0o700)  # made by the user for us; the stores are not for other eyes
        home.create()
        if not home.token.exists():
            write_private(home.token, secrets.token_urlsafe(32).encode())


def prepare(home: Home, workstation: str) -> None:
    """Make a new home a master's."""
    create(home)
    with _explaining_os_errors(home), _opened(home.path) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)  # two first starts must not mix their keys
        create_key(home)
        if not home.identity_file.exists():
            identity = Identity(
                site=secrets.token_hex(4),
                workstation=workstation,
                master=True,
                timezone=_zone(),
            )
            write_private(home.identity_file, msgspec.json.encode(identity))


def start(home: Home, *, detach: bool) -> int:
    """Launch the supervisor and return its pid. Unless detached, all stops when we are gone."""
    settings = load_settings(home)
    with _explaining_os_errors(home), _lock(home) as lock:
        if lock is None:
            raise RefusedError(
                f"daybreak is already up in {home.path}; use `daybreak apply` to change its "
                "definitions, or `daybreak down` to stop it"
            )
        _clear(home)
        if has_private_broker(home, settings):
            prepare_node(home, settings)  # so that what is wrong is said before anything runs
        command = role_command(home, "supervisor", "" if detach else str(os.getpid()))
        # The supervisor holds the lock from here on, and passes it to none of its children.
        supervisor = spawn(home, "supervisor", command, keep=(lock,))
    _wait_for_roster(home, supervisor)
    threading.Thread(target=supervisor.wait, daemon=True).start()  # leaves no zombie
    return supervisor.pid


def wait_ready(home: Home, timeout: float) -> None:
    """Return once every process of this home is running."""
    deadline = time.monotonic() + timeout
    while True:
        entries = read_roster(home)
        if not entries or process_state(home, entries[0]) == "down":
            raise _supervisor_gone(home)
        states = ((entry, process_state(home, entry)) for entry in entries)
        late = [(entry, state) for entry, state in states if state not in ("running", "standby")]
        if not late:
            return
        for entry, _ in late:
            if entry.problem and entry.failures >= _FAILURES_TO_GIVE_UP:
                raise RefusedError(entry.problem)
        if time.monotonic() > deadline:
            lines = [_why_late(home, entry, state) for entry, state in late]
            raise UnreachableError(
                "\n  ".join([f"not ready after {timeout:g} s; the logs are in {home.logs}", *lines])
            )
        time.sleep(_POLL_SECONDS)


def stop(home: Home) -> bool:
    """End every process of this home but its jobs. Returns whether there was any."""
    if not home.run.is_dir():
        return end_processes(home)
    with _explaining_os_errors(home):
        was_up = end_processes(home)
        with _lock(home) as lock:
            if lock is not None:  # else an `up` has come in between, and the home is its own
                _clear(home)
    return was_up


@contextmanager
def stopped(home: Home) -> Iterator[None]:
    """Stop this home, and let no one start it meanwhile."""
    stop(home)
    with _lock(home) as lock:
        if lock is None:
            raise RefusedError(f"daybreak was started again in {home.path}; stop its service first")
        yield


def _clear(home: Home) -> None:
    """Remove what an earlier supervisor left. The caller holds the lock."""
    end_processes(home, gently=False)
    for path in (roster_file(home), *home.run.glob("*.pulse")):
        path.unlink(missing_ok=True)


def _wait_for_roster(home: Home, supervisor: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 60
    while not roster_file(home).exists():
        if supervisor.poll() is not None:
            raise _supervisor_gone(home)
        if time.monotonic() > deadline:
            stop(home)
            raise UnreachableError(f"the supervisor did not start; check for space in {home.run}")
        time.sleep(_POLL_SECONDS)


def _supervisor_gone(home: Home) -> RefusedError:
    cause = last_words(home, "supervisor") or "run `daybreak up`"
    return RefusedError(f"the supervisor of {home.path} is not running: {cause}")


def _why_late(home: Home, entry: Entry, state: str) -> str:
    who = label(entry.role, entry.name)
    this_life = read_tail(diagnostics_file(home, who)).rpartition(" INFO started")[2]
    warning = this_life.rpartition(" WARNING ")[2] if " WARNING " in this_life else ""
    cause = entry.problem or warning.partition("\n")[0]
    return f"{who} is {state}: {cause}" if cause else f"{who} is {state}"


def _zone() -> str:
    try:
        return tzlocal.get_localzone_name() or "UTC"
    except ZoneInfoNotFoundError:
        raise RefusedError(
            "this machine's time zone is unclear; name it, as in `TZ=Europe/Paris daybreak up`"
        ) from None


@contextmanager
def _lock(home: Home) -> Iterator[int | None]:
    """The descriptor that holds this home's lock, or None if another process has it."""
    # On the folder itself: there is no file to go stale, to be deleted or to need space.
    with _opened(home.run) as folder:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = True
        except BlockingIOError:
            held = False
        yield folder if held else None


@contextmanager
def _opened(path: os.PathLike[str]) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _explaining_os_errors(home: Home) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RefusedError(
            f"cannot use {error.filename or home.path}: {error.strerror}; the home must be a "
            "folder of yours with free space (choose one with --home)"
        ) from None
