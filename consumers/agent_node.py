"""An agent as a node."""

from collections.abc import Callable, Iterable

from ..plan.agent import AgentEngine
from ..schema.events import Event
from ..schema.messages import Keys, Message
from ..schema.tree import MASTER
from ..store.writing import Store
from .desk import Desk
from .node import Node

CATCH_UP_SECONDS = 3.0
COPY = (
    "this home was copied or moved, so nothing starts here until the master is heard; "
    "if no other copy has run since, delete the file `origin` in it and start it again"
)


class AgentNode(Node[AgentEngine]):
    def __init__(
        self, site: str, store: Store, wall: float, *, name: str, boot: str, leads: bool
    ) -> None:
        engine = AgentEngine(name, store.memory(), boot)
        super().__init__(site, store, engine, wall, leads=leads)
        self.desk = Desk(engine, store, self.hearing)
        self.shadowed = False  # another agent has this workstation's name
        self.is_copy = False  # its store may be an old one, which only the master can tell
        self.has_room: Callable[[], bool] = lambda: True
        self._catching_up_until = 0.0
        engine.load(store.runs())

    def catch_up(self, seconds: float = CATCH_UP_SECONDS) -> None:
        """A step: start nothing until what waited at the master is read, or this time is up."""
        self._catching_up_until = self.monotonic + seconds

    def overseen(self) -> list[str]:
        """The workstations that operators see at this one's gateway."""
        setup, me = self.plan.setup, self.plan.me
        own = setup and setup.tree.workstations.get(me)
        if not (setup and own and own.gateway):
            return []
        return [name for name in setup.tree.workstations if me in setup.tree.overseers(name)]

    def _peers_to_hear(self) -> Iterable[str]:
        joined = [name for name in self.overseen() if name in self.plan.memory.keys]
        for name in joined:
            self.links.link(name).wanted = True  # which keeps heartbeats going
        return [MASTER, *joined]

    def _receive(self, sender: str, message: Message) -> None:
        self.engine.receive(sender, message)
        if isinstance(message, Keys) and sender == MASTER:
            for name, key in message.keys.items():
                if key is None:
                    self.links.drop(name)

    def _after_inputs(self) -> None:
        if self.links.link(MASTER).caught_up:
            self._catching_up_until, self.is_copy = 0.0, False
        is_behind = self.is_copy or self.monotonic < self._catching_up_until
        self.links.disk_full = not self.has_room()
        self.engine.paused = self.shadowed or is_behind or self.links.disk_full
        self.engine.hears_master = self.hearing.is_up(MASTER)

    def _link_changed(self, peer: str, up: bool) -> None:
        self.view_changed = True
        if peer == MASTER:
            message = "the master is heard" if up else "the master does not answer; carrying on"
            if self.is_copy and not up:
                message = COPY
            name = "link.up" if up else "link.down"
            self.local_events.append(Event(self.plan.now, name, self.plan.me, {"message": message}))
