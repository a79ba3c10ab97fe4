"""Real sites for tests and benchmarks: every process, on a private broker, in its own folder."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import psutil
import yaml

from daybreak.cli.client import Client
from daybreak.host.home import Home
from daybreak.host.roster import end_processes, find_processes
from daybreak.host.status import log_position, read_status
from daybreak.schema.requests import ListEvents, ListRuns, Steer
from daybreak.schema.views import EventPage, RunView, Steered

DAYBREAK = str(Path(sys.executable).with_name("daybreak"))

# Containers often set this, and each of a site's processes would then compile its sources anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def eventually(condition, seconds=60):
    """What another process does gives no signal to await, so this asks until it holds."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def lasting_processes(home):
    """Without the `df` that the broker keeps starting, which may be gone by the next line."""
    found = {}
    for process, role in find_processes(home).items():
        with suppress(psutil.NoSuchProcess):
            parent = process.parent()
            if not (parent and "rabbit_disk_monitor" in parent.cmdline()):
                found[process] = role
    return found


def new_day_in(seconds=12 * 3600):
    """A `site` section. By default no New Day disturbs a test, whenever it runs."""
    moment = datetime.now(UTC) + timedelta(seconds=seconds)
    return {"timezone": "UTC", "new_day": f"{moment:%H:%M:%S}"}


def at_noon():
    """The environment for a site whose day begins at midnight: a zone where that is far off."""
    return {"TZ": f"Etc/GMT{datetime.now(UTC).hour - 12:+}"}


def days_after(day, days=1):
    return str(date.fromisoformat(day) + timedelta(days))


class Station:
    """One workstation's home. Use it in `with`, which stops it and its jobs."""

    def __init__(self, folder, name="main", env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.name = name
        self.home = Home((self.folder / f"home-{name}").resolve())
        self.env = env or {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        end_processes(self.home, gently=False)  # a gentle stop gives the broker three seconds
        self.cli("down", "--kill", code=None)

    # Commands.

    def command(self, *arguments):
        return [DAYBREAK, *map(str, arguments), "--home", str(self.home.path)]

    def cli(self, *arguments, code=0, input=""):
        """Run a command and check its exit code, unless `code` is None."""
        done = subprocess.run(
            self.command(*arguments),
            capture_output=True,
            text=True,
            input=input,
            env=os.environ | self.env,
            cwd=self.folder,
        )
        assert code in (None, done.returncode), (arguments, done.stdout, done.stderr)
        return done

    def json(self, *arguments, code=0):
        return json.loads(self.cli(*arguments, "--json", code=code).stdout)

    def write(self, definitions):
        """`definitions` is YAML text or its value."""
        is_text = isinstance(definitions, str)
        text = definitions if is_text else yaml.safe_dump(definitions, sort_keys=False)
        (path := self.folder / "site.yaml").write_text(text)
        return path

    def up(self, definitions=None, *options):
        self.cli("up", *([self.write(definitions)] if definitions else []), "--detach", *options)
        return self

    def apply(self, definitions, *options, code=0):
        return self.cli("apply", self.write(definitions), "--yes", *options, code=code)

    # Looking, without the cost of a command's start.

    @property
    def client(self):
        return Client(self.home)

    @property
    def status(self):
        return read_status(self.home)

    @property
    def day(self):
        return self.status.day

    def runs(self, pattern="*", **filters):
        found = self.client.get("runs", ListRuns(pattern=pattern, **filters), list[RunView])
        return {run.id: run for run in found}

    def await_state(self, pattern, state, seconds=60):
        """Until every match is in that state; returns the last of them."""

        def reached():
            found = list(self.runs(pattern).values())
            return found and all(run.state == state for run in found) and found[-1]

        return eventually(reached, seconds)

    def await_delivery(self, *runs):
        """Until these runs, which have not started, are with their workstations."""
        steer = Steer(verb="priority", priority=50, runs=list(runs))  # which only an owner answers
        eventually(lambda: set(self.client.post("steer", steer, Steered).done) == set(runs))

    def await_log(self):
        """Until the log has all that is stored by now. Only then can its events be counted."""
        [last] = self.client.get("events", ListEvents(limit=1), EventPage).events
        eventually(lambda: log_position(self.home)[0] >= last["seq"])

    def events(self, name=None, **fields):
        path = self.home.event_log
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        wanted = fields | ({"event": name} if name else {})
        return [each for each in map(json.loads, lines) if wanted.items() <= each.items()]

    def await_event(self, name, count=1, seconds=60, **fields):
        def reached():
            found = self.events(name, **fields)
            return len(found) >= count and found[-1]

        return eventually(reached, seconds)

    def pid(self, role, name=None):
        """Of this workstation's process in that role; None while it is down."""
        own = (each for each in self.status.processes if each.workstation == self.name)
        return next((it.pid for it in own if it.role == role and name in (None, it.name)), None)

    # Marks, which jobs leave to show that they ran.

    @property
    def mark(self):
        """A command that appends the run's id to a file that the folder's stations share."""
        return f"echo $DAYBREAK_RUN >> '{self.folder}/marks'"

    def marks(self):
        """How often each run has run, in the order of their first marks."""
        path = self.folder / "marks"
        return Counter(path.read_text().split() if path.exists() else [])

    def gate(self, name):
        """A command that waits until `open_gate`."""
        return f"until [ -e '{self.folder}/gate-{name}' ]; do sleep 0.02; done"

    def open_gate(self, name):
        (self.folder / f"gate-{name}").touch()
