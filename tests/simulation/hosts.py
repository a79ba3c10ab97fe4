"""Drives a node as its process does: take what has arrived, commit a turn, then act."""

from functools import partial
from math import inf

from daybreak.consumers.agent_node import AgentNode
from daybreak.consumers.master_node import MasterNode
from daybreak.schema.envelopes import Parts, Ticket
from daybreak.schema.tree import MASTER

from .disks import Disk, PowerCutError
from .machines import Machine

SITE = "simulated"
MAIN = "main"
_TURN_SECONDS = 0.0002


class Host:
    def __init__(self, world, name, key):
        self.world, self.name, self.key = world, name, key
        self.disk = Disk()
        self.node = None  # while its process is down
        self.skew = 0.0  # of its wall clock
        self.wake = inf
        self.doom = None  # (turns to go, "before" or "after" the commit, what happens then)
        self.if_uncommitted = []  # what follows if it crashes before its next commit
        self._inbox = []

    @property
    def wall(self):
        return self.world.now + self.skew

    @property
    def monotonic(self):
        return self.world.now - self.world.began + 100

    def start(self):
        if self.node is None:
            store = self.disk.open()
            with store.connection.begin():
                self.node = self._open(store)
            self.push(self.node.tick)
            self._started()
            self.world.network.flush()

    def crash(self):
        self.node, self.wake, self.doom, self._inbox = None, inf, None, []
        while self.if_uncommitted:
            self.if_uncommitted.pop()()

    def push(self, step):
        self._inbox.append(step)
        self.wake = min(self.wake, self.world.now + _TURN_SECONDS)

    def deliver(self, envelope, key):
        self.push(partial(self._open_envelope, envelope, key))

    def ask(self, call):
        self.push(partial(self.node.desk.take, call))

    def reconnect(self):
        self.push(self.node.links.reconnected)

    def trusts(self, name, key):
        return name == MASTER or self.node.plan.memory.keys.get(name) == key

    def addresses(self, name):
        setup = self.node.plan.setup
        return name == MASTER or bool(setup and name in setup.tree.workstations)

    def turn(self):
        node, world, (turns, when, then) = self.node, self.world, self.doom or (inf, None, None)
        steps, self._inbox = self._inbox, []
        node.store.doomed = turns <= 0 and when == "before"
        try:
            effects = node.turn(steps, self.wall, self.monotonic)
        except PowerCutError:
            self.crash()
            then()
            return
        self.if_uncommitted.clear()
        world.committed(self, effects)
        if self.doom and (effects.changed or effects.ordered or effects.events):
            self.doom = (turns - 1, when, then)
            if turns <= 0 and when == "after":
                self.crash()
                then()
                return
        self._committed(effects)
        for envelope, _ in node.links.outgoing(self.monotonic):
            if self.addresses(envelope.receiver):
                world.network.send(envelope, self.key)
        for call, reply in node.desk.answers():
            world.replies[call.key] = reply
        delay = min(self._next_turn() - self.wall, node.links.next_publish - self.monotonic)
        self.wake = world.now + _TURN_SECONDS + (0.0 if self._inbox else max(0.0, delay))

    def _open_envelope(self, envelope, key):
        if self.trusts(envelope.sender, key):
            self.node.take(envelope)

    def _next_turn(self):
        return self.node.next_turn


class MasterHost(Host):
    def __init__(self, world):
        super().__init__(world, MASTER, b"master")

    def _open(self, store):
        def office(name, password, token):
            blanks = {"timezone": "UTC", "broker_url": "", "broker_ca": None, "master_key": b""}
            return Ticket(site=SITE, workstation=name, token=token, **blanks)

        home = {"workstation": MAIN, "key": MAIN.encode(), "timezone": "UTC"}
        return MasterNode(SITE, store, self.wall, ticket_office=office, **home)

    def _started(self):
        self._suspended = None  # during New Day: what waits at the broker
        self._rung = None

    def deliver(self, envelope, key):
        if self._suspended is not None and isinstance(envelope.body, Parts):
            self._suspended.append(partial(self.deliver, envelope, key))
        else:
            super().deliver(envelope, key)

    def ask(self, call):
        if self._suspended is not None:
            self._suspended.append(partial(self.ask, call))
        else:
            super().ask(call)

    def turn(self):
        newday = self.node.newday
        if self.wall >= self._alarm():
            self._rung = newday.next_at, self.skew
            self._inbox.append(newday.look_at_clock)
        super().turn()

    def _alarm(self):
        instant = self.node.newday.next_at
        return inf if instant is None or self._rung == (instant, self.skew) else instant

    def _next_turn(self):
        return min(self.node.next_turn, self._alarm())

    def _committed(self, effects):
        node = self.node
        if node.newday.cycle and self._suspended is None:
            self._suspended, node.links.listening = [], False
            self.push(node.newday.suspended)
        elif not node.newday.cycle and self._suspended is not None:
            waiting, self._suspended, node.links.listening = self._suspended, None, True
            for deliver in waiting:
                deliver()


class AgentHost(Host):
    def __init__(self, world, name, key):
        super().__init__(world, name, key)
        self.machine = Machine(world, self)

    def _open(self, store):
        boot = str(self.machine.boots)
        return AgentNode(SITE, store, self.wall, name=self.name, boot=boot, leads=self.name != MAIN)

    def _started(self):
        self.push(self.node.catch_up)
        for run in self.node.engine.resume():
            sure = run.custody.boot == str(self.machine.boots) and not run.status.stopping
            self.machine.start(run.order, run.status.attempts, may_spawn=sure)
            if run.status.stopping:
                self.machine.stop(run.order.id, run.status.attempts)

    def crash(self):
        super().crash()
        self.machine.agent_gone()

    def reboot(self):
        self.crash()
        self.machine.reboot()

    def fail_to_join(self):
        """`daybreak join` starts no agent unless the master has taken its knock."""
        self.crash()
        self.key = b""

    def reconnect(self):
        super().reconnect()
        self.push(self.node.catch_up)

    def _committed(self, effects):
        for run in effects.starts:
            self.machine.start(run.order, run.status.attempts)
        for run in effects.stops:
            self.machine.stop(run.order.id, run.status.attempts)
        for run_id, run in effects.watches.items():
            self.machine.watch(run_id, run)
