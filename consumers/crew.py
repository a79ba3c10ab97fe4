"""Which mover processes this workstation runs. Its agent says so, and its supervisor obeys."""

from contextlib import suppress

import msgspec

from ..broker.post import Post
from ..host.bell import ring
from ..host.home import Home, write_private
from ..host.status import read_crew
from ..plan.plan import Plan
from ..schema import movers
from ..schema.envelopes import Launch
from ..schema.movers import Crew

_IDLE_SECONDS = 4.0  # a launched mover ends this long after its last request
_REMOTE_SECONDS = 12.0  # it outlasts a claim, so that a short cut does not end a copy


class CrewList:
    def __init__(self, home: Home, post: Post, plan: Plan, now: float) -> None:
        self._home, self._post, self._plan = home, post, plan
        self._crew = read_crew(home)
        # Those that an earlier agent launched may be in the middle of a copy.
        working = (each for process in self._crew.processes.values() for each in process)
        self._leases = dict.fromkeys(working, now + _REMOTE_SECONDS)
        self._basis: object = None

    def lease(self, launch: Launch, now: float, *, remote: bool = False) -> None:
        for position in launch.positions:
            ends = now + (_REMOTE_SECONDS if remote else _IDLE_SECONDS)
            self._leases[launch.action, position] = ends

    def update(self, now: float) -> None:
        memory, setup, me = self._plan.memory, self._plan.setup, self._plan.me
        if self._leases:
            self._leases = {key: ends for key, ends in self._leases.items() if ends > now}
        basis = (memory.setup.changes, memory.keys.changes, *self._leases)
        if basis == self._basis or not setup:
            return
        actions = {name: it for name, it in setup.actions.items() if me in it.workstations}
        processes: dict[str, list[tuple[str, int]]] = {}
        for name, action in actions.items():
            for position in movers.positions(action):
                wanted = movers.is_resident(action, position) or (name, position) in self._leases
                if wanted and movers.workstation_of(action, position) == me:
                    process = movers.process_of(name, action, position)
                    processes.setdefault(process, []).append((name, position))
        owners = {action.workstations[0] for action in actions.values()}
        keys = {name: memory.keys[name] for name in owners if name in memory.keys}
        crew = Crew(processes, actions, keys, setup.tree) if actions else Crew()
        with suppress(OSError):  # a full disk; the next turn tries again
            if crew != self._crew:
                write_private(self._home.crew, msgspec.json.encode(crew), durable=False)
                ring(self._home.supervisor_bell)
            self._crew, self._basis = crew, basis
