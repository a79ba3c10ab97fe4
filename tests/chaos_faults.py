"""What a chaos run does to its site. Each fault lasts for a block, and is mended after it."""

import signal
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil
from chaos_plan import WORKSTATIONS
from chaos_site import MASTERS, ON_SMALL_DISK
from sites import eventually

from daybreak.host.roster import find_processes
from daybreak.host.status import read_site_view

ACTIVE = "the active master"
_BROKER_BOOT_SECONDS = 15


class Fault(NamedTuple):
    kind: str
    target: str
    seconds: float
    draw: int  # picks the process, or the node


class Faults:
    def __init__(self, site):
        self._site = site
        self._busy = defaultdict(threading.Lock)  # one fault at a time for each part
        machines, has_disk = list(WORKSTATIONS), site.machines[ON_SMALL_DISK].disk is not None
        # Each kind's weight and targets.
        self._kinds = {
            "kill_master": (3, [ACTIVE]),
            "freeze_master": (2, [ACTIVE]),
            "cut_from_store": (2, [ACTIVE, *MASTERS]),
            "kill_agent": (3, machines),
            "kill_process": (3, machines),
            "freeze_process": (2, machines),
            "kill_machine": (2, [ACTIVE, *machines]),
            "freeze_machine": (2, [ACTIVE, *machines]),
            "cut_from_brokers": (4, [ACTIVE, *machines]),
            "kill_broker": (2, ["cluster"]),
            "freeze_broker": (2, ["cluster"]),
            "kill_postgres": (1, ["postgres"]),
            "freeze_postgres": (1, ["postgres"]),
        } | ({"fill_disk": (1, [ON_SMALL_DISK])} if has_disk else {})

    def schedule(self, random, count, gap):
        """Faults `gap` seconds apart. They overlap, but a part is spared while it has one."""
        faults, free_at, unused = [], defaultdict(float), set(self._kinds)
        while len(faults) < count:
            # Each kind once at first, so that a short run is varied too.
            kinds = sorted(unused) if unused and random.random() < 0.9 else list(self._kinds)
            [kind] = random.choices(kinds, [self._kinds[it][0] for it in kinds])
            target, now = random.choice(self._kinds[kind][1]), len(faults) * gap
            if now >= free_at[target] or all(now < free_at[it] for it in (ACTIVE, *WORKSTATIONS)):
                seconds = round(random.uniform(0.2, 3.0) * gap, 1)
                faults.append(Fault(kind, target, seconds, random.randrange(1000)))
                free_at[target] = now + seconds + _BROKER_BOOT_SECONDS * (kind == "kill_broker")
                unused.discard(kind)
        return faults

    @contextmanager
    def inflict(self, fault):
        """Yields the name of what it has hit."""
        name = self._active() if fault.target == ACTIVE else fault.target
        part = self._site.machines.get(name) or getattr(self._site, name)
        with self._busy[name], contextmanager(getattr(self, f"_{fault.kind}"))(part, fault) as hit:
            yield f"{name} {hit or ''}".strip()

    def _active(self):
        views = {name: read_site_view(self._site.machines[name].home) for name in MASTERS}
        claims = [name for name, view in views.items() if view and view.active] or MASTERS
        return max(claims, key=lambda it: self._site.machines[it].home.site_view.stat().st_mtime)

    def _kill_master(self, machine, fault):
        yield _kill(_processes(machine, "master"))

    def _freeze_master(self, machine, fault):
        # With its supervisor, which would replace it: this one is to wake up deposed.
        yield from _freeze(_processes(machine, "supervisor") | _processes(machine, "master"))

    def _kill_agent(self, machine, fault):
        yield _kill(_processes(machine, "agent"))

    def _kill_process(self, machine, fault):
        yield _kill(_one_process(machine, fault))

    def _freeze_process(self, machine, fault):
        yield from _freeze(_one_process(machine, fault))

    def _kill_machine(self, machine, fault):
        """All but its jobs."""
        _send(processes := _processes(machine), signal.SIGSTOP)
        _kill(processes)
        yield
        eventually(lambda: machine.cli("up", "--detach", code=None).returncode == 0, 300)

    def _freeze_machine(self, machine, fault):
        for _ in _freeze(_processes(machine)):
            yield

    def _cut_from_store(self, machine, fault):
        yield from _cut([machine.to_store], fault)

    def _cut_from_brokers(self, machine, fault):
        yield from _cut(machine.to_brokers, fault)

    def _kill_broker(self, cluster, fault):
        node = cluster[fault.draw % len(cluster.nodes)]
        node.kill()
        yield node.name
        node.start()

    def _freeze_broker(self, cluster, fault):
        node = cluster[fault.draw % len(cluster.nodes)]
        node.freeze()
        yield node.name
        node.thaw()

    def _kill_postgres(self, postgres, fault):
        postgres.kill()
        yield
        postgres.start()

    def _freeze_postgres(self, postgres, fault):
        postgres.signal(signal.SIGSTOP)
        yield
        postgres.signal(signal.SIGCONT)

    def _fill_disk(self, machine, fault):
        with machine.disk.full():
            yield


def _processes(machine, role=None):
    """It waits for one that is just being restarted, so that no fault misses."""

    def found():
        return {it: has for it, has in find_processes(machine.home).items() if role in (None, has)}

    return eventually(found)


def _one_process(machine, fault):
    def found():
        roles = (it for it in _processes(machine).items() if it[1] != "supervisor")
        return sorted(roles, key=lambda it: it[1])

    candidates = eventually(found)
    return dict([candidates[fault.draw % len(candidates)]])


def _send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _kill(processes):
    _send(processes, signal.SIGKILL)
    return " ".join(processes.values())


def _freeze(processes):
    _send(processes, signal.SIGSTOP)
    yield " ".join(processes.values())
    _send(processes, signal.SIGCONT)


def _cut(cables, fault):
    how = "reset" if fault.draw % 2 else "black_hole"
    for cable in cables:
        getattr(cable, how)()
    yield how.replace("_", " ")
    for cable in cables:
        cable.mend()
