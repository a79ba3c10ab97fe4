"""HTTP by httptools, which is quick, but takes headers of any size and drops some bodies."""

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LARGEST_HEAD = 64 * 1024
_PIECE = 4096


class BoundedProtocol(HttpToolsProtocol):
    _outside_body = 0  # bytes since the last of a body, to within a piece; trailers count too
    _plain_head = b""  # a request's that offers another protocol, without that offer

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
