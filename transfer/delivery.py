"""One attempt at a request: its files are copied, put on disk in batches, and only then removed."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import PurePosixPath
from typing import Literal

from msgspec import Struct, structs

from ..schema.definitions import Action
from .arrivals import Arrivals
from .copying import Copier, Copy
from .errors import (
    DamagedError,
    FileError,
    FullError,
    TakenError,
    TransferError,
    changed,
    unfinished,
)
from .folder import UNKNOWN, Draft, Entry, Folder, Source
from .journal import Journal
from .meter import Meter
from .names import temporary_path

BATCH_FILES = 32
BATCH_BYTES = 16 * 2**20
MOST_FAILURES = 100  # so many share a cause, and the rest would fail too
SHOWN_FAILURES = 3

type Outcome = Literal["copied", "identical", "skipped", "ignored"]


class Result(Struct, frozen=True):
    """`skipped`: another file has its name. `ignored`: a link or a device. Neither is hashed."""

    path: str
    size: int
    sha256: str
    outcome: Outcome
    resumed_from: int = 0


def read_receipts(journal: Journal) -> dict[str, tuple[str, Result]]:
    """What earlier attempts delivered, with the version that each source had."""
    return {note[0]: (note[1], Result(note[0], *note[2:])) for note in journal.read("receipt")}


class Delivery:
    def __init__(
        self,
        action: Action,
        source: Source,
        destination: Folder,
        meter: Meter,
        journal: Journal,
        token: str,
    ) -> None:
        self._action, self._source, self._destination = action, source, destination
        self._meter, self._journal, self._token = meter, journal, token
        self._move = action.mode == "move"
        self._replace = action.existing == "replace"
        self._copier = Copier(source, destination, meter, self._move or action.verify == "full")
        self.receipts = read_receipts(journal)
        self._results: dict[str, Result] = {}
        self._failures: list[FileError] = []
        self._fatal: list[BaseException] = []
        self._distinct = False
        self._probing = threading.Lock()

    def run(self, files: dict[str, Entry], troubles: set[str], *, resume: bool) -> list[Result]:
        self._resume = resume
        self._failures += map(FileError, sorted(troubles)[: MOST_FAILURES // 2])
        # Once its one file is copied, a request is over, and no later attempt wants a receipt.
        self._alone = len(files) == 1 and not troubles
        drafts = []
        for path, entry in files.items():
            if entry.kind == "file":
                drafts.append(Draft(path, temporary_path(path, self._token), entry, self._journal))
            else:
                self._results[path] = Result(path, 0, "", "ignored")
        moved = [each for path, (_, each) in self.receipts.items() if path not in files]
        self._meter.files_total = len(drafts) + len(moved)
        self._meter.bytes_total = sum(max(0, draft.source.size) for draft in drafts)
        for result in moved:
            self._results[result.path] = result
            self._meter.bytes_total += result.size
            self._meter.count(result.size, 1)
        self._arrivals = Arrivals(self._destination, files)
        batches = deque(self._batches(drafts))
        with ThreadPoolExecutor(self._action.parallel, "copier") as lanes:
            for _ in range(min(self._action.parallel, len(batches)) - 1):
                lanes.submit(self._work, batches)
            self._work(batches)
        self._raise_failures()
        return [self._results[path] for path in sorted(self._results)]

    def _batches(self, drafts: list[Draft]) -> Iterator[list[Draft]]:
        most = min(BATCH_FILES, len(drafts) // self._action.parallel)
        batch: list[Draft] = []
        size = 0
        for draft in drafts:
            if batch and (len(batch) >= most or size + draft.source.size > BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(draft)
            size += draft.source.size
        if batch:
            yield batch

    def _work(self, batches: deque[list[Draft]]) -> None:
        try:
            while len(self._failures) < MOST_FAILURES:
                try:
                    batch = batches.popleft()
                except IndexError:
                    return
                self._deliver(batch)
        except BaseException as error:
            self._fatal.append(error)
            self._meter.stop.set()

    def _raise_failures(self) -> None:
        if self._fatal:
            raise self._fatal[0]
        if len(self._failures) == 1:
            raise self._failures[0]
        if self._failures:
            shown = ". ".join(sorted(map(str, self._failures))[:SHOWN_FAILURES])
            done = f"{self._meter.files_done:,} of {self._meter.files_total:,} were delivered"
            raise FileError(f"{len(self._failures):,} files failed, and {done}. {shown}")

    def _deliver(self, batch: list[Draft]) -> None:
        done, wanted = self._sort_out(batch)
        contents = self._copier.read_small(wanted)
        with ExitStack() as held:
            small = [(draft, contents[draft.path]) for draft in wanted if draft.path in contents]
            together, unsynced = self._copier.write_small(small, held), []
            done += self._publish_all(list(together.values()))
            for draft in wanted:
                if draft.path in together:
                    continue
                with self._minding(draft):
                    copy = self._copier.copy(draft, contents.get(draft.path), resume=self._resume)
                    held.callback(copy.sink.close)
                    if self._destination.local:
                        unsynced.append(copy)
                    else:
                        done.append((draft, self._publish(copy)))
            done += self._publish_all(unsynced)
        self._conclude(done)

    def _publish_all(self, copies: list[Copy]) -> list[tuple[Draft, Result]]:
        # The first fsync commits the file system's journal for the whole batch.
        for copy in copies:
            try:
                copy.sink.sync()
            except TransferError:
                # A second fsync would report success for data that the first one lost.
                self._drop(copy.draft)
                raise
        done, published = [], set()
        if len(copies) > 1:
            self._meter.beat()
            drafts = [copy.draft for copy in copies]
            published = self._destination.publish_together(drafts, replace=self._replace)
        for copy in copies:
            if copy.draft.path in published:
                done.append((copy.draft, _copied(copy)))
            else:
                with self._minding(copy.draft):
                    done.append((copy.draft, self._publish(copy)))
        return done

    def _sort_out(self, batch: list[Draft]) -> tuple[list[tuple[Draft, Result]], list[Draft]]:
        """The files that need no copy, and those that do."""
        done, wanted = [], []
        known = self._source.stat_together([draft.path for draft in batch if draft.source.rough])
        for draft in batch:
            with self._minding(draft):
                exact = known.get(draft.path) or self._source.exact(draft.path, draft.source)
                if exact is None:
                    raise changed(draft.path)
                draft.source = exact
                if self._move:
                    self._check_finished(draft.path)
                if result := self._settle_without_copy(draft):
                    self._meter.count(result.size)
                    done.append((draft, result))
                else:
                    wanted.append(draft)
        return done, wanted

    @contextmanager
    def _minding(self, draft: Draft) -> Iterator[None]:
        self._meter.beat()
        try:
            yield
        except FileError as error:
            self._drop(draft)
            self._failures.append(error)
        except DamagedError, FullError:
            self._drop(draft)
            raise

    def _drop(self, draft: Draft) -> None:
        with suppress(TransferError):
            self._destination.drop(draft)

    def _settle_without_copy(self, draft: Draft) -> Result | None:
        path, entry = draft.path, draft.source
        if (there := self._arrivals.prepare(path)) is None:
            return None
        if there.kind == "file" and entry.size in (there.size, UNKNOWN):
            version, receipt = self.receipts.get(path, ("", None))
            if version == entry.version and not self._move:
                return receipt
            if self._move:
                self._check_distinct(draft)
            if self._move or self._action.existing == "fail":
                checksum = self._copier.source_checksum(path, entry)
                if checksum == self._copier.destination_checksum(path, there):
                    return Result(path, there.size, checksum, "identical")
        if there.kind == "file" and self._replace:
            return None
        return self._yield_to(there, draft)

    def _yield_to(self, there: Entry, draft: Draft) -> Result:
        if self._action.existing == "skip":
            return Result(draft.path, max(0, draft.source.size), "", "skipped")
        if there.kind != "file":
            raise FileError(f"{draft.path!r} at the destination is a folder or a link; remove it")
        raise FileError(
            f"{draft.path!r} exists at the destination with other contents; "
            "remove it, or give the action `existing: replace` or `skip`"
        )

    def _check_distinct(self, draft: Draft) -> None:
        """Two URLs can name one folder, and a move would then delete the only copy."""
        with self._probing:
            if self._distinct:
                return
            probe = temporary_path(f"{draft.path}\n", self._token)
            empty = Draft(probe, probe, Entry("file", 0), self._journal)
            with closing(self._destination.create(empty, 0)) as sink:
                sink.finish()
                if not self._destination.drafts_are_files:
                    sink.publish(replace=True)
            try:
                self._distinct = self._source.stat(probe) is None
            finally:
                self._destination.remove(probe)
        if not self._distinct:
            raise TransferError(
                "the action's `from` and `to` are the same folder; change one", permanent=True
            )

    def _publish(self, copy: Copy) -> Result:
        self._meter.beat()
        path = copy.draft.path
        try:
            copy.sink.publish(replace=self._replace)
        except TakenError:
            copy.sink.close()
            self._destination.drop(copy.draft)
            if (there := self._destination.stat(path)) is None:
                raise TransferError(f"{path!r} came and went at the destination") from None
            alike = there.kind == "file" and there.size == copy.size
            if alike and self._copier.destination_checksum(path, there) == copy.sha256:
                if self._move:
                    self._check_distinct(copy.draft)
                return Result(path, copy.size, copy.sha256, "identical")
            return self._yield_to(there, copy.draft)
        return _copied(copy)

    def _conclude(self, done: list[tuple[Draft, Result]]) -> None:
        if verified := [(draft, result) for draft, result in done if result.sha256]:
            # An identical file, and any folder, may come from a writer that never synced it.
            found = [result.path for _, result in verified if result.outcome == "identical"]
            parents = map(PurePosixPath, {draft.path.rpartition("/")[0] for draft, _ in verified})
            folders = {"/".join(up.parts) for each in parents for up in (each, *each.parents)}
            self._destination.sync(found, folders)
            if self._move or not self._alone:
                notes = [(d.path, d.source.version, *structs.astuple(r)[1:]) for d, r in verified]
                self._journal.write("receipt", notes, durable=self._move)
        for draft, result in done:
            if self._move and result.sha256:
                try:
                    self._remove_source(draft)
                except FileError as error:
                    self._failures.append(error)
                    continue
            self._results[result.path] = result
            self._meter.count(files=1)

    def _check_finished(self, path: str) -> None:
        """What its writer adds after a move would be lost."""
        if self._source.is_being_written(path):
            raise unfinished(path)

    def _remove_source(self, draft: Draft) -> None:
        assert isinstance(self._source, Folder), "the definitions allow no move from HTTP"
        self._check_finished(draft.path)
        now = self._source.stat(draft.path)
        if now and not draft.source.is_still(now):
            raise changed(draft.path)
        self._meter.beat()
        self._source.remove(draft.path)


def _copied(copy: Copy) -> Result:
    return Result(copy.draft.path, copy.size, copy.sha256, "copied", copy.resumed_from)
