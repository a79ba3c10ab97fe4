"""Writes one file to an SFTP server, and gives it its name."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING

import asyncssh
from asyncssh import SFTPClient, SFTPClientFile, SFTPError, SFTPOpUnsupported

from .errors import TakenError
from .folder import Draft, Finished, Sink
from .sftp_requests import (
    BYTES_AHEAD,
    diagnose,
    finish_draft,
    look,
    permissions_of,
    remove_file,
    request_size,
    result_of,
)

if TYPE_CHECKING:
    from .sftp import SftpFolder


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
                if await look(sftp, target):
                    # The old file goes only once the new one has its name.
                    await remove_file(sftp, aside := self._remote + b".old")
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
                if not replace and await look(sftp, target):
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
        self._step = request_size(self._ssh.sftp.limits.max_write_len)

    async def _open(self) -> SFTPClientFile:
        sftp = self._ssh.sftp
        if self._offset:
            return await sftp.open(self._remote, asyncssh.FXF_WRITE, encoding=None, block_size=None)
        attrs = permissions_of(self._draft)
        try:
            return await sftp.open(self._remote, "xb", attrs, block_size=None)
        except SFTPError:
            # A new file, since the old one may be a link, or still open in a mover thought dead.
            with suppress(SFTPError):
                await sftp.remove(self._remote)
        try:
            return await sftp.open(self._remote, "wb", attrs, block_size=None)
        except SFTPError as error:
            raise await diagnose(sftp, self._remote, error) from None

    def write(self, data: bytes) -> None:
        with self._folder.trying("write", self._draft.path):
            for start in range(0, len(data), self._step):
                piece = data[start : start + self._step]
                self._sent.append(self._ssh.loop.create_task(self._write(piece, self._offset)))
                self._offset += len(piece)
                if len(self._sent) * self._step >= BYTES_AHEAD:
                    result_of(self._ssh, self._sent.popleft())

    async def _write(self, data: bytes, offset: int) -> int:
        try:
            return await self._file.write(data, offset)
        except SFTPError as error:
            raise await diagnose(self._ssh.sftp, self._remote, error) from None

    def finish(self) -> int:
        with self._folder.trying("write", self._draft.path):
            while len(self._sent) > 1:
                result_of(self._ssh, self._sent.popleft())
            ending = finish_draft(self._ssh.sftp, self._file, self._sent, self._remote, self._draft)
            size = self._ssh.run(ending, self._patience).size
        self._holding = False
        self._folder.pool.give(self._ssh, sound=True)
        return size

    def close(self) -> None:
        if self._holding:
            self._holding = False
            self._folder.pool.give(self._ssh, sound=False)
