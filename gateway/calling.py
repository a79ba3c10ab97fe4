"""Sends a request to the services or the master, and waits for its answer."""

import asyncio
import secrets
from contextlib import suppress

from ..broker.post import Post
from ..broker.sealing import SealError, unseal
from ..broker.session import Consumer, Delivery
from ..host.home import Home
from ..host.status import log_position
from ..schema.envelopes import Answer, AnyRequest, Call, Reply
from ..schema.errors import UnreachableError
from ..schema.requests import Apply, Change, Publish
from ..schema.tree import MASTER
from .auth import Principal

_VIEW_SECONDS, _CHANGE_SECONDS, _APPLY_SECONDS = 30, 60, 600
_UNSENT_SECONDS = 0.05
_LOG_SECONDS = 15
_STEADY_TIMES = 5


class Caller:
    def __init__(self, home: Home, post: Post) -> None:
        self._home, self._post = home, post
        self._waiting: dict[str, asyncio.Future[Reply]] = {}
        self.consumer = Consumer(post.names.queue(post.workstation, "replies"), self._on_answer)

    @property
    def ready(self) -> bool:
        return self._post.session.ready

    async def call(self, who: Principal, request: AnyRequest, key: str | None = None) -> Reply:
        """A change is made once for each `key`, so it is safe to send until it is answered."""
        is_change, is_apply = isinstance(request, Change), isinstance(request, Apply)
        call = Call(
            secrets.token_hex(16), self._post.workstation, who.name, request, access=who.access
        )
        if is_change:
            # Its first word keeps it apart from the store's other receipts, whatever the names.
            call.key = f"call {who.name} {type(request).__name__} {key or call.id}"
        self._waiting[call.id] = answer = asyncio.get_running_loop().create_future()
        seconds = _APPLY_SECONDS if is_apply else _CHANGE_SECONDS if is_change else _VIEW_SECONDS
        try:
            async with asyncio.timeout(seconds):
                await self._send_until(call, answer, 10 if is_apply else 1 if is_change else 2)
        except TimeoutError:
            part = "the master" if self._post.session.ready else "the broker"
            doubt = "; the change may still take effect" if is_change else ""
            raise UnreachableError(
                f"{part} does not answer{doubt}; see `daybreak status`"
            ) from None
        finally:
            del self._waiting[call.id]
        reply: Reply = answer.result()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOG_SECONDS):
                while reply.logged and log_position(self._home)[0] < reply.logged:
                    await asyncio.sleep(0.01)
        return reply

    async def _send_until(self, call: Call, answer: asyncio.Future[Reply], pause: float) -> None:
        post = self._post
        # A service could add nothing to a message, and a flood of them must not hold up views.
        is_direct = isinstance(call.request, Publish) and post.identity.master
        receiver, box = (MASTER, "commands") if is_direct else (post.workstation, "services")
        times = 0
        while not answer.done():
            sent = post.session.ready and post.tell(receiver, box, call)
            await asyncio.wait([answer], timeout=pause if sent else _UNSENT_SECONDS)
            # Steady at first, so that a change reaches a backup master as soon as it is active.
            pause *= 1.5 if sent and (times := times + 1) > _STEADY_TIMES else 1

    def _on_answer(self, delivery: Delivery) -> None:
        with suppress(SealError):
            # Only one who has seen the call knows its id, so that is the proof.
            body = unseal(delivery.body, None).body
            if isinstance(body, Answer) and (it := self._waiting.get(body.id)) and not it.done():
                it.set_result(body.reply)
