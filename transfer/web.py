"""Files on an HTTP or HTTPS server, as a source."""

import os
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from urllib.parse import quote, urljoin, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from ..schema.definitions import Endpoint
from .errors import DamagedError, FileError, TransferError, changed, explain_system_error
from .folder import BLOCK, NANOSECONDS, UNKNOWN, Blocks, Entry, Source
from .tls import client_context

MAX_REDIRECTS = 5
MISSING = (404, 410)
PASSING = (408, 425, 429)


class WebSource(Source):
    has_folders = False

    def __init__(self, endpoint: Endpoint, secrets: Callable[[str], bytes], stall: float) -> None:
        super().__init__(endpoint, secrets, stall)
        at = self.location
        host = urlsplit(endpoint.url).netloc.rpartition("@")[2]
        self._base = f"{at.scheme}://{host}{quote(at.folder).rstrip('/')}/"
        self._login: dict[str, str] = {}
        if secret := self._secret(endpoint.secret):
            basic = urllib3.make_headers(
                basic_auth=f"{at.user}:{secret}", basic_auth_encoding="utf-8"
            )
            if not (at.user or (secret.isascii() and secret.isprintable())):
                raise TransferError("the token in `secret` must be one line", permanent=True)
            self._login = basic if at.user else {"authorization": f"Bearer {secret}"}
        self._pools = urllib3.PoolManager(
            timeout=stall, retries=False, ssl_context=client_context(endpoint.ca_file)
        )

    def _request(self, method: str, path: str, headers: dict[str, str]) -> BaseHTTPResponse:
        url = self._base + quote(os.fsencode(path))
        for _ in range(MAX_REDIRECTS + 1):
            login = self._login if urlsplit(url)[:2] == urlsplit(self._base)[:2] else {}
            response = self._pools.request(
                method,
                url,
                headers={"accept-encoding": "identity", **login, **headers},
                redirect=False,
                preload_content=method == "HEAD",
                decode_content=False,
            )
            if not (target := response.get_redirect_location()):
                return response
            response.close()
            if not urljoin(url, target).startswith(("https://", f"{urlsplit(url).scheme}://")):
                raise FileError("the server redirects to an address without TLS")
            url = urljoin(url, target)
        raise FileError(f"the server redirects more than {MAX_REDIRECTS} times")

    def stat(self, path: str) -> Entry | None:
        with self.trying("look at", path):
            response = self._request("HEAD", path, {})
            if response.status in (403, 405, 501):  # signed addresses often allow only GET
                response = self._request("GET", path, {})
                response.close()
            if response.status in MISSING:
                return None
            # A server redirects from a folder's name to its index page.
            if (response.url or "").partition("?")[0].endswith("/"):
                return Entry("folder")
            _check(response)
            return _entry(response)

    def entries(self, folder: str) -> dict[str, Entry]:
        raise FileError("HTTP cannot list a folder; name one file")

    def read(self, path: str, entry: Entry, offset: int = 0) -> Blocks:
        with self.trying("read", path):
            response = self._request("GET", path, {"range": f"bytes={offset}-"} if offset else {})
            try:
                _check(response)
                unwanted = self._start(response, path, entry, offset)
                for block in response.stream(BLOCK // 4, decode_content=False):
                    yield block[unwanted:]
                    unwanted = max(0, unwanted - len(block))
            finally:
                response.close()  # of no effect on a connection that was read to its end

    def _start(self, response: BaseHTTPResponse, path: str, entry: Entry, offset: int) -> int:
        """How many bytes to skip, for a server that ignores the range."""
        now = _entry(response)
        if now.identity and entry.identity and now.identity != entry.identity:
            raise changed(path)
        chunked = "chunked" in response.headers.get("transfer-encoding", "").lower()
        if now.size == entry.size == UNKNOWN and not chunked:
            raise FileError("the server gives no length, so a cut download would look whole")
        if response.status != 206:
            return offset
        if not response.headers.get("content-range", "").startswith(f"bytes {offset}-"):
            raise DamagedError("the server sent another range than was asked for")
        return 0

    def close(self) -> None:
        self._pools.clear()

    def _explain(self, error: Exception) -> TransferError:
        return explain_http_error(error)


def explain_http_error(error: BaseException) -> TransferError:
    """By the innermost error, which is the socket's."""
    while isinstance(error, exceptions.HTTPError):
        inner = [each for each in (error.__cause__, *error.args) if isinstance(each, Exception)]
        if not inner:
            break
        error = inner[0]
    if isinstance(error, exceptions.IncompleteRead | exceptions.InvalidChunkLength):
        error = EOFError()
    return explain_system_error(error)


def _check(response: BaseHTTPResponse) -> None:
    if response.status in (200, 206):
        return
    fix = "; check the `secret`" if response.status in (401, 403) else ""
    kind = TransferError if response.status >= 500 or response.status in PASSING else FileError
    raise kind(f"the server said: {response.status} {response.reason}{fix}")


def _entry(response: BaseHTTPResponse) -> Entry:
    length = response.headers.get("content-length", "")
    try:
        mtime = int(parsedate_to_datetime(response.headers["last-modified"]).timestamp())
    except KeyError, ValueError:
        mtime = None
    return Entry(
        "file",
        int(length) if length.isdecimal() else UNKNOWN,
        mtime and mtime * NANOSECONDS,
        response.headers.get("etag", ""),
    )
