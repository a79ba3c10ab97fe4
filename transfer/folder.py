"""What the copy loop needs from a protocol. Paths are relative, and "" is the folder itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from ..schema.definitions import Endpoint
from ..schema.locations import locate
from .errors import ConnectError, TakenError, TransferError, explain_system_error
from .journal import Journal

BLOCK = 2**20
UNKNOWN = -1
NANOSECONDS = 10**9

type Kind = Literal["file", "folder", "other"]
type Blocks = Generator[bytes]


@dataclass(slots=True)
class Entry:
    kind: Kind
    size: int = UNKNOWN
    mtime_ns: int | None = None
    identity: str = ""  # an inode or an ETag
    mode: int = 0o666
    rough: bool = False  # from a listing with no exact time; `stat` knows better
    original_mtime_ns: int | None = None  # what the uploader of an S3 object noted

    @property
    def version(self) -> str:
        return f"{self.size} {self.mtime_ns} {self.identity}"

    def is_still(self, now: Entry | None) -> bool:
        return now is not None and now.version == self.version

    @property
    def kept_mtime_ns(self) -> int | None:
        return self.mtime_ns if self.original_mtime_ns is None else self.original_mtime_ns


@dataclass(slots=True)
class Draft:
    """A file on its way to the destination."""

    path: str
    temporary: str
    source: Entry
    journal: Journal


class Finished(ABC):
    """A draft that is written. Nothing shows under its real name until `publish`."""

    def sync(self) -> None:  # noqa: B027
        """Put the data on disk, where that was left for a batch."""

    @abstractmethod
    def publish(self, *, replace: bool) -> None:
        """Raises TakenError if the name is in use and may not be replaced."""

    def close(self) -> None:  # noqa: B027
        """Let go at any stage, keeping what was written. It never raises."""


class Sink(Finished):
    """Writes a draft."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def finish(self) -> int:
        """Send the rest and set the time. Returns the size that the destination reports."""


class Source(ABC):
    """Several threads use one at once."""

    local = False
    has_folders = True  # real ones, which must be created, and may turn out to be links
    pins_version = False  # `read` fails by itself if the file is no longer the one asked for

    def __init__(self, endpoint: Endpoint, secrets: Callable[[str], bytes], stall: float) -> None:
        self.endpoint = endpoint
        self.location = locate(endpoint.url)
        self._secrets = secrets
        self._stall = stall

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """The file as it is now."""

    def inspect(self, path: str) -> Entry | None:
        """Tells files, folders and links apart. It may be as old as the request."""
        return self.stat(path)

    def exact(self, path: str, listed: Entry) -> Entry | None:
        return self.stat(path) if listed.rough else listed

    def exists(self) -> bool:
        """Whether the folder itself is there."""
        return True

    def is_being_written(self, path: str) -> bool:
        """False where that cannot be known."""
        return False

    @abstractmethod
    def entries(self, folder: str) -> dict[str, Entry]:
        """By name, which is unchecked. A folder that does not exist is empty."""

    @abstractmethod
    def read(self, path: str, entry: Entry, offset: int = 0) -> Blocks: ...

    def stat_together(self, paths: list[str]) -> dict[str, Entry]:
        """The `together` methods save round trips and system calls.

        They leave out any file that gives trouble, which then goes the usual way and shows its
        error there.
        """
        return {}

    def read_together(self, files: dict[str, Entry]) -> dict[str, bytes]:
        """Small files, each found unchanged after it was read."""
        return {}

    def begin(self) -> None:  # noqa: B027
        """A request starts: what is known of the server may be out of date."""

    def close(self) -> None:  # noqa: B027
        """Drop the connections."""

    def _secret(self, name: str | None) -> str:
        return self._secrets(name).decode(errors="replace").rstrip("\r\n") if name else ""

    def _explain(self, error: Exception) -> TransferError:
        return explain_system_error(error)

    def _failure(self, verb: str, path: str, error: Exception) -> TransferError:
        failure = error if isinstance(error, TransferError) else self._explain(error)
        if isinstance(failure, ConnectError):
            verb, path = "connect to", ""
        place = f"{self.endpoint.url.rstrip('/')}/{path}" if path else self.endpoint.url
        failure.args = (f"cannot {verb} {place}: {failure}",)
        return failure

    @contextmanager
    def trying(self, verb: str, path: str) -> Iterator[None]:
        """Turn a library's errors into ours, and name the place."""
        try:
            yield
        except TakenError:
            raise
        except Exception as error:
            raise self._failure(verb, path, error) from None


class Folder(Source):
    """A source that can be changed, and so be a destination too."""

    drafts_are_files = True  # which can be read back and listed under their temporary names

    @abstractmethod
    def make_folder(self, folder: str) -> None:
        """With its parents; it may exist already."""

    @abstractmethod
    def create(self, draft: Draft, offset: int) -> Sink:
        """Keep the draft's first `offset` bytes, and write on from there."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """It may be gone already."""

    def write_together(self, files: list[tuple[Draft, bytes]]) -> dict[str, tuple[Finished, Entry]]:
        """By path: each draft, and its temporary file as the destination reports it."""
        return {}

    def publish_together(self, drafts: list[Draft], *, replace: bool) -> set[str]:
        """The paths that now have their real names."""
        return set()

    def held(self, draft: Draft) -> int:
        """How many bytes an earlier attempt left, if writing can go on after them."""
        entry = self.stat(draft.temporary)
        return entry.size if entry and entry.kind == "file" else 0

    def drop(self, draft: Draft) -> None:
        self.remove(draft.temporary)

    def drop_all(self, journal: Journal) -> None:
        """Drop a request's drafts that are no files."""

    def sync(self, files: Collection[str], folders: Collection[str]) -> None:
        """Put these files' data and these folders' names on disk, if the protocol can ask that."""
