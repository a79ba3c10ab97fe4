"""Large values as bytes: msgpack, compressed once that pays."""

from compression import zstd
from typing import Any

import msgspec

_COMPRESS_FROM = 16 * 1024
LARGEST = 2 * 1024**3
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # as msgpack this would be the number 40, which is never packed

_encode = msgspec.msgpack.Encoder().encode


def pack(value: object) -> bytes:
    data = _encode(value)
    return data if len(data) < _COMPRESS_FROM else zstd.compress(data, level=1)


def unpack[T](data: bytes, decoder: msgspec.msgpack.Decoder[T]) -> T:
    """Raises msgspec.DecodeError for anything but a value of the decoder's type."""
    if data.startswith(_ZSTD_MAGIC):
        try:
            data = zstd.ZstdDecompressor().decompress(data, LARGEST)
        except zstd.ZstdError as error:
            raise msgspec.DecodeError(str(error)) from None
    return decoder.decode(data)


def decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
