"""What listens to a site in the tests, and a logger's process with no site around it."""

import asyncio
import json
import threading
import time
from contextlib import suppress
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from ports import free_port
from supervising import new_home

from daybreak.broker.access import LOOPBACK
from daybreak.consumers import logger
from daybreak.host.bell import ring
from daybreak.host.pulse import Pulse
from daybreak.host.settings import database_url
from daybreak.schema.definitions import Domain, Site, Workstation
from daybreak.schema.events import Event
from daybreak.schema.memory import ONLY
from daybreak.schema.messages import Setup
from daybreak.schema.tree import Tree
from daybreak.store.database import connect, migrate
from daybreak.store.writing import Store


class Webhook(ThreadingHTTPServer):
    """Answers with `status`, once `open` is set."""

    def __init__(self, path="hook"):
        super().__init__((LOOPBACK, 0), _Hook)
        self.url = f"json://{LOOPBACK}:{self.server_port}/{path}"
        self.status, self.tries, self.received = 200, 0, []
        self.open = threading.Event()
        self.open.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()

    def text(self):
        return "\n".join(each["message"] for each in self.received)


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        status = hook.status
        hook.tries += 1
        hook.open.wait()
        if status == 200:  # before the answer, on which the sender goes on
            hook.received.append(json.loads(body))
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass


class Mailbox:
    def __init__(self):
        self.received, port = [], free_port()
        self._server = Controller(self, LOOPBACK, port, server_hostname="localhost")
        self.url = f"mailto://{LOOPBACK}:{port}?from=daybreak@example.com&to=ops@example.com"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.received.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


class BareMaster:
    """A master's home whose store the test writes. Within `with`, its logger runs in a thread."""

    def __init__(self, folder, settings="", notify=None):
        self.home = new_home(folder / "home", settings)
        self.connect()
        migrate(self.store_connection)
        self.store = Store(self.store_connection)
        memory, tree = (
            self.store.memory(),
            Tree({"root": Domain(manager="main")}, {"main": Workstation()}),
        )
        memory.setup.put(ONLY, Setup(1, Site(timezone="UTC"), tree, {}, notify=notify or {}))
        self.store.save_memory(memory)
        self.emit("definitions.applied")

    def connect(self):
        place = database_url(self.home) or self.home.master_store
        self.store_connection = connect(place, writer=True)

    def emit(self, name, count=1, at="main", **details):
        self.store.add_events([Event(time.time(), name, at, details)] * count, "2027-01-05")
        self.store.commit()
        ring(self.home.log_bell)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(logger.main(self.home, Pulse(self.home, "logger"), ""))
        waiting = asyncio.wait([self._task])
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[waiting])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self._loop.close()
        assert self._task.cancelled(), self._task.exception()
