"""The virtual clock, and the hosts that live by it."""

import heapq
from itertools import count
from math import inf
from operator import attrgetter
from random import Random

from daybreak.schema.tree import MASTER

from .hosts import MAIN, AgentHost, MasterHost
from .machines import behaviour
from .network import Network

_TICK_SECONDS = 2.0  # a heartbeat in each
_LONGEST_WITHOUT_TICK = 8 * 3600
_MOST_RESTLESS_TICKS = 400
_MOST_TURNS_IN_A_SECOND = 3000


class World:
    """Nodes tick only while a link has something to settle, so idle hours cost nothing."""

    def __init__(self, now, seed=0):
        self.now = self.began = now
        self.random = Random(seed)
        self.network = Network(self)
        self.behaviour = behaviour
        self.checker = None
        self.trace = lambda text: None
        self.processes, self.events, self.replies = [], [], {}  # events as the master stored them
        self.master = MasterHost(self)
        self.hosts = {MASTER: self.master, MAIN: AgentHost(self, MAIN, MAIN.encode())}
        self._agenda, self._numbers = [], count()
        self._ticked, self._restless_ticks = now, 0
        self._second, self._turns = 0, 0
        for host in self.hosts.values():
            host.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts.values():
            host.disk.discard()

    @property
    def agents(self):
        return [host for host in self.hosts.values() if host is not self.master]

    @property
    def is_settled(self):
        return not self._unsettled()

    def later(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._numbers), action))

    def run(self, seconds, until=lambda: False):
        end = self.now + seconds
        while not until():
            host = min(self.hosts.values(), key=attrgetter("wake"))
            due = self._agenda[0][0] if self._agenda else inf
            soonest, tick_at = min(host.wake, due, end), self._ticked + _TICK_SECONDS
            if soonest > max(tick_at, self.now + 0.05) and self._needs_tick():
                self.now = max(self.now, tick_at)
                self.tick()
                continue
            self.now = max(self.now, soonest)
            if soonest == due:
                heapq.heappop(self._agenda)[2]()
            elif soonest == host.wake:
                self._count_turn(host)
                host.turn()
            else:
                return

    def settle(self):
        """Until every link that can deliver has done so."""
        self.run(0.1)
        while self._unsettled():
            self.run(_TICK_SECONDS)

    def tick(self):
        self._ticked = self.now
        for host in self.hosts.values():
            if host.node:
                host.push(host.node.tick)

    def cut(self, *names):
        self.network.islands.append(island := set(names))
        return island

    def uncut(self, island):
        if island in self.network.islands:  # it, or an equal one, may have healed already
            self.network.islands.remove(island)

    def heal(self, island):
        self.uncut(island)
        for name in sorted(island):
            if name in self.hosts and self.hosts[name].node:
                self.hosts[name].reconnect()
        self.network.flush()

    def committed(self, host, effects):
        if host is self.master:
            self.events += effects.events
        for event in effects.events:
            if host is not self.master or event.time == host.wall:  # not an agent's, passed on
                self.trace(f"{host.name}: {event.event} {event.details}")
        if self.checker:
            self.checker.committed(host, effects)

    def spawned(self, process):
        self.processes.append(process)
        if self.checker:
            self.checker.spawned(process)

    def _count_turn(self, host):
        self._turns = self._turns + 1 if int(self.now) == self._second else 0
        self._second = int(self.now)
        assert self._turns < _MOST_TURNS_IN_A_SECOND, f"{host.name} spins"

    def _needs_tick(self):
        trouble = self._unsettled()
        self._restless_ticks = self._restless_ticks + 1 if trouble else 0
        assert self._restless_ticks < _MOST_RESTLESS_TICKS, f"never settles: {trouble}"
        return trouble or self.now > self._ticked + _LONGEST_WITHOUT_TICK

    def _unsettled(self):
        up = [host for host in self.hosts.values() if host.node]
        for host in up:
            if host is not self.master and host.node.engine.paused:
                return f"{host.name} is paused"
            for other in self.hosts.values():
                if other is not host and (trouble := self._link_trouble(host, other)):
                    return f"the link from {host.name} to {other.name} {trouble}"
        return None

    def _link_trouble(self, host, other):
        node, with_master = host.node, MASTER in (host.name, other.name)
        if not (other.node and self._can_talk(host, other)):
            known = with_master and (other is self.master or other.name in node.plan.memory.keys)
            return known and not node.hearing.is_down(other.name) and "is not seen to be down"
        if with_master and not node.hearing.is_up(other.name):
            return "is not seen to be up"
        link = node.links._links.get(other.name)
        if link is None or not (with_master or (link.wanted and not link.open) or link.backlog):
            return None
        back = other.node.links._links.get(host.name)
        if not (link.open and back and link.state.incarnation == other.node.links.incarnation):
            return "is not open"
        return back.state.applied != link.sent and "has not delivered"

    def _can_talk(self, one, other):
        pairs = ((one, other), (other, one))
        known = all(a.trusts(b.name, b.key) and a.addresses(b.name) for a, b in pairs)
        return known and self.network.joins(one.name, other.name)
