"""`GET /api/runs`: one list of any length, fetched and sent a page at a time."""

from collections.abc import AsyncIterator

import msgspec
from starlette.responses import Response, StreamingResponse

from ..schema.errors import DaybreakError
from ..schema.packing import expand
from ..schema.requests import MOST_IN_A_PAGE, GetRunPage, ListRuns
from .auth import Principal
from .calling import Caller


class _Page(msgspec.Struct):
    runs: msgspec.Raw
    next: str | None


_decode = msgspec.json.Decoder(_Page).decode


async def all_runs(caller: Caller, who: Principal, asked: ListRuns) -> Response:
    request = GetRunPage(**msgspec.structs.asdict(asked), limit=MOST_IN_A_PAGE)
    reply = await caller.call(who, request)
    if reply.status != 200:
        return Response(expand(reply.json), reply.status, media_type="application/json")
    first = _decode(expand(reply.json))
    if not first.next:
        return Response(bytes(first.runs), media_type="application/json")

    async def pieces(page: _Page) -> AsyncIterator[bytes]:
        yield bytes(page.runs)[:-1]
        while page.next:
            reply = await caller.call(who, msgspec.structs.replace(request, after=page.next))
            if reply.status != 200:  # the connection is cut, so the list cannot pass for whole
                raise DaybreakError(expand(reply.json).decode())
            page = _decode(expand(reply.json))
            if listed := bytes(page.runs)[1:-1]:
                yield b"," + listed
        yield b"]"

    return StreamingResponse(pieces(first), media_type="application/json")
