"""HTTP by httptools, which is quick, but by itself takes headers of any size from anyone."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LARGEST_HEAD = 64 * 1024
_PIECE = 4096


class BoundedProtocol(HttpToolsProtocol):
    _outside_body = 0  # bytes since the last of a body, to within a piece; trailers count too

    def data_received(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _PIECE):
            if self.transport.is_closing():
                return
            piece = view[start : start + _PIECE]
            self._outside_body += len(piece)
            super().data_received(piece)
            if self._outside_body > LARGEST_HEAD and not self.transport.is_closing():
                self.send_400_response(f"the address and headers are over {LARGEST_HEAD:,} bytes")

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._outside_body = 0
        super().on_message_complete()
