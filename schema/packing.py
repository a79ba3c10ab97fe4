"""Large values as bytes: msgpack, compressed once that pays."""

from compression import zstd
from typing import Any

import msgspec

_COMPRESS_FROM = 16 * 1024
LARGEST = 2 * 1024**3
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # as msgpack this would be the number 40, which is never packed

_encode = msgspec.msgpack.Encoder().encode


def squeeze(data: bytes) -> bytes:
    """For msgpack or JSON, neither of which can be taken for compressed data."""
    return data if len(data) < _COMPRESS_FROM else zstd.compress(data, level=1)


def expand(data: bytes, largest: int = LARGEST) -> bytes:
    """What is past `largest` is cut off, and so fails to decode."""
    if not data.startswith(_ZSTD_MAGIC):
        return data
    try:
        return zstd.ZstdDecompressor().decompress(data, largest)
    except zstd.ZstdError as error:
        raise msgspec.DecodeError(str(error)) from None


def pack(value: object) -> bytes:
    return squeeze(_encode(value))


def unpack[T](data: bytes, decoder: msgspec.msgpack.Decoder[T]) -> T:
    """Raises msgspec.DecodeError for anything but a value of the decoder's type."""
    return decoder.decode(expand(data))


def decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
