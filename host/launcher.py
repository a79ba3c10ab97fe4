"""Spawns a job under its wrapper: a small shell that outlives the agent and records the outcome."""

import os
import pwd
import re
import signal
import subprocess
from contextlib import suppress
from typing import NamedTuple

from ..schema.errors import RefusedError
from ..schema.runs import Order
from .attempts import boot_id, open_appending
from .home import Home
from .output import keep_masks, output_patterns
from .relays import Relays
from .secrets import read_secret
from .spawning import SHELL, SIGNALS, spawn_shell

# The outcomes other than an exit code.
NO_DIR = "dir"
NO_PROGRAM = "program"

# The wrapper gets the marker as descriptor 0, the output as 1 and the agent's bell as 2, since
# those three are all that every way of spawning can place. It sets no variable, for the job would
# see it. A trap, unlike an ignored signal, is not inherited. If the agent is gone, ringing ends the
# wrapper by SIGPIPE, with the outcome already recorded. It lets go of the output before it rings.
_WRAPPER = """\
exec 3>&2 2>&1; trap : HUP INT QUIT TERM USR1 USR2 ALRM
echo $$ {session} {boot} $1 >&0 || exit
_end() {{ exec >&0 2>&-; echo $1; exec >&3; echo $$ $1; exit; }}
cd "$2" 2>/dev/null || _end {no_dir}
unset OLDPWD; shift 2
{body}
_end $?"""
_SCRIPT = '(exec </dev/null 3>&-; unset -f _end; eval "shift;$1")'
_COMMAND = 'command eval "shift;$1" </dev/null 3>&-'
_PROGRAM = f"""\
case $1 in */*) [ -f "$1" ] && [ -x "$1" ];; *) command -v -- "$1" >/dev/null;; esac ||
_end {NO_PROGRAM}
(exec "$@" </dev/null 3>&-)"""
# A subshell saves starting a second shell, but there these would mean the wrapper and the agent.
_OWN_PID = re.compile(r"\$\{?\$|PPID")
# Most jobs are one command with its arguments. That cannot disturb the shell that runs it, and so
# needs no subshell either, unless it is one of the words that act on the shell itself.
_ONE_COMMAND = re.compile(
    r"""(?! (?: \. | alias | break | builtin | command | continue | coproc | declare | enable | eval
              | exec | exit | export | fc | jobs | kill | let | local | logout | mapfile | readarray
              | readonly | return | set | shopt | source | suspend | time | trap | typeset | ulimit
              | unset ) (?: \s | $ ) )
    [A-Za-z0-9./~] [\w./+-]*+
    (?: [ \t] (?: [\w \t./~+=:,@%*?-] | \$\w | \$\{\w+\} | '[^']*+'
                | " (?: [^"$`\\] | \$\w | \$\{\w+\} )*+ " )*+ )? \n?""",
    re.VERBOSE,
)


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str
    shell: str

    @classmethod
    def named(cls, name: str) -> Account:
        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            raise RefusedError(
                f"there is no user {name} on this workstation; create it, or change `user`"
            ) from None
        return cls(name, entry.pw_uid, entry.pw_gid, entry.pw_dir, entry.pw_shell or SHELL)

    @classmethod
    def current(cls) -> Account:
        uid = os.geteuid()
        name, shell = str(uid), SHELL
        with suppress(KeyError):  # a container may run under a uid with no name
            entry = pwd.getpwuid(uid)
            name, shell = entry.pw_name, entry.pw_shell or SHELL
        return cls(name, uid, os.getegid(), os.path.expanduser("~"), shell)


