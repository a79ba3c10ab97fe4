"""An action's movers. Each has a position: 0 is `main`, and a lower one is preferred."""

from msgspec import Struct

from .definitions import Action
from .tree import Tree

LEASE_SECONDS = 10.0  # a mover away from its owner stops when it has no ruling for this long
RESIDENT = "main"  # the one mover process that a workstation always runs


def mover_name(position: int) -> str:
    return f"agent-{position}" if position else "main"


def positions(action: Action) -> range:
    """Enough for each workstation to carry the whole load, should the others be down."""
    return range(action.concurrency * len(action.workstations))


def workstation_of(action: Action, position: int) -> str:
    return action.workstations[position % len(action.workstations)]


def is_resident(action: Action, position: int) -> bool:
    return position == 0 or action.agents == "shared"


def process_of(name: str, action: Action, position: int) -> str:
    return RESIDENT if is_resident(action, position) else f"{name}.{mover_name(position)}"


class Crew(Struct, frozen=True):
    """The movers that an agent wants on its workstation. It keeps this in `run/movers.json`."""

    processes: dict[str, list[tuple[str, int]]] = {}  # each one's actions and positions
    actions: dict[str, Action] = {}
    keys: dict[str, bytes] = {}  # of the actions' owners
    tree: Tree | None = None
