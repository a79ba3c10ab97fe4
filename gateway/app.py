"""All that the gateway serves."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..host.home import Home
from ..schema.errors import DaybreakError
from . import console, metrics
from .api import Api, fail, respond
from .auth import Authenticator
from .calling import Caller


def application(home: Home, caller: Caller) -> Starlette:
    auth = Authenticator(home)

    async def health(http: Request) -> Response:
        return respond({"ok": caller.ready}, 200 if caller.ready else 503)

    routes = [
        Route("/healthz", health),
        *Api(home, caller, auth).routes(),
        *metrics.routes(home, caller, auth),
        *console.routes(home, caller, auth),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: fail, DaybreakError: fail})
