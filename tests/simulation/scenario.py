"""One seed: a random site lives through random trouble and commands, is healed, and is audited."""

from datetime import UTC, datetime
from functools import partial
from unittest.mock import patch

from daybreak.plan.shelf import Room, ShelvingGraph
from daybreak.schema import requests as r
from daybreak.schema.tree import MASTER

from .audit import Audit
from .checker import Checker
from .console import Console
from .hosts import MAIN
from .random_site import CONDITIONS, FILE, TIMES, RandomSite
from .world import World

HOUR, DAY = 3600, 86_400
# Two days before each change of the clocks in Berlin or New York, and a plain week.
_FIRST_DAYS = ["2027-03-12", "2027-03-26", "2027-06-08", "2027-10-29", "2027-11-05"]
_ROOMS = [Room(0, 0, 0), Room(), Room(0, 0, 30), Room(0, 10, 0)]
_STATES = {
    "hold": ("waiting", "running"),
    "release": ("held",),
    "confirm": ("waiting",),
    "kill": ("running",),
    "cancel": ("waiting", "held", "failed"),
    "priority": ("waiting",),
    "rerun": ("ok", "failed", "skipped"),
    "set-ok": ("waiting", "failed", "skipped"),
}


def simulate(seed, *, trace=False):
    """Returns the world that has passed. A failure names its seed."""
    day = datetime.fromisoformat(_FIRST_DAYS[seed % len(_FIRST_DAYS)])
    with (
        World(day.replace(hour=12, tzinfo=UTC).timestamp(), seed) as world,
        patch("daybreak.consumers.staging.PIECE_RUNS", (2, 5, 1000)[seed % 3]),
        patch.object(ShelvingGraph, "room", _ROOMS[seed % 4]),
    ):
        if trace:
            world.trace = lambda text: print(
                f"{datetime.fromtimestamp(world.now, UTC):%m-%d %H:%M:%S.%f}"[:-3], text
            )
        try:
            Scenario(world, holds=seed % 7 == 3).play()
        except Exception as error:
            error.add_note(f"seed {seed} failed; to see its story: ./run simulate --seed {seed}")
            raise
    return world


