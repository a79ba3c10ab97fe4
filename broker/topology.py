"""The exchanges and queues that mirror the domain tree, and the keys that cross them.

A workstation publishes to an exchange of its own, which leads to its domain's. There, a binding
`<child path>.#` leads down. With no match the alternate exchange leads up, unless the key lies in
this very domain: then it is for no one, and goes to the dead queue.
"""

import re
from collections.abc import Iterable

from ..schema import movers
from ..schema.definitions import Action
from ..schema.tree import MASTER, Tree

type Box = str  # link, calls, commands, services, replies, or one of the two below
type Declaration = tuple[str, ...]  # a kind, then its names

EVENTS = "daybreak.events"
LOCK = ".lock"  # after a queue's name: the exclusive queue that its one consumer holds
_HERE = "="  # ends the path in a key; no domain can have this name
_GATEWAY_BOXES: tuple[Box, ...] = ("services", "replies")


class Names:
    def __init__(self, site: str) -> None:
        self._prefix = f"daybreak.{site}"
        self.dead = f"{self._prefix}.dead"

    def entry(self, workstation: str) -> str:
        return f"{self._prefix}.from.{workstation}"

    def user(self, workstation: str) -> str:
        return f"{self._prefix}.{workstation}"

    def queue(self, workstation: str, box: Box) -> str:
        return f"{self._prefix}.to.{workstation}.{box}"

    def publisher(self, name: str) -> str:
        """Its exchange, and its user."""
        return self.user(f"publisher.{name}")

    def inbox(self, publisher: str) -> str:
        return f"{self._prefix}.inbox.{publisher}"

    def own_queues(self, publisher: str | None) -> str:
        """A regular expression for the queues that a publisher, or any, may make for itself."""
        own = re.escape(self.publisher(publisher or "")) + ("" if publisher else "[^.]+")
        return rf"^(amq\.gen-|{own}\.).*$"

    def may_reply_to(self, publisher: str, queue: str) -> bool:
        return queue.startswith(
            ("amq.gen-", "amq.rabbitmq.reply-to.", f"{self.publisher(publisher)}.")
        )

    def mail(self, domain: str, mailman: str) -> str:
        return f"{self._prefix}.mail.{domain}.{mailman}"

    def exchange(self, path: list[str]) -> str:
        return f"{self._prefix}.domain.{'.'.join(path)}"

    def upward(self, path: list[str]) -> str:
        return f"{self._prefix}.up.{'.'.join(path)}"


def offers_box(action: str) -> Box:
    """Its owner's, though all of the action's movers compete there."""
    return f"offers.{action}"


def mover_box(action: str, position: int) -> Box:
    return f"mover.{action}.{position}"


def key(tree: Tree | None, receiver: str, box: Box) -> str:
    """With no path, a key finds only the sender's own domain, or the master at the top."""
    path = tree.path_of(receiver) if tree and receiver in tree.workstations else []
    return ".".join([*path, _HERE, receiver, box])


def mail_key(tree: Tree, receiver: str) -> str:
    return _mail_key(tree.path(tree.served_in(receiver)), tree.workstations[receiver].mailman)


def _mail_key(path: list[str], mailman: str) -> str:
    return ".".join([*path, _HERE, "@mail", mailman])


def declarations(names: Names, tree: Tree, actions: dict[str, Action]) -> list[Declaration]:
    """All that must exist at the broker, each thing before its bindings."""
    root = names.exchange([tree.root])
    wanted: list[Declaration] = [("calls", names.dead)]
    for path in sorted(map(tree.path, tree.domains), key=len):
        exchange, upward, own = names.exchange(path), names.upward(path), ".".join([*path, "#"])
        parent = names.exchange(path[:-1]) if path[:-1] else ""
        wanted += [("topic", upward, parent), ("topic", exchange, upward)]
        wanted.append(("deliver", upward, names.dead, own if parent else "#"))
        if parent:
            wanted.append(("forward", parent, exchange, own))
    for box in ("link", "calls", "commands"):
        wanted += _box(names, root, MASTER, box)
    for name, workstation in tree.workstations.items():
        exchange = names.exchange(tree.path_of(name))
        wanted += [("fanout", names.entry(name)), ("forward", names.entry(name), exchange, "")]
        boxes: list[Box] = ["link", "calls"]
        if name in tree.masters:
            boxes += _GATEWAY_BOXES
        elif workstation.gateway:
            boxes += [*_GATEWAY_BOXES, "commands"]
        for each in boxes:
            wanted += _box(names, exchange, name, each)
    for domain, mailman in tree.mailmen():
        queue, path = names.mail(domain, mailman), tree.path(domain)
        # By its whole path, or a mailman of that name in each domain above would get a copy.
        binding = ("deliver", names.exchange(path), queue, _mail_key(path, mailman))
        wanted += [("quorum", queue), binding]
    for name, action in actions.items():
        owned = [(action.workstations[0], offers_box(name))]
        for position in movers.positions(action):
            owned.append((movers.workstation_of(action, position), mover_box(name, position)))
        for receiver, each in owned:
            wanted += _box(names, names.exchange(tree.path_of(receiver)), receiver, each)
    return wanted


def for_publishers(names: Names, publishers: Iterable[str]) -> list[Declaration]:
    wanted: list[Declaration] = [("topic", EVENTS, "")]
    for name in publishers:
        exchange, queue = names.publisher(name), names.inbox(name)
        # A fanout heeds no routing key, nor the headers that would add others.
        wanted += [("fanout", exchange), ("inbox", queue), ("deliver", exchange, queue, "")]
    return wanted


def publisher_permissions(names: Names, name: str, *, subscribes: bool) -> dict[str, str]:
    own, events = names.own_queues(name), f"|^{re.escape(EVENTS)}$" * subscribes
    return {
        "configure": own,
        "write": f"{own}|^{re.escape(names.publisher(name))}$",
        "read": own + events,
    }


def _box(names: Names, exchange: str, receiver: str, box: Box) -> list[Declaration]:
    queue = names.queue(receiver, box)
    kind = "quorum" if box in ("link", "commands") else "calls"
    return [(kind, queue), ("deliver", exchange, queue, f"#.{_HERE}.{receiver}.{box}")]


def mail_duties(names: Names, tree: Tree, workstation: str) -> dict[str, dict[str, int]]:
    """A workstation's mailmen, each with its consumer priority on the queues that it serves.

    The broker prefers the manager, then the backup, then those above, so a takeover needs no lease.
    """
    duties: dict[str, dict[str, int]] = {}
    for domain, mailman in tree.mailmen():
        servers, own = tree.servers(domain), tree.domains[domain]
        if workstation in servers:
            process = mailman if workstation in (own.manager, own.backup) else "main"
            duties.setdefault(process, {})[names.mail(domain, mailman)] = -servers.index(
                workstation
            )
    return duties


def permissions(
    names: Names, tree: Tree, actions: dict[str, Action], workstation: str
) -> dict[str, str]:
    """A workstation writes only to its own exchange and reads only its own queues."""
    mail = [queue for each in mail_duties(names, tree, workstation).values() for queue in each]
    own = re.escape(names.queue(workstation, "link").removesuffix("link")) + ".+"
    mail += [
        names.queue(action.workstations[0], offers_box(name))
        for name, action in actions.items()
        if workstation in action.workstations
    ]
    return {
        "configure": f"^{re.escape(names.queue(workstation, 'calls') + LOCK)}$",
        "write": f"^{re.escape(names.entry(workstation))}$",
        "read": f"^({'|'.join([own, *map(re.escape, mail)])})$",
    }
