"""What a node remembers across restarts, beside its runs, events and outbox."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from .access import Publisher, Token, User
from .messages import Command, Setup
from .views import Steered


class Ledger[V](dict[str, V]):
    """A mapping that notes the keys changed through `put` and `drop`, for the next commit."""

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        self.dirty: set[str] = set()
        self.changes = 0

    def put(self, key: str, value: V) -> None:
        self[key] = value
        self.dirty.add(key)
        self.changes += 1

    def drop(self, key: str) -> None:
        if key in self:
            del self[key]
            self.dirty.add(key)
            self.changes += 1


class NodeState(Struct, kw_only=True, omit_defaults=True):
    day: str = ""  # until the first definitions arrive
    day_began: float = 0.0
    through: str | None = None  # the last day that an agent holds whole
    reconciled: bool = False  # an agent starts nothing until it is
    master_day: str = ""  # the last day that the master told an agent of
    recovering: bool = False  # the master's store went back, and some agent has yet to report
    drained: bool = False
    doubt_since: float | None = None  # timed starts after this wait for `clock confirm`
    doubt_jump: float = 0.0
    holdings: dict[str, dict[str, int]] = {}  # the master's: the claims of streams' instances


class Cycle(Struct):
    """A New Day in progress."""

    day: str
    previous: str
    step: int = 0
    began: float = 0.0


class Standing(Struct, kw_only=True, omit_defaults=True):
    """The master's record of a workstation."""

    state: Literal["new", "active", "drained", "dead"] = "new"
    syncing: bool = False  # the link was reset and its inventory has not come
    restored: bool = False  # the master's store went back, so the agent may know more
    leaving: bool = False  # no longer defined, and in the tree only until its runs have ended
    version: int | None = None
    through: str | None = None

    @property
    def owns(self) -> bool:
        """Whether it holds its runs. Otherwise the master keeps them."""
        return self.state in ("active", "drained")


class Account(Struct, omit_defaults=True):
    """A joined or enrolled workstation's broker login."""

    password_hash: str
    ticket_hash: bytes | None = None  # until the ticket is used
    ticket_expires: float = 0.0


class Posted(Struct, array_like=True):
    """A condition that is set."""

    time: float
    by: str


class Steering(Struct):
    """An operator's command, while and after its owners answer."""

    command: Command
    day: str
    waiting: dict[str, str]  # run id to owner
    result: Steered


class Seen(Struct, array_like=True):
    """A watched file, as it was when it was requested."""

    size: int
    mtime: int
    day: str


class Shelved(Struct, array_like=True, gc=False):
    """An instance of a stream whose runs the master keeps in its store alone."""

    runs: int
    last_day: str  # the latest of theirs
    workstations: tuple[str, ...]
    awaits: tuple[tuple[str, str], ...]  # each target outside it, and a workstation that waits


class LinkState(Struct, kw_only=True, omit_defaults=True):
    incarnation: int = 0  # the peer's; 0 until it is heard
    epoch: int = 0  # the highest that it has sent
    applied: int = 0  # of the peer's messages
    trimmed: int = 0  # of ours: those up to here were applied by the peer and are deleted


class Memory:
    def __init__(self) -> None:
        self.state: Ledger[NodeState] = Ledger(NodeState)
        self.setup: Ledger[Setup] = Ledger(Setup)
        self.incarnation: Ledger[int] = Ledger(int)
        self.links: Ledger[LinkState] = Ledger(LinkState)
        self.keys: Ledger[bytes] = Ledger(bytes)
        self.watchers: Ledger[list[str]] = Ledger(list[str])
        self.steerings: Ledger[Steering] = Ledger(Steering)
        self.watched: Ledger[Seen] = Ledger(Seen)  # by action and path
        # The rest are the master's alone.
        self.users: Ledger[User] = Ledger(User)
        self.tokens: Ledger[Token] = Ledger(Token)
        self.publishers: Ledger[Publisher] = Ledger(Publisher)
        # Digests of each publisher's latest messages with no id, which may not be acknowledged.
        self.unsure: Ledger[list[bytes]] = Ledger(list[bytes])
        self.rejections: Ledger[int] = Ledger(int)  # how many messages it has refused
        self.seal: Ledger[tuple[str, bytes]] = Ledger(tuple[str, bytes])  # its site and private key
        self.requests: Ledger[int] = Ledger(int)  # how many transfers it has named
        self.cycle: Ledger[Cycle] = Ledger(Cycle)
        self.staged: Ledger[int] = Ledger(int)  # the version, by day
        self.shelf: Ledger[Shelved] = Ledger(Shelved)
        self.standings: Ledger[Standing] = Ledger(Standing)
        self.accounts: Ledger[Account] = Ledger(Account)
        self.conditions: Ledger[Posted] = Ledger(Posted)
        self.durations: Ledger[list[float]] = Ledger(list[float])  # the latest ok, by job
        self.declared: Ledger[list[str]] = Ledger(list[str])  # what exists at the broker

    def __iter__(self) -> Iterator[tuple[str, Ledger[Any]]]:
        return iter(vars(self).items())


ONLY = ""  # the key in a ledger of one entry
