"""A client for outside systems written in Python. It needs only what `publisher add` prints.

with Publisher(url) as daybreak:
    reply = daybreak.order("invoices", vars={"CUSTOMER": "42"}, message_id="invoice-1017")
"""

import ssl
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from itertools import count, takewhile
from typing import Any, Self

import msgspec
import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import (
    AMQPError,
    AuthenticationError,
    ChannelClosedByBroker,
    ProbableAccessDeniedError,
    ProbableAuthenticationError,
)

from ..schema.errors import ForbiddenError, RefusedError, UnreachableError
from ..schema.outside import (
    AnyMessage,
    ConditionMessage,
    MessageReply,
    OrderMessage,
    TransferMessage,
)

__all__ = [
    "ConditionMessage",
    "ForbiddenError",
    "MessageReply",
    "OrderMessage",
    "Publisher",
    "RejectedError",
    "TransferMessage",
    "UnansweredError",
]

_DENIED = (AuthenticationError, ProbableAuthenticationError, ProbableAccessDeniedError)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_ASK_AGAIN_SECONDS = 10.0  # a reply is lost if the master dies just as it sends it


class RejectedError(RefusedError):
    """daybreak refused the message, and keeps it under the number `reply.rejected`."""

    def __init__(self, reply: MessageReply) -> None:
        super().__init__(reply.error)
        self.reply = reply


class UnansweredError(UnreachableError):
    """The time ran out. Sending `messages` again is safe, since each now has its id."""

    def __init__(self, cause: str, messages: list[AnyMessage], *, accepted: bool) -> None:
        fate = "it is stored and will be applied" if accepted else "it may not have been stored"
        super().__init__(f"{cause}; {fate}")
        self.messages, self.accepted = messages, accepted


class Publisher:
    """It connects when first used, and again when cut off. Threads that share one take turns."""

    def __init__(self, url: str, *, ca: str | None = None, timeout: float = 60.0) -> None:
        """`ca` is the text of a PEM certificate. `timeout` is in seconds, for each call."""
        self._parameters = parameters = pika.URLParameters(url)
        parameters.blocked_connection_timeout = self._timeout = timeout
        if parameters.ssl_options:
            context = ssl.create_default_context(cadata=ca)
            parameters.ssl_options = pika.SSLOptions(context, parameters.host)
        self._line: _Line | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if line := self._line:
            self._line = None
            line.close()

    def order(
        self,
        stream: str,
        *,
        vars: Mapping[str, str | int] | None = None,
        day: date | None = None,
        message_id: str | None = None,
    ) -> MessageReply:
        """The reply's `runs` are the ids of the new runs."""
        given = dict(vars or {})
        return self.call(OrderMessage(stream=stream, vars=given, day=day, message_id=message_id))

    def condition(
        self, name: str, *, day: date | None = None, message_id: str | None = None
    ) -> MessageReply:
        when = day.isoformat() if day else None
        return self.call(ConditionMessage(name=name, day=when, message_id=message_id))

    def transfer(
        self, action: str, path: str, *, priority: int = 50, message_id: str | None = None
    ) -> MessageReply:
        """The reply's `request` is the transfer's id."""
        return self.call(
            TransferMessage(action=action, path=path, priority=priority, message_id=message_id)
        )

    def call(self, message: AnyMessage) -> MessageReply:
        """Send a message, and wait until the master has applied it or refused it."""
        reply = self._deliver([message], wants_reply=True)
        assert reply
        if not reply.ok:
            raise RejectedError(reply)
        return reply

    def send(self, *messages: AnyMessage) -> None:
        """Return once the broker has these on disk, whether or not the master is up."""
        self._deliver(list(messages), wants_reply=False)

    def _deliver(self, messages: list[AnyMessage], *, wants_reply: bool) -> MessageReply | None:
        # With an id a message acts once, however often it has to be sent.
        messages = [
            each if each.message_id else msgspec.structs.replace(each, message_id=uuid.uuid4().hex)
            for each in messages
        ]
        with self._lock:
            deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE_SECONDS
            unstored, accepted = messages, False
            while True:
                try:
                    line = self._connected(deadline)
                    unstored = line.store(unstored, deadline, wants_reply=wants_reply)
                    cause = "the broker did not take it, as when the publisher's queue is full"
                    if not unstored:
                        if not wants_reply:
                            return None
                        accepted, unstored, cause = True, messages, "the master does not answer"
                        if reply := line.reply(deadline):
                            return reply
                except (AMQPError, AMQPConnectorException, OSError) as wrapped:
                    self.close()
                    _raise_if_final(error := _root_cause(wrapped))
                    cause = f"the broker does not answer ({error!r:.200})"
                if time.monotonic() + pause >= deadline:
                    raise UnansweredError(cause, unstored, accepted=accepted)
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _connected(self, deadline: float) -> _Line:
        if self._line is None:
            self._line = _Line(self._parameters, max(deadline - time.monotonic(), 1.0))
        return self._line


