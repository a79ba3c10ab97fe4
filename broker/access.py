"""The private node's password and ports.

They are kept outside its folder, so that wiping that folder changes nothing for its clients.
"""

import base64
import errno
import hashlib
import os
import random
import secrets
import socket
from pathlib import Path

import msgspec
from msgspec import Struct

from ..host.home import Home, write_private
from ..host.settings import Settings
from ..host.status import read_site_view
from ..schema.errors import RefusedError

USER = "daybreak"
LOOPBACK = "127.0.0.1"
# Below the range that the kernel gives to outgoing connections, which could take a port of ours
# while the node restarts.
_PORTS = range(20000, 32768)


class Access(Struct, frozen=True):
    password: str
    ports: dict[str, int]  # amqp, api, distribution, epmd; tls once `listen` has been set


def hash_password(password: str, salt: bytes = b"") -> str:
    """RabbitMQ's salted SHA-256. A salt has four bytes."""
    salt = salt or os.urandom(4)
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()


def user_record(name: str, password_hash: str, tags: str = "") -> dict[str, str]:
    """As RabbitMQ's definitions and its API take it."""
    algorithm = "rabbit_password_hashing_sha256"
    return {
        "name": name,
        "password_hash": password_hash,
        "hashing_algorithm": algorithm,
        "tags": tags,
    }


def read_access(home: Home) -> Access | None:
    try:
        return msgspec.json.decode(_file(home).read_bytes(), type=Access)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise RefusedError(f"{_file(home)} is damaged ({error}); restore or delete it") from None


def settle_access(home: Home, settings: Settings) -> Access:
    """Keep the ports of the last start where they are free, and choose the rest."""
    before = read_access(home)
    ports = dict(before.ports) if before else {}
    public = "tls" if settings.listen else "amqp"
    if settings.broker_port:
        ports = {use: port for use, port in ports.items() if port != settings.broker_port}
        ports[public] = settings.broker_port
    fixed = public in ports and bool(settings.broker_port or _has_other_workstations(home))
    for use in dict.fromkeys((public, "amqp", "api", "distribution", "epmd")):
        host = tls_interface(settings.listen) if use == "tls" else LOOPBACK
        if use == public and fixed:
            _require_port(home, host, ports[use])
        elif use not in ports or _bind_error(host, ports[use]):
            ports[use] = free_port(host, set(ports.values()))
    access = Access(before.password if before else secrets.token_hex(24), ports)
    if access != before:
        write_private(_file(home), msgspec.json.encode(access))
    return access


def tls_interface(listen: str | None) -> str:
    """The address for the TLS listener; empty for all of them.

    Others may know this machine by a name or an address that leads elsewhere from here, as behind
    NAT. So only an address that this machine really has narrows the listener.
    """
    host = LOOPBACK if listen == "localhost" else listen or LOOPBACK
    is_address = ":" in host or host.replace(".", "").isdigit()
    return host if is_address and not _bind_error(host, 0) else ""


def _file(home: Home) -> Path:
    return home.path / "broker.json"


def _has_other_workstations(home: Home) -> bool:
    site = read_site_view(home)
    return site is not None and len(site.workstations) > 1


def _require_port(home: Home, host: str, port: int) -> None:
    if error := _bind_error(host, port):
        fix = "stop the program that has it, or " if error.errno == errno.EADDRINUSE else ""
        raise RefusedError(
            f"the broker cannot listen on port {port}, where workstations look for it: "
            f"{error.strerror}; {fix}set broker_port in {home.settings} and enroll them again"
        )


def free_port(host: str, taken: set[int]) -> int:
    for port in random.SystemRandom().sample(_PORTS, 100):
        if port not in taken and not _bind_error(host, port):
            return port
    raise RefusedError(f"the broker found no free port on {host}; check that the interface is up")


def _bind_error(host: str, port: int) -> OSError | None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        return OSError(error.errno, os.strerror(error.errno or errno.EINVAL))
    return None
