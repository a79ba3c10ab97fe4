"""Calls the gateway: this home's, or the one that DAYBREAK_URL names."""

import http.client
import math
import os
import ssl
import time
from collections import deque
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlencode, urlsplit

import msgspec

from ..host.home import Home
from ..schema.errors import DaybreakError, InvalidError, RefusedError, UnreachableError
from ..schema.requests import Apply, Change, Request
from .options import current_home, given, remote_url

RETRY_SECONDS = 15.0
# Each a little over the time that the gateway itself waits.
VIEW_SECONDS = 35.0
CHANGE_SECONDS = 65.0
APPLY_SECONDS = 605.0
_HEALTH_SECONDS = 2.0


class NoGatewayError(UnreachableError):
    """There is no gateway to wait for."""


def is_up(home: Home) -> bool:
    from ..host.roster import read_roster, role_of

    pids = (entry.pid for entry in read_roster(home) if entry.role == "supervisor")
    return any(pid and role_of(home, pid) == "supervisor" for pid in pids)


def not_up(home: Home) -> NoGatewayError:
    return NoGatewayError(
        f"daybreak is not running in {home.path}; start it with `daybreak up`, "
        "or name another home with --home"
    )


class Client:
    def __init__(self, home: Home | None = None) -> None:
        """Given a home, it calls that home's gateway whatever DAYBREAK_URL says."""
        # Several, such as both masters' gateways, are tried in turn.
        self._remote = deque([] if home else (remote_url() or "").replace(",", " ").split())
        self._home = home or current_home()
        self._has_chosen = False

    def get[T](
        self, path: str, request: Request | None, answer: type[T], *, within: float = math.inf
    ) -> T:
        fields = _fields(request) if request else {}
        query = urlencode({k: str(v).lower() if type(v) is bool else v for k, v in fields.items()})
        target = f"/api/{path}?{query}".removesuffix("?")
        return self._call("GET", target, None, {}, answer, min(within, VIEW_SECONDS))

    def post[T](self, path: str, change: Change, answer: type[T], *, within: float = math.inf) -> T:
        body = msgspec.json.encode(_fields(msgspec.structs.replace(change, reason=given.reason)))
        # The key makes the gateway act once, however often this is sent.
        headers = {"Content-Type": "application/json", "Idempotency-Key": os.urandom(16).hex()}
        seconds = min(within, APPLY_SECONDS if isinstance(change, Apply) else CHANGE_SECONDS)
        return self._call("POST", f"/api/{path}", body, headers, answer, seconds)

    def _call[T](
        self,
        method: str,
        target: str,
        body: bytes | None,
        headers: dict[str, str],
        answer: type[T],
        seconds: float,
    ) -> T:
        deadline, give_up = time.monotonic() + seconds, math.inf
        sent, failures, others = False, 0, len(self._remote) - 1
        while True:
            try:
                url, token = self._locate()
                connection, prefix = _connection(url, seconds)
                with closing(connection):
                    connection.connect()
                    sent, give_up = True, math.inf  # each restart of the gateway gets its time
                    signed = {**headers, "Authorization": f"Bearer {token}"}
                    connection.request(method, prefix + target, body, signed)
                    response = connection.getresponse()
                    if response.status == 503 and others > 0:  # it may be cut off from the store
                        others -= 1
                        self._remote.rotate(-1)
                        continue
                    return _decode(url, response.status, response.read(), answer)
            except NoGatewayError as error:
                if not (sent and body):
                    raise
                problem = str(error)
            except (OSError, http.client.HTTPException) as error:
                problem = self._describe(error)
                self._remote.rotate(-1)
                self._has_chosen = False
                if self._remote and not sent and (failures := failures + 1) >= len(self._remote):
                    raise NoGatewayError(problem) from None
                give_up = min(give_up, deadline, time.monotonic() + RETRY_SECONDS)
                if not isinstance(error, TimeoutError) and time.monotonic() < give_up:
                    time.sleep(0.1)
                    continue
            doubt = ". The change may still take effect" if sent and body else ""
            raise UnreachableError(problem + doubt)

    def _locate(self) -> tuple[str, str]:
        if self._remote:
            token = os.environ.get("DAYBREAK_TOKEN", "").strip()
            if not (token and token.isascii() and token.isprintable()):
                raise InvalidError(
                    "DAYBREAK_URL needs DAYBREAK_TOKEN; "
                    "an admin makes one with `daybreak user token NAME`"
                )
            if len(self._remote) > 1 and not self._has_chosen:
                self._choose()
            return self._remote[0], token
        # Asked first, so that the token never goes to whoever has a stopped gateway's port now.
        if not is_up(self._home):
            raise not_up(self._home)
        if not self._home.identity().master and not self._has_gateway():
            raise NoGatewayError(
                "this workstation runs no gateway; give the command on the master, "
                "or set DAYBREAK_URL and DAYBREAK_TOKEN"
            )
        return self._home.gateway_url.read_text().strip(), self._home.token.read_text().strip()

    def _choose(self) -> None:
        """Put a healthy gateway first. One whose machine is off would take the whole timeout."""
        self._has_chosen = True
        for _ in range(len(self._remote)):
            with suppress(OSError, http.client.HTTPException):
                connection, prefix = _connection(self._remote[0], _HEALTH_SECONDS)
                with closing(connection):
                    connection.request("GET", f"{prefix}/healthz")
                    if connection.getresponse().status == 200:
                        return
            self._remote.rotate(-1)

    def _has_gateway(self) -> bool:
        from ..host.status import read_site_view

        view = read_site_view(self._home)
        return view is not None and view.duties.gateway

    def _describe(self, error: Exception) -> str:
        cause = getattr(error, "strerror", None) or str(error)[:200]
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = error.verify_message
            if "mismatch" in cause:
                return f"TLS failed ({cause}); in DAYBREAK_URL, name the host of `gateway_listen`"
        if isinstance(error, ssl.SSLError | FileNotFoundError) and self._remote:
            return f"TLS failed ({cause}); set DAYBREAK_CA to a copy of the master's authority.pem"
        if isinstance(error, ConnectionResetError) and any("http://" in it for it in self._remote):
            return f"the gateway hung up ({cause}); try DAYBREAK_URL with https://"
        if self._remote:
            return f"the gateway does not answer ({cause}); check DAYBREAK_URL, and that it is up"
        return f"the gateway does not answer ({cause}); see `daybreak status` and `daybreak doctor`"


