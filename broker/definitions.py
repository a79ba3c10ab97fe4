"""What only an administrator can make at a broker: users, a policy and Shovels."""

from typing import NamedTuple

from ..host.home import Home
from ..schema.memory import ONLY, Memory
from ..schema.tree import MASTERS_BROKER
from ..schema.urls import Url
from . import topology
from .access import hash_password, user_record
from .address import admin_address
from .shovels import bridge_login, shovels
from .topology import EVENTS, Declaration, Names

USER, SHOVEL = "user", "shovel"  # kinds of record, beside those of declarations
PUBLISHER = "publisher."
_NOTHING = {"configure": "^$", "write": "^$", "read": "^$"}


class Login(NamedTuple):
    password_hash: str
    permissions: dict[str, str]
    bindings: str | None = None  # the keys with which it may bind to the events

    @property
    def credentials(self) -> tuple[str, str | None]:
        """What the broker checks only when a connection or a binding is made."""
        return self.password_hash, self.bindings


def logins(names: Names, memory: Memory, broker: str) -> dict[str, Login]:
    tree, actions = memory.setup[ONLY].tree, memory.setup[ONLY].actions
    wanted = {
        name: Login(account.password_hash, topology.permissions(names, tree, actions, name))
        for name, account in memory.accounts.items()
        if tree.broker_at(name) == broker
    }
    if broker != MASTERS_BROKER:
        name, password = bridge_login(memory.seal[ONLY][1], broker)
        # The password is 256 random bits, so it needs no salt, and its hash must stay the same.
        hashed = hash_password(password, bytes(4))
        return wanted | {name: Login(hashed, topology.bridge_permissions(names, broker))}
    for name, publisher in memory.publishers.items():
        keys = publisher.bindings
        rights = topology.publisher_permissions(names, name, subscribes=keys is not None)
        wanted[PUBLISHER + name] = Login(publisher.password_hash, rights, keys)
    return wanted


def subscriber_policy(names: Names) -> tuple[str, dict[str, object]]:
    """Publishers' own queues drop their oldest messages when full, and go when not used."""
    limits = {"max-length": 100_000, "max-length-bytes": 32 * 2**20, "expires": 7 * 86_400_000}
    policy = {"pattern": names.own_queues(None), "apply-to": "queues", "priority": 0}
    return names.publisher("queues"), policy | {"definition": limits}


def record_of(broker: str, made: Declaration) -> list[str]:
    """How the store lists something that was made at a broker."""
    return [f"@{broker}", *made]


def recorded(memory: Memory, broker: str) -> set[Declaration]:
    return {tuple(each[1:]) for each in memory.declared.values() if each[0] == f"@{broker}"}


def export(home: Home, names: Names, memory: Memory, broker: str) -> dict[str, list[object]]:
    """In RabbitMQ's definitions format."""
    tree = memory.setup[ONLY].tree
    vhost = Url.parse(admin_address(home, tree, broker).url).vhost
    # Loading never deletes, so those who have left get no password and no rights.
    left = {it[1]: Login("", _NOTHING) for it in recorded(memory, broker) if it[0] == USER}
    users = {names.user(name): it for name, it in (left | logins(names, memory, broker)).items()}
    parameters = [
        ("shovel", name, shovel)
        for site in tree.bridges_from(broker)
        for name, shovel in shovels(home, names, tree, site, memory.seal[ONLY][1]).items()
    ]
    if broker == MASTERS_BROKER:
        parameters.append(("operator_policy", *subscriber_policy(names)))
    events = {"vhost": vhost, "exchange": EVENTS, "write": "^$"}
    return {
        "users": [user_record(name, it.password_hash) for name, it in sorted(users.items())],
        "permissions": [
            {"user": name, "vhost": vhost} | it.permissions for name, it in sorted(users.items())
        ],
        "topic_permissions": [
            events | {"user": name, "read": it.bindings}
            for name, it in sorted(users.items())
            if it.bindings
        ],
        "parameters": [
            {"vhost": vhost, "component": component, "name": name, "value": value}
            for component, name, value in parameters
        ],
    }
