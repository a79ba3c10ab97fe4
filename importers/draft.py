"""The site that the readers build: keys as they will be written, and what did not convert."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from ..schema.definitions import MAIN, Calendar, TimeOfDay
from ..schema.problems import DefinitionsError, Problem
from .clock import Clock
from .names import Names
from .parts import Keys, Part

FOREVER = 36_500  # the most `carry_days`
NOT_EXPORTED = "was not exported"
# In a section's entry, this key holds a note and is written as a comment.
NOTE = "#"
_SIZE_UNKNOWN = "the export does not give its size, so this is the largest single need"


def broken(file: str, line: int, cause: str) -> DefinitionsError:
    return DefinitionsError([Problem(file, line, cause)])


@dataclass(frozen=True)
class Options:
    """What no export says about itself."""

    system: bool = False
    workstation: str | None = None
    user: str | None = None
    encoding: str = "utf-8"
    timezone: str | None = None
    new_day: TimeOfDay = field(default_factory=lambda: TimeOfDay(0))
    zones: dict[str, str] = field(default_factory=dict)  # by Control-M's codes


@dataclass(slots=True, eq=False)
class DraftJob(Part):
    stream: DraftStream
    name: str
    place: str = ""  # in the source
    # The source's job that this is, or is a part or a copy of. None for a folder's milestone.
    origin: DraftJob | None = None
    is_command: bool = False  # by its type in the source: a command or a script
    is_blank: bool = False  # and yet the source gives it none
    helpers: tuple[DraftJob, ...] = ()

    @property
    def id(self) -> str:
        return f"{self.stream.name}/{self.name}"

    def follow(self, other: DraftJob, key: str = "after", **details: str) -> None:
        self.add(key, Link(other.stream, other.name, **details))

    def helper(self, suffix: str, purpose: str) -> DraftJob:
        """Another job, due on the same days, for what one job cannot express."""
        job = self.stream.job(f"{self.name}-{suffix}", self.place)
        job.origin = self.origin
        self.helpers += (job,)
        shared = ("workstation", "schedule", "except", "carry_days")
        job.keys = {key: self.keys[key] for key in shared if key in self.keys}
        job.describe(purpose)
        return job


@dataclass(frozen=True, slots=True)
class Link:
    stream: DraftStream
    job: str
    state: str = "ok"
    day: str = "same"

    @property
    def id(self) -> str:
        return f"{self.stream.name}/{self.job}"


@dataclass(slots=True, eq=False)
class DraftStream(Part):
    name: str
    place: str
    jobs: dict[str, DraftJob] = field(default_factory=dict)
    names: Names = field(default_factory=Names)

    def job(self, wanted: str, place: str = "") -> DraftJob:
        name = self.names.new(wanted)
        job = self.jobs[name] = DraftJob(self, name, place or self.place)
        return job

    def source_job(self, original: str, place: str) -> DraftJob:
        job = self.job(original, place)
        job.origin = job
        return job


class Draft:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.streams: dict[str, DraftStream] = {}
        self.calendars: dict[str, Calendar] = {}
        self.missing_calendars: set[str] = set()
        self.sections: dict[str, dict[str, Keys]] = {
            name: {} for name in ("domains", "workstations", "resources", "notify", "actions")
        }
        self.names = {
            name: Names() for name in (*self.sections, "streams", "calendars", "locks", "pools")
        }
        self.notes: dict[str, None] = {}
        self._clocks: dict[str, Clock] = {}

    def clock(self, zone: str) -> Clock:
        if zone not in self._clocks:
            self._clocks[zone] = Clock(self.options.new_day, self.options.timezone, zone)
        return self._clocks[zone]

    def note(self, what: str) -> None:
        self.notes[what] = None

    def jobs(self) -> Iterator[DraftJob]:
        for stream in self.streams.values():
            yield from stream.jobs.values()

    def stream(self, wanted: str, place: str) -> DraftStream:
        name = self.names["streams"].new(wanted)
        stream = self.streams[name] = DraftStream(name, place)
        return stream

    def entry(self, section: str, original: str, key: object = None) -> tuple[str, Keys]:
        """A section's entry for something in the source, made when it is first asked for."""
        name = self.names[section].of(key or original, original)
        if name not in self.sections[section]:
            self.sections[section][name] = (
                {"description": was(original)} if name != original else {}
            )
        return name, self.sections[section][name]

    def workstation(self, host: str) -> str:
        return self.entry("workstations", host, host.casefold())[0]

    def place(self, job: DraftJob, host: str = "") -> None:
        host = host or self.options.workstation or ""
        if host:
            job.keys["workstation"] = self.workstation(host)

    def need(self, job: DraftJob, resource: str, units: int, key: object = None) -> None:
        job.keys.setdefault("needs", {})[self._resource(resource, units, key)] = units

    def hold(self, stream: DraftStream, resource: str, units: int, key: object) -> None:
        stream.keys.setdefault("holds", {})[self._resource(resource, units, key)] = units

    def _resource(self, resource: str, units: int, key: object) -> str:
        name, entry = self.entry("resources", resource, key)
        if "count" not in entry or entry.get(NOTE):
            # The old system had at least this many, so no more run together than did there.
            entry |= {"count": max(units, entry.get("count", 1)), NOTE: _SIZE_UNKNOWN}
        return name

    def calendar(self, original: str, calendar: Calendar, key: object = None) -> str:
        name = self.names["calendars"].of(key or original, original)
        if name != original:
            calendar = replace(
                calendar, description=f"{calendar.description} {was(original)}".strip()
            )
        if len(calendar.weekend) == 7:
            self.note(f"calendar {name} lists its days, and has none after {calendar.open[-1]}")
        self.calendars[name] = calendar
        return name

    def missing_calendar(self, original: str, part: Part) -> str:
        """Stands in for a calendar, so that only its dates remain to be filled in."""
        stand_in = Calendar(description="Not exported: fill in its days.")
        name = self.calendar(original, stand_in, ("missing", original))
        self.missing_calendars.add(name)
        part.gap(f"calendar {original} {NOT_EXPORTED}")
        return name

    def notify(self, destination: str, stream: DraftStream) -> None:
        name = self.names["notify"].of(destination, destination)
        secret = "NOTIFY_" + name[:90].replace("-", "_").upper()
        entry = self.sections["notify"].setdefault(
            name,
            {
                "description": f"Was sent to {destination}.",
                "secret": secret,
                "streams": [],
                NOTE: f"gets its streams' alerts once `daybreak secret set {secret}` has a URL",
            },
        )
        if stream.name not in entry["streams"][-8:]:
            entry["streams"].append(stream.name)

    @property
    def master(self) -> str:
        roots = (each for each in self.sections["domains"].values() if "parent" not in each)
        return str(next(roots, {"manager": MAIN})["manager"])


def was(original: str) -> str:
    return f"(was {original})"
