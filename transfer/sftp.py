"""A folder on an SFTP server. Requests are sent ahead, so that no round trip is waited out."""

import asyncio
import os
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from posixpath import dirname, join

import asyncssh
from asyncssh import SFTPAttrs, SFTPClient, SFTPClientFile, SFTPError, SFTPOpUnsupported

from ..schema.definitions import Endpoint
from .errors import FileError, FullError, TakenError, TransferError, changed, explain_system_error
from .folder import BLOCK, NANOSECONDS, UNKNOWN, Blocks, Draft, Entry, Finished, Folder, Kind, Sink
from .pool import Pool
from .ssh import Ssh

BYTES_AHEAD = 2 * BLOCK  # an SSH channel's window
SAFE_REQUEST = 32_768  # every server takes this much; OpenSSH announces more
SLOWEST_SYNC = 10 * BLOCK  # bytes a second: a large file's fsync may outlast `stall`
KINDS: dict[int, Kind] = {
    asyncssh.FILEXFER_TYPE_REGULAR: "file",
    asyncssh.FILEXFER_TYPE_DIRECTORY: "folder",
}
MISSING = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath)
# How servers decline what is optional: setting a time, or an fsync.
DECLINED = (SFTPOpUnsupported, asyncssh.SFTPPermissionDenied, asyncssh.SFTPFailure)
CANNOT_SYNC_FOLDER = (*DECLINED, *MISSING, asyncssh.SFTPFileIsADirectory, asyncssh.SFTPBadMessage)


class SftpFolder(Folder):
    writes_together = True

    def __init__(self, endpoint: Endpoint, secrets: Callable[[str], bytes], stall: float) -> None:
        super().__init__(endpoint, secrets, stall)
        login = self._secret(endpoint.secret), self._secret(endpoint.passphrase)
        self.pool = Pool(lambda: Ssh(endpoint, self.location, *login, stall))
        root = self.location.folder
        self._root = "." + root[2:] if f"{root}/".startswith("/~/") else root

    def remote(self, path: str) -> bytes:
        return os.fsencode(join(self._root, path) if path else self._root)

    def call[T](self, verb: str, path: str, work: Callable[[SFTPClient], Awaitable[T]]) -> T:
        with self.trying(verb, path), self.pool.lend() as ssh:
            return ssh.run(work(ssh.sftp))

    def stat(self, path: str) -> Entry | None:
        return self.call("look at", path, lambda sftp: _look(sftp, self.remote(path)))

    def exists(self) -> bool:
        return self.stat("") is not None

    def entries(self, folder: str) -> dict[str, Entry]:
        async def collect(sftp: SFTPClient) -> dict[str, Entry]:
            found = {}
            with suppress(*MISSING):
                async with asyncio.timeout(self._stall) as silence:
                    async for each in sftp.scandir(self.remote(folder)):
                        silence.reschedule(asyncio.get_running_loop().time() + self._stall)
                        if each.filename not in (b".", b".."):
                            found[os.fsdecode(each.filename)] = _entry(each.attrs)
            return found

        with self.trying("list", folder), self.pool.lend() as ssh:
            return ssh.loop.run_until_complete(collect(ssh.sftp))

    def read(self, path: str, entry: Entry, offset: int = 0) -> Blocks:
        with self.trying("read", path), self.pool.lend() as ssh:
            step = _request_size(ssh.sftp.limits.max_read_len)
            if entry.size - offset <= step:
                whole = ssh.run(_read_small(ssh.sftp, self.remote(path), offset, entry.size))
            else:
                file = ssh.run(ssh.sftp.open(self.remote(path), "rb", block_size=None))
                asked: deque[asyncio.Task[bytes]] = deque()
                for start in range(offset, entry.size, step):
                    end = min(start + step, entry.size)
                    asked.append(ssh.loop.create_task(_read_range(file, start, end)))
                    if len(asked) * step >= BYTES_AHEAD:
                        yield _result(ssh, asked.popleft())
                while len(asked) > 1:
                    yield _result(ssh, asked.popleft())
                whole = _result(ssh, asked.popleft())
                ssh.run(file.close())
        yield whole

    def _together[T](
        self, verb: str, work: Callable[[SFTPClient, str], Awaitable[T]], paths: Collection[str]
    ) -> dict[str, T]:
        async def attempt(sftp: SFTPClient, path: str) -> None:
            try:
                done[path] = await work(sftp, path)
            except asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection:
                raise
            except SFTPError, FileError:
                pass

        async def attempt_all(sftp: SFTPClient) -> None:
            async with asyncio.timeout(self._stall) as silence:
                for each in asyncio.as_completed([attempt(sftp, path) for path in paths]):
                    await each
                    silence.reschedule(asyncio.get_running_loop().time() + self._stall)

        done: dict[str, T] = {}
        with self.trying(verb, ""), self.pool.lend() as ssh:
            ssh.loop.run_until_complete(attempt_all(ssh.sftp))
        return done

    def read_together(self, files: dict[str, Entry]) -> dict[str, bytes]:
        async def read(sftp: SFTPClient, path: str) -> bytes:
            file = await sftp.open(remote := self.remote(path), "rb", block_size=None)
            try:
                data = await _read_range(file, 0, files[path].size)
            finally:
                now, _ = await asyncio.gather(_look(sftp, remote), file.close())
            if not now or now.version != files[path].version:
                raise changed(path)
            return data

        return self._together("read", read, files)

    def write_together(self, files: list[tuple[Draft, bytes]]) -> dict[str, tuple[Finished, Entry]]:
        async def write(sftp: SFTPClient, path: str) -> tuple[Finished, Entry]:
            draft, data = by_path[path]
            remote, step = self.remote(draft.temporary), _request_size(sftp.limits.max_write_len)
            file = await sftp.open(remote, "xb", _permissions(draft), block_size=None)
            sent = [file.write(data[at : at + step], at) for at in range(0, len(data), step)]
            return SftpDraft(self, draft), await _finish(sftp, file, sent, remote, draft)

        by_path = {draft.path: (draft, data) for draft, data in files}
        return self._together("write", write, by_path)

    def publish_together(self, drafts: list[Draft], *, replace: bool) -> set[str]:
        async def rename(sftp: SFTPClient, path: str) -> None:
            how = sftp.posix_rename if replace else sftp.rename
            await how(self.remote(temporary[path]), self.remote(path))

        temporary = {draft.path: draft.temporary for draft in drafts}
        return set(self._together("write", rename, temporary))

    def make_folder(self, folder: str) -> None:
        async def make(sftp: SFTPClient, remote: bytes) -> None:
            if not await sftp.isdir(remote):
                if dirname(remote) not in (remote, b""):
                    await make(sftp, dirname(remote))
                try:
                    await sftp.mkdir(remote)
                except SFTPError as error:
                    if not await sftp.isdir(remote):
                        raise await _diagnose(sftp, remote, error) from None

        self.call("create", folder, lambda sftp: make(sftp, self.remote(folder)))

    def create(self, draft: Draft, offset: int) -> Sink:
        return SftpSink(self, draft, offset, self._stall + draft.source.size / SLOWEST_SYNC)

    def remove(self, path: str) -> None:
        self.call("delete", path, lambda sftp: _remove(sftp, self.remote(path)))

    def sync(self, files: Collection[str], folders: Collection[str]) -> None:
        async def sync_one(sftp: SFTPClient, path: str) -> None:
            # OpenSSH opens a folder like a file. Other servers, and some shares, cannot be asked.
            with suppress(*(CANNOT_SYNC_FOLDER if path in folders else [SFTPOpUnsupported])):
                async with sftp.open(self.remote(path), "rb") as file:
                    await file.fsync()

        async def sync_all(sftp: SFTPClient) -> None:
            await asyncio.gather(*(sync_one(sftp, path) for path in (*files, *folders)))

        self.call("sync", "", sync_all)

    def begin(self) -> None:
        self.pool.doubt()

    def close(self) -> None:
        self.pool.close()

    def _explain(self, error: Exception) -> TransferError:
        if isinstance(error, asyncssh.SFTPNoSpaceOnFilesystem | asyncssh.SFTPQuotaExceeded):
            return FullError()
        if isinstance(error, asyncssh.SFTPPermissionDenied):
            hint = "a folder below the login's own is written /~/folder"
            return FileError(f"{error.reason}; check the user's rights there ({hint})")
        if isinstance(error, (*MISSING, asyncssh.SFTPBadMessage)):
            return FileError(error.reason)
        return explain_system_error(error)


