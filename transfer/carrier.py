"""Performs an action's requests, one at a time, over connections that it keeps."""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import batched
from os.path import realpath
from pathlib import Path
from typing import NamedTuple, Self

from ..schema.definitions import Action, Endpoint
from ..schema.errors import DaybreakError
from ..schema.locations import Location, locate, parse_path
from .delivery import BATCH_FILES, Delivery, Result, read_receipts
from .errors import CancelledError, FileError, TransferError, explain_system_error
from .folder import Entry, Folder, Source
from .journal import Journal, remove_old_journals
from .matching import Search
from .meter import Meter
from .names import temporary_prefix

TICK_SECONDS = 0.1
GRACE_SECONDS = 1.0  # for a cancelled request's threads, before they are left to end by themselves
# Sockets time out after one `stall`. This catches what cannot, such as a hung mount.
STALLS_UNTIL_HUNG = 10

type Secrets = Callable[[str], bytes]
type OnProgress = Callable[[int, int, int, int], object]


class Sighting(NamedTuple):
    size: int
    mtime_ns: int


class Survey(NamedTuple):
    files: dict[str, Sighting]
    unfinished: dict[str, Sighting]  # other files, which a program has open for writing
    troubles: list[str]


class Carrier:
    """Its methods block, raise only TransferError, and call back in the caller's own thread.

    `journals` is a private folder that outlives the process.
    """

    def __init__(self, action: Action, secrets: Secrets, journals: Path) -> None:
        self.action = action
        self._secrets = secrets
        self._journals = journals
        self._values: dict[str, bytes] = {}
        self._ends: dict[Endpoint, Source] = {}
        remove_old_journals(journals)

    def carry(
        self,
        path: str,
        token: str,
        on_progress: OnProgress = lambda *_: None,
        cancelled: Callable[[], bool] = lambda: False,
        *,
        first: bool = False,
        literal: bool = False,
        settled: tuple[int, int] | None = None,
    ) -> list[Result]:
        """Attempt the request whose id is `token`. It may be attempted again after any failure.

        `on_progress` gets bytes done, bytes in all, files done and files in all. `first` promises
        that there was no earlier attempt, which saves looking for its leftovers. With `literal`,
        the path is no glob. `settled` is how a watch saw the file, which must be so still: if it
        changed while its request waited, it may be half written.
        """
        meter, journal = Meter(self.action.rate), Journal(self._journals, token)

        def work() -> list[Result]:
            wanted = _plain(path)
            source, destination = self._end(self.action.source), self._destination()
            delivery = Delivery(self.action, source, destination, meter, journal, token)
            search = Search(source, meter, self._excluded())
            # Once `a[1]` has been moved away, it must not turn into a glob that matches `a1`.
            named = any(f"{each}/".startswith(f"{wanted}/") for each in delivery.receipts)
            files = search.files(wanted, literal=literal or named)
            if settled and (listed := files.get(wanted)):
                if not (exact := source.exact(wanted, listed)) or _sighting(exact) != settled:
                    raise FileError(
                        f"{wanted!r} changed while its request waited; "
                        "the watch requests it again once it has settled"
                    )
                files[wanted] = exact
            results = delivery.run(files, search.troubles, resume=not first)
            if all(result.outcome == "ignored" for result in results):
                _check_exists(source)
                raise FileError(
                    f"{wanted!r} matches no file in {self.action.source.url}; check the path"
                )
            if not first:
                with suppress(TransferError):
                    _sweep(destination, wanted, token, journal, meter)
            if self.action.mode == "copy":
                journal.remove()
            return results

        results = self._perform(work, meter, lambda: on_progress(*meter.reading()), cancelled)
        on_progress(*meter.reading())
        return results

    def delivered(self, token: str) -> list[Result]:
        """The files that a failed or cancelled request did deliver. Ask before `discard`."""
        return [result for _, result in read_receipts(Journal(self._journals, token)).values()]

    def forget(self, token: str) -> None:
        """Call once a request's success is on record. Until then, a move can repeat its answer."""
        Journal(self._journals, token).remove()

    def discard(self, path: str, token: str) -> None:
        """Remove what a request that is given up has left. Delivered files stay."""
        meter, journal = Meter(), Journal(self._journals, token)

        def work() -> None:
            with suppress(FileError):  # such a path could leave nothing behind
                _sweep(self._destination(), _plain(path), token, journal, meter)
            journal.remove()

        self._perform(work, meter)

    def scan(self, pattern: str, before: Survey | None = None) -> Survey:
        """The source's files that a request for `pattern` would take.

        Those that were finished `before`, and have not changed, are not opened again.
        """
        meter, finished = Meter(), before.files if before else {}

        def work() -> Survey:
            source, survey = self._end(self.action.source), Survey({}, {}, [])
            search = Search(source, meter, self._excluded())
            if not (found := search.files(_plain(pattern))):
                _check_exists(source)
            rough = [path for path, it in found.items() if it.rough and it.kind == "file"]
            for paths in batched(rough, BATCH_FILES, strict=False):
                meter.beat()
                found |= source.stat_together(list(paths))
            for path, entry in found.items():
                meter.beat()
                if entry.kind == "file" and (exact := source.exact(path, entry)):
                    seen = _sighting(exact)
                    is_open = finished.get(path) != seen and _is_unfinished(source, path, exact)
                    (survey.unfinished if is_open else survey.files)[path] = seen
            survey.troubles.extend(self._printable(each) for each in sorted(search.troubles))
            return survey

        return self._perform(work, meter)

    def close(self) -> None:
        """Drop the connections. The next request makes new ones."""
        ends, self._ends = self._ends, {}
        for end in ends.values():
            end.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform[T](
        self,
        work: Callable[[], T],
        meter: Meter,
        tick: Callable[[], object] = lambda: None,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> T:
        """Work in another thread, so that this one can leave a blocked call behind."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                self._renew_secrets()
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        if cancelled():
            raise CancelledError
        threading.Thread(target=run, name="carrier", daemon=True).start()
        try:
            while not wait([outcome], TICK_SECONDS).done:
                tick()
                if cancelled():
                    meter.stop.set()
                    if wait([outcome], GRACE_SECONDS).done and not outcome.exception():
                        break
                    raise CancelledError
                if time.monotonic() - meter.last_beat > STALLS_UNTIL_HUNG * self.action.stall:
                    raise TransferError("stalled: a disk or a server has stopped answering")
            return outcome.result()
        except BaseException as error:
            meter.stop.set()
            if not isinstance(error, FileError):
                self.close()
            if not isinstance(error, DaybreakError | OSError):
                raise
            failure = self._presentable(error)
        raise failure  # out here it has no context, whose text might hold a secret

    def _presentable(self, error: DaybreakError | OSError) -> TransferError:
        if isinstance(error, OSError):
            reason = explain_system_error(error)
            failure = TransferError(f"cannot keep notes in {self._journals}: {reason}")
        elif isinstance(error, TransferError):
            failure = error
        else:
            failure = TransferError(str(error), permanent=True)
        failure.args = (self._printable(str(failure)),)
        failure.__context__ = None
        return failure

    def _printable(self, text: str) -> str:
        for value in self._values.values():
            # A server may repeat what it was sent. An S3 secret has several parts.
            whole = value.decode(errors="replace").strip()
            for secret in (whole, *(part for part in whole.split(":") if len(part) > 7)):
                text = re.sub(re.escape(secret), "***", text, flags=re.I) if secret else text
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)

    def _renew_secrets(self) -> None:
        if any(self._secrets(name) != value for name, value in self._values.items()):
            self.close()
            self._values = {}

    def _secret(self, name: str) -> bytes:
        self._values[name] = value = self._secrets(name)
        return value

    def _end(self, endpoint: Endpoint) -> Source:
        if endpoint not in self._ends:
            self._ends[endpoint] = _adapter(endpoint)(endpoint, self._secret, self.action.stall)
        end = self._ends[endpoint]
        end.begin()
        return end

    def _excluded(self) -> str | None:
        source, destination = self.action.source, self.action.destination
        inside = _resolved(destination).below(_resolved(source))
        return inside if source.server == destination.server else None

    def _destination(self) -> Folder:
        end = self._end(self.action.destination)
        assert isinstance(end, Folder), "the definitions allow HTTP only as a source"
        return end


def fetch_host_key(url: str, timeout: float = 20) -> str:
    """What an SFTP server offers as its key, in the form that `host_key` takes. Not verified."""
    from .ssh import offered_key

    try:
        location = locate(url if "://" in url else f"sftp://{url}")
    except ValueError as error:
        raise TransferError(f"the URL {error}", permanent=True) from None
    if location.scheme != "sftp":
        raise TransferError("only an sftp:// server has a host key", permanent=True)
    return offered_key(location, timeout)


def _sighting(entry: Entry) -> Sighting:
    return Sighting(entry.size, entry.mtime_ns or 0)


def _is_unfinished(source: Source, path: str, listed: Entry) -> bool:
    # Its writer may have added the rest, and closed it, since the listing.
    return source.is_being_written(path) or (
        source.local and not listed.is_still(source.stat(path))
    )


def _resolved(endpoint: Endpoint) -> Location:
    """A link may hide that one local folder lies inside another."""
    location = locate(endpoint.url)
    return Location("file", realpath(location.folder)) if location.scheme == "file" else location


def _check_exists(source: Source) -> None:
    if not source.exists():
        raise FileError(f"there is no folder {source.endpoint.url}; check the action's `from`")


def _plain(path: str) -> str:
    try:
        return parse_path(path)
    except ValueError as error:
        raise FileError(str(error)) from None


def _sweep(destination: Folder, path: str, token: str, journal: Journal, meter: Meter) -> None:
    destination.drop_all(journal)
    if destination.drafts_are_files:
        destination.begin()
        prefix = temporary_prefix(token)
        for leftover in Search(destination, meter).beside(path, lambda n: n.startswith(prefix)):
            meter.beat()
            destination.remove(leftover)


def _adapter(endpoint: Endpoint) -> Callable[[Endpoint, Secrets, float], Source]:
    """Imported here, since a protocol's library costs memory and time to start."""
    match locate(endpoint.url).scheme:
        case "file":
            from .local import LocalFolder

            return LocalFolder
        case "sftp":
            from .sftp import SftpFolder

            return SftpFolder
        case "ftp" | "ftps":
            from .ftp import FtpFolder

            return FtpFolder
        case "s3":
            from .s3 import S3Folder

            return S3Folder
        case _:
            from .web import WebSource

            return WebSource
