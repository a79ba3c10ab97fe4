"""A folder on this machine. Each step of a path is opened by itself, so no link can slip in."""

import ctypes
import errno
import fcntl
import os
import stat
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from posixpath import basename, split

from .errors import FullError, TakenError, TransferError, changed
from .folder import BLOCK, Blocks, Draft, Entry, Finished, Folder, Kind, Sink
from .writers import has_writer

FLUSH_BYTES = 8 * BLOCK
TURN_SECONDS = 0.02  # a batch that takes longer waits for a disk or a share, so others may go on
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
# O_NONBLOCK: should a pipe take a file's place, opening it must not hang.
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK
_RENAME_NOREPLACE, _SYNC_FILE_RANGE_WRITE = 1, 2

_turn = threading.Lock()
_libc = ctypes.CDLL(None, use_errno=True)
_renameat2 = getattr(_libc, "renameat2", None)
_sync_file_range = getattr(_libc, "sync_file_range", None)
if _sync_file_range:
    _sync_file_range.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)


class LocalFolder(Folder):
    local = True

    def open_folder(self, folder: str) -> int:
        descriptor = os.open(self.location.folder, _FOLDER)
        for name in folder.split("/") if folder else ():
            try:
                inner = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=descriptor)
            finally:
                os.close(descriptor)
            descriptor = inner
        return descriptor

    @contextmanager
    def beside(self, path: str) -> Iterator[tuple[int, str]]:
        """A path's open folder, and its name there."""
        folder, name = split(path)
        with _closing(self.open_folder(folder)) as descriptor:
            yield descriptor, name

    def _reading(self, path: str) -> AbstractContextManager[int]:
        with self.beside(path) as (folder, name):
            return _closing(os.open(name, os.O_RDONLY | _FILE, dir_fd=folder))

    def _together[T](
        self, work: Callable[[int, str, str], T], paths: Collection[str]
    ) -> dict[str, T]:
        """`work` gets each path's open folder, its name there, and the path.

        Threads take turns, since handing over the GIL at each system call costs more than the call.
        """
        done, folders = {}, dict[str, int]()
        has_turn = _turn.acquire(timeout=TURN_SECONDS)
        try:
            for path in paths:
                folder, _, name = path.rpartition("/")
                with suppress(OSError, TransferError, TakenError):
                    if folder not in folders:
                        folders[folder] = self.open_folder(folder)
                    done[path] = work(folders[folder], name, path)
        finally:
            if has_turn:
                _turn.release()
            for descriptor in folders.values():
                os.close(descriptor)
        return done

    def stat(self, path: str) -> Entry | None:
        with (
            self.trying("look at", path),
            suppress(FileNotFoundError),
            self.beside(path) as (folder, name),
        ):
            return _entry(os.lstat(name, dir_fd=folder))
        return None

    def exists(self) -> bool:
        return self.stat(".") is not None

    def is_being_written(self, path: str) -> bool:
        with suppress(OSError), self._reading(path) as descriptor:  # a copy will say what is wrong
            return has_writer(descriptor)
        return False

    def entries(self, folder: str) -> dict[str, Entry]:
        found = {}
        with (
            self.trying("list", folder),
            suppress(FileNotFoundError),
            _closing(self.open_folder(folder)) as descriptor,
        ):
            for name in os.listdir(descriptor):
                with suppress(FileNotFoundError):
                    found[name] = _entry(os.lstat(name, dir_fd=descriptor))
        return found

    def read(self, path: str, entry: Entry, offset: int = 0) -> Blocks:
        with self.trying("read", path), self._reading(path) as descriptor:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise changed(path)
            # Asking for one byte too many shows growth, and saves a read at the end.
            while block := os.pread(descriptor, min(BLOCK, entry.size - offset + 1), offset):
                yield block
                if (offset := offset + len(block)) >= entry.size:
                    break

    def read_together(self, files: dict[str, Entry]) -> dict[str, bytes]:
        def read(folder: int, name: str, path: str) -> bytes:
            entry, descriptor = files[path], os.open(name, os.O_RDONLY | _FILE, dir_fd=folder)
            try:
                data = os.pread(descriptor, entry.size + 1, 0)
            finally:
                os.close(descriptor)
            now = _entry(os.lstat(name, dir_fd=folder))
            if len(data) != entry.size or now.kind != "file" or not entry.is_still(now):
                raise changed(path)
            return data

        return self._together(read, files)

    def write_together(self, files: list[tuple[Draft, bytes]]) -> dict[str, tuple[Finished, Entry]]:
        def write(folder: int, _: str, path: str) -> tuple[Finished, Entry]:
            draft, data = by_path[path]
            sink = LocalSink(self, draft, folder, 0)
            try:
                sink.append(data)
                return sink, sink.end()
            except BaseException:
                sink.close()
                raise

        by_path = {draft.path: (draft, data) for draft, data in files}
        return self._together(write, by_path)

    def publish_together(self, drafts: list[Draft], *, replace: bool) -> set[str]:
        def rename(folder: int, name: str, path: str) -> None:
            _rename(folder, basename(temporary[path]), name, replace=replace)

        temporary = {draft.path: draft.temporary for draft in drafts}
        return set(self._together(rename, temporary))

    def make_folder(self, folder: str) -> None:
        with self.trying("create", folder):
            if folder:
                with self.beside(folder) as (parent, name), suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
            elif not (root := Path(self.location.folder)).is_dir():
                missing = [path for path in (root, *root.parents) if not path.exists()]
                root.mkdir(parents=True, exist_ok=True)
                for path in missing:
                    with _closing(os.open(path.parent, _FOLDER)) as parent:
                        os.fsync(parent)

    def create(self, draft: Draft, offset: int) -> Sink:
        with self.trying("write", draft.path), self.beside(draft.path) as (folder, _):
            return LocalSink(self, draft, folder, offset)

    def remove(self, path: str) -> None:
        with (
            self.trying("delete", path),
            suppress(FileNotFoundError),
            self.beside(path) as (folder, name),
        ):
            os.unlink(name, dir_fd=folder)

    def sync(self, files: Collection[str], folders: Collection[str]) -> None:
        for path in files:
            with self.trying("sync", path), self._reading(path) as descriptor:
                os.fsync(descriptor)
        for path in folders:
            with self.trying("sync", path), _closing(self.open_folder(path)) as descriptor:
                try:
                    os.fsync(descriptor)
                except OSError as error:
                    if error.errno != errno.EINVAL:  # some network shares cannot sync a folder
                        raise


