"""RabbitMQ as an administrator runs it, from rabbitmq.conf: a cluster or one node, on loopback.

with Cluster(folder) as cluster, Station(folder, env=cluster.env) as main:
    cluster[0].kill()  # or freeze(), then thaw(); start() brings it back
"""

import asyncio
import json
import os
import secrets
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec
from ports import free_port
from sites import eventually

from daybreak.broker import management, private
from daybreak.broker.access import LOOPBACK, hash_password
from daybreak.broker.address import BrokerAddress
from daybreak.broker.amqp import AmqpConnection
from daybreak.host.certificates import issue_certificate
from daybreak.host.home import Home, Identity, write_private

USER, PASSWORD, VHOST = "admin", "p@ss/w,ord", "batch jobs"


class Node:
    def __init__(self, cluster, name):
        self.name, self.folder, self._cluster = name, cluster.folder / name, cluster
        self.ports = {use: free_port() for use in ("amqp", "api", "distribution")}
        self._process = None

    def configure(self, peers):
        cluster, folder = self._cluster, self.folder
        folder.mkdir(exist_ok=True)
        files = {"cacertfile": cluster.ca, "certfile": "server.pem", "keyfile": "server.key"}
        changes = [
            *(f"{of}.{key} = {path}" for key, path in files.items() for of in _TLS_SECTIONS),
            f"listeners.ssl.default = {LOOPBACK}:{self.ports['amqp']}",
            f"management.ssl.ip = {LOOPBACK}",
            f"management.ssl.port = {self.ports['api']}",
            "load_definitions = definitions.json",
            "disk_free_limit.absolute = 50MB",
            "cluster_formation.peer_discovery_backend = classic_config",
            *(
                f"cluster_formation.classic_config.nodes.{number} = {peer.name}@localhost"
                for number, peer in enumerate(peers, 1)
            ),
        ]
        user = {"name": USER, "password_hash": hash_password(PASSWORD), "tags": "administrator"}
        grant = {"user": USER, "vhost": VHOST, "configure": ".*", "write": ".*", "read": ".*"}
        first = {"vhosts": [{"name": VHOST}], "users": [user], "permissions": [grant]}
        contents = {
            "rabbitmq.conf": private.configuration(changes),
            "definitions.json": json.dumps(first).encode(),
            "enabled_plugins": private.PLUGINS,
            ".erlang.cookie": cluster.cookie,
            "server.pem": cluster.certificate[0],
            "server.key": cluster.certificate[1],
        }
        for name, content in contents.items():
            write_private(folder / name, content, durable=False)

    @property
    def pid(self):
        """The Erlang VM's, or None while it is not running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self, wait=True):
        ports = self.ports | {"epmd": self._cluster.epmd_port}
        with (self.folder / "output").open("wb") as output:
            self._process = subprocess.Popen(
                [self._cluster.programs[0], "-noinput"],
                cwd=self.folder,
                env=private.node_environment(self.folder, self.name, ports),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        if wait:
            self.await_ready()

    def await_ready(self):
        probe = private.Probe(self.ports["amqp"])

        def ready():
            assert self.pid, (self.folder / "output").read_text(errors="replace")[-3000:]
            return probe.answered()

        eventually(ready, 150)

    def kill(self):
        if self.pid:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()

    def freeze(self):
        """To the others it is as if its machine had lost power or its network."""
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def restart(self):
        self.kill()
        self.start()


_TLS_SECTIONS = ("ssl_options", "management.ssl")


class Cluster:
    """TLS only, with a virtual host of its own. Clusters in one folder share an authority."""

    def __init__(self, folder, size=3, name="cluster"):
        self.folder = Path(folder).resolve() / name
        self.folder.mkdir(parents=True)
        signer = Home(self.folder.parent / "authority")
        signer.path.mkdir(exist_ok=True)
        identity = Identity(site="test", workstation="", master=False, timezone="UTC")
        signer.identity_file.write_bytes(msgspec.json.encode(identity))
        self.certificate, self.ca = issue_certificate(signer, "localhost"), signer.authority
        self.cookie = secrets.token_hex(16).encode()
        chosen = os.environ.get("DAYBREAK_RABBITMQ_BIN")
        self.programs = private.find_programs(chosen and Path(chosen))
        self._epmd, self.epmd_port = None, free_port()
        self.nodes = [Node(self, f"mq{number + 1}") for number in range(size)]

    def __getitem__(self, number):
        return self.nodes[number]

    def __enter__(self):
        command = [self.programs[1], "-address", LOOPBACK, "-port", str(self.epmd_port)]
        self._epmd = subprocess.Popen(command)
        first, *others = self.nodes
        try:
            first.configure([first])  # so that it waits for no one
            first.start()
            for node in self.nodes:
                node.configure(self.nodes)
            for node in others:
                node.start(wait=False)
            for node in others:
                node.await_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()
        self._epmd.kill()
        self._epmd.wait()

    def _hosts(self, use):
        return ",".join(f"localhost:{node.ports[use]}" for node in self.nodes)

    @property
    def url(self):
        return f"amqps://{USER}:{quote(PASSWORD, safe='')}@{self._hosts('amqp')}/{quote(VHOST)}"

    @property
    def api_url(self):
        return f"https://{self._hosts('api')}"

    @property
    def address(self):
        return BrokerAddress(self.url, self.api_url, self.ca.read_text())

    @property
    def env(self):
        """For a master's Station."""
        return {
            "DAYBREAK_BROKER_URL": self.url,
            "DAYBREAK_BROKER_API_URL": self.api_url,
            "DAYBREAK_BROKER_CA": str(self.ca),
        }


def load_definitions(address, text):
    """As an administrator does, who has the API that daybreak was not given."""
    management._call(address, "POST", ("definitions",), json.loads(text))


def at_broker(address, action):
    """Do something on a channel."""

    async def run():
        connection = await AmqpConnection.open(address, "test", 10)
        try:
            return await action(await connection.channel())
        finally:
            await connection.finish()

    return asyncio.run(run())


def publish(address, exchange, body, key=""):
    async def action(channel):
        channel.raw.basic_publish(exchange, key, body)
        await channel.call(channel.raw.basic_qos)  # fails if the broker has refused it

    at_broker(address, action)