def _fields(request: Request) -> dict[str, Any]:
    fields = msgspec.to_builtins(request)
    return {key: value for key, value in fields.items() if key != "type" and value is not None}


def _connection(url: str, seconds: float) -> tuple[http.client.HTTPConnection, str]:
    try:
        parts = urlsplit(url)
        host, prefix = parts.hostname, parts.path.rstrip("/")
        if host and parts.scheme == "http":
            if host not in ("127.0.0.1", "::1", "localhost"):
                raise InvalidError(
                    f"over http:// the token would go to {host} unencrypted; "
                    "write DAYBREAK_URL with https://"
                )
            return http.client.HTTPConnection(host, parts.port, timeout=seconds), prefix
        if host and parts.scheme == "https":
            tls = ssl.create_default_context(cafile=os.environ.get("DAYBREAK_CA") or None)
            return http.client.HTTPSConnection(
                host, parts.port, timeout=seconds, context=tls
            ), prefix
    except ValueError, http.client.InvalidURL:
        pass
    raise InvalidError("DAYBREAK_URL is not a gateway's URL; write it like https://host:port")


def _decode[T](url: str, status: int, body: bytes, answer: type[T]) -> T:
    try:
        if status < 300:
            return msgspec.json.decode(body, type=answer)
        message = msgspec.json.decode(body, type=_Failure).error
    except msgspec.DecodeError:
        raise UnreachableError(
            f"{urlsplit(url).hostname} gave an answer that daybreak cannot read (HTTP {status}); "
            "check that it is a gateway, and of this version"
        ) from None
    kinds = {
        400: InvalidError,
        413: InvalidError,
        403: RefusedError,
        409: RefusedError,
        503: UnreachableError,
    }
    raise kinds.get(status, DaybreakError)(message)


class _Failure(msgspec.Struct):
    error: str