class Launcher:
    """A wrapper that ends writes the line "PID OUTCOME" to the descriptor `bell`."""

    def __init__(self, home: Home, bell: int, relays: Relays) -> None:
        self._home = home
        self._relays = relays
        self._bell = bell
        self._me = Account.current()
        self._inherited = {"PATH": os.defpath} | {
            name: os.environ[name] for name in ("PATH", "LANG", "TZ") if name in os.environ
        }
        self._command, self._script, self._program = (
            _WRAPPER.format(session=os.getsid(0), boot=boot_id(), no_dir=NO_DIR, body=body)
            for body in (_COMMAND, _SCRIPT, _PROGRAM)
        )
        _keep_descriptors_from_children()

    def spawn(self, order: Order, attempt: int, marker: int, file: str) -> tuple[int, int]:
        """Start the wrapper as the leader of a new process group. Its pid, and its relay's."""
        account = self._account(order.spec.user)
        environment = self._environment(order, attempt, account)
        if order.spec.secrets or output_patterns(order):
            os.close(open_appending(file))  # else a silent job leaves none
        if order.spec.secrets:
            secrets = {name: read_secret(self._home, name) for name in order.spec.secrets}
            keep_masks(file, list(secrets.values()))
            environment |= {name: os.fsdecode(value) for name, value in secrets.items()}
        is_mine = account.uid == self._me.uid
        relay, output = self._relays.lend(file, reusable=is_mine)
        try:
            arguments = self._arguments(order, account, str(relay))
            descriptors = (marker, output, self._bell)
            if is_mine:
                return spawn_shell(arguments, environment, descriptors), relay
            return _spawn_as(account, arguments, environment, descriptors), relay
        finally:
            os.close(output)

    def _account(self, user: str | None) -> Account:
        return self._me if user in (None, self._me.name) else Account.named(user)

    def _environment(self, order: Order, attempt: int, account: Account) -> dict[str, str]:
        return {
            **self._inherited,
            "HOME": account.home,
            "USER": account.name,
            "LOGNAME": account.name,
            "SHELL": account.shell,
            "DAYBREAK_DAY": order.day,
            "DAYBREAK_RUN": order.id,
            "DAYBREAK_ATTEMPT": str(attempt),
            **(order.vars or {}),
            **(order.spec.env or {}),
        }

    def _arguments(self, order: Order, account: Account, relay: str) -> list[str]:
        run = order.spec.run
        assert run is not None, "a milestone has no process"
        folder = order.spec.dir or "~"
        if folder == "~" or folder.startswith("~/"):
            folder = account.home + folder[1:]
        else:
            folder = os.path.join(account.home, os.path.expanduser(folder))
        if isinstance(run, str):
            if not _OWN_PID.search(run):
                wrapper = self._command if _ONE_COMMAND.fullmatch(run) else self._script
                return ["sh", "-c", wrapper, "sh", relay, folder, run]
            run = (SHELL, "-c", run, "sh")
        return ["sh", "-c", self._program, "sh", relay, folder, *run]


def explain(order: Order, outcome: str) -> str | None:
    """Why the wrapper did not start the job, if that is what the outcome says."""
    if outcome == NO_DIR:
        return (
            f"the folder {order.spec.dir or '~'} is missing or closed to the job's user; "
            "create it, or change `dir`"
        )
    if outcome == NO_PROGRAM and order.spec.run:
        return (
            f"the program {order.spec.run[0]} is missing or not executable; "
            "install it, or give its full path in `run`"
        )
    return None


def _spawn_as(
    account: Account, arguments: list[str], environment: dict[str, str], fds: tuple[int, int, int]
) -> int:
    marker, output, bell = fds
    try:
        os.fchown(output, account.uid, -1)  # or the job could not open /dev/stderr
        process = subprocess.Popen(
            arguments,
            executable=SHELL,
            env=environment,
            stdin=marker,
            stdout=output,
            stderr=bell,
            process_group=0,
            user=account.uid,
            group=account.gid,
            extra_groups=os.getgrouplist(account.name, account.gid),
            preexec_fn=_default_signals,
        )
    except PermissionError:
        raise RefusedError(
            f"the agent has no right to run jobs as {account.name}; "
            "start it as root or as that user, or remove `user`"
        ) from None
    process.returncode = 0  # so that subprocess leaves the reaping to our caller
    return process.pid


def _default_signals() -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _keep_descriptors_from_children() -> None:
    """Python's own close on exec already; those that this process inherited do not."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2:
            with suppress(OSError):  # the listing's own is closed by now
                os.set_inheritable(descriptor, False)
