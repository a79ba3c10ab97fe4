"""The wire form of an envelope: a msgpack array of format, signature and signed bytes."""

from collections.abc import Callable

import msgpack
import msgspec

from ..host.keys import Key, is_signed
from ..schema.envelopes import Envelope

FORMAT = 1
LARGEST = 16 * 1024 * 1024  # the most that RabbitMQ 4 takes by default

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Envelope).decode


class SealError(Exception):
    """An envelope that cannot be read or trusted."""


def seal(envelope: Envelope, key: Key) -> bytes:
    signed = _encode(envelope)
    sealed: bytes = msgpack.packb([FORMAT, key.sign(signed), signed])
    return sealed


def unseal(data: bytes, key_of: Callable[[Envelope], bytes | None] | None) -> Envelope:
    """Read an envelope and check it against the key that `key_of` expects, if that is given."""
    try:
        version, signature, signed = msgpack.unpackb(data)
        if version != FORMAT:
            raise SealError(
                f"it has format {version!r:.20} and this daybreak reads {FORMAT}; "
                "upgrade the older workstation"
            )
        envelope = _decode(signed)
        public = key_of(envelope) if key_of else None
        if key_of and not (public and is_signed(public, signature, signed)):
            raise SealError(f"it does not bear the signature of {envelope.sender!r:.110}")
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
        raise SealError(f"it is not an envelope ({type(error).__name__})") from None
    return envelope
