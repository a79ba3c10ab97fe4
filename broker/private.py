"""The private RabbitMQ node: its files, and the commands that run it."""

import os
import secrets
import shutil
import socket
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..host.home import Home, write_private
from ..host.roster import BROKER_MARK
from ..host.settings import Settings
from ..schema.errors import RefusedError
from .access import LOOPBACK, USER, Access, hash_password, settle_access, tls_interface, user_record

# Linux packages come first: what they put on the PATH is a wrapper that switches to the system's
# rabbitmq user.
_FOLDERS = ("/usr/lib/rabbitmq/bin", "/usr/local/sbin")
_WORKING_FOLDER = Path("/proc/self/cwd")
PLUGINS = b"[rabbitmq_management,rabbitmq_shovel].\n"
# What rabbitmq.conf says of these is for a machine of its own.
_NOT_INHERITED = (
    "listeners.",
    "ssl_options.cacertfile",
    "ssl_options.certfile",
    "ssl_options.keyfile",
    "management.ssl.",
    "cluster_",
)
_INSTALLERS = {
    "apt-get": "sudo apt-get install rabbitmq-server",
    "dnf": "sudo dnf install rabbitmq-server",
    "zypper": "sudo zypper install rabbitmq-server",
    "pacman": "sudo pacman -S rabbitmq",
}
# For every Erlang VM, since the node starts short-lived ones of its own: each stays on loopback,
# and none leaves a daemonized epmd behind.
_EVERY_VM = "+fnu -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
# In place of RabbitMQ's defaults, which size tables for a million processes, pin schedulers to
# cores that several homes share, and would spin while idle.
_NODE_VM = "+P 262144 +Q 16384 +t 2000000 +sbwt none +sbwtdcpu none +sbwtdio none"
# Small carriers and no cache of them, so that what the boot needed goes back to the system.
_NODE_VM += " +MMmcs 0 +Musmbcs 64 +Mulmbcs 512 +Musbct 256"


class Launch(NamedTuple):
    """Both commands run in the node's folder. The first becomes the Erlang VM."""

    server: list[str]
    epmd: list[str]
    environment: dict[str, str]
    port: int


def prepare_node(home: Home, settings: Settings) -> Launch:
    """Write the node's files. It must not be running, or its own ports would look taken."""
    server, epmd = find_programs(settings.rabbitmq_bin)
    access = settle_access(home, settings)
    home.broker.mkdir(mode=0o700, exist_ok=True)
    contents = {
        "rabbitmq.conf": _configuration(access, settings),
        "definitions.json": _definitions(access),
        "enabled_plugins": PLUGINS,
        ".erlang.cookie": secrets.token_hex(32).encode(),
    }
    if settings.listen:
        contents["tls.pem"], contents["tls.key"] = certificate_for(home, settings, settings.listen)
    for name, content in contents.items():
        write_private(home.broker / name, content, durable=False)
    return Launch(
        [server, "-noinput"],
        [epmd, "-address", LOOPBACK, "-port", str(access.ports["epmd"])],
        node_environment(home.broker, "daybreak", access.ports)
        | {BROKER_MARK: str(home.path.resolve())},
        access.ports["amqp"],
    )


def _search_path() -> str:
    return os.pathsep.join((*_FOLDERS, *os.get_exec_path()))


def find_programs(folder: Path | None) -> tuple[str, str]:
    """rabbitmq-server and epmd."""
    server = shutil.which("rabbitmq-server", path=folder or _search_path())
    epmd = shutil.which("epmd", path=_search_path())
    if server and epmd:
        return server, epmd
    known = (command for tool, command in _INSTALLERS.items() if shutil.which(tool))
    install = next(known, _INSTALLERS["apt-get"])
    raise RefusedError(
        f"RabbitMQ is not installed. Install it with `{install}`, "
        "or set DAYBREAK_BROKER_URL to use a broker that you have."
    )


