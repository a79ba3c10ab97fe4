"""Checks that the domains form one tree, with each manager and backup in its place."""

from .cycles import find_cycles, show_cycle
from .definitions import Definitions, Domain
from .nodes import Node
from .scope import Scope
from .tree import Tree

# A routing key has 255 bytes, for a domain's path, a workstation's name and a queue's.
MAX_PATH = 120


def check_tree(definitions: Definitions, root: Node, scope: Scope) -> None:
    domains, nodes = definitions.domains, root.under("domains")
    roots = [name for name in domains if not nodes[name].has("parent")]
    for name in roots[1:]:
        scope.reject(nodes[name], f"'{roots[0]}' is already the root domain; give one a `parent`")
    parents = {name: [domain.parent] for name, domain in domains.items() if domain.parent}
    for cycle in find_cycles(parents):
        scope.reject(
            nodes[cycle[0]].at("parent"),
            f"domains form a cycle: {show_cycle(cycle)}; remove `parent` from the root domain",
        )
    for name, domain in domains.items():
        _check_servers(name, domain, definitions, nodes[name], scope)
    _check_paths(roots, domains, nodes, scope)
    _check_brokers(definitions, root, scope)


def _check_brokers(definitions: Definitions, root: Node, scope: Scope) -> None:
    domains, nodes = definitions.domains, root.under("domains")
    if not any(domain.broker for domain in domains.values()):
        return
    secrets: dict[str, str] = {}
    for name, domain in domains.items():
        if domain.broker and not domain.parent:
            scope.reject(
                nodes[name].at("broker"),
                "the root's broker is the master's; remove this, and set DAYBREAK_BROKER_URL",
            )
        elif domain.broker and (other := secrets.setdefault(domain.broker, name)) != name:
            scope.reject(
                nodes[name].at("broker"),
                f"'{other}' has this broker already; put this domain below it, without `broker`",
            )
    if scope.problems:  # then paths may lead nowhere
        return
    tree = Tree(domains, definitions.workstations)
    for name, action in definitions.actions.items():
        if len({tree.broker_at(each) for each in action.workstations}) > 1:
            scope.reject(
                root.under("actions")[name].at("workstations"),
                "these are on different brokers, and an action's movers share one queue; "
                "keep those of one broker",
            )


def _check_servers(
    name: str, domain: Domain, definitions: Definitions, node: Node, scope: Scope
) -> None:
    if domain.backup == domain.manager:
        scope.reject(node.at("backup"), f"'{domain.backup}' is the manager; name another one")
    for key, server in (("manager", domain.manager), ("backup", domain.backup)):
        workstation = definitions.workstations.get(server or "")
        if workstation and workstation.domain != name and workstation.domain in definitions.domains:
            scope.reject(
                node.at(key),
                f"'{server}' is in domain '{workstation.domain}'; give that workstation "
                f"`domain: {name}`, or name one of this domain",
            )


def _check_paths(
    roots: list[str], domains: dict[str, Domain], nodes: dict[str, Node], scope: Scope
) -> None:
    children: dict[str | None, list[str]] = {}
    for name, domain in domains.items():
        children.setdefault(domain.parent, []).append(name)
    left = [(name, len(name)) for name in roots]
    while left:
        name, length = left.pop()
        if length > MAX_PATH:
            scope.reject(
                nodes[name],
                f"the domains from the root to here join to {length} characters, "
                f"and {MAX_PATH} fit a routing key; shorten their names",
            )
        else:
            left += [(child, length + 1 + len(child)) for child in children.get(name, ())]
