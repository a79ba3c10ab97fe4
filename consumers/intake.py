"""The one stage through which outside messages enter, by AMQP or by HTTP."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from ..plan import words
from ..plan.times import add_days
from ..schema import requests as r
from ..schema.access import EVERY, PUBLISHER, Access
from ..schema.envelopes import Reply
from ..schema.errors import DaybreakError, ForbiddenError, InvalidError, RefusedError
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
from .repeats import Repeats

if TYPE_CHECKING:
    from .master_node import MasterNode

PREFETCH = 250  # for each publisher
FARTHEST_DAYS = 31  # an order for a coming day brings that whole day into the master's memory
_ALERT_SECONDS = 60.0
_TRIM_BYTES = 16 * 2**20


class Intake:
    def __init__(self, node: MasterNode) -> None:
        self._node, self._plan, self._store = node, node.plan, node.store
        self.repeats = Repeats(node.plan.memory.unsure, 2 * PREFETCH)
        self._untrimmed: Counter[str] = Counter()  # bytes
        self._alerted: dict[str, float] = {}
        self._unreported: Counter[str] = Counter()

    def take(self, user: str, access: Access, call: r.Publish) -> list[tuple[int, msgspec.Raw]]:
        """A gateway's messages. Returns the status and the reply of each."""
        messages = (call, *call.more)
        self.expect((user, each.message_id) for each in messages)
        replies = [self.take_one(user, access, each) for each in messages]
        return [(each.status, msgspec.Raw(expand(each.json))) for each in replies]

    def expect(self, coming: Iterable[tuple[str, str | None]]) -> None:
        """Senders and ids of what this turn may take. It only saves queries."""
        self._store.look_ahead(_key(user, message_id) for user, message_id in coming if message_id)

    def take_one(
        self, user: str, access: Access, message: r.Publish, *, redelivered: bool | None = None
    ) -> Reply:
        """`redelivered` is the broker's flag, and None for a message that came another way."""
        try:
            return self._act_once(user, access, message, redelivered)
        except DaybreakError as error:
            number = self._keep(user, message, str(error))
            refusal = MessageReply(False, str(error), rejected=number)
            return Reply(error.status, msgspec.json.encode(refusal))

    def settle(self, number: int, by: dict[str, Detail], *, replay: bool) -> str | None:
        """Delete a rejected message, after a replay if asked. Returns why it stays, if it does."""
        if not (found := self._store.rejected_message(number)):
            return "it is not among the rejected messages"
        user, content_type, message_id, body = found
        message = r.Publish(body=expand(body)[1:], content_type=content_type, message_id=message_id)
        try:
            if replay:  # a publisher's with its own grants; only an operator of all may replay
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
        key = _key(user, message_id)
        if message_id and (known := self._store.receipt(key)[1]):
            return known
        # Setting a condition twice does no harm, and HTTP has keys of its own.
        is_at_risk = not (message_id or redelivered is None or isinstance(read, ConditionMessage))
        publisher = user.removeprefix(PUBLISHER)
        if is_at_risk:
            self.repeats.refuse_if_unsure(publisher, message.body, redelivered=bool(redelivered))
        reply = Reply.of(self._apply(user, access, read, by))
        if message_id:
            self._store.put_receipt(key, self._plan.state.day, reply)
        elif is_at_risk:
            self.repeats.applied(publisher, message.body)
        return reply

    def tick(self, *, connected: bool) -> None:
        node = self._node
        is_held = node.newday.cycle or node.recovery.awaited
        self.repeats.tick(node.monotonic, consuming=connected and not is_held)
        for user in list(self._unreported):
            self._alert(user, "")

    def _keep(self, user: str, message: r.Publish, reason: str) -> int:
        # The mark keeps a body that is itself compressed from being taken for squeezed.
        body = squeeze(b"=" + message.body[: LARGEST_MESSAGE + 1])
        counter = self._plan.memory.rejections
        counter.put(ONLY, number := counter.get(ONLY, 0) + 1)
        self._store.reject(number, self._plan.now, user, reason, message, body)
        self._untrimmed[user] += len(body)
        if self._untrimmed[user] > _TRIM_BYTES:
            self._trim(user)
        self._unreported[user] += 1
        self._alert(user, f", the last because {reason}")
        return number

    def _trim(self, user: str) -> None:
        del self._untrimmed[user]
        self._store.trim_rejected(user)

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
                if message.day and str(message.day) > add_days(today, FARTHEST_DAYS):
                    raise InvalidError(
                        f"{message.day} is over {FARTHEST_DAYS} days ahead; send it nearer the day"
                    )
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
        if publisher is None or publisher.is_leaving:
            raise ForbiddenError(f"publisher {own} was removed; add it again to replay this")
        if not publisher.may(kind, name):
            raise ForbiddenError(f"publisher {own} is not allowed {kind}:{name}; ask an admin")

    def _alert(self, user: str, detail: str) -> None:
        """One alert a minute for each sender, however many there are."""
        now = self._node.monotonic
        if now >= self._alerted.get(user, 0.0):
            self._alerted[user], count = now + _ALERT_SECONDS, self._unreported.pop(user)
            name = user.removeprefix(PUBLISHER)
            text = f"rejected {words.count(count, 'message')} from {name}{detail}"
            self._plan.emit("message.rejected", publisher=name, messages=count, message=text)
            self._trim(user)


def _key(user: str, message_id: str | None) -> str:
    return f"message {user} {message_id}"