def _configuration(access: Access, settings: Settings) -> bytes:
    lines = [
        f"listeners.tcp.default = {LOOPBACK}:{access.ports['amqp']}",
        f"management.tcp.port = {access.ports['api']}",
    ]
    if settings.listen:
        interface, port = tls_interface(settings.listen), access.ports["tls"]
        lines += [
            f"listeners.ssl.default = {f'{interface}:{port}' if interface else port}",
            "ssl_options.certfile = tls.pem",
            "ssl_options.keyfile = tls.key",
        ]
    own = files(__package__).joinpath("private.conf").read_text("ascii")
    return configuration([*own.splitlines(), *lines], without=_NOT_INHERITED)


def configuration(changes: list[str], *, without: tuple[str, ...] = ()) -> bytes:
    """The settings in rabbitmq.conf, less the keys that start so, with these lines in force."""
    base = files("daybreak").joinpath("rabbitmq.conf").read_text("ascii").splitlines()
    lines = [line for line in base if not line.startswith(without)] + changes
    by_key = {line.partition(" = ")[0]: line for line in lines if line[:1] not in ("", "#")}
    return "".join(f"{line}\n" for line in by_key.values()).encode()


def _definitions(access: Access) -> bytes:
    user = user_record(USER, hash_password(access.password), "administrator")
    grant = {"user": USER, "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
    return msgspec.json.encode({"vhosts": [{"name": "/"}], "users": [user], "permissions": [grant]})


def certificate_for(home: Home, settings: Settings, host: str) -> tuple[bytes, bytes]:
    # Imported late: cryptography would add half to the size of every supervisor.
    from ..host.certificates import issue_certificate, read_certificate

    if settings.tls_cert and settings.tls_key:
        return read_certificate(settings.tls_cert, settings.tls_key)
    return issue_certificate(home, host)


def node_environment(place: Path, name: str, ports: dict[str, int]) -> dict[str, str]:
    """All of it, so that nothing meant for another RabbitMQ or Erlang reaches this one."""
    # RabbitMQ breaks on many characters in its paths, so it gets a plain name for its folder.
    folder = _WORKING_FOLDER if _WORKING_FOLDER.exists() else place
    return {
        "PATH": _search_path(),
        "LANG": "C.UTF-8",
        "HOME": str(folder),  # where Erlang looks for the cookie
        "ERL_AFLAGS": _EVERY_VM,
        "ERL_EPMD_PORT": str(ports["epmd"]),
        "ERL_CRASH_DUMP_SECONDS": "0",  # a dump would hold messages and passwords
        "RABBITMQ_ALLOW_INPUT": "1",  # makes the script exec the VM, where it would fork it
        "RABBITMQ_SERVER_ERL_ARGS": _NODE_VM,
        "RABBITMQ_NODENAME": f"{name}@localhost",  # the data belongs to this name
        "RABBITMQ_DIST_PORT": str(ports["distribution"]),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        # These three do not exist; naming them keeps /etc/rabbitmq out.
        "RABBITMQ_CONFIG_FILES": str(folder / "conf.d"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "log"),
    }


class Probe:
    """Asks, without ever blocking, whether the node still serves its port.

    The kernel accepts connections even for a frozen process, so the answer is the node closing
    one that we have half closed. It does that under an alarm too, and logs nothing.
    """

    def __init__(self, port: int) -> None:
        self._port = port
        self._asking: socket.socket | None = None

    def answered(self) -> bool:
        try:
            if self._asking is None:
                self._asking = socket.create_connection((LOOPBACK, self._port), timeout=0.2)
                self._asking.shutdown(socket.SHUT_WR)
                self._asking.settimeout(0.02)
            self._asking.recv(1)
        except TimeoutError:
            return False
        except ConnectionResetError:
            pass  # how the node closes its connections
        except OSError:
            self.close()
            return False
        self.close()
        return True

    def close(self) -> None:
        if self._asking:
            self._asking.close()
        self._asking = None
