"""A folder on an FTP or FTPS server."""

import ftplib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from posixpath import dirname, join, split

from ..schema.definitions import Endpoint
from .errors import (
    ConnectError,
    DamagedError,
    FileError,
    FullError,
    TakenError,
    TransferError,
    explain_system_error,
)
from .folder import BLOCK, NANOSECONDS, Blocks, Draft, Entry, Folder, Sink
from .ftp_listing import parse_list, parse_mlsd, parse_time
from .ftp_session import Session, wire
from .pool import Pool
from .tls import client_context

NOT_IMPLEMENTED = ("500", "502", "504")


class FtpFolder(Folder):
    def __init__(self, endpoint: Endpoint, secrets: Callable[[str], bytes], stall: float) -> None:
        super().__init__(endpoint, secrets, stall)
        context = client_context(endpoint.ca_file) if self.location.scheme == "ftps" else None
        password, implicit = self._secret(endpoint.secret), endpoint.tls == "implicit"
        self.pool = Pool(
            lambda: Session(self.location, password, stall, context, implicit=implicit)
        )
        self._listings: dict[str, dict[str, Entry] | None] = {}
        self._answers_ahead = True  # until the server mishandles commands that are sent ahead

    def remote(self, ftp: Session, path: str) -> str:
        root = self.location.folder
        root = join(ftp.home, wire(root[3:])) if f"{root}/".startswith("/~/") else wire(root)
        return join(root, wire(path)).rstrip("/") or "/"

    @contextmanager
    def session(self, verb: str, path: str) -> Iterator[tuple[Session, str]]:
        with self.trying(verb, path), self.pool.lend() as ftp:
            yield ftp, self.remote(ftp, path)

    def stat(self, path: str) -> Entry | None:
        with self.session("look at", path) as (ftp, remote):
            if (size := _size(ftp, remote)) is None:
                return None
            return Entry("file", size, parse_time(ftp.ask(f"MDTM {remote}") or ""))

    def stat_together(self, paths: list[str]) -> dict[str, Entry]:
        paths = [path for path in paths if path.isprintable()]  # no line breaks
        if len(paths) < 2 or not self._answers_ahead:
            return {}
        try:
            with self.session("look at", "") as (ftp, _):
                remotes = [self.remote(ftp, path) for path in paths]
                answers = ftp.ask_all(
                    [f"{verb} {it}" for it in remotes for verb in ("SIZE", "MDTM")]
                )
        except ConnectError:
            raise
        except TransferError:
            answers = []
        sizes, stamps = answers[::2], answers[1::2]
        # A time in the place of a size shows answers that came out of order.
        if not answers or any(len(size) > 17 and parse_time(size[4:]) for size in sizes):
            self._answers_ahead = False
            return {}
        return {
            path: Entry("file", int(size[4:]), parse_time(stamp[4:].strip()))
            for path, size, stamp in zip(paths, sizes, stamps, strict=True)
            if size[:4] == stamp[:4] == "213 " and size[4:].isdecimal()
        }

    def inspect(self, path: str) -> Entry | None:
        """Only a listing shows links."""
        folder, name = split(path)
        if folder not in self._listings:
            try:
                self._listings[folder] = self.entries(folder)
            except FileError:
                self._listings[folder] = None  # a drop box that may not be listed
        listing = self._listings[folder]
        # Many servers list no name that starts with a dot.
        if listing is not None and (name in listing or not name.startswith(".")):
            return listing.get(name)
        with self.session("look at", path) as (ftp, remote):
            if ftp.ask(f"CWD {remote}") is not None:
                return Entry("folder")
        return self.stat(path)

    def exists(self) -> bool:
        with self.session("look at", "") as (ftp, remote):
            return ftp.ask(f"CWD {remote}") is not None

    def entries(self, folder: str) -> dict[str, Entry]:
        with self.session("list", folder) as (ftp, remote):
            # Servers take the argument of LIST for a glob, so it gets none.
            if ftp.ask(f"CWD {remote}") is None:
                if folder and split(folder)[1] in (self._listings.get(dirname(folder)) or ()):
                    raise FileError("the server does not let this user in")
                return {}
            lines = []
            with suppress(ftplib.error_perm, ftplib.error_temp):
                lines = ftp.lines("LIST -a")
            found = parse_list(lines or ftp.lines("LIST"), strict="MLST" not in ftp.features)
            if "MLST" in ftp.features:
                # It has exact times, but may show a link as what it points to.
                links = {name: entry for name, entry in found.items() if entry.kind == "other"}
                with suppress(ftplib.error_perm):
                    found |= parse_mlsd(ftp.lines("MLSD")) | links
        if any(entry.kind == "folder" for entry in found.values()):
            self._listings[folder] = found
        return found

    def read(self, path: str, entry: Entry, offset: int = 0) -> Blocks:
        with self.session("read", path) as (ftp, remote):
            unwanted = 0 if "REST" in ftp.features else offset
            with ftp.open_data(f"RETR {remote}", offset - unwanted) as data:
                # A buffer as large as a block would cost a small file more than its transfer.
                step = min(BLOCK, max(entry.size + 1, 4096)) if entry.size >= 0 else BLOCK
                with data.makefile("rb") as file:
                    while block := file.read(step):
                        yield block[unwanted:]
                        if len(block) < step:
                            break
                        unwanted = max(0, unwanted - len(block))
                ftp.end_data(data)

    def make_folder(self, folder: str) -> None:
        def make(remote: str) -> None:
            if ftp.ask(f"CWD {remote}") is None and remote != "/":
                make(dirname(remote))
                try:
                    ftp.voidcmd(f"MKD {remote}")
                except ftplib.error_perm:
                    if ftp.ask(f"CWD {remote}") is None:
                        raise

        with self.session("create", folder) as (ftp, remote):
            make(remote)

    def held(self, draft: Draft) -> int:
        with self.session("look at", draft.temporary) as (ftp, remote):
            return (_size(ftp, remote) or 0) if "REST" in ftp.features else 0

    def create(self, draft: Draft, offset: int) -> Sink:
        return FtpSink(self, draft, offset)

    def remove(self, path: str) -> None:
        with self.session("delete", path) as (ftp, remote):
            try:
                ftp.voidcmd(f"DELE {remote}")
            except ftplib.error_perm:
                if _size(ftp, remote) is not None:
                    raise

    def begin(self) -> None:
        self._listings = {}
        self.pool.doubt()

    def close(self) -> None:
        self.pool.close()

    def _explain(self, error: Exception) -> TransferError:
        if not isinstance(error, ftplib.Error):
            return explain_system_error(error)
        answer = str(error)
        if answer.startswith(("452", "552")) or "No space left" in answer:
            return FullError()
        kind = FileError if isinstance(error, ftplib.error_perm) else TransferError
        # All that vsftpd and others say about a full disk.
        hint = "; check its disk and quota" if answer.startswith(("426", "451")) else ""
        return kind(f"the server said: {answer.rstrip('.')}{hint}")


