"""A real PostgreSQL cluster in a temporary folder, which a test may kill, freeze and restart."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
from ports import HOST, free_port
from sites import eventually

PASSWORD = "p@ss/word"
_IN_URL = "p%40ss%2Fword"


def _program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    path = found[-1] if found else shutil.which(name)
    assert path, "PostgreSQL is not installed; `./run test` installs it"
    return str(path)


class Postgres:
    """Use it in `with`. Stores belong to a plain role, as they would in production."""

    def __init__(self, *settings):
        # Not under pytest's folder, which the server's user could not enter.
        self.folder = Path(tempfile.mkdtemp(prefix="daybreak-postgres-"))
        self.data = self.folder / "data"
        self.port = free_port()
        self._settings = ("unix_socket_directories=", f"listen_addresses={HOST}", *settings)
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        self._names = (f"site{number}" for number in itertools.count())
        self._process = None

    def __enter__(self):
        (secret := self.folder / "password").write_text(PASSWORD)
        if self._as:
            shutil.chown(self.folder, **self._as)
            shutil.chown(secret, **self._as)
        options = ["-U", "postgres", "-A", "scram-sha-256", f"--pwfile={secret}", "--no-sync"]
        subprocess.run(
            [_program("initdb"), *options, "-E", "UTF8", "--locale=C.UTF-8", self.data],
            check=True,
            capture_output=True,
            cwd=self.folder,
            **self._as,
        )
        try:
            self.start()
            self.execute(f"CREATE ROLE daybreak LOGIN PASSWORD '{PASSWORD}'")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def url(self, database, user="daybreak", port=None):
        return f"postgresql://{user}:{_IN_URL}@{HOST}:{port or self.port}/{database}"

    def database(self, options=""):
        """The URL of a new, empty one."""
        name = next(self._names)
        self.execute(f"CREATE DATABASE {name} OWNER daybreak {options}")
        return self.url(name)

    def execute(self, statement):
        with psycopg.connect(self.url("postgres", "postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def start(self):
        settings = [f"--{each}" for each in self._settings]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [_program("postgres"), "-D", self.data, "-p", str(self.port), *settings],
                stdout=log,
                stderr=log,
                cwd=self.folder,
                **self._as,
            )
        eventually(self._answers)

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()[-2000:]
        with suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True

    def signal(self, number):
        """To all of its processes, the one that starts the others first."""
        with suppress(psutil.NoSuchProcess):
            server = psutil.Process(self._process.pid)
            server.send_signal(number)
            for child in server.children():
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(number)

    def kill(self):
        if self._process.poll() is not None:
            return
        self._process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self._process.pid).children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self._process.kill()
        self._process.wait()
        eventually(lambda: all(map(_has_ended, children)))

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()


def through(cable, url):
    """The URL that leads there by this cable."""
    return json.loads(cable.reroute(json.dumps({"broker_url": url})))["broker_url"]


def _has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