class SftpDraft(Finished):
    def __init__(self, folder: SftpFolder, draft: Draft) -> None:
        self._folder, self._draft = folder, draft
        self._remote = folder.remote(draft.temporary)

    def publish(self, *, replace: bool) -> None:
        target = self._folder.remote(self._draft.path)

        async def rename(sftp: SFTPClient) -> None:
            if replace:
                with suppress(SFTPOpUnsupported):
                    return await sftp.posix_rename(self._remote, target)
                if await _look(sftp, target):
                    # The old file goes only once the new one has its name.
                    await _remove(sftp, aside := self._remote + b".old")
                    await sftp.rename(target, aside)
                    try:
                        await sftp.rename(self._remote, target)
                    except SFTPError:
                        await sftp.rename(aside, target)
                        raise
                    return await sftp.remove(aside)
            try:
                return await sftp.rename(self._remote, target)  # which never replaces
            except SFTPError:
                if not replace and await _look(sftp, target):
                    raise TakenError from None
                raise

        self._folder.call("write", self._draft.path, rename)


class SftpSink(SftpDraft, Sink):
    def __init__(self, folder: SftpFolder, draft: Draft, offset: int, patience: float) -> None:
        super().__init__(folder, draft)
        self._offset, self._patience = offset, patience
        self._sent: deque[asyncio.Task[int]] = deque()
        with folder.trying("write", draft.path):
            self._ssh = folder.pool.take()
            self._holding = True
            try:
                self._file = self._ssh.run(self._open())
            except BaseException:
                self.close()
                raise
        self._step = _request_size(self._ssh.sftp.limits.max_write_len)

    async def _open(self) -> SFTPClientFile:
        sftp = self._ssh.sftp
        if self._offset:
            return await sftp.open(self._remote, asyncssh.FXF_WRITE, encoding=None, block_size=None)
        attrs = _permissions(self._draft)
        try:
            return await sftp.open(self._remote, "xb", attrs, block_size=None)
        except SFTPError:
            # A new file, since the old one may be a link, or still open in a mover thought dead.
            with suppress(SFTPError):
                await sftp.remove(self._remote)
        try:
            return await sftp.open(self._remote, "wb", attrs, block_size=None)
        except SFTPError as error:
            raise await _diagnose(sftp, self._remote, error) from None

    def write(self, data: bytes) -> None:
        with self._folder.trying("write", self._draft.path):
            for start in range(0, len(data), self._step):
                piece = data[start : start + self._step]
                self._sent.append(self._ssh.loop.create_task(self._write(piece, self._offset)))
                self._offset += len(piece)
                if len(self._sent) * self._step >= BYTES_AHEAD:
                    _result(self._ssh, self._sent.popleft())

    async def _write(self, data: bytes, offset: int) -> int:
        try:
            return await self._file.write(data, offset)
        except SFTPError as error:
            raise await _diagnose(self._ssh.sftp, self._remote, error) from None

    def finish(self) -> int:
        with self._folder.trying("write", self._draft.path):
            while len(self._sent) > 1:
                _result(self._ssh, self._sent.popleft())
            ending = _finish(self._ssh.sftp, self._file, self._sent, self._remote, self._draft)
            size = self._ssh.run(ending, self._patience).size
        self._holding = False
        self._folder.pool.give(self._ssh, sound=True)
        return size

    def close(self) -> None:
        if self._holding:
            self._holding = False
            self._folder.pool.give(self._ssh, sound=False)


