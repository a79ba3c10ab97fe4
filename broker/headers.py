"""Lets a process receive a message whatever its headers hold."""

from pika import spec
from pika.exceptions import InvalidFrameError


class _Properties(spec.BasicProperties):
    def decode(self, encoded: bytes, offset: int = 0) -> spec.BasicProperties:
        try:
            return super().decode(encoded, offset)
        except InvalidFrameError:
            start = offset + 2  # past the flags, then past the two texts before the headers
            for text in (self.content_type, self.content_encoding):
                start += 0 if text is None else 1 + encoded[start]
            end = start + 4 + int.from_bytes(encoded[start : start + 4])
            return super().decode(encoded[:start] + bytes(4) + encoded[end:], offset)


def ignore_deep_headers() -> None:
    """pika would discard a message whose headers nest too deeply, though the broker accepted it."""
    spec.props[spec.BasicProperties.INDEX] = _Properties
