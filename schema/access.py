"""Who may do what: users with roles by stream pattern, and publishers with what they may send."""

import hashlib
import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .errors import ForbiddenError

type Role = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = ("viewer", "operator", "admin")  # each may do all that those before may
EVERY = "*"
PUBLISHER = "publisher:"  # and its name: the user that a publisher acts as

_GLOB = r"[A-Za-z0-9_.*?-]{1,200}"
Grant = Annotated[str, Meta(pattern=rf"^(viewer|operator|admin)(:{_GLOB})?\Z")]
Allowance = Annotated[str, Meta(pattern=rf"^(order|condition|transfer|events):{_GLOB}\Z")]


class Access(Struct, frozen=True):
    """`grants` look like `admin` or `operator:payroll-*`."""

    grants: tuple[str, ...] = ("admin",)

    def patterns(self, role: Role) -> list[str]:
        held = (grant.partition(":") for grant in self.grants)
        return [pattern or EVERY for name, _, pattern in held if name in ROLES[ROLES.index(role) :]]

    def may(self, role: Role, stream: str = EVERY) -> bool:
        """With no stream, it asks about the whole site."""
        patterns = self.patterns(role)
        return EVERY in patterns or (
            stream != EVERY and any(fnmatchcase(stream, each) for each in patterns)
        )

    def require(self, role: Role, stream: str = EVERY) -> None:
        if not self.may(role, stream):
            where = "all streams" if stream == EVERY else f"stream {stream:.100}"
            raise ForbiddenError(f"this needs the role {role} on {where}; ask an admin for it")


class User(Struct):
    grants: list[str]
    password_hash: str | None = None  # without one, only its tokens let it in


class Token(Struct):
    """Kept under the hash of its text."""

    user: str
    note: str | None
    made: float
    expires: float | None


class Publisher(Struct):
    allow: list[str]
    password_hash: str  # at the broker
    token_hash: str  # at the gateway

    @property
    def is_leaving(self) -> bool:
        """It was removed, and stays only until the last of its messages has been put aside."""
        return not self.allow

    def may(self, kind: str, name: str) -> bool:
        return any(fnmatchcase(f"{kind}:{name}", each) for each in self.allow)

    @property
    def bindings(self) -> str | None:
        """A regular expression for the keys with which it may bind to the events."""
        patterns = [it.removeprefix("events:") for it in self.allow if it.startswith("events:")]
        return f"^({'|'.join(map(_binding, patterns))})$" if patterns else None


def _binding(pattern: str) -> str:
    """Only a `*` at the end spans several words, so no `#` can get in before a fixed word."""
    stem = re.escape(pattern.rstrip("*")).replace(r"\*", "[^.#]*").replace(r"\?", "[^.#*]")
    return stem + (".*" if pattern.endswith("*") else r"(\..*)?")


class MasterAccess(Struct, frozen=True):
    """What a backup master needs beyond a workstation's login."""

    database_url: str
    broker_url: str
    broker_api_url: str | None


def token_hash(token: str) -> str:
    """Tokens are long and random, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
