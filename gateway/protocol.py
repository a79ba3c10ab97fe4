"""HTTP by httptools, which is quick, but takes headers of any size and drops some bodies."""

import asyncio
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LARGEST_HEAD = 64 * 1024
_PIECE = 4096


class _Joining:
    """A transport that sends an answer's head and body as one, which halves the system calls."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._unsent = transport, list[bytes]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._send)
        self._unsent.append(data)

    def close(self) -> None:
        self._send()
        self._transport.close()

    def _send(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if data and not self._transport.is_closing():
            self._transport.write(data)


class BoundedProtocol(HttpToolsProtocol):
    _outside_body = 0  # bytes since the last of a body, to within a piece; trailers count too
    _plain_head = b""  # a request's that offers another protocol, without that offer

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Joining(transport)))

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(b"")  # it stops the timer that closes an idle connection
        view = memoryview(data)
        for start in range(0, len(view), _PIECE):
            if self.transport.is_closing():
                return
            piece = view[start : start + _PIECE]
            self._outside_body += len(piece)
            self._parse(piece)
            if self._outside_body > LARGEST_HEAD and not self.transport.is_closing():
                self.send_400_response(f"the address and headers are over {LARGEST_HEAD:,} bytes")

    def _parse(self, data: bytes | memoryview) -> None:
        """The parser skips the body of a request with `Upgrade`, so that one is read again."""
        while data:
            try:
                self.parser.feed_data(data)
                return
            except HttpParserError:
                self.send_400_response("the request is not valid HTTP")
                return
            except HttpParserUpgrade as upgrade:
                head, self._plain_head = self._plain_head, b""
                data = head + data[upgrade.args[0] :]
                self.parser = HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's

    def on_headers_complete(self) -> None:
        parser = self.parser
        if not parser.should_upgrade():
            super().on_headers_complete()
        elif (method := parser.get_method()) == b"CONNECT":
            raise HttpParserError
        else:
            first = b"%s %s HTTP/%s" % (method, self.url, parser.get_http_version().encode())
            headers = (b"%s: %s" % each for each in self.headers if each[0] != b"upgrade")
            self._plain_head = b"\r\n".join((first, *headers, b"\r\n"))

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._outside_body = 0
        if not self._plain_head:
            super().on_message_complete()
