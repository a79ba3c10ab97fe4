"""An attempt's whole output: to download, or to search."""

from collections.abc import AsyncIterator

from msgspec.structs import replace
from starlette.responses import Response, StreamingResponse

from ..schema.requests import ReadOutput
from ..schema.views import Output
from .api import respond as as_json
from .console_asking import Asking

_MOST_FOUND = 500
_AROUND = 300  # characters shown on each side of a match
_MOST_SEARCHED = 256 * 2**20


async def respond(ask: Asking) -> Response:
    request = ask.request(ReadOutput, offset=0, tail=False)
    first: Output = await ask.answer(request)  # before the status line, since it may be refused
    chunks = _chunks(ask, replace(request, run=first.run, attempt=first.attempt), first)
    if text := ask.query.get("find"):
        return as_json(await _search(chunks, text))
    name = f"{first.run}.{first.attempt}.log".translate(str.maketrans("/:", "__"))
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chunks, headers=headers, media_type="text/plain")


async def _chunks(ask: Asking, request: ReadOutput, output: Output) -> AsyncIterator[bytes]:
    yield output.data
    while output.more:
        output = await ask.answer(replace(request, offset=output.offset))
        yield output.data


async def _search(chunks: AsyncIterator[bytes], text: str) -> dict[str, object]:
    """The lines that hold `text`, in any case, with their numbers."""
    found: dict[int, str] = {}
    wanted, number, rest, read = text.lower(), 1, b"", 0
    async for chunk in chunks:
        block = rest + chunk
        decoded = block.decode(errors="replace")
        if wanted in decoded.lower():
            for at, line in enumerate(decoded.split("\n"), number):
                if (place := line.lower().find(wanted)) >= 0:
                    found[at] = line[max(0, place - _AROUND) : place + len(text) + _AROUND]
        # The unfinished line is searched again with the next chunk.
        number += block.count(b"\n")
        rest = block.rpartition(b"\n")[2][-4 * (len(text) + 2 * _AROUND) :]
        if len(found) > _MOST_FOUND or (read := read + len(chunk)) > _MOST_SEARCHED:
            return {"lines": list(found.items())[:_MOST_FOUND], "whole": False}
    return {"lines": list(found.items()), "whole": True}
