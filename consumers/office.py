"""What the master hands out to others: tickets, publishers' logins, and its own place."""

from collections.abc import Callable

from ..broker.address import admin_address, guest_address, has_private_broker, master_address
from ..broker.post import Post
from ..host.home import Home
from ..host.settings import database_url, load_settings
from ..schema.access import MasterAccess
from ..schema.envelopes import Ticket
from ..schema.errors import RefusedError
from ..schema.tree import MASTERS_BROKER, Tree
from ..schema.urls import Url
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
        post, home, tree = self._post, self._home, self._tree
        broker = tree.broker_at(name)
        address = guest_address(home, tree, broker, post.names.user(name), password)
        return Ticket(
            site=post.identity.site,
            workstation=name,
            timezone=post.identity.timezone,
            broker_url=address.url,
            broker_ca=address.ca,
            master_key=post.key.public,
            token=token,
            backup=self._master_access() if name in self._masters else None,
            keeps_password=not admin_address(home, tree, broker).api_url,
        )

    def publisher_login(self, name: str, password: str) -> Credentials:
        exchange = self._post.names.publisher(name)
        address = guest_address(self._home, self._tree, MASTERS_BROKER, exchange, password)
        # Not every client takes a list of hosts.
        urls = [str(each) for each in Url.parse(address.url).each()]
        needs_loading = not master_address(self._home).api_url
        return Credentials(urls[0], exchange, address.ca, urls=urls, needs_loading=needs_loading)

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
        return self._tree.masters

    @property
    def _tree(self) -> Tree:
        assert self.node.plan.setup
        return self.node.plan.setup.tree

    def _master_access(self) -> MasterAccess:
        settings, address = load_settings(self._home), master_address(self._home)
        if settings.listen and has_private_broker(self._home, settings):
            raise RefusedError(
                "a backup master on another machine needs a broker that outlives this one; "
                "set DAYBREAK_BROKER_URL to your own RabbitMQ"
            )
        assert self._database_url
        return MasterAccess(self._database_url, address.url, address.api_url)
