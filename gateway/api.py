"""The HTTP API: views by GET with a query, changes by POST with a JSON body."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ..host.home import Home
from ..host.status import read_status
from ..schema import requests as r
from ..schema.access import Access
from ..schema.envelopes import AnyRequest
from ..schema.errors import DaybreakError, InvalidError
from ..schema.outside import LARGEST_MESSAGE
from ..schema.packing import expand
from .auth import Authenticator, Principal
from .calling import Caller
from .paging import all_runs
from .routes import CHANGES, VIEWS
from .sending import Sender

_LARGEST_APPLY = 128 * 2**20  # the largest definitions, with room for JSON's escapes
_LARGEST_CHANGE = 64 * 2**20  # a command for a million runs
_LARGEST_LOGIN = 4096
_LARGEST_PASSWORDS = 32 * 1024
_LONGEST_KEY = 255

type Endpoint = Callable[[Request], Awaitable[Response]]


class Api:
    def __init__(self, home: Home, caller: Caller, auth: Authenticator) -> None:
        self._home, self._caller, self._auth = home, caller, auth
        self._senders: dict[Principal, Sender] = {}

    def routes(self) -> list[Route]:
        post = ["POST"]
        return [
            Route("/api/messages", self._publish, methods=post),
            Route("/api/status", self._status),
            Route("/api/openapi.json", _openapi),
            Route("/api/login", self._log_in, methods=post),
            Route("/api/logout", self._log_out, methods=post),
            Route("/api/password", self._change_password, methods=post),
            *(Route(f"/api/{path}", self._endpoint(kind)) for path, (kind, _) in VIEWS.items()),
            *(
                Route(f"/api/{path}", self._endpoint(kind), methods=post)
                for path, (kind, _) in CHANGES.items()
            ),
        ]

    def _endpoint(self, kind: type[r.Request]) -> Endpoint:
        async def handle(http: Request) -> Response:
            who = await self._auth.identify(http)
            is_apply = kind is r.Apply and who.access.patterns("admin")
            request = await _read(http, kind, _LARGEST_APPLY if is_apply else _LARGEST_CHANGE)
            if kind is r.ListRuns:
                return await all_runs(self._caller, who, request)
            if isinstance(request, r.SetUser):
                who.access.require("admin")
                # Hashed here, so that no password ever lies in a queue.
                password, request.password = request.password, None
                hashed = password is not None and await self._auth.hash_password(password)
                request.password_hash = hashed or None
            return await self._call(who, request, _key(http))

        return handle

    async def _publish(self, http: Request) -> Response:
        who = await self._auth.identify(http, publishers=True)
        if not (sender := self._senders.get(who)):
            self._senders[who] = sender = Sender(self._caller, who)
        async with sender.slots:
            message = r.Publish(
                body=await _body(http, LARGEST_MESSAGE),  # the master keeps it as rejected
                content_type=http.headers.get("content-type", "")[:_LONGEST_KEY],
                message_id=_key(http),
            )
            status, reply = await sender.send(message)
        return Response(bytes(reply), status, media_type="application/json")

    async def _call(self, who: Principal, request: AnyRequest, key: str | None) -> Response:
        reply = await self._caller.call(who, request, key)
        return Response(expand(reply.json), reply.status, media_type="application/json")

    async def _status(self, http: Request) -> Response:
        who = await self._auth.identify(http)
        return respond(read_status(self._home, login=who.is_owner))

    async def _log_in(self, http: Request) -> Response:
        # A form on another site cannot send this type, so it cannot log a browser in.
        if not http.headers.get("content-type", "").startswith("application/json"):
            raise InvalidError("send the name and the password as application/json")
        login, response = await _read(http, r.LogIn, _LARGEST_LOGIN), respond({"ok": True})
        await self._auth.log_in(http, response, login.name, login.password)
        return response

    async def _change_password(self, http: Request) -> Response:
        who = await self._auth.identify(http)
        asked = await _read(http, r.ChangePassword, _LARGEST_PASSWORDS)
        await self._auth.require_password(http, who, asked.password)
        hashed = await self._auth.hash_password(asked.new_password)
        request = r.SetUser(name=who.name, verb="set", password_hash=hashed, reason=asked.reason)
        # With an admin's access, for this one request that the gateway has written itself.
        response = await self._call(Principal(who.name, Access()), request, None)
        if response.status_code == 200 and "authorization" not in http.headers:
            self._auth.open_session(http, response, who.name, hashed)  # the others end
        return response

    async def _log_out(self, http: Request) -> Response:
        await self._auth.identify(http)
        await self._auth.log_out(http, response := respond({"ok": True}))
        return response


async def _openapi(http: Request) -> Response:
    from .openapi import openapi

    return respond(openapi())


def _key(http: Request) -> str | None:
    key = http.headers.get("idempotency-key")
    if key and len(key) > _LONGEST_KEY:
        raise InvalidError(f"Idempotency-Key is over {_LONGEST_KEY} characters")
    return key or None


async def _body(http: Request, largest: int) -> bytes:
    """At most one byte more than `largest`."""
    body = bytearray()
    try:
        async for chunk in http.stream():
            body += chunk
            if len(body) > largest:
                break
    except ClientDisconnect:
        raise InvalidError("the request was cut short; send it again") from None
    return bytes(body[: largest + 1])


async def _read(http: Request, kind: type[r.Request], largest: int) -> Any:
    try:
        if http.method != "POST":
            return msgspec.convert(dict(http.query_params), kind, strict=False)
        if len(body := await _body(http, largest)) > largest:
            raise HTTPException(413, f"the request is over {largest:,} bytes")
        return msgspec.json.decode(body or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidError(f"the request is not valid: {error!s:.300}") from None


def respond(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def fail(http: Request, error: Exception) -> Response:
    if isinstance(error, DaybreakError):
        return respond({"ok": False, "error": str(error)}, error.status)
    assert isinstance(error, HTTPException)
    response = respond({"ok": False, "error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response
