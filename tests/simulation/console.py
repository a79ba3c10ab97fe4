"""What an operator can do to a simulated site, and see of it."""

from functools import partial
from itertools import count

import msgspec

from daybreak.plan.why import Explainer
from daybreak.schema import requests as r
from daybreak.schema.differences import compare
from daybreak.schema.envelopes import Call, Install, Knock
from daybreak.schema.packing import expand, pack
from daybreak.schema.reading import read_definitions
from daybreak.schema.views import Applied
from daybreak.store.reading import in_plan
from daybreak.store.tables import runs

from .hosts import AgentHost

_PATIENCE_SECONDS = 8


class StoredFacts:
    """The master's store as a service reads it."""

    def __init__(self, node, now):
        self._store, self._hearing, self._memory = node.store, node.hearing, node.store.memory()
        self.now, self.clock = now, node.plan.clock
        self.setup, self.state = self._memory.setup[""], self._memory.state[""]
        self.members = node.store.members

    def running(self):
        return self._store.runs(runs.c.state == "running", in_plan(self.state.day))

    def is_set(self, condition):
        prefix = condition.removesuffix("any")
        return any(key.startswith(prefix) for key in self._memory.conditions)

    def standing(self, workstation):
        standing = self._memory.standings.get(workstation)
        return standing.state if standing else "new"

    def disk_is_full(self, workstation):
        return self._hearing.peers[workstation].disk_full

    def silent_since(self, workstation):
        return None if self._hearing.is_up(workstation) else ""


class Console:
    def __init__(self, world):
        self.world = world
        self._numbers = count()

    def send(self, request, at=None):
        """Without waiting for the answer. Returns the key that it will have in `replies`."""
        key = f"call{next(self._numbers)}"
        (at or self.world.master).ask(Call(key, "main", "ann", request, key))
        return key

    def ask(self, request, at=None):
        """The answer as JSON, which has `error` if it was refused; None if there is none."""
        world, key = self.world, self.send(request, at)
        world.later(_PATIENCE_SECONDS - 1, world.tick)
        world.run(_PATIENCE_SECONDS, until=lambda: key in world.replies)
        reply = world.replies.get(key)
        return reply and msgspec.json.decode(expand(reply.json))

    def apply(self, files, *, today=False, run_missed=False):
        new, version = read_definitions(files), self.world.master.node.plan.setup.version
        differences = compare(self._read("definitions", version), new)
        outcome = Applied(version, False, differences, "")
        flags = {"today": today, "run_missed": run_missed}
        return self.ask(Install(definitions=pack(new), base=version, outcome=outcome, **flags))

    def install(self, name):
        """Enroll a workstation, and start it on a machine that has nothing yet."""
        world = self.world
        ticket = self.ask(r.Enroll(name=name))
        if not (ticket and "token" in ticket and world.master.node):
            return False
        if old := world.hosts.get(name):
            old.reboot()
            old.disk.discard()
        key, master = f"{name} {next(self._numbers)}".encode(), world.master
        world.hosts[name] = host = AgentHost(world, name, key)
        master.push(partial(master.node.membership.knock, name, Knock(ticket["token"], key, "")))
        master.if_uncommitted.append(host.fail_to_join)
        host.start()
        return True

    def runs(self):
        """All that the master has stored, by id."""
        return {run.order.id: run for run in self._read("runs")}

    def why(self, run_id):
        node = self.world.master.node
        with node.store.connection.begin():
            facts = StoredFacts(node, self.world.master.wall)
            return Explainer(facts).explain(node.store.run(run_id))

    def _read(self, query, *arguments):
        store = self.world.master.node.store
        with store.connection.begin():
            return getattr(store, query)(*arguments)
