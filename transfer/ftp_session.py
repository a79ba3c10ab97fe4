"""One logged-in FTP connection, with or without TLS."""

import ftplib
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..schema.locations import Location
from .errors import FileError, TransferError

PROBE_SECONDS = 5


class Session(ftplib.FTP):
    """ftplib's own TLS class can neither start in TLS nor reuse the session for data.

    Text is Latin-1, which carries any bytes. ftplib ignores the address in an answer to PASV.
    """

    sock: socket.socket

    def __init__(
        self,
        location: Location,
        password: str,
        stall: float,
        context: ssl.SSLContext | None,
        *,
        implicit: bool,
    ) -> None:
        super().__init__(timeout=stall, encoding="latin-1")
        self.host, self._context = location.host, context
        self.sock = _eager(socket.create_connection((location.host, location.port), stall))
        self.af = self.sock.family
        try:
            self._greet(implicit)
            self._log_in(location.user, password)
        except BaseException:
            self.close()
            raise

    def _greet(self, implicit: bool) -> None:
        self.file = self.sock.makefile("r", encoding=self.encoding)
        if not implicit:
            self.getresp()
        if self._context:
            if not implicit:
                try:
                    self.voidcmd("AUTH TLS")
                except ftplib.error_perm:
                    raise TransferError("the server offers no TLS", permanent=True) from None
            self.file.close()
            self.sock = self._context.wrap_socket(self.sock, server_hostname=self.host)
            self.file = self.sock.makefile("r", encoding=self.encoding)
            if implicit:
                self.getresp()

    def _log_in(self, user: str, password: str) -> None:
        try:
            self.login(wire(user), wire(password))
        except (ftplib.error_perm, FileError) as error:
            raise TransferError(
                f"the server refused the login ({error}); check the URL's user and the `secret`",
                permanent=True,
            ) from None
        if self._context:
            self.voidcmd("PBSZ 0")
            self.voidcmd("PROT P")
        self.features = set((self.ask("FEAT") or "").upper().split())
        if "UTF8" in self.features:
            self.ask("OPTS UTF8 ON")
        self.voidcmd("TYPE I")
        self.home = self.pwd()

    def ask(self, command: str) -> str | None:
        """The answer without its code, or None for a refusal."""
        try:
            return self.sendcmd(command)[4:].strip()
        except ftplib.error_perm:
            return None

    def ask_all(self, commands: list[str]) -> list[str]:
        """Whole answers, in one round trip. A server that cannot do that lets it time out."""
        with self._impatient():
            self.sock.sendall("".join(f"{each}\r\n" for each in commands).encode(self.encoding))
            return [self.getmultiline() for _ in commands]

    def open_data(self, command: str, offset: int = 0) -> socket.socket:
        data = self.transfercmd(command, offset or None)
        data.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if isinstance(self.sock, ssl.SSLSocket) and self._context:
            # Servers ask for the same session as proof that the same client is calling.
            return self._context.wrap_socket(
                data, server_hostname=self.host, session=self.sock.session
            )
        return data

    def end_data(self, data: socket.socket) -> None:
        with data:
            if isinstance(data, ssl.SSLSocket):
                # The answer that follows is what counts, and many servers just hang up here.
                with suppress(ssl.SSLError, ConnectionError):
                    data.unwrap()
        self.voidresp()

    def lines(self, command: str) -> list[str]:
        with self.open_data(command) as data:
            with data.makefile("rb") as file:
                lines = [os.fsdecode(line.rstrip(b"\r\n")) for line in file]
            self.end_data(data)
        return lines

    def alive(self) -> bool:
        try:
            with self._impatient():
                self.voidcmd("NOOP")
        except ftplib.all_errors:
            return False
        return True

    @contextmanager
    def _impatient(self) -> Iterator[None]:
        """After an error here, the connection is of no more use."""
        self.sock.settimeout(min(self.timeout or PROBE_SECONDS, PROBE_SECONDS))
        yield
        self.sock.settimeout(self.timeout)


def wire(text: str) -> str:
    if "\r" in text or "\n" in text:
        raise FileError("FTP cannot send a line break")
    return os.fsencode(text).decode("latin-1")


def _eager(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Firewalls forget a control connection that is silent through a long copy.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    return connection
