"""The one stage through which outside messages enter, by AMQP or by HTTP."""

import hashlib
from collections import Counter
from typing import TYPE_CHECKING

import msgspec

from ..plan import words
from ..schema import requests as r
from ..schema.access import EVERY, PUBLISHER, Access
from ..schema.envelopes import Reply
from ..schema.errors import DaybreakError, ForbiddenError, RefusedError
from ..schema.events import Detail
from ..schema.memory import ONLY
from ..schema.outside import (
    LARGEST_MESSAGE,
    AnyMessage,
    ConditionMessage,
    MessageReply,
    OrderMessage,
    TransferMessage,
    read_message,
)
from ..schema.packing import expand, squeeze
from ..schema.runs import REQUESTS

if TYPE_CHECKING:
    from .master_node import MasterNode

PREFETCH = 250  # for each publisher, which bounds what one can put into a turn
_ACK_SECONDS = 30.0  # by then the broker has surely stored an acknowledgement
_ALERT_SECONDS = 60.0
_UNSURE = (
    "after a crash the broker delivered it again, and one just like it had been applied; "
    "replay it if it was a second message, and have the publisher set message_id"
)


class Intake:
    def __init__(self, node: MasterNode) -> None:
        self._node, self._plan, self._store = node, node.plan, node.store
        self._last_taken = 0.0
        self._alerted: dict[str, float] = {}
        self._unreported: Counter[str] = Counter()

    def take(
        self, user: str, access: Access, message: r.Publish, *, redelivered: bool | None = None
    ) -> Reply:
        """`redelivered` is the broker's flag, and None for a message that came another way."""
        try:
            return self._act_once(user, access, message, redelivered)
        except DaybreakError as error:
            # The mark keeps a body that is itself compressed from being taken for squeezed.
            body = squeeze(b"=" + message.body[: LARGEST_MESSAGE + 1])
            counter = self._plan.memory.rejections
            counter.put(ONLY, number := counter.get(ONLY, 0) + 1)
            self._store.reject(number, self._plan.now, user, str(error), message, body)
            self._unreported[user] += 1
            self._alert(user, f", the last because {error}")
            refusal = MessageReply(False, str(error), rejected=number)
            return Reply(error.status, msgspec.json.encode(refusal))

    def settle(self, number: int, by: dict[str, Detail], *, replay: bool) -> str | None:
        """Delete a rejected message, after a replay if asked. Returns why it stays, if it does."""
        if not (found := self._store.rejected_message(number)):
            return "it is not among the rejected messages"
        user, content_type, message_id, body = found
        message = r.Publish(body=expand(body)[1:], content_type=content_type, message_id=message_id)
        try:
            if replay:  # a publisher's with its own grants; a user's with those of who replays it
                self._act_once(user, Access(), message, None, by)
        except DaybreakError as error:
            self._store.reject_again(number, str(error))
            return str(error)
        self._store.drop_rejected(number)
        return None

    def _act_once(
        self,
        user: str,
        access: Access,
        message: r.Publish,
        redelivered: bool | None,
        by: dict[str, Detail] | None = None,
    ) -> Reply:
        read = read_message(message.body, message.content_type)
        message_id = message.message_id or read.message_id
        key = f"message {user} {message_id}"
        if message_id and (known := self._store.receipt(key)[1]):
            return known
        if not (message_id or redelivered is None or isinstance(read, ConditionMessage)):
            self._refuse_if_unsure(user, message.body, redelivered)
        reply = Reply.of(self._apply(user, access, read, by))
        if message_id:
            self._store.put_receipt(key, self._plan.state.day, reply)
        return reply

    def tick(self, *, connected: bool) -> None:
        now, unsure = self._node.monotonic, self._plan.memory.unsure
        if not connected or not self._last_taken:
            self._last_taken = now
        elif now > self._last_taken + _ACK_SECONDS:
            for name in list(unsure):
                unsure.drop(name)
        for user in list(self._unreported):
            self._alert(user, "")

    def _refuse_if_unsure(self, user: str, body: bytes, redelivered: bool) -> None:
        """With no id, only its bytes tell a message from one applied but not yet acknowledged."""
        name, unsure = user.removeprefix(PUBLISHER), self._plan.memory.unsure
        digest, recent = hashlib.sha256(body).digest()[:12], unsure.get(name, [])
        self._last_taken = self._node.monotonic
        if redelivered and digest in recent:
            raise RefusedError(_UNSURE)
        recent.append(digest)
        del recent[: -2 * PREFETCH]
        unsure.put(name, recent)

    def _apply(
        self, user: str, access: Access, message: AnyMessage, by: dict[str, Detail] | None
    ) -> MessageReply:
        node, today = self._node, self._plan.state.day
        if not today:
            raise RefusedError("no definitions have been applied yet")
        details: dict[str, Detail] = by or {"user": user}
        if message.reason and not by:
            details["reason"] = message.reason
        match message:
            case OrderMessage():
                self._permit(user, access, "order", message.stream, message.stream)
                request = r.OrderStream(
                    target=f"{message.stream}/{message.job or '*'}".removesuffix("/*"),
                    day=message.day,
                    vars={name: str(value) for name, value in message.vars.items()},
                    hold=message.hold,
                    now=message.now,
                    again=message.again,
                )
                ordered = node.stager.order(request, details)
                return MessageReply(
                    True, day=ordered.day, runs=ordered.runs, pattern=ordered.pattern
                )
            case ConditionMessage():
                self._permit(user, access, "condition", message.name, EVERY)
                conditions = node.engine.conditions
                day = conditions.change(message.name, message.day, message.present, details)[0]
                return MessageReply(True, day=day, condition=message.name)
            case TransferMessage():
                self._permit(user, access, "transfer", message.action, REQUESTS + message.action)
                wanted = r.RequestTransfer(
                    action=message.action, paths=[message.path], priority=message.priority
                )
                return MessageReply(
                    True, day=today, request=node.stager.request(wanted, details)[0]
                )

    def _permit(self, user: str, access: Access, kind: str, name: str, stream: str) -> None:
        if not user.startswith(PUBLISHER):
            access.require("operator", stream)
            return
        publisher = self._plan.memory.publishers.get(own := user.removeprefix(PUBLISHER))
        if not (publisher and publisher.may(kind, name)):
            raise ForbiddenError(f"publisher {own} is not allowed {kind}:{name}; ask an admin")

    def _alert(self, user: str, detail: str) -> None:
        """One alert a minute for each sender, however many there are."""
        now = self._node.monotonic
        if now >= self._alerted.get(user, 0.0):
            self._alerted[user], count = now + _ALERT_SECONDS, self._unreported.pop(user)
            name = user.removeprefix(PUBLISHER)
            text = f"rejected {words.count(count, 'message')} from {name}{detail}"
            self._plan.emit("message.rejected", publisher=name, messages=count, message=text)
            self._store.trim_rejected(user)
