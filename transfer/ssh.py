"""An SSH connection with an event loop of its own, which runs in the thread that uses it."""

import asyncio
import getpass
import re
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path
from typing import Any

import asyncssh
from asyncssh.constants import MSG_IGNORE

from ..schema.definitions import Endpoint
from ..schema.locations import Location
from .errors import TransferError, explain_system_error

# Put first, since processors have instructions for them.
CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
PACKET_BYTES = 32_768
PROBE_SECONDS = 5


class Witness(asyncssh.SSHClient):
    """Hears of a key only if it is not among the trusted ones."""

    offered: asyncssh.SSHKey | None = None

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        self.offered = key
        return False


class Gatherer:
    """Joins the requests of one turn of the loop, since a packet costs more than a request."""

    def __init__(self, writer: asyncssh.SSHWriter[bytes]) -> None:
        self._writer = writer
        self._requests: list[bytes] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)

    def write(self, request: bytes) -> None:
        if not self._requests:
            self._writer.channel.get_loop().call_soon(self._flush)
        self._requests.append(request)
        if len(request) > PACKET_BYTES:
            self._flush()

    def _flush(self) -> None:
        data, self._requests = b"".join(self._requests), []
        if not self._writer.is_closing():
            self._writer.write(data)


class Ssh:
    def __init__(
        self, endpoint: Endpoint, location: Location, secret: str, passphrase: str, stall: float
    ) -> None:
        self._stall = stall
        self._connection: asyncssh.SSHClientConnection | None = None
        self.loop = asyncio.new_event_loop()
        try:
            self.sftp = self.run(self._connect(endpoint, location, secret, passphrase))
        except BaseException:
            self.close()
            raise

    async def _connect(
        self, endpoint: Endpoint, location: Location, secret: str, passphrase: str
    ) -> asyncssh.SFTPClient:
        witness = Witness()
        try:
            self._connection, _ = await asyncssh.create_connection(
                lambda: witness,
                location.host,
                location.port,
                username=location.user or getpass.getuser(),
                known_hosts=_trusted(endpoint),
                config=None,
                agent_path=None,
                gss_host=None,
                x509_trusted_certs=None,
                encryption_algs=CIPHERS,
                compression_algs=["none", "zlib@openssh.com"],
                **_credentials(secret, passphrase),
            )
        except asyncssh.KeyExchangeFailed as error:
            fix = "check that `host_key` is of a kind that the server has"
            raise TransferError(f"{error.reason}; {fix}", permanent=True) from None
        except asyncssh.HostKeyNotVerifiable:
            raise TransferError(_distrust(endpoint, witness.offered), permanent=True) from None
        except asyncssh.PermissionDenied:
            fix = "check the URL's user and the `secret`"
            raise TransferError(f"the server refused the login; {fix}", permanent=True) from None
        _omit_decoys(self._connection)
        return await _start_sftp(self._connection)

    def run[T](self, work: Awaitable[T], seconds: float | None = None) -> T:
        return self.loop.run_until_complete(asyncio.wait_for(work, seconds or self._stall))

    def alive(self) -> bool:
        try:
            self.run(self.sftp.realpath(b"."), min(self._stall, PROBE_SECONDS))
        except OSError, asyncssh.Error:
            return False
        return True

    def close(self) -> None:
        self.loop.set_exception_handler(lambda *_: None)  # requests under way fail, unheard
        if self._connection:
            self._connection.abort()
        with suppress(Exception):
            self.run(_end_tasks(), 1)
        self.loop.close()


def _omit_decoys(connection: asyncssh.SSHClientConnection) -> None:
    """asyncssh sends an empty packet before each real one, which guards only CBC ciphers.

    It has no option for that. Should its private method go, uploads are merely slower.
    """
    send = getattr(connection, "_send_packet", None)
    if send and "gcm" in connection.get_extra_info("send_cipher"):

        def send_real(kind: int, *rest: Any, **keys: Any) -> None:
            if kind != MSG_IGNORE:
                send(kind, *rest, **keys)

        vars(connection)["_send_packet"] = send_real


async def _start_sftp(connection: asyncssh.SSHClientConnection) -> asyncssh.SFTPClient:
    async def open_gathering(**options: Any) -> tuple[Any, ...]:
        writer, *readers = await open_session(**options)
        return Gatherer(writer), *readers

    # asyncssh takes no writer as an argument, but gets its own by this public method.
    open_session = connection.open_session
    vars(connection)["open_session"] = open_gathering
    return await connection.start_sftp_client(path_encoding=None)


async def _end_tasks() -> None:
    await asyncio.sleep(0)
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _trusted(endpoint: Endpoint) -> Any:
    """Never None, which would turn the check off."""
    if endpoint.host_key:
        try:
            return [asyncssh.import_public_key(key) for key in endpoint.host_key], [], []
        except asyncssh.KeyImportError:
            raise TransferError("`host_key` is damaged; copy it again", permanent=True) from None
    known_hosts = Path("~/.ssh/known_hosts").expanduser()
    return str(known_hosts) if known_hosts.is_file() else ([], [], [])


def _credentials(secret: str, passphrase: str) -> dict[str, Any]:
    if not secret:
        return {"passphrase": passphrase or None, "ignore_encrypted": True}  # the keys in ~/.ssh
    if "PRIVATE KEY" not in secret:
        if mistake := _no_password(secret):
            raise TransferError(f"the `secret` {mistake}", permanent=True)
        return {"password": secret, "client_keys": None}
    try:
        return {"client_keys": [asyncssh.import_private_key(secret, passphrase or None)]}
    except asyncssh.KeyImportError, asyncssh.KeyEncryptionError:
        fix = "check it, and its `passphrase`"
        if not passphrase:
            fix = "if it is locked, name the secret that unlocks it as `passphrase`"
        raise TransferError(
            f"the private key in `secret` cannot be read; {fix}", permanent=True
        ) from None


def _no_password(secret: str) -> str | None:
    """A key that is not understood must never be sent to the server as a password."""
    if "PuTTY-User-Key-File" in secret:
        return "is a PuTTY key; convert it: puttygen KEY.ppk -O private-openssh -o KEY"
    if "PUBLIC KEY" in secret or re.match(r"(?:ssh|ecdsa|sk)-\S+ AAAA", secret):
        return "is a public key; set it from the private key, the file without .pub"
    if "\n" in secret:
        return "has several lines, but is no private key; set it from the whole key file"
    return None


def _distrust(endpoint: Endpoint, offered: asyncssh.SSHKey | None) -> str:
    problem = "is not the one in `host_key`" if endpoint.host_key else "is not known"
    if offered is None:
        return f"the server's host key {problem}; ask its owner for the right `host_key`"
    return (
        f"the server's host key {problem}; if its owner confirms {offered.get_fingerprint()}, "
        f"set host_key: {_line(offered)}"
    )


def _line(key: asyncssh.SSHKey) -> str:
    return key.export_public_key().decode().strip()


def offered_key(location: Location, timeout: float) -> str:
    asking = asyncssh.get_server_host_key(location.host, location.port, config=None)
    try:
        key = asyncio.run(asyncio.wait_for(asking, timeout))
    except (OSError, asyncssh.Error) as error:
        reason = explain_system_error(error)
        raise TransferError(f"cannot reach {location.host}:{location.port}: {reason}") from None
    if key is None:
        raise TransferError(f"{location.host} offers no host key", permanent=True)
    return _line(key)
