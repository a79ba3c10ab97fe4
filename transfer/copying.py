"""The one copy loop: a file goes to its temporary name, and is verified there."""

from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from hashlib import sha256

from .errors import DamagedError, FileError, TransferError, changed
from .folder import BLOCK, UNKNOWN, Blocks, Draft, Entry, Finished, Folder, Sink, Source
from .hashing import Hasher, fingerprint_of, hash_of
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
    strict: bool  # read each copy back, even from a server, and compare its SHA-256

    def read_small(self, drafts: list[Draft]) -> dict[str, bytes]:
        """A head start on a batch: the contents, by path, of small files that gave no trouble."""
        small = {it.path: it.source for it in drafts if 0 <= it.source.size <= SMALL_BYTES}
        if len(small) < 2 or self.meter.rate:
            return {}
        self.meter.beat()
        return self.source.read_together(small) or self._read_in_turn(small)

    def _read_in_turn(self, files: dict[str, Entry]) -> dict[str, bytes]:
        read, contents = {}, {}
        for path, entry in files.items():
            with suppress(FileError):
                read[path] = b"".join(self._blocks(path, entry, 0))
        now = self.source.stat_together(list(read))
        for path, data in read.items():
            self.meter.beat()
            with suppress(FileError):
                self._check_read(path, files[path], len(data), now.get(path))
                contents[path] = data
        return contents

    def write_small(self, files: list[tuple[Draft, bytes]], held: ExitStack) -> dict[str, Copy]:
        """The copies, by path, that could be written together. `held` closes them."""
        if not files:
            return {}
        self.meter.beat()
        written = self.destination.write_together(files)
        for sink, _ in written.values():
            held.callback(sink.close)
        files = [(draft, data) for draft, data in files if draft.path in written]
        there = None
        if written and (self.strict or self.destination.local):
            drafts = {draft.temporary: written[draft.path][1] for draft, _ in files}
            there = self.destination.read_together(drafts)
        copies = {}
        for draft, data in files:
            sink, entry = written[draft.path]
            if entry.size == len(data) and (there is None or there.get(draft.temporary) == data):
                copies[draft.path] = Copy(draft, sink, len(data), sha256(data).hexdigest(), 0)
            else:
                sink.close()
        self.meter.count(sum(copy.size for copy in copies.values()))
        return copies

    def copy(self, draft: Draft, contents: bytes | None, *, resume: bool) -> Copy:
        hasher = (resume and self._proven_start(draft)) or Hasher()
        offset, version = hasher.size, draft.source.version
        hasher.on_mark = lambda *mark: draft.journal.write("mark", [(draft.path, version, *mark)])
        sink = self.destination.create(draft, offset)
        try:
            self.meter.count(offset)
            if contents is None:
                with closing(self._blocks(draft.path, draft.source, offset)) as blocks:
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

    def _blocks(self, path: str, entry: Entry, offset: int) -> Blocks:
        self.meter.beat()
        if 0 < offset == entry.size:  # an empty one is read, since S3 then tells its own time
            return
        with closing(self.source.read(path, entry, offset)) as blocks:
            for block in blocks:
                if (offset := offset + len(block)) > entry.size != UNKNOWN:
                    raise changed(path)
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
        if not self._reads_back(draft.temporary, hasher):
            raise DamagedError(f"{draft.path!r} differs at the destination from what was sent")

    def _reads_back(self, temporary: str, sent: Hasher) -> bool:
        entry = Entry("file", sent.size)
        if self.strict and self.destination.drafts_are_files:
            return self.destination_checksum(temporary, entry) == sent.checksum()
        if self.destination.local:
            blocks = self.destination.read(temporary, entry)
            return fingerprint_of(blocks, self.meter) == sent.fingerprint()
        return True

    def _check_read(self, path: str, entry: Entry, size: int, now: Entry | None = None) -> None:
        if not self.source.pins_version and not entry.is_still(now or self.source.stat(path)):
            raise changed(path)
        if entry.size not in (size, UNKNOWN):
            raise TransferError(f"the source sent {size:,} of the {entry.size:,} bytes of {path!r}")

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