def _root_cause(error: BaseException) -> BaseException:
    """pika wraps a failure to connect once for each try, and again for its phase."""
    inner = getattr(error, "exceptions", None) or [getattr(error, "exception", None)]
    return _root_cause(inner[-1]) if inner[-1] else error


def _raise_if_final(error: BaseException) -> None:
    if isinstance(error, ssl.SSLCertVerificationError):
        raise ForbiddenError(
            f"the broker's certificate is not trusted ({error.verify_message}); "
            "pass `ca` as `daybreak publisher add` printed it"
        ) from None
    denied = isinstance(error, ChannelClosedByBroker) and error.reply_code == 403
    if denied or isinstance(error, _DENIED):
        raise ForbiddenError(
            "the broker refused these credentials; see `daybreak publisher list`"
        ) from None


class _Line:
    """One connection. pika's threads report here, and the caller's thread waits for that."""

    def __init__(self, parameters: pika.URLParameters, seconds: float) -> None:
        assert isinstance(parameters.credentials, pika.PlainCredentials)
        self._exchange = parameters.credentials.username  # a publisher's has its user's name
        self._news = threading.Condition()
        self._tags = count(1)
        self._unconfirmed: dict[int, AnyMessage] = {}  # by tag, so in order
        self._refused: set[str | None] = set()  # ids
        self._asked: str | None = None
        self._reply: MessageReply | None = None
        self._connection = pika.Connection(parameters, timeout=seconds)
        try:
            self._channel = channel = self._connection.channel()
            channel.confirm_delivery(self._on_confirm)
            channel.add_on_return_callback(self._on_return)
            self._queue = channel.queue_declare("", exclusive=True).method.queue
            channel.basic_consume(self._queue, self._on_reply, auto_ack=True)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with suppress(AMQPError, OSError):
            self._connection.close(timeout=1)

    def store(
        self, messages: list[AnyMessage], deadline: float, *, wants_reply: bool
    ) -> list[AnyMessage]:
        """Returns those that the broker has not confirmed."""
        with self._news:
            self._unconfirmed.clear()
            self._refused.clear()
            self._asked, self._reply = uuid.uuid4().hex, None
        for message in messages:
            body = msgspec.json.encode(message)
            properties = pika.BasicProperties(content_type="application/json", delivery_mode=2)
            properties.message_id = message.message_id
            if wants_reply:
                properties.reply_to, properties.correlation_id = self._queue, self._asked
            with self._news:
                self._unconfirmed[next(self._tags)] = message
            self._channel.basic_publish(self._exchange, "", body, properties, mandatory=True)
        self._await(lambda: not self._unconfirmed, deadline)
        with self._news:
            missing = self._refused | {each.message_id for each in self._unconfirmed.values()}
        return [each for each in messages if each.message_id in missing]

    def reply(self, deadline: float) -> MessageReply | None:
        until = min(deadline, time.monotonic() + _ASK_AGAIN_SECONDS)
        self._await(lambda: self._reply is not None, until)
        return self._reply

    def _await(self, holds: Callable[[], bool], until: float) -> None:
        with self._news:
            # pika has no callback for a channel that the broker closes.
            while not self._news.wait_for(holds, min(0.1, max(0.0, until - time.monotonic()))):
                if not self._channel.is_open:
                    raise ConnectionError("the connection was lost")
                if time.monotonic() >= until:
                    return

    def _on_confirm(self, frame: Any) -> None:
        method = frame.method
        with self._news:
            tags = [method.delivery_tag]
            if method.multiple:
                tags = list(takewhile(lambda tag: tag <= method.delivery_tag, self._unconfirmed))
            for tag in tags:
                message = self._unconfirmed.pop(tag, None)
                if message and isinstance(method, pika.spec.Basic.Nack):
                    self._refused.add(message.message_id)
            if not self._unconfirmed:
                self._news.notify()

    def _on_return(self, channel: object, method: object, properties: Any, body: bytes) -> None:
        with self._news:
            self._refused.add(properties.message_id)

    def _on_reply(self, channel: object, method: object, properties: Any, body: bytes) -> None:
        with self._news:
            if properties.correlation_id == self._asked:
                self._reply = msgspec.json.decode(body, type=MessageReply)
                self._news.notify()
