"""One request for a page: who asks, with what in the URL, and the way to the services."""

from functools import cache
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.requests import Request as Http

from ..host.home import Home
from ..schema import errors
from ..schema.packing import expand
from ..schema.requests import Request
from ..schema.views import Failure
from .auth import Principal
from .calling import Caller
from .console_live import Live
from .routes import VIEWS

_ANSWERS = dict(VIEWS.values())
_KINDS = (errors.InvalidError, errors.ForbiddenError, errors.RefusedError, errors.UnreachableError)
_ERRORS = {kind.status: kind for kind in _KINDS}


class Asking:
    def __init__(
        self, home: Home, caller: Caller, live: Live | None, who: Principal, http: Http
    ) -> None:
        self.home, self.who, self.path = home, who, http.url.path
        self.query = {key: value for key, value in http.query_params.items() if value}
        self._caller, self._live = caller, live

    def request[T: Request](self, kind: type[T], **fixed: object) -> T:
        """From those parts of the URL that it has fields for."""
        given = {key: it for key, it in self.query.items() if key in kind.__struct_fields__}
        try:
            return msgspec.convert(given | fixed, kind, strict=False)
        except msgspec.ValidationError as error:
            raise errors.InvalidError(f"the address is not valid: {error}") from None

    async def view(self, kind: type[Request], **fixed: object) -> Any:
        return await self.answer(self.request(kind, **fixed))

    async def answer(self, request: Any) -> Any:
        if self._live is None:
            return await self._call(request)
        key = (self.who.access, msgspec.msgpack.encode(request))
        return await self._live.share(key, lambda: self._call(request))

    def url(self, path: str | None = None, /, **changes: object) -> str:
        """This page with some of its query changed, or another page with only these."""
        values = changes if path else self.query | changes
        query = urlencode({key: it for key, it in values.items() if it}, safe="/@:*,")
        return f"{path or self.path}?{query}".removesuffix("?")

    async def _call(self, request: Any) -> Any:
        if not self._caller.ready:
            raise errors.UnreachableError("the broker does not answer; see `daybreak status`")
        reply = await self._caller.call(self.who, request)
        if reply.status != 200:
            failure = _decoder(Failure).decode(expand(reply.json))
            raise _ERRORS.get(reply.status, errors.DaybreakError)(failure.error)
        return _decoder(_ANSWERS[type(request)]).decode(expand(reply.json))


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)