class FtpSink(Sink):
    def __init__(self, folder: FtpFolder, draft: Draft, offset: int) -> None:
        self._folder, self._draft = folder, draft
        with folder.trying("write", draft.path):
            self._ftp = folder.pool.take()
            self._holding = False
            try:
                self._remote = folder.remote(self._ftp, draft.temporary)
                self._target = folder.remote(self._ftp, draft.path)
                # Not APPE: the server may still be writing what a killed mover sent.
                self._data = self._ftp.open_data(f"STOR {self._remote}", offset)
            except BaseException as error:
                folder.pool.give(self._ftp, sound=False)
                if offset and isinstance(error, ftplib.Error):
                    raise DamagedError(f"the server does not resume uploads: {error}") from None
                raise
        self._holding = True

    def write(self, data: bytes) -> None:
        with self._folder.trying("write", self._draft.path):
            try:
                # Unlike sendall's, the timeout of send measures silence.
                rest = memoryview(data)
                while rest:
                    rest = rest[self._data.send(rest) :]
            except TimeoutError:
                raise
            except OSError:
                self._data.close()
                self._ftp.voidresp()  # the server's reason, such as a full disk
                raise

    def finish(self) -> int:
        with self._folder.trying("write", self._draft.path):
            self._ftp.end_data(self._data)
            if (mtime := self._draft.source.kept_mtime_ns) is not None:
                stamp = time.strftime("%Y%m%d%H%M%S", time.gmtime(mtime // NANOSECONDS))
                verb = "MFMT" if "MFMT" in self._ftp.features else "MDTM"  # vsftpd's way
                self._ftp.ask(f"{verb} {stamp} {self._remote}")
            size = _size(self._ftp, self._remote)
        self._holding = False
        self._folder.pool.give(self._ftp, sound=True)
        return size or 0

    def publish(self, *, replace: bool) -> None:
        with self._folder.session("write", self._draft.path) as (ftp, _):
            # FTP has no rename that refuses to replace, so this leaves a moment's gap.
            if not replace and _size(ftp, self._target) is not None:
                raise TakenError
            try:
                ftp.rename(self._remote, self._target)
            except ftplib.error_perm:
                if _size(ftp, self._target) is None or _size(ftp, self._remote) is None:
                    raise
                if not replace:
                    raise TakenError from None
                # Windows servers never replace. The old file goes only if a rename is allowed.
                aside = f"{self._remote}.old"
                ftp.rename(self._target, aside)
                try:
                    ftp.rename(self._remote, self._target)
                except ftplib.Error:
                    ftp.rename(aside, self._target)
                    raise
                ftp.delete(aside)

    def close(self) -> None:
        if self._holding:
            self._holding = False
            self._data.close()
            self._folder.pool.give(self._ftp, sound=False)


def _size(ftp: Session, remote: str) -> int | None:
    try:
        return ftp.size(remote)
    except ftplib.error_perm as error:
        if str(error).startswith(NOT_IMPLEMENTED):
            raise TransferError(
                "the server has no SIZE command, so no copy could be verified", permanent=True
            ) from None
        return None
