"""The master's consumers of publishers' queues. Each has its own, so none can starve another."""

from collections.abc import Callable
from functools import partial

from ..broker.post import Post
from ..broker.session import Consumer, Delivery
from ..schema.access import PUBLISHER, Access
from ..schema.envelopes import Reply
from ..schema.outside import LARGEST_MESSAGE
from ..schema.packing import expand
from ..schema.requests import Publish
from .intake import PREFETCH
from .master_node import MasterNode
from .node import Step

_NO_ROLE = Access(())


class Inboxes:
    def __init__(
        self, post: Post, node: MasterNode, push: Callable[[Step, Delivery], None]
    ) -> None:
        self._post, self._node, self._push = post, node, push
        self.consumers: dict[str, Consumer] = {}
        self._replies: list[tuple[str, str | None, Reply]] = []

    def follow(self, *, suspended: bool) -> None:
        publishers, session = self._node.plan.memory.publishers, self._post.session
        for name in self.consumers.keys() - publishers.keys():
            session.remove(self.consumers.pop(name))
        for name in publishers.keys() - self.consumers.keys():
            queue = self._post.names.inbox(name)
            consumer = Consumer(queue, partial(self._deliver, name), PREFETCH, wanted=not suspended)
            session.add(self.consumers.setdefault(name, consumer))

    def send_replies(self) -> None:
        """Once the turn is committed."""
        replies, self._replies = self._replies, []
        for queue, correlation_id, reply in replies:
            self._post.session.reply(queue, expand(reply.json), correlation_id)

    def _deliver(self, name: str, delivery: Delivery) -> None:
        if len(delivery.body) > LARGEST_MESSAGE:
            delivery = delivery._replace(body=delivery.body[: LARGEST_MESSAGE + 1])
        self._push(partial(self._take, name, delivery), delivery)

    def _take(self, name: str, delivery: Delivery) -> None:
        properties = delivery.properties
        message = Publish(
            body=delivery.body,
            content_type=_text(properties.content_type),
            message_id=_text(properties.message_id),
        )
        reply = self._node.intake.take(
            PUBLISHER + name, _NO_ROLE, message, redelivered=delivery.redelivered
        )
        # The master may write anywhere, so it must not be told to write to another's queue.
        if (queue := _text(properties.reply_to)) and self._post.names.may_reply_to(name, queue):
            correlation_id = properties.correlation_id or properties.message_id
            self._replies.append((queue, correlation_id, reply))


def _text(value: str | bytes | None) -> str | None:
    """pika gives bytes for a property that is not UTF-8."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
