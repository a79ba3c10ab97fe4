"""The one copy loop: a file goes to its temporary name, and is verified there."""

from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from hashlib import sha256

from .errors import DamagedError, FileError, TransferError, changed
from .folder import BLOCK, UNKNOWN, Blocks, Draft, Entry, Finished, Folder, Sink, Source
from .hashing import Hasher, hash_of
from .meter import Meter

SMALL_BYTES = 2**16  # files up to this size may be held in memory, a batch at a time


@dataclass(slots=True)
class Copy:
    """Whole and verified, but not yet under its real name."""

    draft: Draft
    sink: Finished
    size: int
    sha256: str
    resumed_from: int


@dataclass
class Copier:
    source: Source
    destination: Folder
    meter: Meter
    read_back: bool

    def copy_small(self, drafts: list[Draft]) -> tuple[dict[str, Copy], dict[str, bytes]]:
        """A head start on a batch, by path: the copies made, and the contents read for `copy`."""
        small = [draft for draft in drafts if 0 <= draft.source.size <= SMALL_BYTES]
        if len(small) < 2 or self.meter.rate:
            return {}, {}
        contents = self.source.read_together({draft.path: draft.source for draft in small})
        if not self.destination.writes_together:
            return {}, contents
        for draft in small:
            if draft.path not in contents:
                with suppress(FileError):
                    data = b"".join(self._blocks(draft, 0))
                    self._check_read(draft.path, draft.source, len(data))
                    contents[draft.path] = data
        whole = [(draft, contents[draft.path]) for draft in small if draft.path in contents]
        return self._write_small(whole), contents

    def _write_small(self, files: list[tuple[Draft, bytes]]) -> dict[str, Copy]:
        self.meter.beat()
        written = self.destination.write_together(files)
        files = [
            (draft, data)
            for draft, data in files
            if draft.path in written and written[draft.path][1].size == len(data)
        ]
        if self.read_back:
            drafts = {draft.temporary: written[draft.path][1] for draft, _ in files}
            there = self.destination.read_together(drafts)
            files = [(draft, data) for draft, data in files if there.get(draft.temporary) == data]
        self.meter.count(sum(len(data) for _, data in files))
        return {
            draft.path: Copy(draft, written[draft.path][0], len(data), sha256(data).hexdigest(), 0)
            for draft, data in files
        }

    def copy(self, draft: Draft, contents: bytes | None, *, resume: bool) -> Copy:
        hasher = (resume and self._proven_start(draft)) or Hasher()
        offset, version = hasher.size, draft.source.version
        hasher.on_mark = lambda *mark: draft.journal.write("mark", [(draft.path, version, *mark)])
        sink = self.destination.create(draft, offset)
        try:
            self.meter.count(offset)
            if contents is None:
                with closing(self._blocks(draft, offset)) as blocks:
                    self._stream(blocks, sink, hasher)
                self._check_read(draft.path, draft.source, hasher.size)
            else:
                self._stream([contents], sink, hasher)
            self._verify(draft, sink, hasher)
        except BaseException:
            sink.close()
            with suppress(OSError):
                hasher.checksum()  # its last marks are the ones that a resume wants
            raise
        return Copy(draft, sink, hasher.size, hasher.checksum(), offset)

    def _blocks(self, draft: Draft, offset: int) -> Blocks:
        self.meter.beat()
        if offset == (size := draft.source.size):
            return
        with closing(self.source.read(draft.path, draft.source, offset)) as blocks:
            for block in blocks:
                if (offset := offset + len(block)) > size != UNKNOWN:
                    raise changed(draft.path)
                yield block

    def _stream(self, blocks: Iterable[bytes], sink: Sink, hasher: Hasher) -> None:
        for block in blocks:
            for piece in self.meter.paced(block):
                hasher.update(piece)
                sink.write(piece)
                self.meter.count(len(piece))

    def _verify(self, draft: Draft, sink: Sink, hasher: Hasher) -> None:
        if (arrived := sink.finish()) != hasher.size:
            raise DamagedError(
                f"{draft.path!r} has {arrived:,} bytes at the destination, but {hasher.size:,} "
                "were sent; check the server's free space and quota"
            )
        if self.read_back and self.destination.drafts_are_files:
            blocks = self.destination.read(draft.temporary, Entry("file", arrived))
            if hash_of(blocks, self.meter).checksum() != hasher.checksum():
                raise DamagedError(f"{draft.path!r} differs at the destination from what was sent")

    def _check_read(self, path: str, entry: Entry, size: int) -> None:
        if not self.source.pins_version:
            self.check_unchanged(path, entry)
        if entry.size not in (size, UNKNOWN):
            raise TransferError(f"the source sent {size:,} of the {entry.size:,} bytes of {path!r}")

    def check_unchanged(self, path: str, entry: Entry) -> None:
        now = self.source.stat(path)
        if now is None or now.version != entry.version:
            raise changed(path)

    def source_checksum(self, path: str, entry: Entry) -> str:
        hasher = hash_of(self.source.read(path, entry), self.meter)
        self._check_read(path, entry, hasher.size)
        return hasher.checksum()

    def destination_checksum(self, path: str, entry: Entry) -> str:
        return hash_of(self.destination.read(path, entry), self.meter).checksum()

    def _proven_start(self, draft: Draft) -> Hasher | None:
        """The hash of what an earlier attempt left, if that is how the source begins.

        A size proves nothing after a crash. Two of three witnesses must agree: the source, the
        draft, and the checksum that the earlier attempt noted.
        """
        entry, readable = draft.source, self.destination.drafts_are_files
        if entry.size < BLOCK or not 0 < (held := self.destination.held(draft)) <= entry.size:
            return None

        def from_source(size: int) -> Hasher:
            return hash_of(self.source.read(draft.path, entry), self.meter, size)

        def from_draft(size: int) -> Hasher:
            blocks = self.destination.read(draft.temporary, Entry("file", held))
            return hash_of(blocks, self.meter, size)

        offset, noted = 0, ""
        for path, version, at, checksum in draft.journal.read("mark"):
            if path == draft.path and version == entry.version and at <= held:
                offset, noted = at, checksum
        if not readable:
            if offset != held:
                return None
            hasher = from_source(held)
        elif noted and not self.source.local and (entry.mtime_ns or entry.identity):
            hasher = from_draft(offset)
        else:
            # The last writes before a crash may have left holes, so stop at a mark.
            hasher = from_source(offset or held)
            noted = from_draft(offset or held).checksum()
        return hasher if hasher.checksum() == noted else None
