"""The console's routes. Pages are rendered here; their changes go through the API."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from ..host.home import Home
from ..schema.errors import DaybreakError
from . import console_output
from .auth import Authenticator, Principal
from .calling import Caller
from .console_asking import Asking
from .console_live import Live
from .pages import PAGES, command, fill

if TYPE_CHECKING:
    from .console_rendering import Renderer

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_REFRESH = "x-daybreak-refresh"  # no person asked for this, so it may share another's answer

type Endpoint = Callable[[Request], Awaitable[Response]]


class Console:
    def __init__(self, home: Home, caller: Caller, auth: Authenticator) -> None:
        self._home, self._caller, self._auth = home, caller, auth
        self._live = Live(home, caller)

    @cached_property
    def _renderer(self) -> Renderer:
        from .console_rendering import Renderer  # a site that nobody looks at never loads Jinja

        return Renderer()

    def endpoints(self) -> dict[str, Endpoint]:
        return {
            **dict.fromkeys(PAGES, self._page),
            "/login": self._log_in,
            "/live": self._changes,
            "/command": self._command,
            "/output": self._output,
            "/static/{name}": self._static,
        }

    async def _log_in(self, http: Request) -> Response:
        response, code = RedirectResponse("/", 303), http.query_params.get("code")
        # A HEAD comes from something that looks at links, and must not spend one.
        if http.method == "GET" and code and self._auth.log_in_by_link(http, response, code):
            return response
        if await self._auth.by_session(http):
            return response
        return self._renderer.page("login", {"spent": bool(code)}, 401 if code else 200)

    async def _page(self, http: Request) -> Response:
        if _REFRESH not in http.headers:
            return await self._page_for(http, shared=False)
        with self._live.working():
            return await self._page_for(http, shared=True)

    async def _page_for(self, http: Request, *, shared: bool) -> Response:
        if not (who := await self._auth.by_session(http)):
            return self._renderer.page("login", {"spent": False}, 401)

        async def render() -> tuple[bytes, int]:
            name, values, status = await fill(self._asking(http, who, shared=shared))
            return self._renderer.html(name, values), status

        key = (who, http.url.path, http.url.query)
        html, status = await (self._live.share(key, render) if shared else render())
        return Response(html, status, media_type="text/html")

    async def _command(self, http: Request) -> Response:
        ask = self._asking(http, await self._auth.identify(http))
        try:
            return self._renderer.page("command", await command(ask))
        except DaybreakError as error:
            return self._renderer.page("command", {"ask": ask, "error": str(error)}, error.status)

    async def _output(self, http: Request) -> Response:
        return await console_output.respond(self._asking(http, await self._auth.identify(http)))

    async def _changes(self, http: Request) -> Response:
        await self._auth.identify(http)
        return StreamingResponse(self._live.news(), media_type="text/event-stream")

    async def _static(self, http: Request) -> Response:
        return self._renderer.static(http.path_params["name"], http.headers.get("if-none-match"))

    def _asking(self, http: Request, who: Principal, *, shared: bool = False) -> Asking:
        return Asking(self._home, self._caller, self._live if shared else None, who, http)


def _guarded(endpoint: Endpoint) -> Endpoint:
    async def handle(http: Request) -> Response:
        response = await endpoint(http)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return handle


def routes(home: Home, caller: Caller, auth: Authenticator) -> list[BaseRoute]:
    endpoints = Console(home, caller, auth).endpoints()
    return [Route(path, _guarded(endpoint)) for path, endpoint in endpoints.items()]
