"""Whether a program has a local file open for writing. Linux tells by refusing a read lease."""

import ctypes
import fcntl
import signal

# NFS, CIFS and SMB2 refuse a lease for reasons of their own.
_SHARES = (0x6969, 0xFF534D42, 0xFE534D42)
_libc = ctypes.CDLL(None)


def has_writer(descriptor: int) -> bool:
    """False if that cannot be known: only the file's owner, or one with CAP_LEASE, may ask."""
    try:
        # A writer that comes during the lease would otherwise end this process with SIGIO.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return _file_system(descriptor) not in _SHARES
    except OSError:
        pass
    return False


def _file_system(descriptor: int) -> int:
    statfs = (ctypes.c_ulong * 32)()  # its first field is the type, which os.fstatvfs leaves out
    _libc.fstatfs(descriptor, statfs)
    return int(statfs[0]) & 0xFFFFFFFF
