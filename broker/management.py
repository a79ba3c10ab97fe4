"""Users and connections, through RabbitMQ's management API. Every call blocks."""

import base64
import http.client
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import closing
from urllib.parse import quote

import msgspec
from msgspec import Struct

from ..schema.errors import RefusedError, UnreachableError
from ..schema.urls import Url
from .access import user_record
from .address import BrokerAddress
from .topology import EVENTS

_TIMEOUT_SECONDS = 10

_failed: dict[str, float] = {}  # when each host last did not answer


class Queue(Struct):
    name: str
    type: str = "classic"
    node: str = ""  # its leader's
    exclusive: bool = False
    arguments: dict[str, object] = {}
    members: list[str] = []  # the nodes with a replica, once the broker has reported them


class Node(Struct):
    name: str
    running: bool = False
    mem_alarm: bool = False
    disk_free_alarm: bool = False
    partitions: list[str] = []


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
    _call(address, "PUT", ("users", name), user_record(name, password_hash))
    vhost = _vhost(address)
    if bindings:  # first, since without them any key is allowed
        topics = {"exchange": EVENTS, "write": "^$", "read": bindings}
        _call(address, "PUT", ("topic-permissions", vhost, name), topics)
    permissions = {"configure": configure, "write": write, "read": read}
    _call(address, "PUT", ("permissions", vhost, name), permissions)


def limit_user(address: BrokerAddress, name: str, limits: Mapping[str, int]) -> None:
    for limit, value in limits.items():
        _call(address, "PUT", ("user-limits", name, limit), {"value": value})


def delete_user(address: BrokerAddress, name: str) -> None:
    """Remove a user, if there is one. RabbitMQ closes its connections."""
    _call(address, "DELETE", ("users", name))


def put_operator_policy(address: BrokerAddress, name: str, policy: Mapping[str, object]) -> None:
    _call(address, "PUT", ("operator-policies", _vhost(address), name), policy)


def put_shovel(address: BrokerAddress, name: str, shovel: Mapping[str, object]) -> None:
    path = ("parameters", "shovel", _vhost(address), name)
    # Writing it restarts it.
    if (msgspec.json.decode(_call(address, "GET", path)) or {}).get("value") == shovel:
        return
    try:
        _call(address, "PUT", path, {"value": shovel})
    except RefusedError as error:
        if "component shovel not found" not in str(error):
            raise
        raise RefusedError(
            f"the broker at {Url.parse(address.url).place} has no Shovels; "
            "run `rabbitmq-plugins enable rabbitmq_shovel` on each of its nodes"
        ) from None


def delete_shovel(address: BrokerAddress, name: str) -> None:
    path = ("parameters", "shovel", _vhost(address), name)
    if msgspec.json.decode(_call(address, "GET", path)):
        _call(address, "DELETE", path)


def tags(address: BrokerAddress) -> list[str]:
    """Those of the user who calls."""
    found = (msgspec.json.decode(_call(address, "GET", ("whoami",))) or {}).get("tags", [])
    return found.split(",") if isinstance(found, str) else list(found)


def queues(address: BrokerAddress) -> list[Queue]:
    listed = _call(address, "GET", ("queues", _vhost(address)))
    return msgspec.json.decode(listed, type=list[Queue] | None) or []


def delete_queues(address: BrokerAddress, prefix: str) -> None:
    for queue in queues(address):
        if queue.name.startswith(prefix) and not queue.exclusive:
            _call(address, "DELETE", ("queues", _vhost(address), queue.name))


def nodes(address: BrokerAddress) -> list[Node]:
    return msgspec.json.decode(_call(address, "GET", ("nodes",)), type=list[Node] | None) or []


def _vhost(address: BrokerAddress) -> str:
    return Url.parse(address.url).vhost


def close_connections(address: BrokerAddress, name: str) -> None:
    _call(address, "DELETE", ("connections", "username", name))


def _call(address: BrokerAddress, method: str, path: tuple[str, ...], body: object = None) -> bytes:
    """At the first of the API's hosts that answers. Each call may safely be made twice."""
    if not address.api_url:
        raise RefusedError(
            "this needs the broker's management API; set DAYBREAK_BROKER_API_URL, such as "
            "https://host:15671, and start daybreak again"
        )
    api = Url.parse(address.api_url)
    api = api._replace(login=api.login or Url.parse(address.url).login)
    *others, last = sorted(api.each(), key=lambda each: _failed.get(each.place, 0.0))
    for host in others:
        try:
            return _call_host(host, address.ca, method, path, body)
        except UnreachableError:
            _failed[host.place] = time.monotonic()
    return _call_host(last, address.ca, method, path, body)


def _call_host(api: Url, ca: str | None, method: str, path: tuple[str, ...], body: object) -> bytes:
    credentials = base64.b64encode(f"{api.user}:{api.password}".encode()).decode()
    headers = {"Authorization": f"Basic {credentials}", "Content-Type": "application/json"}
    prefix = api.path.rstrip("/").removesuffix("/api")
    target = "/".join((prefix, "api", *(quote(part, safe="") for part in path)))
    place = f"the broker's management API at {api.place}"
    try:
        with closing(_connect(api.scheme, api.place, ca)) as connection:
            connection.request(method, target, msgspec.json.encode(body) if body else None, headers)
            response = connection.getresponse()
            answer = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise UnreachableError(
            f"{place} does not answer ({error}); check that the broker is up, "
            "with its rabbitmq_management plugin"
        ) from None
    if response.status in (401, 403):
        raise RefusedError(f"{place} refused the user {api.user!r}; give it the tag administrator")
    if response.status == 404 and method != "PUT":
        return b"null"
    if response.status >= 300:
        kind = UnreachableError if response.status >= 500 else RefusedError
        # It may quote a Shovel's URLs.
        text = re.sub(r"://[^/@\s]*@", "://", answer.decode(errors="replace"))[:500]
        raise kind(f"{place} answered {method} {target} with {response.status}: {text}")
    return answer


def _connect(scheme: str, host: str, ca: str | None) -> http.client.HTTPConnection:
    # Not urllib, which would take the password through proxies and redirects.
    if scheme == "https":
        context = ssl.create_default_context(cadata=ca)
        return http.client.HTTPSConnection(host, timeout=_TIMEOUT_SECONDS, context=context)
    return http.client.HTTPConnection(host, timeout=_TIMEOUT_SECONDS)
