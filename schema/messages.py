"""What nodes tell each other over links. A batch of these takes effect whole."""

from msgspec import Struct

from .definitions import Action, Notify, Site
from .events import Event
from .requests import Verb
from .runs import Order, Status
from .tree import Tree


class Copy(Struct, array_like=True, gc=False):
    order: Order
    status: Status


class Base(Struct, tag=True, omit_defaults=True):
    pass


# From the master.


class Setup(Base):
    """The part of the definitions that takes effect at once."""

    version: int
    site: Site  # its timezone is always set
    tree: Tree
    capacities: dict[str, int]  # by claim
    actions: dict[str, Action] = {}  # their `workstations` are always set
    notify: dict[str, Notify] = {}


class Keys(Base):
    keys: dict[str, bytes | None]  # public, by workstation; None revokes


class Slice(Base):
    own: list[Copy] = []  # runs handed over to the receiver
    staged: list[Copy] = []  # likewise, but ordered for a whole day, which may have been missed
    revised: list[Order] = []
    copies: list[Copy] = []  # others' runs that the receiver waits for or oversees
    gone: list[str] = []  # copies to drop
    members: dict[str, list[str]] = {}  # all the runs of an instance; its other copies are gone
    watchers: dict[str, list[str]] = {}  # who waits for the receiver's runs, by target
    through: str | None = None  # the last day that is now complete
    whole: bool = False  # a snapshot: its copies replace all that the receiver has


class Recall(Base):
    runs: list[str]


class Reconciled(Base):
    """Follows the snapshot: the receiver may start runs."""


class Day(Base):
    day: str


class Drain(Base):
    drained: bool


class ClockConfirmed(Base):
    pass


class Grant(Base):
    run: str
    ask: int
    granted: bool = True  # false when a condition has gone: the run must ask again


# From the master or an overseer, and the answer.


class Command(Base):
    id: str
    verb: Verb
    runs: list[str]
    priority: int | None = None
    note: str | None = None
    # Other workstations' runs in the same rerun: their outcomes up to these revisions are void.
    void: dict[str, int] = {}


class Obeyed(Base):
    id: str
    done: list[str] = []
    refused: dict[str, str] = {}
    elsewhere: list[str] = []  # not the sender's runs


# From an owner.


class Report(Base):
    statuses: dict[str, Status]


class Events(Base):
    events: list[Event]


class Act(Base):
    """Something that a run's `sets`, `clears` or rules ask of the master."""

    run: str
    verb: str  # set, clear or order
    value: str  # a condition key, or what to order


class Watched(Base):
    """Requests that an action's watch has made."""

    orders: list[Order]


class Yielded(Base):
    """The answer to revisions and recalls."""

    revised: dict[str, int] = {}  # the version taken
    given_up: dict[str, Status] = {}
    kept: list[str] = []


class Holding(Base):
    version: int
    through: str | None


class Inventory(Base):
    """All of the sender's runs, sent when either end of the link has a new store."""

    runs: list[Copy]
    trusted: bool  # false if the sender's store is new or restored
    day: str = ""  # the last that it heard from the master


type Message = (
    Setup
    | Keys
    | Slice
    | Recall
    | Reconciled
    | Day
    | Drain
    | ClockConfirmed
    | Grant
    | Command
    | Obeyed
    | Report
    | Events
    | Act
    | Watched
    | Yielded
    | Holding
    | Inventory
)