class Scenario:
    def __init__(self, world, *, holds):
        self._world, self._random, self._master = world, world.random, world.master
        self._console = Console(world)
        self._site = RandomSite(world.random)
        if holds:
            self._site.add_holds()
        self._checker = world.checker = Checker(world, self._site)
        self._daily = None  # the jobs that every edition has ordered each day
        self._ordered = []
        self._backups = {}

    def play(self):
        world, random = self._world, self._random
        world.settle()
        self._install_definitions(today=True)
        first_day = self._master.node.plan.state.day
        for name in list(self._site.workstations)[1:]:
            if random.random() < 0.9:
                self._console.install(name)
        network = world.network
        network.loss = random.choice([0, 0.02, 0.2])
        network.repetition, network.slowness = (
            random.choice([0, 0.1]),
            random.choice([0, 0.05, 0.3]),
        )
        # Each seed leaves some kinds of trouble out, so that the others come often and together.
        kinds = [self._crash, self._crash_at_commit, self._reboot, self._partition, self._partition]
        kinds += [self._apply, self._apply, self._reinstall, self._bury, self._drain, self._new_day]
        kinds += [self._steer] * 3 + [self._order, self._condition, self._file, self._wipe_broker]
        kinds += [self._restore_agent, self._restore_master]
        kinds = random.sample(kinds, random.randint(4, 12))
        for _ in range(random.randint(6, 18)):
            self._back_up()
            self._wait()
            random.choice(kinds)()
        self._heal()
        Audit(self._console, self._checker).check(first_day, self._daily, self._ordered)

    def _wait(self):
        """Often until just around an instant at which things happen."""
        world, random = self._world, self._random
        if random.random() < 0.7 or not self._master.node:
            world.run(random.choice([0, 0.001, 0.003, 1, 10, 700, 2 * HOUR, 9 * HOUR, DAY]))
        elif random.random() < 0.5:
            count = len(world.processes)
            world.run(9 * HOUR, until=lambda: len(world.processes) > count)
        else:
            zone = self._master.node.plan.clock.zone
            hour, minute = random.choice([*TIMES, self._site.site["new_day"]]).split(":")
            local = datetime.fromtimestamp(world.now, zone)
            instant = local.replace(hour=int(hour), minute=int(minute), second=0, microsecond=0)
            world.run((instant.timestamp() - world.now) % DAY + random.uniform(-0.002, 0.004))

    def _outage(self):
        return self._random.choice([0.01, 1, 1, 20, 20, HOUR, HOUR, 20 * HOUR, 3.2 * DAY])

    def _say(self, text):
        self._world.trace(f"--- {text}")

    def _ask(self, request, at=None):
        if (at or self._master).node:
            self._say(f"{request}{f' at {at.name}' if at else ''}")
            return self._console.ask(request, at)
        return None

    def _any_host(self):
        return self._random.choice(list(self._world.hosts.values()))

    def _other_agent(self):
        others = [host for host in self._world.agents if host.name != MAIN]
        return self._random.choice(others) if others else None

    # Trouble.

    def _restart_later(self, host):
        seconds = self._outage()
        self._say(f"{host.name} is down for {seconds} s")
        self._world.later(seconds, partial(self._restart, host))

    def _restart(self, host):
        if self._world.hosts[host.name] is host and host.key and not host.node:
            self._say(f"{host.name} starts")
            host.start()

    def _crash(self):
        host = self._any_host()
        host.crash()
        self._restart_later(host)

    def _crash_at_commit(self):
        host, when = self._any_host(), self._random.choice(["before", "after"])
        if host.node:
            host.doom = (self._random.randrange(12), when, partial(self._restart_later, host))

    def _reboot(self):
        host = self._random.choice(self._world.agents)
        self._say(f"{host.name} reboots")
        host.reboot()
        self._restart_later(host)

    def _partition(self):
        names = list(self._world.hosts)
        island = self._world.cut(*self._random.sample(names, self._random.randint(1, 2)))
        seconds = self._outage()
        self._say(f"{sorted(island)} cut off for {seconds} s")
        self._world.later(seconds, partial(self._world.heal, island))

    def _wipe_broker(self):
        self._say("the broker loses its data")
        self._world.network.wipe()
        self._world.heal(set(self._world.hosts))

    def _destroy(self, host):
        if self._random.random() < 0.6:  # it takes with it what only it knew
            island = self._world.cut(host.name)
            self._say(f"{host.name} is cut off")
            for _ in range(self._random.randint(1, 3)):
                self._random.choice([self._steer, self._apply, self._order, self._wait])()
            self._wait()
            self._world.uncut(island)
        self._say(f"{host.name} is destroyed")
        host.reboot()
        host.key = b""
        self._checker.store_lost(host.name)
        self._backups.pop(host.name, None)
        self._backups.pop(MASTER, None)  # it holds a key that is about to be replaced
        self._world.run(self._random.choice([12, 12, HOUR]))

    def _reinstall(self):
        if host := self._other_agent():
            self._destroy(host)
            self._join(host.name)

    def _bury(self):
        if host := self._other_agent():
            self._destroy(host)
            self._ask(r.SetWorkstation(name=host.name, verb="dead"))

    def _join(self, name):
        if self._master.node and name in self._master.node.plan.setup.tree.workstations:
            self._say(f"{name} is installed")
            self._backups.pop(MASTER, None)
            self._console.install(name)

    def _back_up(self):
        for host in self._world.hosts.values():
            is_due = host.name not in self._backups or self._random.random() < 0.1
            if is_due and self._world.is_settled and all(map(self._is_trusted, self._world.agents)):
                self._backups[host.name] = host.disk.copy()

    def _is_trusted(self, host):
        return self._master.node and self._master.trusts(host.name, host.key)

    def _restore_agent(self):
        self._restore(self._random.choice(self._world.agents))

    def _restore_master(self):
        self._restore(self._master)

    def _restore(self, host):
        """Nothing marks the store as old. Only its peers can tell it, so they are in reach."""
        world = self._world
        if host.name not in self._backups or not all(each.key for each in world.agents):
            return
        self._reunite()
        if host is not self._master and not self._is_trusted(host):
            return  # it has left the site, and has no peers
        stop = host.crash if host is self._master else host.reboot
        stop()
        self._say(f"{host.name} has lost its store")
        world.run(self._random.choice([0, 10, HOUR, 20 * HOUR]))
        world.network.calm_until = world.now + 20
        self._say(f"{host.name} gets an old copy of its store")
        stop()  # the end of an earlier outage may have started it
        host.disk.put_back(self._backups[host.name])
        self._checker.store_lost(host.name)
        if host is self._master:
            self._ordered.clear()
        host.start()
        world.run(3)

    # Operators.

    def _install_definitions(self, *, today):
        site = self._site
        site.edition += 1
        self._checker.applying()
        daily = {
            name
            for name in site.earlier
            if site.streams[name.split("/")[0]]["schedule"] == "daily"
            and not {"schedule", "every", "cron"} & site.job(name).keys()
        }
        self._daily = daily if self._daily is None else self._daily & daily
        run_missed = self._random.random() < 0.7
        self._say(f"apply today={today} run_missed={run_missed} {site.files()['site.yaml']}")
        self._console.apply(site.files(), today=today, run_missed=run_missed)

    def _apply(self):
        if self._master.node:
            self._site.edit()
            self._install_definitions(today=self._random.random() < 0.6)
            for name in self._site.workstations:
                if name not in self._world.hosts and self._random.random() < 0.7:
                    self._join(name)

    def _steer(self):
        random = self._random
        managers = [host for host in self._world.agents if host.node and host.node.overseen()]
        at = random.choice(managers) if managers and random.random() < 0.4 else self._master
        if not at.node:
            return
        runs = self._console.runs() if at is self._master else at.node.plan.runs
        if at is not self._master:
            runs = {
                k: run for k, run in runs.items() if run.order.workstation in at.node.overseen()
            }
        verb = random.choice([*_STATES, "release", "rerun"])
        if fit := [run_id for run_id, run in runs.items() if run.status.state in _STATES[verb]]:
            chosen = random.sample(fit, min(len(fit), random.choice([1, 2, 8])))
            self._checker.steering(verb, chosen)
            priority = random.randint(0, 100) if verb == "priority" else None
            self._ask(r.Steer(verb=verb, runs=chosen, priority=priority), at)

    def _order(self):
        random = self._random
        target = random.choice([*self._site.streams, *self._site.earlier])
        flags = {"now": random.random() < 0.3, "hold": random.random() < 0.1}
        answer = self._ask(r.OrderStream(target=target, again=True, **flags))
        self._ordered += (answer or {}).get("runs", [])

    def _condition(self):
        random = self._random
        day, present = random.choice([None, "none"]), random.random() < 0.7
        self._ask(r.SetCondition(name=random.choice(CONDITIONS), present=present, day=day))

    def _file(self):
        for host in self._world.agents:
            host.machine.create(FILE)

    def _drain(self):
        name = self._random.choice(self._world.agents).name
        self._ask(r.SetWorkstation(name=name, verb=self._random.choice(["drain", "resume"])))

    def _new_day(self):
        self._ask(r.StartNewDay())

    # The end.

    def _reunite(self):
        world = self._world
        self._say("all is in reach")
        for island in list(world.network.islands):
            world.heal(island)
        for host in list(world.hosts.values()):
            host.doom = None
            self._restart(host)
        world.settle()

    def _heal(self):
        world, network = self._world, self._world.network
        network.loss = network.repetition = network.slowness = 0
        self._reunite()
        world.run(12)
        for name in self._master.node.plan.setup.tree.workstations:
            host = world.hosts.get(name)
            if not (host and self._is_trusted(host)):
                self._join(name)
        world.run(self._random.choice([60, 5 * HOUR, DAY, DAY]))
        # Audit at a moment in which nothing is on its way.
        while True:
            count = len(world.events), len(world.processes)
            world.settle()
            world.run(40)
            if count == (len(world.events), len(world.processes)):
                break
