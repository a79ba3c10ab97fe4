"""Who is calling: the home's owner, a user or a publisher, by token or by session."""

import asyncio
import hmac
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from cryptography.exceptions import InvalidKey
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ..host import notices, passes
from ..host.home import Home
from ..schema.access import PUBLISHER, Access, User, token_hash
from ..schema.errors import ForbiddenError, InvalidError, RefusedError
from .batching import Batcher

if TYPE_CHECKING:
    from ..store.reading import Reader

CSRF_HEADER = "x-daybreak"  # another site's page cannot make a browser send it
SESSION_SECONDS = 12 * 3600
SHORTEST_PASSWORD = 8
_FREE_GUESSES = 3
_LONGEST_PAUSE_SECONDS = 60
_FORGIVEN_SECONDS = 900
_MOST_GUESSERS = 100_000


class Principal(NamedTuple):
    name: str
    access: Access
    is_owner: bool = False


class Authenticator:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._token = home.token.read_bytes().strip()
        self.owner = Principal(_owner_name(home), Access(), True)
        # Browsers share cookies between the ports of one host, and so between homes.
        identity = home.identity()
        self._cookie = f"daybreak-{identity.site}-{identity.workstation}"
        self._store: Reader | None = None
        self._reading, self._hashing = asyncio.Lock(), asyncio.Lock()
        self._holder = Batcher(self._holders)
        self._guesses: dict[str, tuple[int, float]] = {}  # how many were wrong, and the last's time

    async def identify(self, http: Request, *, publishers: bool = False) -> Principal:
        if header := http.headers.get("authorization"):
            found = await self._by_token(header.partition(" ")[2].strip(), publishers)
        else:
            found = await self.by_session(http)
            if found and http.method not in ("GET", "HEAD") and CSRF_HEADER not in http.headers:
                raise HTTPException(403, f"with a session, a change needs the header {CSRF_HEADER}")
        if found is None:
            text = (
                "the token is missing, wrong, expired or revoked; check DAYBREAK_TOKEN, "
                "or ask an admin to run `daybreak user token NAME`"
                if self._cookie not in http.cookies or header
                else "the session has ended; reload the page to log in again"
            )
            raise HTTPException(401, text, {"WWW-Authenticate": "Bearer"})
        return found

    async def by_session(self, http: Request) -> Principal | None:
        text = http.cookies.get(self._cookie, "")
        if not (name := passes.subject_of(text)):
            return self.owner if passes.is_valid(self._home, "session", text) else None
        user = await self._user(name)
        if user and passes.is_valid(self._home, "session", text, user.password_hash or "-"):
            return Principal(name, Access(tuple(user.grants)))
        return None

    async def log_in(self, http: Request, response: Response, name: str, password: str) -> None:
        if not (known := await self._verify(http, name, password)):
            raise HTTPException(401, "the name or the password is wrong")
        address = _address(http)
        notices.post(self._home, "user.logged_in", user=name, address=address, message="logged in")
        self.open_session(http, response, name, known)

    async def require_password(self, http: Request, who: Principal, password: str) -> None:
        """A stolen token or an unattended console must not be enough to take over a user."""
        if who.is_owner:
            raise RefusedError(
                "the home's owner has no password; for a user's, run "
                "`daybreak user set NAME --password`"
            )
        if not await self._verify(http, who.name, password):
            raise ForbiddenError("the current password is wrong; an admin can set a new one")

    async def _verify(self, http: Request, name: str, password: str) -> str | None:
        """The password's hash, if it is right."""
        address = _address(http)
        guessers = (f"user {name:.100}", f"from {address}")
        async with self._hashing:  # one at a time, so that guesses cannot outrun their count
            self._slow_down(guessers)
            user = await self._user(name)
            known = user.password_hash if user else None
            if not await asyncio.to_thread(_is_password, password, known):
                self._count(guessers, address)
                return None
        self._guesses.pop(guessers[0], None)
        return known

    def log_in_by_link(self, http: Request, response: Response, code: str) -> bool:
        if valid := passes.is_valid(self._home, "link", code):
            passes.spend(self._home, code)
            self.open_session(http, response, "", "")
        return valid

    async def log_out(self, http: Request, response: Response) -> None:
        if await self.by_session(http):
            passes.spend(self._home, http.cookies[self._cookie])
        response.delete_cookie(self._cookie)

    async def hash_password(self, password: str) -> str:
        if len(password) < SHORTEST_PASSWORD:
            raise InvalidError(f"a password needs at least {SHORTEST_PASSWORD} characters")
        async with self._hashing:
            return await asyncio.to_thread(_hash, password)

    async def _by_token(self, token: str, publishers: bool) -> Principal | None:
        if hmac.compare_digest(token.encode(), self._token):
            return self.owner
        found = await self._holder(token)
        return found if found and (publishers or not found.name.startswith(PUBLISHER)) else None

    async def _holders(self, tokens: list[str]) -> list[Principal | None]:
        def look_up(store: Reader) -> dict[str, Principal | None]:
            return {token: _holder(store, token) for token in set(tokens)}

        found = await self._read(look_up) or {}
        return [found.get(token) for token in tokens]

    async def _user(self, name: str) -> User | None:
        return await self._read(lambda store: store.entries(users=name).users.get(name))

    async def _read[T](self, query: Callable[[Reader], T]) -> T | None:
        """Afresh each time, so that a revocation holds at once."""

        def read() -> T | None:
            from ..consumers.reader import open_reader_of, reading  # the owner alone never needs it

            self._store = self._store or open_reader_of(self._home)
            if self._store is None:
                return None
            with reading(self._store):
                return query(self._store)

        async with self._reading:
            if self._store and self._store.connection.dialect.name == "sqlite":
                return read()  # no writer holds it up, and a thread would cost more than the query
            return await asyncio.to_thread(read)

    def open_session(self, http: Request, response: Response, name: str, binding: str) -> None:
        text = passes.sign(self._home, "session", name, SESSION_SECONDS, binding)
        secure = http.url.scheme == "https"
        response.set_cookie(self._cookie, text, SESSION_SECONDS, secure=secure, httponly=True)

    def _slow_down(self, guessers: tuple[str, ...]) -> None:
        now = time.monotonic()
        for guesser in guessers:
            wrong, last = self._guesses.get(guesser, (0, 0.0))
            pause = min(2 ** min(wrong - _FREE_GUESSES, 10), _LONGEST_PAUSE_SECONDS)
            if wrong >= _FREE_GUESSES and (left := math.ceil(last + pause - now)) > 0:
                text = f"too many wrong passwords; try again in {left} s"
                raise HTTPException(429, text, {"Retry-After": str(left)})

    def _count(self, guessers: tuple[str, ...], address: str) -> None:
        now = time.monotonic()
        for guesser in guessers:
            wrong, last = self._guesses.pop(guesser, (0, 0.0))
            self._guesses[guesser] = (wrong + 1 if now - last < _FORGIVEN_SECONDS else 1, now)
        while len(self._guesses) > _MOST_GUESSERS:
            del self._guesses[next(iter(self._guesses))]
        # Without the name, since people type their password into that field.
        if self._guesses[guessers[1]][0] == _FREE_GUESSES + 3:
            message = f"passwords are being guessed from {address}"
            notices.post(self._home, "user.guessed", address=address, message=message)


