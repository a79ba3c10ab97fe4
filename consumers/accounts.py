"""Users, their tokens, and publishers, as the master keeps them."""

import secrets
from collections.abc import Callable

from ..broker.access import hash_password
from ..plan.plan import Plan
from ..schema import requests as r
from ..schema.access import Publisher, Token, User, token_hash
from ..schema.definitions import DAY_SECONDS
from ..schema.errors import InvalidError, RefusedError
from ..schema.problems import suggest
from ..schema.views import Credentials, NewToken

TOKEN_ID_LENGTH = 12

type BrokerLogin = Callable[[str, str], Credentials]  # from a publisher's name and password


class Accounts:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._memory = plan, plan.memory

    def set_user(self, request: r.SetUser) -> str:
        """Returns what was done, in words."""
        users, name = self._memory.users, request.name
        _check_existence("user", name, request.verb, users)
        if request.verb == "remove":
            users.drop(name)
            for key in [key for key, token in self._memory.tokens.items() if token.user == name]:
                self._memory.tokens.drop(key)
            return f"removed user {name}"
        user = users.get(name) or User([])
        if not (request.roles or user.grants):
            raise InvalidError("give the user a role, such as viewer or operator:payroll-*")
        user.grants = request.roles or user.grants
        user.password_hash = request.password_hash or user.password_hash
        users.put(name, user)
        password = ", with a new password" if request.password_hash else ""
        return f"user {name} is {', '.join(user.grants)}{password}"

    def make_token(self, request: r.MakeToken) -> NewToken:
        _check_existence("user", request.user, "set", self._memory.users)
        text, now = f"dbk_{secrets.token_urlsafe(32)}", self._plan.now
        expires = now + request.days * DAY_SECONDS if request.days else None
        self._memory.tokens.put(token_hash(text), Token(request.user, request.reason, now, expires))
        return NewToken(token_hash(text)[:TOKEN_ID_LENGTH], text)

    def revoke_token(self, token_id: str) -> str:
        for key, token in self._memory.tokens.items():
            if key[:TOKEN_ID_LENGTH] == token_id:
                self._memory.tokens.drop(key)
                return f"revoked token {token_id} of {token.user}"
        raise RefusedError(f"there is no token {token_id!r:.40}; see `daybreak user list`")

    def set_publisher(self, request: r.SetPublisher, login: BrokerLogin) -> Credentials | None:
        publishers, name = self._memory.publishers, request.name
        _check_existence("publisher", name, request.verb, publishers)
        if request.verb == "remove":
            # A password that nobody knows shuts it out. `Inboxes` drops it once its queue is empty.
            publishers.put(name, Publisher([], hash_password(secrets.token_hex(24)), ""))
            return None
        if name in publishers and publishers[name].is_leaving:
            raise RefusedError(f"publisher {name} is being removed; add it again afterwards")
        if not request.allow:
            raise InvalidError("say what it may do, as in --allow order:invoices")
        if request.verb == "set":
            publishers[name].allow = request.allow
            publishers.put(name, publishers[name])
            return None
        password = secrets.token_hex(24)
        credentials = login(name, password)
        credentials.token = f"dbp_{secrets.token_urlsafe(32)}"
        hashes = hash_password(password), token_hash(credentials.token)
        publishers.put(name, Publisher(request.allow, *hashes))
        return credentials


def _check_existence(
    kind: str, name: str, verb: str, known: dict[str, User] | dict[str, Publisher]
) -> None:
    if verb == "add" and name in known:
        raise RefusedError(f"{kind} {name} exists; change it with `daybreak {kind} set`")
    if verb != "add" and name not in known:
        fix = suggest(name, known, f"add it with `daybreak {kind} add`")
        raise RefusedError(f"there is no {kind} {name}; {fix}")
