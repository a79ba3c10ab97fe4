"""How a transfer fails."""

import errno
import os
import socket
import ssl

from ..schema.errors import RefusedError

FULL = "the disk or quota is full; free some space, then rerun the request"
_LASTING = {
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.EISDIR,
    errno.ENAMETOOLONG,
    errno.EILSEQ,
    errno.EINVAL,
    errno.EFBIG,
    errno.ENOENT,
}


class TransferError(RefusedError):
    """Unless it is `permanent`, another attempt may succeed."""

    def __init__(self, message: str, *, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent


class FileError(TransferError):
    """One file cannot be carried. The request's other files still are."""

    def __init__(self, message: str) -> None:
        super().__init__(message, permanent=True)


class ConnectError(TransferError):
    """No session began, so what was to be done in it is beside the point."""


class FullError(TransferError):
    def __init__(self, message: str = FULL) -> None:
        super().__init__(message, permanent=True)


class DamagedError(TransferError):
    """What arrived is not what was sent, so there is nothing to resume."""


class CancelledError(TransferError):
    def __init__(self, message: str = "cancelled") -> None:
        super().__init__(message, permanent=True)


class TakenError(Exception):
    """Someone else put a file at the destination during the copy."""


def explain_system_error(error: BaseException) -> TransferError:
    """For errors of files, sockets and TLS."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return TransferError(
            f"the server's certificate is not trusted ({error.verify_message}); "
            "check the host's name, or name its authority in `ca_file`",
            permanent=True,
        )
    if isinstance(error, TimeoutError):
        return TransferError("stalled: the server stayed silent for the action's `stall` time")
    if isinstance(error, socket.gaierror):
        return TransferError(f"{error.strerror}; check the host's name")
    if isinstance(error, EOFError):
        return TransferError("the server closed the connection")
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and error.strerror:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return FullError()
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            return FileError("a link or a file stands where a folder or a plain file must be")
        # asyncio puts the address in the place of the reason.
        reason = os.strerror(error.errno or errno.EIO)
        return (FileError if error.errno in _LASTING else TransferError)(reason)
    return TransferError(str(error) or type(error).__name__)


def unfinished(path: str) -> FileError:
    return FileError(
        f"{path!r} is still open for writing in another program; move it once that has finished"
    )


def changed(path: str) -> FileError:
    return FileError(
        f"{path!r} changed or vanished at the source during the copy; "
        "request it again once it is complete"
    )
