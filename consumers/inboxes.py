"""The master's consumers of publishers' queues. They take turns, so none can starve another.

New Day holds their deliveries here. Were they cancelled, as the other consumers are, the broker
would put what is in flight back in another order.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from ..broker.headers import ignore_deep_headers
from ..broker.post import Post
from ..broker.session import Consumer, Delivery
from ..schema.access import PUBLISHER, Access
from ..schema.envelopes import Reply
from ..schema.errors import DaybreakError
from ..schema.outside import LARGEST_MESSAGE
from ..schema.packing import expand
from ..schema.requests import Publish
from .intake import PREFETCH
from .master_node import MasterNode
from .node import Step
from .office import Office

_NO_ROLE = Access(())
_SHARE_SECONDS = 0.02  # of a turn, for all publishers together; the plan's own work comes between
_FAREWELL_SECONDS = 1.0


@dataclass(eq=False)
class _Inbox:
    name: str
    waiting: deque[Delivery] = field(default_factory=deque)
    channel: object = None  # of the last delivery that was taken
    next_farewell: float = 0.0


class Inboxes:
    def __init__(self, post: Post, node: MasterNode, push: Callable[[Step], None]) -> None:
        ignore_deep_headers()
        self._post, self._node, self._push = post, node, push
        self._publishers = node.plan.memory.publishers
        self.consumers: dict[str, Consumer] = {}
        self._inboxes: dict[str, _Inbox] = {}
        self._line: deque[_Inbox] = deque()  # those with waiting deliveries
        self._is_pushed = False
        self._suspended = True
        self._taken: dict[_Inbox, Delivery] = {}  # the last of each in this turn
        self._replies: list[tuple[str, str | None, Reply]] = []

    def follow(self, *, suspended: bool) -> None:
        """After each turn."""
        publishers, session = self._publishers, self._post.session
        for name in self.consumers.keys() - publishers.keys():
            session.remove(self.consumers.pop(name))
            del self._inboxes[name]
        # RabbitMQ ends the connection that consumes from a queue which it is still making.
        # A new connection declares them all first.
        new = publishers.keys() - self.consumers.keys()
        for name in new if new and (not session.connection or self._is_settled()) else ():
            self._inboxes[name] = inbox = _Inbox(name)
            queue, deliver = self._post.names.inbox(name), partial(self._deliver, inbox)
            self.consumers[name] = Consumer(queue, deliver, PREFETCH)
            session.add(self.consumers[name])
        for name, inbox in self._inboxes.items():
            if publishers[name].is_leaving:
                self._send_farewell(inbox)
        self._suspended = suspended
        self._ask_for_a_turn()

    def send_replies(self) -> None:
        """And acknowledge, once the turn is committed."""
        for queue, correlation_id, reply in self._replies:
            self._post.session.reply(queue, expand(reply.json), correlation_id)
        for delivery in self._taken.values():
            delivery.ack()
        self._replies, self._taken = [], {}

    def _deliver(self, inbox: _Inbox, delivery: Delivery) -> None:
        if len(delivery.body) > LARGEST_MESSAGE:
            delivery = delivery._replace(body=delivery.body[: LARGEST_MESSAGE + 1])
        if not inbox.waiting:
            self._line.append(inbox)
        inbox.waiting.append(delivery)
        self._ask_for_a_turn()

    @property
    def _may_take(self) -> bool:
        is_held = self._suspended or self._node.newday.cycle is not None  # begun in this turn
        # Deliveries can come before the channel for their replies is open.
        return bool(self._line) and not is_held and self._post.session.can_publish

    def _ask_for_a_turn(self) -> None:
        if self._may_take and not self._is_pushed:
            self._is_pushed = True
            self._push(self._take_some)

    def _take_some(self) -> None:
        self._is_pushed, until = False, time.monotonic() + _SHARE_SECONDS
        self._node.intake.expect(
            (PUBLISHER + inbox.name, _text(delivery.properties.message_id))
            for inbox in self._line
            for delivery in islice(inbox.waiting, 2 * PREFETCH // len(self._line))
        )
        while self._may_take and time.monotonic() < until:
            inbox = self._line.popleft()
            delivery = inbox.waiting.popleft()
            if inbox.waiting:
                self._line.append(inbox)
            # What came over a channel that has closed since will come again.
            if delivery.channel.is_open and inbox.name in self._publishers:
                self._take(inbox, delivery)
                self._taken[inbox] = delivery

    def _take(self, inbox: _Inbox, delivery: Delivery) -> None:
        name, properties, intake = inbox.name, delivery.properties, self._node.intake
        if delivery.body == self._farewell(name):
            if self._publishers[name].is_leaving:
                self._publishers.drop(name)
                intake.repeats.forget(name)
            return
        if inbox.channel is not delivery.channel:
            inbox.channel = delivery.channel
            intake.repeats.reconnected(name)
        message = Publish(
            body=delivery.body,
            content_type=_text(properties.content_type),
            message_id=_text(properties.message_id),
        )
        reply = intake.take_one(
            PUBLISHER + name, _NO_ROLE, message, redelivered=delivery.redelivered
        )
        # The master may write anywhere, so it must not be told to write to another's queue.
        queue = properties.reply_to
        if isinstance(queue, str) and self._post.names.may_reply_to(name, queue):
            correlation_id = properties.correlation_id or properties.message_id
            self._replies.append((queue, correlation_id, reply))

    def _farewell(self, name: str) -> bytes:
        """No publisher can send this, since none knows its password's hash."""
        return self._publishers[name].password_hash.encode()

    def _send_farewell(self, inbox: _Inbox) -> None:
        """A last message behind all that the publisher sent, once it can send no more."""
        if (now := self._node.monotonic) >= inbox.next_farewell and self._is_settled():
            inbox.next_farewell = now + _FAREWELL_SECONDS
            queue = self._post.names.inbox(inbox.name)
            self._post.session.reply(queue, self._farewell(inbox.name), None)

    def _is_settled(self) -> bool:
        """Whether the broker's queues and users are in line with the publishers."""
        office = self._node.premises
        assert isinstance(office, Office)
        try:
            return office.settled()
        except DaybreakError:  # whoever made the change is told
            return False


def _text(value: str | bytes | None) -> str | None:
    """pika gives bytes for a property that is not UTF-8."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
