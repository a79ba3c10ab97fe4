"""The folder that holds one workstation's state."""

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from ..schema.access import MasterAccess


class Identity(Struct, frozen=True, kw_only=True):
    """Who this home is. Written once, at the first `up` or by `up --join`."""

    site: str  # random; keeps two sites on one broker apart
    workstation: str
    master: bool  # whether the master runs here
    timezone: str  # this machine's at first start: the site's, unless the definitions name one
    master_key: bytes | None = None  # on a joined workstation, from its ticket
    broker_url: str | None = None  # likewise
    broker_ca: str | None = None  # likewise, PEM
    backup: MasterAccess | None = None  # likewise, for a backup master


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "daybreak.toml"
        self.identity_file = path / "identity.json"
        self.token = path / "token"
        self.key = path / "key"
        self.master_store = path / "master.db"
        self.agent_store = path / "agent.db"
        self.origin = path / "origin"
        self.broker = path / "broker"
        self.authority = path / "authority.pem"
        self.secrets = path / "secrets"
        self.output = path / "output"
        self.attempts = path / "attempts"
        self.cursors = path / "cursors"
        self.on_postgresql = path / "on-postgresql"  # a mark, against a start that forgets the URL
        self.spent_passes = path / "spent"
        self.journals = path / "journals"
        self.notices = path / "notices"
        self.logs = path / "logs"
        self.event_log = self.logs / "daybreak.jsonl"
        self.run = path / "run"
        self.site_view = self.run / "site.json"
        self.gateway_url = self.run / "gateway.url"
        self.log_position = self.run / "log.position"
        self.crew = self.run / "movers.json"
        self.supervisor_bell = self.run / "supervisor.bell"
        self.log_bell = self.run / "log.bell"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.secrets, self.output, self.attempts, self.notices, self.logs, self.run):
            folder.mkdir(mode=0o700, exist_ok=True)

    def identity(self) -> Identity:
        return msgspec.json.decode(self.identity_file.read_bytes(), type=Identity)


def file_stamp(path: Path) -> tuple[int, int] | None:
    """Changes whenever `write_private` replaces the file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def write_private(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace a file whole, readable by its owner only. `durable` makes it survive a power cut."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    temporary.replace(path)
    if durable:
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Makes a rename in it survive a power cut."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
