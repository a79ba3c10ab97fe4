"""A folder on an SFTP server. Requests are sent ahead, so that no round trip is waited out."""

import asyncio
import os
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from posixpath import dirname, join

import asyncssh
from asyncssh import SFTPClient, SFTPError, SFTPOpUnsupported

from ..schema.definitions import Endpoint
from .errors import FileError, FullError, TransferError, changed, explain_system_error
from .folder import BLOCK, Blocks, Draft, Entry, Finished, Folder, Sink
from .pool import Pool
from .sftp_requests import (
    BYTES_AHEAD,
    DECLINED,
    MISSING,
    diagnose,
    entry_of,
    finish_draft,
    look,
    permissions_of,
    read_range,
    read_small,
    remove_file,
    request_size,
    result_of,
)
from .sftp_upload import SftpDraft, SftpSink
from .ssh import Ssh

SLOWEST_SYNC = 10 * BLOCK  # bytes a second: a large file's fsync may outlast `stall`
CANNOT_SYNC_FOLDER = (*DECLINED, *MISSING, asyncssh.SFTPFileIsADirectory, asyncssh.SFTPBadMessage)


class SftpFolder(Folder):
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
        return self.call("look at", path, lambda sftp: look(sftp, self.remote(path)))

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
                            found[os.fsdecode(each.filename)] = entry_of(each.attrs)
            return found

        with self.trying("list", folder), self.pool.lend() as ssh:
            return ssh.loop.run_until_complete(collect(ssh.sftp))

    def read(self, path: str, entry: Entry, offset: int = 0) -> Blocks:
        with self.trying("read", path), self.pool.lend() as ssh:
            step = request_size(ssh.sftp.limits.max_read_len)
            if entry.size - offset <= step:
                whole = ssh.run(read_small(ssh.sftp, self.remote(path), offset, entry.size))
            else:
                file = ssh.run(ssh.sftp.open(self.remote(path), "rb", block_size=None))
                asked: deque[asyncio.Task[bytes]] = deque()
                for start in range(offset, entry.size, step):
                    end = min(start + step, entry.size)
                    asked.append(ssh.loop.create_task(read_range(file, start, end)))
                    if len(asked) * step >= BYTES_AHEAD:
                        yield result_of(ssh, asked.popleft())
                while len(asked) > 1:
                    yield result_of(ssh, asked.popleft())
                whole = result_of(ssh, asked.popleft())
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
                data = await read_range(file, 0, files[path].size)
            finally:
                now, _ = await asyncio.gather(look(sftp, remote), file.close())
            if not files[path].is_still(now):
                raise changed(path)
            return data

        return self._together("read", read, files)

    def write_together(self, files: list[tuple[Draft, bytes]]) -> dict[str, tuple[Finished, Entry]]:
        async def write(sftp: SFTPClient, path: str) -> tuple[Finished, Entry]:
            draft, data = by_path[path]
            remote, step = self.remote(draft.temporary), request_size(sftp.limits.max_write_len)
            file = await sftp.open(remote, "xb", permissions_of(draft), block_size=None)
            sent = [file.write(data[at : at + step], at) for at in range(0, len(data), step)]
            return SftpDraft(self, draft), await finish_draft(sftp, file, sent, remote, draft)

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
                        raise await diagnose(sftp, remote, error) from None

        self.call("create", folder, lambda sftp: make(sftp, self.remote(folder)))

    def create(self, draft: Draft, offset: int) -> Sink:
        return SftpSink(self, draft, offset, self._stall + draft.source.size / SLOWEST_SYNC)

    def remove(self, path: str) -> None:
        self.call("delete", path, lambda sftp: remove_file(sftp, self.remote(path)))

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