class LocalSink(Sink):
    def __init__(self, folder: LocalFolder, draft: Draft, parent: int, offset: int) -> None:
        self._folder, self._draft = folder, draft
        self._offset = self._flushed = offset
        name, mode = basename(draft.temporary), draft.source.mode & 0o777 | 0o600
        self._descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | _FILE, mode, dir_fd=parent)
        try:
            _claim(self._descriptor, parent, name, offset, draft.source.size)
        except BaseException:
            self.close()
            raise

    def write(self, data: bytes) -> None:
        with self._folder.trying("write", self._draft.path):
            self.append(data)

    def finish(self) -> int:
        with self._folder.trying("write", self._draft.path):
            return self.end().size

    def append(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self._descriptor, rest, self._offset)
            self._offset += written
            rest = rest[written:]
        if self._offset - self._flushed >= FLUSH_BYTES:
            self._start_flush()

    def end(self) -> Entry:
        self._start_flush()
        if (mtime := self._draft.source.kept_mtime_ns) is not None:
            with suppress(PermissionError):  # a share that maps every file to one owner
                os.utime(self._descriptor, ns=(mtime, mtime))
        return _entry(os.fstat(self._descriptor))

    def _start_flush(self) -> None:
        """Let the disk work meanwhile, so that the fsync finds little left to do."""
        if _sync_file_range:
            _sync_file_range(self._descriptor, self._flushed, 0, _SYNC_FILE_RANGE_WRITE)
        self._flushed = self._offset

    def sync(self) -> None:
        with self._folder.trying("write", self._draft.path):
            os.fsync(self._descriptor)

    def publish(self, *, replace: bool) -> None:
        path, temporary = self._draft.path, basename(self._draft.temporary)
        with self._folder.trying("write", path), self._folder.beside(path) as (folder, name):
            _rename(folder, temporary, name, replace=replace)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            with suppress(OSError):
                os.close(descriptor)


def _entry(status: os.stat_result) -> Entry:
    mode = status.st_mode
    kind: Kind = "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other"
    return Entry(kind, status.st_size, status.st_mtime_ns, str(status.st_ino), mode)


def _claim(descriptor: int, folder: int, name: str, offset: int, size: int) -> None:
    """Make a draft ours alone, and cut it to `offset`."""
    busy = TransferError("an earlier attempt is still writing it")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise busy from None
    except OSError:
        pass  # a share without locks
    status = os.fstat(descriptor)
    if status.st_size or offset:
        try:
            named = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            raise busy from None
        if named.st_ino != status.st_ino or status.st_size < offset:
            raise busy
        if status.st_nlink > 1:
            os.unlink(name, dir_fd=folder)
            raise TransferError("its temporary file was also linked under another name")
        os.ftruncate(descriptor, offset)
    if size - offset > FLUSH_BYTES:
        disk = os.fstatvfs(descriptor)
        if disk.f_blocks and disk.f_bfree * disk.f_frsize < size - offset:
            raise FullError


def _rename(folder: int, old: str, new: str, *, replace: bool) -> None:
    if replace:
        os.rename(old, new, src_dir_fd=folder, dst_dir_fd=folder)
        return
    if _renameat2:
        if not _renameat2(folder, os.fsencode(old), folder, os.fsencode(new), _RENAME_NOREPLACE):
            return
        if ctypes.get_errno() == errno.EEXIST:
            raise TakenError
    # NFS, and systems other than Linux.
    try:
        os.link(old, new, src_dir_fd=folder, dst_dir_fd=folder)
    except FileExistsError:
        raise TakenError from None
    except OSError:  # no hard links either
        if os.access(new, os.F_OK, dir_fd=folder):
            raise TakenError from None
        os.rename(old, new, src_dir_fd=folder, dst_dir_fd=folder)
    else:
        os.unlink(old, dir_fd=folder)


@contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
