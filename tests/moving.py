"""A real site to which each test adds its own transfer action."""

import os
import random
import signal
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import psutil
import pytest
from relay import Network
from servers import HOST, Place
from sites import eventually, new_day_in

from daybreak.schema.requests import ListTransfers, RequestTransfer, Steer
from daybreak.schema.views import Steered, TransferView

MIB = 2**20
CONSUMER_TIMEOUT_MS = 3000


class Tap(Place):
    """An HTTP source that lets half of a file trickle, and keeps the rest until it is opened."""

    DROP = MIB // 4

    def __init__(self, path):
        self._gates = {}
        tap = self

        class Handler(SimpleHTTPRequestHandler):
            def copyfile(self, file, connection):
                gate, size = tap._gate(unquote(self.path[1:])), os.fstat(file.fileno()).st_size
                with suppress(ConnectionError):
                    while file.tell() < size // 2:
                        connection.write(file.read(tap.DROP))
                        gate.wait(0.25)
                    gate.wait()
                    connection.write(file.read())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer((HOST, 0), partial(Handler, directory=path))
        self.server.socket.listen(100)
        super().__init__(path, {"url": f"http://{HOST}:{self.server.server_port}"})

    def open(self, *names):
        for name in names:
            self._gate(name).set()

    def _gate(self, name):
        return self._gates.setdefault(name, threading.Event())


@pytest.fixture
def tap(tmp_path):
    tap = Tap(tmp_path / "tap")
    threading.Thread(target=tap.server.serve_forever, args=(0.05,)).start()
    yield tap
    tap.open(*os.listdir(tap.path))
    tap.server.shutdown()
    tap.server.server_close()


class Lane:
    """An action with its two ends."""

    def __init__(self, site, name, source, destination):
        self.site, self.main, self.name = site, site.main, name
        self.source, self.destination = source, destination

    def put(self, size, *names):
        files = {name: random.Random(name).randbytes(int(size)) for name in names}
        for name, data in files.items():
            # Whole or absent, for a watch that is quick to settle.
            (aside := self.main.folder / "aside").write_bytes(data)
            (self.source.path / name).parent.mkdir(parents=True, exist_ok=True)
            aside.replace(self.source.path / name)
        return files

    def request(self, *paths, priority=50):
        request = RequestTransfer(action=self.name, paths=list(paths), priority=priority)
        return self.main.client.post("transfers", request, list[str])

    def steer(self, verb, *ids):
        """For when the start of a command would take too long."""
        steered = self.main.client.post("steer", Steer(verb=verb, runs=list(ids)), Steered)
        assert steered.done == list(ids), steered

    def views(self):
        request = ListTransfers(action=self.name, limit=10_000)
        return self.main.client.get("transfers", request, list[TransferView])

    def view(self, path):
        return next((it for it in reversed(self.views()) if it.path == path), None)

    def await_view(self, path, holds):
        return eventually(lambda: (it := self.view(path)) and holds(it) and it)

    def await_state(self, path, state):
        return self.await_view(path, lambda it: it.state == state)

    def await_copying(self, path, beyond=0):
        return self.await_view(path, lambda it: it.state == "active" and it.bytes > beyond)

    def await_done(self, count):
        eventually(lambda: len(self.events("transfer.done")) >= count)
        return self.views()

    def events(self, name):
        return self.main.events(name, action=self.name)

    def agents(self):
        """The action's launched movers on the master's workstation."""
        own = (it for it in self.main.status.processes if it.workstation == "main")
        return {it.name for it in own if it.role == "mover" and it.name.startswith(f"{self.name}.")}


class Site:
    def __init__(self, network):
        self.network, self.main = network, network.main
        self.definitions = {
            "site": new_day_in() | {"services": 1},
            "domains": {"hq": {"manager": "main"}},
            "workstations": {"main": {"domain": "hq"}, "far": {"domain": "hq"}},
            "actions": {},
            "streams": {},
        }

    def lane(self, name, source=None, destination=None, *, jobs=None, apply=True, **keys):
        source = source or Place(self.main.folder / name / "from")
        destination = destination or Place(self.main.folder / name / "to")
        for secret, value in (source.secrets | destination.secrets).items():
            self.main.cli("secret", "set", secret, input=value.decode())
        ends = {"from": dict(source.endpoint), "to": dict(destination.endpoint)}
        self.definitions["actions"][name] = ends | keys
        if jobs:
            stream = {"schedule": "manual", "vars": {"WHO": "nobody"}, "jobs": jobs}
            self.definitions["streams"][name] = stream
        if apply:
            self.apply()
        return Lane(self, name, source, destination)

    def apply(self):
        self.main.apply(self.definitions)

    def kill(self, role, name=None):
        pid = eventually(lambda: self.main.pid(role, name))
        os.kill(pid, signal.SIGKILL)
        return pid

    def restart(self, role, name=None):
        pid = self.kill(role, name)
        eventually(lambda: self.main.pid(role, name) not in (None, pid))

    @contextmanager
    def frozen(self, role, name=None):
        process = psutil.Process(eventually(lambda: self.main.pid(role, name)))
        process.suspend()
        try:
            yield
        finally:
            process.resume()

    @contextmanager
    def without(self, role):
        with self.frozen("supervisor"):  # or it would bring the process back
            self.kill(role)
            yield


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("movers")) as network:
        site = Site(network)
        site.main.home.path.mkdir(mode=0o700)
        site.main.home.broker.mkdir(mode=0o700)
        timing = f"{{consumer_timeout, {CONSUMER_TIMEOUT_MS}}}, {{channel_tick_interval, 250}}"
        (site.main.home.broker / "advanced.config").write_text(f"[{{rabbit, [{timing}]}}].")
        site.main.up(site.definitions)
        yield site
