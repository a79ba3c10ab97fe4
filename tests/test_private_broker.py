"""The private RabbitMQ node under its supervisor, and its management API."""

import asyncio
import ipaddress
import os
import resource
import shutil
import signal
import socket
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec
import pika
import psutil
import pytest
from pika.adapters.asyncio_connection import AsyncioConnection
from sites import eventually, lasting_processes
from supervising import bring_up, new_home, posted, processes, replaced, use_stand_ins

from daybreak.broker import management, private
from daybreak.broker.access import hash_password, read_access, settle_access
from daybreak.broker.address import BrokerAddress, broker_address, public_address
from daybreak.consumers import lifecycle
from daybreak.host.certificates import issue_certificate
from daybreak.host.roster import find_processes, read_roster
from daybreak.host.settings import Settings, load_settings
from daybreak.schema.errors import InvalidError, RefusedError, UnreachableError
from daybreak.schema.views import SiteView, WorkstationView

USUAL_FILES = 1024
NOTHING = {"configure": "^$", "write": "^$", "read": "^$"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broker")
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_stand_ins(folder, monkeypatch)
        for name in ("RABBITMQ_NODE_PORT", "RABBITMQ_CONFIG_FILE", "ERL_FLAGS"):
            monkeypatch.setenv(name, "-meant for another")
        home = new_home(folder / "Zoë's {home} 日", 'listen = "localhost"')
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (USUAL_FILES, limits[1]))
            bring_up(home)
            yield home
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            lifecycle.stop(home)
    assert not find_processes(home)


def log_in(address, login=None, then=None):
    """Connect, and return why the connection ended. `then` runs while it is open."""
    parameters = pika.URLParameters(address.url)
    if login:
        parameters.credentials = pika.PlainCredentials(*login)
    if address.ca:
        context = ssl.create_default_context(cadata=address.ca)
        parameters.ssl_options = pika.SSLOptions(context, parameters.host)

    async def connect():
        ended = asyncio.get_running_loop().create_future()

        def insist():  # the broker lists a connection a moment after it has opened it
            if not ended.done():
                then()
                asyncio.get_running_loop().call_later(0.5, insist)

        AsyncioConnection(
            parameters,
            lambda connection: insist() if then else connection.close(),
            lambda _, error: ended.set_result(error),
            lambda _, error: ended.set_result(error),
        )
        return repr(await asyncio.wait_for(ended, 30))

    return asyncio.run(connect())


def test_it_is_closed_by_default(home):
    address = broker_address(home)
    assert "ClosedByClient" in log_in(address)
    assert "403" in log_in(address, ("guest", "guest"))
    assert psutil.Process(processes(home)["broker"].pid).name().startswith("beam")

    listening = set()
    for process in find_processes(home):
        with suppress(psutil.NoSuchProcess):
            assert read_access(home).password not in str((process.cmdline(), process.environ()))
            listening |= {c.laddr for c in process.net_connections() if c.status == "LISTEN"}
    assert {port for _, port in listening} >= set(read_access(home).ports.values())
    assert all(ipaddress.ip_address(ip).is_loopback for ip, _ in listening)


def test_a_workstation_logs_in_over_tls_until_it_is_removed(home):
    address, public, login = broker_address(home), public_address(home), ("lon 1/é", "sécret")
    assert public.url == f"amqps://localhost:{read_access(home).ports['tls']}/%2F"
    management.put_user(address, login[0], hash_password(login[1]), **NOTHING)
    assert "403" in log_in(public, (login[0], "wrong"))

    closed = log_in(public, login, lambda: management.close_connections(address, login[0]))
    assert "ClosedByBroker" in closed
    deleted = log_in(public, login, lambda: management.delete_user(address, login[0]))
    assert "ClosedByBroker" in deleted
    assert "403" in log_in(public, login)
    management.delete_user(address, login[0])
    management.close_connections(address, login[0])


def test_the_broker_alone_gets_more_open_files(home):
    limits = {
        role: psutil.Process(pid).rlimit(psutil.RLIMIT_NOFILE)
        for role, pid in ((it.role, it.pid) for it in read_roster(home))
    }
    soft, hard = limits.pop("broker")
    assert soft == min(hard, 16_384)
    assert set(limits.values()) == {(USUAL_FILES, hard)}


def test_management_errors_name_the_fix(home):
    address = broker_address(home)
    with pytest.raises(RefusedError, match="DAYBREAK_BROKER_API_URL"):
        management.delete_user(BrokerAddress(address.url), "x")
    with pytest.raises(RefusedError, match="administrator"):
        management.delete_user(BrokerAddress("amqp://who:what@127.0.0.1", address.api_url), "x")
    with socket.socket() as deaf, pytest.raises(UnreachableError, match="rabbitmq_management"):
        deaf.bind(("127.0.0.1", 0))
        api = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        management.delete_user(BrokerAddress(address.url, api), "x")


def test_it_comes_back_the_same_after_losing_its_folder(home):
    before = broker_address(home), public_address(home)
    vm = psutil.Process(processes(home)["broker"].pid)
    vm.suspend()
    shutil.rmtree(home.broker)
    vm.kill()
    eventually(lambda: replaced(home, "broker", vm.pid))
    assert (broker_address(home), public_address(home)) == before
    assert "ClosedByClient" in log_in(before[0])


def test_a_frozen_node_is_replaced_and_keeps_its_users(home):
    address, pid = broker_address(home), processes(home)["broker"].pid
    management.put_user(address, "kept", hash_password("secret"), **NOTHING)
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: replaced(home, "broker", pid))
    assert "frozen" in posted(home, "process.restarted")[-1]["message"]
    assert "ClosedByClient" in log_in(address, ("kept", "secret"))
    assert [process.name() for process in lasting_processes(home)].count("epmd") == 1


def test_a_taken_port_is_replaced_unless_workstations_know_it(tmp_path):
    home = new_home(tmp_path / "home")
    first = settle_access(home, Settings())
    assert urlsplit(broker_address(home).url).port == first.ports["amqp"]
    with socket.create_server(("127.0.0.1", first.ports["amqp"])):
        second = settle_access(home, Settings())
    assert {use for use, port in second.ports.items() if port != first.ports[use]} == {"amqp"}

    site = SiteView(workstations=[WorkstationView(name, "root", "up", None) for name in "ab"])
    home.site_view.write_bytes(msgspec.json.encode(site))
    with (
        socket.create_server(("127.0.0.1", second.ports["amqp"])),
        pytest.raises(RefusedError, match="broker_port"),
    ):
        lifecycle.start(home, detach=True)


def test_your_own_certificate_is_used_if_it_fits_its_key(tmp_path):
    home = new_home(tmp_path / "home", 'listen = "::1"\ntls_cert = "my.pem"\ntls_key = "my.key"')
    certificate, key = issue_certificate(home, "::1")
    (home.path / "my.pem").write_bytes(certificate)
    (home.path / "my.key").write_bytes(key)
    private.prepare_node(home, load_settings(home))
    assert (home.broker / "tls.pem").read_bytes() == certificate
    assert public_address(home).url.startswith("amqps://[::1]:")
    assert public_address(home).ca is None

    (home.path / "my.key").write_bytes(issue_certificate(home, "::1")[1])
    with pytest.raises(InvalidError, match="tls_cert and tls_key"):
        lifecycle.start(home, detach=True)


def test_without_rabbitmq_the_install_command_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(private, "_FOLDERS", ())
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RefusedError, match=r"Install it with `.* install rabbitmq"):
        lifecycle.start(new_home(tmp_path / "home"), detach=True)
