"""Messages from outside systems."""

from datetime import date
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from .errors import InvalidError
from .requests import Name, Priority

LARGEST_MESSAGE = 2**20
MSGPACK = ("application/msgpack", "application/x-msgpack")


_Id = Annotated[str, Meta(min_length=1, max_length=255)]
_Variable = Annotated[str, Meta(max_length=200)]


class OutsideMessage(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    message_id: _Id | None = None  # for clients that cannot set the AMQP property
    reason: Annotated[str, Meta(max_length=2000)] | None = None


class OrderMessage(OutsideMessage, kw_only=True, tag="order"):
    """Order a new instance of a stream, or one of its jobs."""

    stream: Name
    job: Name | None = None
    vars: dict[_Variable, str | int] = {}
    day: date | None = None
    hold: bool = False
    now: bool = False
    again: bool = False


class ConditionMessage(OutsideMessage, kw_only=True, tag="condition"):
    """Add a condition, or remove it. `day` is a date, `none`, or to remove, `any`."""

    name: Name
    day: str | None = None
    present: bool = True


class TransferMessage(OutsideMessage, kw_only=True, tag="transfer"):
    """Request a transfer of a file, a folder or a glob."""

    action: Name
    path: str
    priority: Priority = 50


type AnyMessage = OrderMessage | ConditionMessage | TransferMessage


class MessageReply(Struct, omit_defaults=True):
    """What was made, or why nothing was."""

    ok: bool
    error: str | None = None
    day: str | None = None
    runs: list[str] | None = None  # of an order
    pattern: str | None = None  # matches just those runs
    condition: str | None = None
    request: str | None = None  # a transfer's id
    rejected: int | None = None  # its id in `daybreak rejected`


_json = msgspec.json.Decoder(AnyMessage).decode
_msgpack = msgspec.msgpack.Decoder(AnyMessage).decode


def read_message(body: bytes, content_type: str | None) -> AnyMessage:
    if len(body) > LARGEST_MESSAGE:
        raise InvalidError("the message is over 1 MiB; put the data in a file, and send its path")
    is_msgpack = (content_type or "").partition(";")[0].strip().lower() in MSGPACK
    try:
        message: AnyMessage = (
            _msgpack(body) if is_msgpack else _json(body.removeprefix(b"\xef\xbb\xbf"))
        )
    except RecursionError:
        raise InvalidError(
            "the message is nested too deeply; only `vars` holds a mapping"
        ) from None
    except msgspec.ValidationError as error:
        raise InvalidError(f"{error!s:.300}; `daybreak schema messages` shows the forms") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        fix = "" if is_msgpack else f"; send JSON in UTF-8, or msgpack as {MSGPACK[0]}"
        raise InvalidError(f"{error!s:.300}{fix}") from None
    return message
