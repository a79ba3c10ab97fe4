"""The HTTP API: views by GET with a query, changes by POST with a JSON body."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..host.home import Home
from ..host.status import read_status
from ..schema import requests as r
from ..schema.errors import DaybreakError, InvalidError
from ..schema.packing import expand
from .calling import Caller

VIEWS: dict[str, type[r.Request]] = {
    "runs": r.ListRuns,
    "progress": r.GetProgress,
    "why": r.Why,
    "output": r.ReadOutput,
    "preview": r.Preview,
    "transfers": r.ListTransfers,
    "versions": r.ListVersions,
    "conditions": r.ListConditions,
    "alerts": r.ListAlerts,
    "route": r.GetRoute,
    "statistics": r.GetStatistics,
    "advice": r.GetAdvice,
}
CHANGES: dict[str, type[r.Change]] = {
    "apply": r.Apply,
    "order": r.OrderStream,
    "transfers": r.RequestTransfer,
    "steer": r.Steer,
    "conditions": r.SetCondition,
    "newday": r.StartNewDay,
    "clock": r.ConfirmClock,
    "alerts": r.Acknowledge,
    "workstations": r.SetWorkstation,
    "enroll": r.Enroll,
}
_LARGEST_BODY = 128 * 2**20  # the largest definitions, with room for JSON's escapes
_LONGEST_KEY = 200

type Endpoint = Callable[[Request], Awaitable[Response]]


def application(home: Home, caller: Caller, is_ready: Callable[[], bool]) -> Starlette:
    token, owner = home.token.read_bytes().strip(), home.token.owner()

    def user_of(http: Request) -> str:
        given = http.headers.get("authorization", "").removeprefix("Bearer ")
        if not hmac.compare_digest(given.encode(), token):
            raise HTTPException(401, "the token is wrong or missing; see DAYBREAK_TOKEN")
        return owner

    def endpoint(kind: type[r.Request]) -> Endpoint:
        async def handle(http: Request) -> Response:
            user, key = user_of(http), http.headers.get("idempotency-key")
            if key and len(key) > _LONGEST_KEY:
                raise InvalidError(f"Idempotency-Key is over {_LONGEST_KEY} characters")
            reply = await caller.call(user, await _read(http, kind), key)
            return Response(expand(reply.json), reply.status, media_type="application/json")

        return handle

    async def status(http: Request) -> Response:
        user_of(http)
        return _json(read_status(home))

    async def health(http: Request) -> Response:
        return _json({"ok": is_ready()}, 200 if is_ready() else 503)

    routes = [
        Route("/healthz", health),
        Route("/api/status", status),
        *(Route(f"/api/{path}", endpoint(kind)) for path, kind in VIEWS.items()),
        *(
            Route(f"/api/{path}", endpoint(kind), methods=["POST"])
            for path, kind in CHANGES.items()
        ),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _fail, DaybreakError: _fail})


async def _read(http: Request, kind: type[r.Request]) -> Any:
    try:
        if http.method != "POST":
            return msgspec.convert(dict(http.query_params), kind, strict=False)
        body = bytearray()
        async for chunk in http.stream():
            body += chunk
            if len(body) > _LARGEST_BODY:
                raise HTTPException(413, f"the request is over {_LARGEST_BODY // 2**20} MiB")
        return msgspec.json.decode(body or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidError(f"the request is not valid: {error}") from None


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def _fail(http: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    assert isinstance(error, DaybreakError)
    return _json({"error": str(error)}, error.status)
