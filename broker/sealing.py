"""The wire form of an envelope: a msgpack array of format, signature and signed bytes."""

from collections.abc import Callable

import msgpack  # type: ignore[import-untyped]
import msgspec

from ..host.keys import Key, is_signed
from ..schema.envelopes import Call, Envelope
from ..schema.packing import expand, squeeze

FORMAT = 1
_LARGEST_EXPANDED = 160 * 1024 * 1024  # room for the largest definitions

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Envelope).decode


class SealError(Exception):
    """An envelope that cannot be read or trusted."""

    def __init__(self, message: str, *, stranger: bool = False) -> None:
        super().__init__(message)
        self.stranger = stranger  # no key is known for its sender


def seal(envelope: Envelope, key: Key) -> bytes:
    signed = _encode(envelope)
    if isinstance(envelope.body, Call):  # other bodies come compressed
        signed = squeeze(signed)
    sealed: bytes = msgpack.packb([FORMAT, key.sign(signed), signed])
    return sealed


def unseal(data: bytes, key_of: Callable[[Envelope], bytes | None] | None) -> Envelope:
    """Read an envelope and check it against the key that `key_of` expects, if that is given."""
    try:
        version, signature, signed = msgpack.unpackb(data, max_array_len=3, max_map_len=0)
        if version != FORMAT:
            raise SealError(
                f"it has format {version!r:.20} and this daybreak reads {FORMAT}; "
                "upgrade the older workstation"
            )
        if not (isinstance(signature, bytes) and isinstance(signed, bytes)):
            raise TypeError
        envelope = _decode(expand(signed, _LARGEST_EXPANDED))
        public = key_of(envelope) if key_of else None
        if key_of and not (public and is_signed(public, signature, signed)):
            message = f"it does not bear the signature of {envelope.sender!r:.110}"
            raise SealError(message, stranger=public is None)
    except (ValueError, TypeError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise SealError(f"it is not an envelope ({type(error).__name__})") from None
    return envelope
