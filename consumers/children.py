"""One supervised process: started, watched, and replaced when it dies or freezes."""

import os
import re
import resource
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from loguru import logger

from ..broker.private import Probe, prepare_node
from ..host import notices
from ..host.home import Home
from ..host.liveness import Liveness, Patience
from ..host.pulse import Beat, Pulse, label, last_beat
from ..host.roster import Entry, end_processes, role_command
from ..host.settings import Settings
from ..schema.errors import DaybreakError
from ..schema.events import Detail

_SETTLED_SECONDS = 30  # a life this long ends a row of failures
_LONGEST_PAUSE_SECONDS = 30
# However often it is killed from outside, a process is back within seconds.
_LONGEST_PAUSE_AFTER_KILL_SECONDS = 2
_BROKER_FILES = 16_384  # as many as its VM has ports


def announce(home: Home, event: str, **details: Detail) -> None:
    logger.info("{}: {}", event, details["message"])
    try:
        notices.post(home, event, **details)
    except OSError as error:
        logger.warning("cannot record {}: {}", event, error)


def spawn(
    home: Home,
    who: str,
    command: list[str],
    *,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    keep: tuple[int, ...] = (),
) -> subprocess.Popen[bytes]:
    """Start a process in a session of its own, out of reach of the terminal and of our death."""
    # A file, not a pipe: the process must be able to outlive its reader.
    try:
        output = os.open(_output_file(home, who), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    except OSError:  # a full disk
        output = os.open(os.devnull, os.O_WRONLY)
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder or home.path,
            env=environment,
            pass_fds=keep,
            start_new_session=True,
        )
    finally:
        os.close(output)


def last_words(home: Home, who: str) -> str:
    """What a process that has failed gave as the cause."""
    text = read_tail(_output_file(home, who))
    if "BOOT FAILED" in text:  # RabbitMQ's report, amid colours and underlining
        report = re.sub(r"\x1b\[[0-9;]*m|={3,}", "", text.rpartition("BOOT FAILED")[2])
        return " ".join(report.split())[:500]
    return text.splitlines()[-1] if "Traceback (most recent" in text else text[-2000:]


def read_tail(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 32768))
        return file.read().decode(errors="replace").strip()
    return ""


def _output_file(home: Home, who: str) -> Path:
    return home.run / f"{who}.output"


class Child:
    patience = Patience(idle=5, busy=120)

    def __init__(self, home: Home, role: str, name: str = "") -> None:
        self.entry = Entry(role, name)
        self.label = label(role, name)
        self._home = home
        self._process: subprocess.Popen[bytes] | None = None
        self._liveness = Liveness(0)
        self._beat: Beat | None = None
        self._age_seconds = 0.0
        self._pause_seconds = 0.0
        self._quick_ends = 0
        self._killed_for: str | None = None
        self._ended: str | None = None  # how its last life did

    def tend(self, step_seconds: float) -> None:
        """Do what is due, `step_seconds` after the last call."""
        if self._process is None:
            self._pause_seconds -= step_seconds
        elif (code := self._process.poll()) is not None:
            self._bury(code)
        elif not self._killed_for:
            self._watch(self._process.pid, step_seconds)
        if self._process is None and self._pause_seconds <= 0:
            self._start()

    def dismiss(self) -> None:
        if self._process:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)

    def _spawn(self) -> subprocess.Popen[bytes]:
        command = role_command(self._home, self.entry.role, self.entry.name)
        return spawn(self._home, self.label, command)

    def _has_beaten(self, pid: int) -> bool:
        before, self._beat = (
            self._beat,
            last_beat(self._home, self.entry.role, self.entry.name, pid),
        )
        return self._beat not in (None, before)

    def _start(self) -> None:
        self._age_seconds, self._beat, self._killed_for = 0.0, None, None
        try:
            self._process = self._spawn()
        except (OSError, DaybreakError) as error:
            self._end(f"could not start: {error}", failed=True)
            return
        self._liveness = Liveness(self._process.pid)
        self.entry.pid = self._process.pid
        if self._ended:
            self.entry.restarts += 1
            names = {"name": self.entry.name} if self.entry.name else {}
            message = f"restarted {self.label}, which {self._ended}"
            announce(
                self._home, "process.restarted", role=self.entry.role, **names, message=message
            )

    def _watch(self, pid: int, step_seconds: float) -> None:
        self._age_seconds += step_seconds
        if self._age_seconds > _SETTLED_SECONDS:
            self._quick_ends, self.entry.failures, self.entry.problem = 0, 0, None
        if self._has_beaten(pid):
            self._liveness.heard()
        elif self._liveness.is_frozen(step_seconds, self.patience):
            self._kill(f"was frozen for {self._liveness.silent_seconds:.0f} s")

    def _kill(self, reason: str) -> None:
        # Its successor starts only once it is really gone, so no store ever has two writers.
        assert self._process
        self._killed_for = reason
        self._process.kill()

    def _bury(self, code: int) -> None:
        if self._killed_for:
            self._end(self._killed_for, failed=False)
            self._pause_seconds = 0
        elif code < 0:
            self._end(f"died of signal {-code} ({signal.strsignal(-code)})", failed=False)
        else:
            words = last_words(self._home, self.label) if code else ""
            self._end(f"failed: {words}" if words else f"exited with code {code}", failed=True)

    def _end(self, how: str, *, failed: bool) -> None:
        logger.warning("{} {}", self.label, how)
        self._process, self.entry.pid, self._ended = None, None, how
        if failed:
            self.entry.failures += 1
            self.entry.problem = f"{self.label} {how}"
        longest = _LONGEST_PAUSE_SECONDS if failed else _LONGEST_PAUSE_AFTER_KILL_SECONDS
        self._pause_seconds = min(longest, (2 ** min(self._quick_ends, 10) - 1) / 4)
        self._quick_ends += 1


@contextmanager
def _all_open_files() -> Iterator[None]:
    """The usual 1,024 are too few for a large site. Jobs keep them, since some rely on that."""
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _BROKER_FILES if most == resource.RLIM_INFINITY else min(most, _BROKER_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, wanted), most))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (usual, most))


class Broker(Child):
    """The private node with its epmd. It has no pulse of its own, so ours speaks for it."""

    def __init__(self, home: Home, settings: Settings) -> None:
        super().__init__(home, "broker")
        self._settings = settings
        self._epmd: subprocess.Popen[bytes] | None = None
        self._probe = Probe(0)
        self.booting = False

    def _spawn(self) -> subprocess.Popen[bytes]:
        self._probe.close()
        if self._epmd:
            end_processes(self._home, only="broker", gently=False)
            self._epmd.poll()
        launch = prepare_node(self._home, self._settings)
        folder, environment = self._home.broker, launch.environment
        self._epmd = spawn(self._home, "epmd", launch.epmd, folder=folder, environment=environment)
        self._probe = Probe(launch.port)
        # Recovering long queues takes its time.
        self.booting, self.patience = True, Patience(idle=10, busy=900)
        with _all_open_files():
            return spawn(
                self._home, "broker", launch.server, folder=folder, environment=environment
            )

    def _has_beaten(self, pid: int) -> bool:
        if self._epmd and self._epmd.poll() is not None:
            self._kill("had lost its epmd")
            return True
        if not (self.booting or self._liveness.silent_seconds >= 1) or not self._probe.answered():
            return False
        self.booting, self.patience = False, Patience(idle=9, busy=120)
        Pulse(self._home, "broker", pid=pid).beat()
        return True

    def _end(self, how: str, *, failed: bool) -> None:
        self.booting = False
        super()._end(how, failed=failed)
