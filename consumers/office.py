"""What the master hands out to others: tickets, publishers' logins, and its own place."""

from collections.abc import Callable
from urllib.parse import quote, urlsplit

from ..broker.address import has_private_broker, master_address, public_address
from ..broker.post import Post
from ..host.home import Home
from ..host.settings import database_url, load_settings
from ..schema.access import MasterAccess
from ..schema.envelopes import Ticket
from ..schema.errors import RefusedError
from ..schema.views import Credentials
from .master_node import MasterNode
from .premises import Premises


class Office(Premises):
    node: MasterNode
    settled: Callable[[], bool]

    def __init__(self, home: Home, post: Post) -> None:
        self._home, self._post = home, post
        self._database_url = database_url(home)
        self.shares_store = self._database_url is not None
        self.giving_way = False

    def is_provisioned(self) -> bool:
        publishers = self.node.plan.memory.publishers.values()
        return self.settled() and not any(each.is_leaving for each in publishers)

    def ticket(self, name: str, password: str, token: str) -> Ticket:
        post, (url, ca) = self._post, self._login(self._post.names.user(name), password)
        return Ticket(
            site=post.identity.site,
            workstation=name,
            timezone=post.identity.timezone,
            broker_url=url,
            broker_ca=ca,
            master_key=post.key.public,
            token=token,
            backup=self._master_access() if name in self._masters else None,
        )

    def publisher_login(self, name: str, password: str) -> Credentials:
        exchange = self._post.names.publisher(name)
        url, ca = self._login(exchange, password)
        return Credentials(url, exchange, ca)

    def switch_over(self) -> str:
        others = [name for name in self._masters if name != self._post.workstation]
        if not others:
            return super().switch_over()
        peer = self.node.hearing.peers.get(others[0])
        if not (peer and peer.up and any(each.state == "standby" for each in peer.processes)):
            raise RefusedError(
                f"the master on {others[0]} is not standing by; see `daybreak status`"
            )
        self.giving_way = True
        return others[0]

    @property
    def _masters(self) -> tuple[str, ...]:
        assert self.node.plan.setup
        return self.node.plan.setup.tree.masters

    def _login(self, user: str, password: str) -> tuple[str, str | None]:
        if not master_address(self._home).api_url:
            raise RefusedError(
                "this creates a user at the broker; set DAYBREAK_BROKER_API_URL to its "
                "management API, such as https://host:15671, and start daybreak again"
            )
        address = public_address(self._home)
        url = urlsplit(address.url)
        netloc = f"{quote(user)}:{password}@{url.netloc.rpartition('@')[2]}"
        return url._replace(netloc=netloc).geturl(), address.ca

    def _master_access(self) -> MasterAccess:
        settings, address = load_settings(self._home), master_address(self._home)
        if settings.listen and has_private_broker(self._home, settings):
            raise RefusedError(
                "a backup master on another machine needs a broker that outlives this one; "
                "set DAYBREAK_BROKER_URL to your own RabbitMQ"
            )
        assert self._database_url
        return MasterAccess(self._database_url, address.url, address.api_url)
