"""Which workstations belong to the site: enrolling, joining, draining, dying and leaving."""

import hashlib
import hmac
import secrets
from collections.abc import Callable

from msgspec.structs import replace

from ..broker.access import hash_password
from ..broker.links import Links
from ..plan.master import MasterEngine
from ..schema.definitions import MAIN, Definitions
from ..schema.envelopes import Knock, Ticket
from ..schema.errors import InvalidError, RefusedError
from ..schema.memory import Account
from ..schema.messages import Setup
from ..schema.problems import suggest
from ..schema.tree import Tree
from .hearing import Hearing

TICKET_SECONDS = 24 * 3600
_LEAVERS_SECONDS = 3.0  # between looks at them, each of which reads the whole plan

type TicketOffice = Callable[[str, str, str], Ticket]  # from a name, its password and a token


class Membership:
    def __init__(self, engine: MasterEngine, links: Links, hearing: Hearing) -> None:
        self._engine, self._plan, self._memory = engine, engine.plan, engine.plan.memory
        self._links, self._hearing = links, hearing
        self._next_look = 0.0

    @property
    def _setup(self) -> Setup:
        assert self._plan.setup
        return self._plan.setup

    def tree_for(self, definitions: Definitions) -> Tree:
        """The defined tree, and the removed workstations that may still hold runs."""
        tree = Tree(definitions.domains, dict(definitions.workstations))
        self._check_none_stranded(tree)
        for name, workstation in self._setup.tree.workstations.items():
            standing = self._engine.custodian.standing(name)
            leaving = name not in definitions.workstations
            if standing.owns and standing.leaving != leaving:
                standing.leaving = leaving
                self._memory.standings.put(name, standing)
            if leaving and standing.owns:
                domain = workstation.domain if workstation.domain in tree.domains else tree.root
                kept = replace(workstation, domain=domain, pools=(), gateway=False, mailman=MAIN)
                tree.workstations[name] = kept
            elif leaving:
                self._revoke(name)
                self._memory.standings.drop(name)
        return tree

    def _check_none_stranded(self, tree: Tree) -> None:
        """One that is removed has to be reached once more, or it would run its staged days."""
        before = self._setup.tree
        for name in sorted(before.workstations.keys() - tree.workstations.keys()):
            domain, broker = before.workstations[name].domain, before.broker_at(name)
            after = tree.broker_of(domain if domain in tree.domains else tree.root)
            if broker != after and self._engine.custodian.standing(name).owns:
                raise RefusedError(
                    f"{name} would be removed along with the way to its broker; first stop it "
                    f"and run `daybreak workstation dead {name}`"
                )

    def enroll(self, name: str, office: TicketOffice) -> Ticket:
        self._check_other(name, "it needs no ticket")
        if self._hearing.is_up(name):
            raise RefusedError(f"{name} is running; to replace it, run `daybreak down` there first")
        password, token = secrets.token_hex(24), secrets.token_hex(24)
        ticket = office(name, password, token)
        expires = self._plan.now + TICKET_SECONDS
        self._memory.accounts.put(name, Account(hash_password(password), _hash(token), expires))
        return ticket

    def knock(self, name: str, knock: Knock) -> bool:
        """Says whether the workstation has joined with this key, now or before."""
        account = self._memory.accounts.get(name)
        if not (account and hmac.compare_digest(account.ticket_hash or b"", _hash(knock.token))):
            return self._memory.keys.get(name) == knock.key
        self._memory.accounts.put(name, Account(knock.password_hash))
        if not self._engine.custodian.standing(name).owns:
            self._engine.set_standing(name, "new")
        self._engine.set_key(name, knock.key)
        self._hearing.peers.pop(name, None)
        self._plan.emit("workstation.joined", peer=name)
        return True

    def set_drained(self, name: str, drained: bool) -> None:
        self._check_known(name)
        standing = self._engine.custodian.standing(name)
        if not standing.owns:
            state = "was declared dead" if standing.state == "dead" else "has not joined"
            raise RefusedError(f"{name} {state}; run `daybreak enroll {name}`")
        self._engine.set_standing(name, "drained" if drained else "active")

    def declare_dead(self, name: str) -> None:
        self._check_other(name, "it cannot be declared dead; drain it instead")
        if self._hearing.is_up(name):
            # Cut off from here on, it would go on with the very runs that are given to others.
            raise RefusedError(f"{name} is running; run `daybreak down` there first, or drain it")
        self._engine.set_standing(name, "dead")
        self._revoke(name)

    def tick(self, now: float) -> None:
        for name, account in list(self._memory.accounts.items()):
            if account.ticket_hash and self._plan.now > account.ticket_expires:
                self._memory.accounts.drop(name)
        if now >= self._next_look:
            self._next_look = now + _LEAVERS_SECONDS
            for name, standing in list(self._memory.standings.items()):
                if standing.leaving and (not standing.owns or self._is_idle(name)):
                    self._retire(name)

    def _is_idle(self, name: str) -> bool:
        held = (run for run in self._engine.custodian.runs_of(name) if not run.custody.mine)
        return all(
            run.status.state in ("ok", "skipped") or self._plan.has_left(run) for run in held
        )

    def _retire(self, name: str) -> None:
        self._engine.set_standing(name, "dead")
        self._revoke(name)
        self._memory.standings.drop(name)
        tree = self._setup.tree
        others = {each: it for each, it in tree.workstations.items() if each != name}
        self._engine.configure(replace(self._setup, tree=Tree(tree.domains, others)))
        self._plan.emit("workstation.left", peer=name)

    def _revoke(self, name: str) -> None:
        if name in self._memory.keys:
            self._engine.set_key(name, None)
        self._memory.accounts.drop(name)
        self._links.drop(name)
        self._hearing.peers.pop(name, None)

    def _check_known(self, name: str) -> None:
        if name not in (known := self._setup.tree.workstations):
            hint = suggest(name, known, "add it under `workstations` and apply that")
            raise InvalidError(f"there is no workstation {name!r}; {hint}")

    def _check_other(self, name: str, otherwise: str) -> None:
        self._check_known(name)
        if name == self._setup.tree.main:
            raise RefusedError(f"{name} is the master's own workstation, so {otherwise}")


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
