"""Starting and stopping this workstation: `up` and `down`."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ..consumers import lifecycle
from ..host.attempts import kill_jobs
from ..host.home import Home
from ..host.roster import find_processes, role_of
from ..host.status import read_status
from ..schema.definitions import MAIN
from ..schema.errors import DaybreakError, InvalidError, RefusedError, UnreachableError
from ..schema.requests import Apply, ListRuns, Steer
from ..schema.tree import Tree
from ..schema.views import Applied, RunView, Steered
from .applying import has_confirmed, tell_outcome
from .client import Client, is_up
from .eventlog import Follower
from .options import RunMissed, Today, current_home, given
from .terminal import count, say, show_json, some

READY_SECONDS = 120.0
KILL_SECONDS = 10.0
FOLLOW_SECONDS = 0.25
LEFTOVER_SECONDS = 6.0  # longer than `down` gives what outlives the supervisor
MAX_TICKET_BYTES = 2**20
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def up(
    defs: Annotated[
        Path | None, typer.Argument(metavar="[DEFS]", help="Definitions to apply.")
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Return once this workstation is ready.")
    ] = False,
    run_missed: RunMissed = False,
    today: Today = False,
    join: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Join a site with a ticket from `enroll`.")
    ] = None,
) -> None:
    """Start this workstation, and show its event log until Ctrl-C or `daybreak down`.

    Example: `daybreak up site.yaml --detach`
    """
    home = current_home()
    if defs and (join or (home.identity_file.exists() and not home.identity().master)):
        raise InvalidError("a joined workstation gets its definitions from the master; omit DEFS")
    if (run_missed or today) and not defs:
        raise InvalidError("--today and --run-missed say how to apply DEFS; give DEFS too")
    request = _prepare(home, defs, join)
    request.today, request.run_missed = today or run_missed, run_missed
    follower, was_up = Follower(home.event_log), is_up(home)
    _interrupt_on_stop_signals()
    supervisor = None
    try:
        supervisor = lifecycle.start(home, detach=detach)
        _bring_up(home, request)
        if not detach:
            _follow(home, follower, supervisor)
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        if supervisor or (interrupted and not was_up):
            _stop_undisturbed(home)
        if detach or not interrupted:
            raise
    if not detach:
        follower.show_news()
        say("daybreak has stopped; running jobs go on")
    elif given.json:
        show_json(read_status(home, login=True))


def _interrupt_on_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not under_nohup:
            signal.signal(number, signal.default_int_handler)


def _stop_undisturbed(home: Home) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # half a stop would leave processes behind
    lifecycle.stop(home)


def _prepare(home: Home, defs: Path | None, ticket: Path | None) -> Apply:
    """Make the home ready to start, and return what to apply."""
    if ticket:
        text = _read_ticket(ticket)
        from ..consumers.joining import join

        join(home, text)
        return Apply()
    if defs is None:
        lifecycle.prepare(home, MAIN)
        return Apply()
    from ..schema.reading import collect, read_definitions

    files = collect(defs)
    definitions = read_definitions(files)
    lifecycle.prepare(home, Tree(definitions.domains, definitions.workstations).main)
    # `up` cannot ask, and a file that was cut short must not empty the coming days.
    return Apply(files=files, yes=bool(definitions.streams or definitions.actions))


def _read_ticket(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_TICKET_BYTES)
    except OSError as error:
        raise InvalidError(
            f"cannot read {path}: {error.strerror}; give the ticket that `daybreak enroll` printed"
        ) from None


def _bring_up(home: Home, request: Apply) -> None:
    lifecycle.wait_ready(home, READY_SECONDS)
    identity = home.identity()
    version = None
    if request.files:
        applied = Client(home).post("apply", request, Applied)
        removed = ", ".join(some([it.what for it in applied.differences if it.kind == "removed"]))
        if applied.applied:
            if removed:
                say(f"removed {removed}; `daybreak versions` lists what you can go back to")
            tell_outcome(applied)
        else:
            say(
                f"DEFS holds no stream and no action, so version {applied.version} stays; "
                f"`daybreak apply DEFS` would remove {removed}"
            )
        version = applied.version
    if identity.master:
        _await_link(home, identity.workstation, version)
    status = read_status(home)
    day = f", day {status.day}" if status.day else ""
    say(f"daybreak is up: workstation {identity.workstation}{day}, home {home.path}")


def _await_link(home: Home, name: str, applied: int | None) -> None:
    deadline = time.monotonic() + READY_SECONDS
    while time.monotonic() < deadline and is_up(home):
        status = read_status(home)
        version = applied or status.version or 0
        mine = [it for it in status.workstations if it.name == name]
        if not (version or mine):
            return  # with no definitions there is no link yet
        if mine and mine[0].link == "up" and has_confirmed(mine[0], version):
            return
        time.sleep(0.05)
    raise UnreachableError(
        f"{name}'s agent has not confirmed its plan; see the logs in {home.logs}"
    )


def _follow(home: Home, follower: Follower, supervisor: int) -> None:
    """Return after a `down`. A supervisor that dies is a failure, for a service manager to see."""
    while role_of(home, supervisor) == "supervisor":
        follower.show_news()
        time.sleep(FOLLOW_SECONDS)
    deadline = time.monotonic() + LEFTOVER_SECONDS
    while (roles := find_processes(home).values()) and "supervisor" not in roles:
        if time.monotonic() > deadline:
            raise RefusedError(f"the supervisor died; see {home.logs}, and run `daybreak up` again")
        time.sleep(FOLLOW_SECONDS)


def down(
    kill: Annotated[
        bool, typer.Option("--kill", help="End this workstation's running jobs too.")
    ] = False,
) -> None:
    """Stop this workstation. Running jobs go on, and the next `up` finds them.

    Example: `daybreak down --kill`
    """
    home = current_home()
    killed = _kill_through_gateway(home) if kill and is_up(home) else 0
    was_up = lifecycle.stop(home)
    if kill:
        # Once the agent is gone, nothing can start behind this.
        killed = max(killed, kill_jobs(home))
        say(f"{count(killed, 'job')} killed")
    say("daybreak has stopped" if was_up else f"daybreak is not running in {home.path}")
    if given.json:
        show_json({"was_up": was_up, "killed": killed})


def _kill_through_gateway(home: Home) -> int:
    """This way the runs are recorded as killed, and so are not retried."""
    client, name = Client(home), home.identity().workstation
    with suppress(DaybreakError):
        running = client.get("runs", ListRuns(state="running"), list[RunView], within=KILL_SECONDS)
        if mine := [run.id for run in running if run.workstation == name]:
            steer = Steer(verb="kill", runs=mine)
            return len(client.post("steer", steer, Steered, within=KILL_SECONDS).done)
    return 0