def _address(http: Request) -> str:
    return http.client.host if http.client else ""


def _holder(store: Reader, token: str) -> Principal | None:
    digest = token_hash(token)
    if token.startswith("dbp_"):
        known = store.memory("publishers").publishers
        names = (name for name, each in known.items() if each.token_hash == digest)
        return next((Principal(PUBLISHER + name, Access(())) for name in names), None)
    found = store.entries(tokens=digest).tokens.get(digest)
    if not found or time.time() > (found.expires or math.inf):
        return None
    user = store.entries(users=found.user).users.get(found.user)
    return Principal(found.user, Access(tuple(user.grants))) if user else None


def _owner_name(home: Home) -> str:
    with suppress(KeyError):  # a container may run under a uid with no name
        return home.token.owner()
    return str(os.getuid())


def _hash(password: str) -> str:
    hasher = Argon2id(salt=os.urandom(16), length=32, iterations=3, lanes=1, memory_cost=32 * 1024)
    return hasher.derive_phc_encoded(password.encode(errors="replace"))


def _is_password(password: str, known: str | None) -> bool:
    if known is None:
        _hash(password)  # so that the time taken does not tell which users exist
        return False
    try:
        Argon2id.verify_phc_encoded(password.encode(errors="replace"), known)
    except InvalidKey:
        return False
    return True
