"""What a node shows of the site to `status`, and asks of its home's supervisor."""

from typing import Any

from ..broker.topology import Names, mail_duties
from ..schema.messages import Setup
from ..schema.tree import MASTER
from ..schema.views import DomainView, Duties, SiteView, WorkstationView, timestamp
from .agent_node import AgentNode
from .node import Node


def site_view(node: Node[Any], names: Names, workstation: str) -> SiteView:
    plan, setup = node.plan, node.plan.setup
    if setup is None or workstation not in setup.tree.workstations:
        return SiteView()
    tree = setup.tree
    if isinstance(node, AgentNode):
        stations = [_own_view(node), *(_peer_view(node, name) for name in node.overseen())]
    else:
        stations = [_peer_view(node, name) for name in tree.workstations]
    shown = {domain for each in stations for domain in tree.path(each.domain)}
    peers = node.hearing.peers
    return SiteView(
        day=plan.state.day or plan.clock.day_at(plan.now),
        version=setup.version,
        timezone=setup.site.timezone,
        clock_in_doubt=plan.state.doubt_since is not None,
        domains=[
            DomainView(name, domain.parent, domain.manager, domain.backup)
            for name, domain in tree.domains.items()
            if name in shown
        ],
        workstations=stations,
        processes=[each for peer in peers.values() if peer.up for each in peer.processes],
        duties=duties(setup, names, workstation),
    )


def duties(setup: Setup, names: Names, workstation: str) -> Duties:
    gateway = setup.tree.has_gateway(workstation)
    mailmen = mail_duties(names, setup.tree, workstation)
    return Duties(gateway, setup.site.services if gateway else 0, mailmen)


def _own_view(node: AgentNode) -> WorkstationView:
    plan = node.plan
    assert plan.setup
    view = _link_view(node, plan.me, MASTER)
    view.plan_day, view.version = plan.state.through, plan.setup.version
    view.state = "drained" if plan.state.drained else "active"
    view.disk_full = node.links.disk_full
    return view


def _peer_view(node: Node[Any], name: str) -> WorkstationView:
    view, memory = _link_view(node, name, name), node.plan.memory
    if standing := memory.standings.get(name):
        view.plan_day, view.version, view.state = standing.through, standing.version, standing.state
        if standing.syncing:
            view.link = "down"
    elif node.plan.me == MASTER or name not in memory.keys:
        view.state = "new"
    return view


def _link_view(node: Node[Any], name: str, peer_name: str) -> WorkstationView:
    plan, peer = node.plan, node.hearing.peers.get(peer_name)
    assert plan.setup
    domain = plan.setup.tree.workstations[name].domain
    view = WorkstationView(name, domain, "up" if peer and peer.up else "down", None)
    if peer:
        view.backlog = node.links.link(peer_name).backlog
        if peer.up:
            view.clock_skew, view.disk_full = peer.clock_skew, peer.disk_full
            view.round_trip_ms = peer.round_trip and round(peer.round_trip * 1000, 1)
        elif peer.heard_at:
            view.last_heard = timestamp(peer.heard_at, plan.clock.zone)
    return view
