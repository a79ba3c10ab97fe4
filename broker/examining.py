"""`doctor`'s look at a broker: its hosts, a login's rights, its cluster and its Shovels."""

import asyncio
import re
import secrets
import ssl
from collections.abc import AsyncIterator, Iterator
from urllib.parse import urlsplit

from msgspec.structs import replace

from ..host.findings import Finding, advice, check_expiry, ok, problem
from ..schema.errors import DaybreakError
from ..schema.urls import Url
from . import management
from .address import BrokerAddress
from .amqp import AmqpConnection, ClosedError
from .topology import Names

_OLDEST = (3, 10)
_REPLICAS = 3
_SECONDS = 8.0  # a cluster that has lost a node answers some things only much later


class Examination:
    """`source` says where the address is set, for the fixes."""

    def __init__(self, address: BrokerAddress, names: Names, source: str) -> None:
        self._address, self._names, self._source = address, names, source
        self._url = Url.parse(address.url)
        self._connection: AmqpConnection | None = None

    async def as_workstation(self, name: str) -> list[Finding]:
        refusal = (
            f"if its domain has another broker now, run `daybreak broker move URL`; else enroll "
            f"{name} again, or have the output of `daybreak broker definitions` loaded"
        )
        found = await self._hosts(refusal)
        if self._connection:
            await self._connection.finish()
        return found

    async def as_master(self, lanes: dict[str, str]) -> list[Finding]:
        """`lanes` are the queues that Shovels must empty, each with its site."""
        found = await self._hosts(f"check the user and the password in {self._source}")
        if not (connection := self._connection):
            return found
        try:
            async with asyncio.timeout(_SECONDS):
                found.append(await self._rights(connection))
                found += [each async for each in self._shovels(connection, lanes)]
                await connection.finish()
        except TimeoutError, ClosedError:
            connection.close()
            found.append(
                problem(
                    f"the broker at {connection.host} takes logins, but stalls; "
                    "look for a missing node with `rabbitmqctl cluster_status`"
                )
            )
        return found + await asyncio.to_thread(list, self._api(private=connection.is_private))

    async def _hosts(self, refusal: str) -> list[Finding]:
        found = await asyncio.gather(*(self._host(each, refusal) for each in self._url.each()))
        return [finding for each in found for finding in each]

    async def _host(self, url: Url, refusal: str) -> list[Finding]:
        try:
            address = replace(self._address, url=str(url))
            connection = await AmqpConnection.open(address, "daybreak doctor", 10)
        except ClosedError as error:
            return [problem(f"the broker at {url.place} {self._why(error, refusal)}")]
        what = f"RabbitMQ {connection.version} at {url.place}"
        if tuple(map(int, re.findall(r"\d+", connection.version)[:2])) < _OLDEST:
            found = [problem(f"{what} is too old; upgrade it to 3.10 or later")]
        else:
            found = [ok(f"{what} lets {url.user} in")]
        if self._connection:
            await connection.finish()
        else:
            self._connection = connection
        return found + await asyncio.to_thread(self._privacy, url)

    def _why(self, error: ClosedError, refusal: str) -> str:
        url = self._url
        if error.denied:
            return f"refuses the login of {url.user}; {refusal}"
        if "NOT_ALLOWED" in str(error):
            return (
                f"keeps {url.user} out of the virtual host {url.vhost!r}; make that with "
                f"`rabbitmqctl add_vhost`, and run {self._grant}"
            )
        if failure := re.search(r"certificate verify failed: (.*?)\.? \(_ssl", str(error)):
            return (
                f"shows a certificate that is not trusted ({failure[1]}); it must be in date, name "
                "that host, and come from an authority in broker_ca (for a workstation, in its "
                "ticket, which `daybreak broker move URL --ca FILE` replaces)"
            )
        return f"does not answer; start it, open its port, or correct {self._source}"

    @property
    def _grant(self) -> str:
        url = self._url
        return f"`rabbitmqctl set_permissions -p '{url.vhost}' '{url.user}' '.*' '.*' '.*'`"

    def _privacy(self, url: Url) -> list[Finding]:
        parts = urlsplit(str(url))
        host = parts.hostname or ""
        if url.scheme == "amqp":
            message = f"passwords and plans go to {url.place} in clear; use amqps://"
            is_local = host in ("localhost", "::1") or host.startswith("127.")
            return [] if is_local else [advice(message)]
        try:
            pem = ssl.get_server_certificate((host, parts.port or 5671), timeout=_SECONDS)
        except OSError as error:
            return [problem(f"the broker at {url.place} has stopped answering ({error}); start it")]
        return [check_expiry(pem.encode(), url.place, "renew it at the broker")]

    async def _rights(self, connection: AmqpConnection) -> Finding:
        channel, user = await connection.channel(), self._url.user
        raw, name = channel.raw, self._names.user(f"doctor.{secrets.token_hex(4)}")
        try:
            await channel.call(raw.queue_declare, name, exclusive=True)
            await channel.call(raw.exchange_declare, name, "fanout", auto_delete=True)
            await channel.call(raw.queue_bind, name, name)  # needs both write and read
        except ClosedError as error:
            if not error.denied:
                raise
            return problem(f"{user} may not make and use the site's queues; run {self._grant}")
        return ok(f"{user} may make and use queues in the virtual host {self._url.vhost!r}")

    async def _shovels(
        self, connection: AmqpConnection, lanes: dict[str, str]
    ) -> AsyncIterator[Finding]:
        idle = {site for queue, site in lanes.items() if not await _is_read(connection, queue)}
        for site in sorted(set(lanes.values())):
            what = f"the Shovels for {site} at {self._url.place}"
            if site in idle:
                yield problem(
                    f"{what} are not running; on the broker above that domain, enable the plugin "
                    "rabbitmq_shovel, and see in its log whether it reaches and trusts the site's "
                    "broker. Without a management API, load `daybreak broker definitions` on both"
                )
            else:
                yield ok(f"{what} are running")

    def _api(self, *, private: bool) -> Iterator[Finding]:
        address = self._address
        if not address.api_url:
            yield advice(
                f"{self._url.place} has no management API set, so load the output of `daybreak "
                "broker definitions` there after each change of workstations or publishers"
            )
            return
        place = Url.parse(address.api_url).place
        try:
            if "administrator" not in management.tags(address):
                yield problem(
                    f"the management API at {place} does not let daybreak make users; check its "
                    "URL, and run `rabbitmqctl set_user_tags USER administrator`"
                )
                return
            yield ok(f"the management API at {place} lets daybreak make users")
            if not private:
                yield from self._cluster(management.nodes(address), management.queues(address))
        except DaybreakError as error:
            yield problem(str(error))

    def _cluster(
        self, nodes: list[management.Node], queues: list[management.Queue]
    ) -> Iterator[Finding]:
        for node in nodes:
            if not node.running:
                yield problem(f"node {node.name} is down; start it before another fails")
            if node.partitions:
                yield problem(f"node {node.name} is cut off from its cluster; restart it")
            for alarm, lack in ((node.mem_alarm, "memory"), (node.disk_free_alarm, "disk")):
                if alarm:
                    yield problem(f"node {node.name} blocks all publishers; give it more {lack}")
        if len(nodes) == 2:
            yield advice(f"{self._url.place} stops if either of its two nodes does; add a third")
        if len(nodes) > 1 and len(self._url.hosts) == 1:
            yield advice(
                f"{self._url.place} is one host of {len(nodes)} nodes; unless it is a load "
                f"balancer, list them all in {self._source}, with commas"
            )
        wanted = min(len(nodes), _REPLICAS)
        ours = [it for it in queues if it.members and it.name.startswith(self._names.user(""))]
        if thin := [it for it in ours if len(it.members) < wanted]:
            spare = next(node.name for node in nodes if node.name not in thin[0].members)
            yield problem(
                f"{len(thin)} of the queues at {self._url.place} have fewer than {wanted} "
                f"replicas; run `rabbitmq-queues grow {spare} all`"
            )
        elif ours and wanted > 1:
            yield ok(f"the queues at {self._url.place} have {wanted} replicas each")


async def _is_read(connection: AmqpConnection, queue: str) -> bool:
    channel = await connection.channel()
    try:
        return (await channel.look_at(queue))[1] > 0
    except ClosedError:  # there is no such queue
        return False
    finally:
        channel.close()
