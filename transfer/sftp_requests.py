"""The requests that SFTP's folder and its uploads are made of."""

import asyncio
import os
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from posixpath import dirname

import asyncssh
from asyncssh import SFTPAttrs, SFTPClient, SFTPClientFile, SFTPError, SFTPOpUnsupported

from .errors import FileError, FullError, TransferError
from .folder import BLOCK, NANOSECONDS, UNKNOWN, Draft, Entry, Kind
from .ssh import Ssh

BYTES_AHEAD = 2 * BLOCK  # an SSH channel's window
SAFE_REQUEST = 32_768  # every server takes this much; OpenSSH announces more
KINDS: dict[int, Kind] = {
    asyncssh.FILEXFER_TYPE_REGULAR: "file",
    asyncssh.FILEXFER_TYPE_DIRECTORY: "folder",
}
MISSING = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath)
# How servers decline what is optional: setting a time, or an fsync.
DECLINED = (SFTPOpUnsupported, asyncssh.SFTPPermissionDenied, asyncssh.SFTPFailure)


def permissions_of(draft: Draft) -> SFTPAttrs:
    return SFTPAttrs(permissions=draft.source.mode & 0o777 | 0o600)


async def finish_draft(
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
    _, entry = await asyncio.gather(keep_time(), look(sftp, remote))
    return entry or Entry("file", 0)


def result_of[T](ssh: Ssh, task: asyncio.Task[T]) -> T:
    return task.result() if task.done() else ssh.run(task)


def request_size(announced: int) -> int:
    return min(max(announced, SAFE_REQUEST), BLOCK // 4)


def entry_of(attrs: SFTPAttrs) -> Entry:
    return Entry(
        KINDS.get(attrs.type, "other"),
        UNKNOWN if attrs.size is None else attrs.size,
        None if attrs.mtime is None else attrs.mtime * NANOSECONDS,
        mode=attrs.permissions or 0o666,
    )


async def diagnose(sftp: SFTPClient, remote: bytes, error: SFTPError) -> Exception:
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


async def look(sftp: SFTPClient, remote: bytes) -> Entry | None:
    with suppress(*MISSING):
        return entry_of(await sftp.lstat(remote))
    return None


async def remove_file(sftp: SFTPClient, remote: bytes) -> None:
    with suppress(*MISSING):
        await sftp.remove(remote)


async def read_range(file: SFTPClientFile, start: int, end: int) -> bytes:
    """A server may answer with less than was asked."""
    data = b""
    while start + len(data) < end:
        more: bytes = await file.read(end - start - len(data), start + len(data))
        if not more:
            raise FileError("it shrank during the copy; request it again once it is complete")
        data += more
    return data


async def read_small(sftp: SFTPClient, remote: bytes, start: int, end: int) -> bytes:
    if end == UNKNOWN:
        raise FileError("the server does not tell its size, so no copy could be verified")
    async with sftp.open(remote, "rb", block_size=None) as file:
        return await read_range(file, start, end)
