"""One sender's way to the master, for `POST /api/messages`."""

import asyncio

import msgspec

from ..schema.outside import LARGEST_MESSAGE
from ..schema.packing import expand
from ..schema.requests import Publish
from .auth import Principal
from .batching import Batcher
from .calling import Caller

_AT_ONCE = 64  # its other messages wait here, and not ahead of operators' commands
_PATIENCE_SECONDS = 0.1  # while the master is down, messages wait at the broker

type Outcome = tuple[int, msgspec.Raw]  # the status and the reply

_decode = msgspec.json.Decoder(list[Outcome]).decode


class Sender:
    def __init__(self, caller: Caller, who: Principal) -> None:
        self._caller, self._who = caller, who
        self.slots = asyncio.Semaphore(_AT_ONCE)
        self.send = Batcher(
            self._send_all,
            patience=_PATIENCE_SECONDS,
            weigh=lambda message: len(message.body),
            heaviest=LARGEST_MESSAGE,
        )

    async def _send_all(self, messages: list[Publish]) -> list[Outcome]:
        messages[0].more = messages[1:]
        reply = await self._caller.call(self._who, messages[0])
        if reply.status != 200:
            return [(reply.status, msgspec.Raw(expand(reply.json)))] * len(messages)
        return _decode(expand(reply.json))
