"""The one copy loop: a file goes to its temporary name, and is verified there."""

from contextlib import closing, suppress
from dataclasses import dataclass

from .errors import DamagedError, TransferError, changed
from .folder import BLOCK, UNKNOWN, Draft, Entry, Folder, Sink, Source
from .hashing import Hasher, hash_of
from .meter import Meter


@dataclass(slots=True)
class Copy:
    """Whole and verified, but not yet under its real name."""

    draft: Draft
    sink: Sink
    size: int
    sha256: str
    resumed_from: int


@dataclass
class Copier:
    source: Source
    destination: Folder
    meter: Meter
    read_back: bool

    def copy(self, draft: Draft, *, resume: bool) -> Copy:
        hasher = (resume and self._proven_start(draft)) or Hasher()
        offset, version = hasher.size, draft.source.version
        hasher.on_mark = lambda *mark: draft.journal.write("mark", [(draft.path, version, *mark)])
        sink = self.destination.create(draft, offset)
        try:
            self.meter.count(offset)
            self._stream(draft, sink, hasher)
            self._verify(draft, sink, hasher)
        except BaseException:
            sink.close()
            with suppress(OSError):
                hasher.checksum()  # its last marks are the ones that a resume wants
            raise
        return Copy(draft, sink, hasher.size, hasher.checksum(), offset)

    def _stream(self, draft: Draft, sink: Sink, hasher: Hasher) -> None:
        size = draft.source.size
        if hasher.size == size:
            return
        with closing(self.source.read(draft.path, draft.source, hasher.size)) as blocks:
            for block in blocks:
                if size != UNKNOWN and hasher.size + len(block) > size:
                    raise changed(draft.path)
                for piece in self.meter.paced(block):
                    hasher.update(piece)
                    sink.write(piece)
                    self.meter.count(len(piece))

    def _verify(self, draft: Draft, sink: Sink, hasher: Hasher) -> None:
        self._check_read(draft.path, draft.source, hasher.size)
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
