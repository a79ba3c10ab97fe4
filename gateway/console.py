"""The console."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from ..host.home import Home
from .auth import Authenticator
from .calling import Caller


def routes(home: Home, caller: Caller, auth: Authenticator) -> list[BaseRoute]:
    async def log_in(http: Request) -> Response:
        response = RedirectResponse("/", 303)
        is_valid = auth.log_in_by_link(http, response, http.query_params.get("code", ""))
        return response if is_valid else Response("This link is used or too old.", 401)

    return [Route("/login", log_in)]
