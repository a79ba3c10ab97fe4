"""The exchanges and queues that mirror the domain tree, and the keys that cross them.

A workstation publishes to an exchange of its own, which leads to its domain's. There, a binding
`<child path>.#` leads down. With no match the alternate exchange leads up, unless the key lies in
this very domain: then it is for no one, and goes to the dead queue.

Where a domain has a broker of its own, the way down to it and the way up from it each end in two
queues, which Shovels empty into the other broker: one for links, and one where calls expire.
"""

import re
from collections.abc import Iterable
from typing import Literal

from ..schema import movers
from ..schema.definitions import Action
from ..schema.tree import MASTER, MASTERS_BROKER, Tree

type Box = str  # link, calls, commands, services, replies, or one of the two below
type Declaration = tuple[str, ...]  # a kind, then its names
type Way = Literal["down", "up"]

LANES = ("links", "calls")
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

    def bridge(self, domain: str, way: Way, part: str) -> str:
        """Its parts are `start` and the lanes at the sending broker, and `end` at the other."""
        return f"{self._prefix}.bridge.{domain}.{way}.{part}"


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


def declarations(
    names: Names, tree: Tree, actions: dict[str, Action], broker: str = MASTERS_BROKER
) -> list[Declaration]:
    """All that must exist at a broker, each thing before its bindings."""
    domains = {name for name in tree.domains if tree.broker_of(name) == broker}
    wanted: list[Declaration] = [("calls", names.dead)]
    for path in sorted(map(tree.path, domains), key=lambda path: (len(path), path)):
        wanted += _domain(names, path, bridged=path[-1] == broker)
    for site in tree.bridges_from(broker):
        path = tree.path(site)
        parent = names.exchange(path[:-1])
        wanted += _bridge_start(names, site, "down") + _bridge_end(names, site, "up", parent)
        wanted.append(("forward", parent, names.bridge(site, "down", "start"), _below(path)))
    if broker == MASTERS_BROKER:
        for box in ("link", "calls", "commands"):
            wanted += _box(names, names.exchange([tree.root]), MASTER, box)
    for name, workstation in tree.workstations.items():
        if workstation.domain in domains:
            wanted += _workstation(names, tree, name)
    for domain, mailman in tree.mailmen():
        if domain in domains:
            queue, path = names.mail(domain, mailman), tree.path(domain)
            # By its whole path, or a mailman of that name in each domain above would get a copy.
            binding = ("deliver", names.exchange(path), queue, _mail_key(path, mailman))
            wanted += [("quorum", queue), binding]
    for name, action in actions.items():
        owned = [(action.workstations[0], offers_box(name))]
        for position in movers.positions(action):
            owned.append((movers.workstation_of(action, position), mover_box(name, position)))
        for receiver, each in owned:
            if tree.broker_at(receiver) == broker:
                wanted += _box(names, names.exchange(tree.path_of(receiver)), receiver, each)
    return wanted


def _below(path: list[str]) -> str:
    return ".".join([*path, "#"])


def _domain(names: Names, path: list[str], *, bridged: bool) -> list[Declaration]:
    exchange, upward, name = names.exchange(path), names.upward(path), path[-1]
    if bridged:
        above = names.bridge(name, "up", "start")
        before, after = _bridge_start(names, name, "up"), _bridge_end(names, name, "down", exchange)
    else:
        above = names.exchange(path[:-1]) if path[:-1] else ""
        before, after = [], [("forward", above, exchange, _below(path))] if above else []
    # Behind a Shovel, what is for no one would otherwise go up and come down again for ever.
    for_no_one = ("deliver", upward, names.dead, _below(path) if above else "#")
    return [*before, ("topic", upward, above), ("topic", exchange, upward), for_no_one, *after]


def _bridge_start(names: Names, domain: str, way: Way) -> list[Declaration]:
    start, links, calls = (names.bridge(domain, way, part) for part in ("start", *LANES))
    return [
        *(("fanout", calls), ("calls", calls), ("deliver", calls, calls, "")),
        *(("topic", start, calls), ("quorum", links)),
        ("deliver", start, links, f"#.{_HERE}.*.link"),
        ("deliver", start, links, _mail_key(["#"], "*")),
    ]


def _bridge_end(names: Names, domain: str, way: Way, exchange: str) -> list[Declaration]:
    end = names.bridge(domain, way, "end")
    return [("fanout", end), ("forward", end, exchange, "")]


def _workstation(names: Names, tree: Tree, name: str) -> list[Declaration]:
    exchange, entry = names.exchange(tree.path_of(name)), names.entry(name)
    boxes: list[Box] = ["link", "calls"]
    if name in tree.masters:
        boxes += _GATEWAY_BOXES
    elif tree.workstations[name].gateway:
        boxes += [*_GATEWAY_BOXES, "commands"]
    queues = (each for box in boxes for each in _box(names, exchange, name, box))
    return [("fanout", entry), ("forward", entry, exchange, ""), *queues]


def bridge_permissions(names: Names, domain: str) -> dict[str, str]:
    """At the site's broker, for the Shovels that run on the one above."""
    lanes = "|".join(re.escape(names.bridge(domain, "up", lane)) for lane in LANES)
    end = re.escape(names.bridge(domain, "down", "end"))
    return {"configure": "^$", "write": f"^{end}$", "read": f"^({lanes})$"}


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