def _permissions(draft: Draft) -> SFTPAttrs:
    return SFTPAttrs(permissions=draft.source.mode & 0o777 | 0o600)


async def _finish(
    sftp: SFTPClient,
    file: SFTPClientFile,
    sent: Iterable[Awaitable[int]],
    remote: bytes,
    draft: Draft,
) -> Entry:
    async def sync() -> None:
        with suppress(SFTPOpUnsupported):
            await file.fsync()

    async def keep_time() -> None:
        mtime = draft.source.kept_mtime_ns
        if mtime is not None and 0 <= (seconds := mtime // NANOSECONDS) < 2**32:
            with suppress(*DECLINED):
                await sftp.setstat(remote, SFTPAttrs(atime=seconds, mtime=seconds))

    # Requests on one handle take effect in the order that they were sent.
    await asyncio.gather(*sent, sync(), file.close())
    _, entry = await asyncio.gather(keep_time(), _look(sftp, remote))
    return entry or Entry("file", 0)


def _result[T](ssh: Ssh, task: asyncio.Task[T]) -> T:
    return task.result() if task.done() else ssh.run(task)


def _request_size(announced: int) -> int:
    return min(max(announced, SAFE_REQUEST), BLOCK // 4)


def _entry(attrs: SFTPAttrs) -> Entry:
    return Entry(
        KINDS.get(attrs.type, "other"),
        UNKNOWN if attrs.size is None else attrs.size,
        None if attrs.mtime is None else attrs.mtime * NANOSECONDS,
        mode=attrs.permissions or 0o666,
    )


async def _diagnose(sftp: SFTPClient, remote: bytes, error: SFTPError) -> Exception:
    """Version 3 of the protocol says only "Failure" for most reasons why it cannot write."""
    if not isinstance(error, asyncssh.SFTPFailure):
        return error
    with suppress(SFTPError):
        disk = await sftp.statvfs(dirname(remote))
        if disk.flags & os.ST_RDONLY:
            return TransferError("the server's disk is read-only; ask its owner", permanent=True)
        if disk.blocks and disk.bavail * disk.frsize < BYTES_AHEAD:
            return FullError()
    return TransferError(f"the server said: {error.reason}; check its disk and quota")


async def _look(sftp: SFTPClient, remote: bytes) -> Entry | None:
    with suppress(*MISSING):
        return _entry(await sftp.lstat(remote))
    return None


async def _remove(sftp: SFTPClient, remote: bytes) -> None:
    with suppress(*MISSING):
        await sftp.remove(remote)


async def _read_range(file: SFTPClientFile, start: int, end: int) -> bytes:
    """A server may answer with less than was asked."""
    data = b""
    while start + len(data) < end:
        more: bytes = await file.read(end - start - len(data), start + len(data))
        if not more:
            raise FileError("it shrank during the copy; request it again once it is complete")
        data += more
    return data


async def _read_small(sftp: SFTPClient, remote: bytes, start: int, end: int) -> bytes:
    if end == UNKNOWN:
        raise FileError("the server does not tell its size, so no copy could be verified")
    async with sftp.open(remote, "rb", block_size=None) as file:
        return await _read_range(file, start, end)
