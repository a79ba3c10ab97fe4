"""The site of a chaos run: a cluster, PostgreSQL, two masters and agents, with cables between."""

import json
import os
import re
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from chaos_plan import WORKSTATIONS
from clusters import Cluster
from postgres import Postgres, through
from relay import Cable, together
from sites import Station, eventually

MASTERS = ("main", "main2")
ON_SMALL_DISK = "lon2"

# For showing that the checker can fail. The product has no such switch.
_WITHOUT_DEDUPLICATION = """
import sys
if "daybreak.consumers.master" in sys.orig_argv:
    from daybreak.store.writing import Store
    real = Store.receipt
    Store.receipt = lambda self, key: (False, None) if key[:8] == "message " else real(self, key)
"""


class SmallDisk:
    """A file system in memory, which only the commands that are started through it see."""

    def __init__(self, folder):
        folder.mkdir(mode=0o700)
        script = 'mount -t tmpfs -o size=256m,mode=700 chaos "$0" && echo mounted && exec cat'
        self._holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "it needs user namespaces; or add --no-full-disk"
        pid = str(self._holder.pid)
        self.prefix = ["nsenter", "--target", pid, "--user", "--mount", "--preserve-credentials"]
        self.outside = Path(f"/proc/{pid}/root{folder}")

    @contextmanager
    def full(self):
        space = os.statvfs(self.outside)
        assert space.f_blocks * space.f_frsize == 256 * 2**20, "this is not the small disk"
        with (filler := self.outside / "filler").open("wb", buffering=0) as file, suppress(OSError):
            while file.write(bytes(2**20)):
                pass
        yield
        filler.unlink()

    def close(self):
        self._holder.communicate()


class Machine(Station):
    def __init__(self, folder, name, env):
        super().__init__(folder, name, env)
        self.disk = None
        self.to_brokers, self.to_store = [], None

    def command(self, *arguments):
        return [*(self.disk.prefix if self.disk else []), *super().command(*arguments)]


class Site:
    def __init__(self, folder, *, brokers, full_disk, deduplicates):
        self.folder, self._brokers, self._full_disk = folder, brokers, full_disk
        env = {}
        if not deduplicates:
            (folder / "sitecustomize.py").write_text(_WITHOUT_DEDUPLICATION)
            env["PYTHONPATH"] = str(folder)
        self.machines = {name: Machine(folder, name, dict(env)) for name in WORKSTATIONS}
        self.main = self.machines["main"]

    @contextmanager
    def running(self, definitions):
        with ExitStack() as stack:
            self.postgres = stack.enter_context(Postgres())
            self.cluster = stack.enter_context(Cluster(self.folder, self._brokers))
            if self._full_disk:
                machine = self.machines[ON_SMALL_DISK]
                machine.disk = SmallDisk(machine.home.path)
                stack.callback(machine.disk.close)
            self._lay_cables(stack)
            stack.callback(together, Station.__exit__, self.machines.values())
            self.main.up(definitions, "--run-missed")
            together(self._join, [it for it in self.machines.values() if it is not self.main])
            eventually(lambda: all(it.link == "up" for it in self.main.status.workstations), 120)
            yield self

    def _lay_cables(self, stack):
        def cable():
            stack.callback((new := Cable()).close)
            return new

        database = self.postgres.database()
        for name, machine in self.machines.items():
            machine.to_brokers = [cable() for _ in self.cluster.nodes]
            if name in MASTERS:
                machine.to_store = cable()
                machine.env |= self.cluster.env | {
                    "DAYBREAK_BROKER_URL": self._by_cable(machine, self.cluster.url),
                    "DAYBREAK_DATABASE_URL": through(machine.to_store, database),
                }

    def _by_cable(self, machine, url):
        ports = (
            through(cable, f"//@localhost:{node.ports['amqp']}").rpartition(":")[2]
            for cable, node in zip(machine.to_brokers, self.cluster.nodes, strict=True)
        )
        return with_hosts(url, ports)

    def _join(self, machine):
        ticket = json.loads(self.main.cli("enroll", machine.name).stdout)
        ticket["broker_url"] = self._by_cable(machine, ticket["broker_url"])
        (path := self.folder / f"{machine.name}.ticket").write_text(json.dumps(ticket))
        machine.up(None, "--join", path)


def with_hosts(url, ports):
    return re.sub(r"@[^/]*", "@" + ",".join(f"localhost:{port}" for port in ports), url)
