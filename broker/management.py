"""Users and connections, through RabbitMQ's management API. Every call blocks."""

import base64
import http.client
import ssl
from contextlib import closing
from urllib.parse import quote, unquote, urlsplit

import msgspec

from ..schema.errors import RefusedError, UnreachableError
from .access import hash_password
from .address import BrokerAddress
from .topology import EVENTS

__all__ = [
    "close_connections",
    "delete_queues",
    "delete_user",
    "hash_password",
    "limit_queues",
    "put_user",
]

_TIMEOUT_SECONDS = 10


def put_user(
    address: BrokerAddress,
    name: str,
    password_hash: str,
    *,
    configure: str,
    write: str,
    read: str,
    bindings: str | None = None,
) -> None:
    """Create or replace a user, with these permissions on the virtual host of `address`.

    `bindings` limits the keys with which it may bind to the events.
    """
    user = {
        "password_hash": password_hash,
        "hashing_algorithm": "rabbit_password_hashing_sha256",
        "tags": "",
    }
    _call(address, "PUT", ("users", name), user)
    vhost = _vhost(address)
    if bindings:  # first, since without them any key is allowed
        topics = {"exchange": EVENTS, "write": "^$", "read": bindings}
        _call(address, "PUT", ("topic-permissions", vhost, name), topics)
    permissions = {"configure": configure, "write": write, "read": read}
    _call(address, "PUT", ("permissions", vhost, name), permissions)


def delete_user(address: BrokerAddress, name: str) -> None:
    """Remove a user, if there is one. RabbitMQ closes its connections."""
    _call(address, "DELETE", ("users", name))


def limit_queues(address: BrokerAddress, policy: str, pattern: str) -> None:
    """Such queues drop their oldest messages when they are full, and go when they are not used."""
    limits = {"max-length": 100_000, "max-length-bytes": 32 * 2**20, "expires": 7 * 86_400_000}
    body = {"pattern": pattern, "apply-to": "queues", "definition": limits}
    _call(address, "PUT", ("operator-policies", _vhost(address), policy), body)


def delete_queues(address: BrokerAddress, prefix: str) -> None:
    listed = _call(address, "GET", ("queues", _vhost(address)))
    for queue in msgspec.json.decode(listed, type=list[dict[str, object]]):
        if (name := str(queue["name"])).startswith(prefix) and not queue.get("exclusive"):
            _call(address, "DELETE", ("queues", _vhost(address), name))


def _vhost(address: BrokerAddress) -> str:
    return unquote(urlsplit(address.url).path[1:]) or "/"


def close_connections(address: BrokerAddress, name: str) -> None:
    _call(address, "DELETE", ("connections", "username", name))


def _call(address: BrokerAddress, method: str, path: tuple[str, ...], body: object = None) -> bytes:
    if not address.api_url:
        raise RefusedError(
            "this needs the broker's management API; set DAYBREAK_BROKER_API_URL, such as "
            "https://host:15671, and start daybreak again"
        )
    api = urlsplit(address.api_url)
    host = api.netloc.rpartition("@")[2]
    login = api if api.username else urlsplit(address.url)
    user = unquote(login.username or "")
    credentials = base64.b64encode(f"{user}:{unquote(login.password or '')}".encode()).decode()
    headers = {"Authorization": f"Basic {credentials}", "Content-Type": "application/json"}
    prefix = api.path.rstrip("/").removesuffix("/api")
    target = "/".join((prefix, "api", *(quote(part, safe="") for part in path)))
    place = f"the broker's management API at {host}"
    try:
        with closing(_connect(api.scheme, host, address.ca)) as connection:
            connection.request(method, target, msgspec.json.encode(body) if body else None, headers)
            response = connection.getresponse()
            answer = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise UnreachableError(
            f"{place} does not answer ({error}); check that the broker is up, "
            "with its rabbitmq_management plugin"
        ) from None
    if response.status in (401, 403):
        raise RefusedError(f"{place} refused the user {user!r}; give it the tag administrator")
    if response.status >= 300 and (method, response.status) != ("DELETE", 404):
        kind = UnreachableError if response.status >= 500 else RefusedError
        text = answer[:500].decode(errors="replace")
        raise kind(f"{place} answered {method} {target} with {response.status}: {text}")
    return answer


def _connect(scheme: str, host: str, ca: str | None) -> http.client.HTTPConnection:
    # Not urllib, which would take the password through proxies and redirects.
    if scheme == "https":
        context = ssl.create_default_context(cadata=ca)
        return http.client.HTTPSConnection(host, timeout=_TIMEOUT_SECONDS, context=context)
    return http.client.HTTPConnection(host, timeout=_TIMEOUT_SECONDS)
