"""What stays the same about a stream and its jobs from day to day, worked out once."""

import posixpath
from datetime import date
from glob import escape

from msgspec.structs import replace

from ..schema.definitions import Definitions, Job, Stream
from ..schema.runs import JOB, LIMIT, LOCK, LOCK_UNITS, NEED
from ..schema.templates import fill, uses_template
from ..schema.tree import Tree
from .timetables import StreamTimetable, Timetables

type Claims = dict[str, int]


class StreamBlueprint:
    """As a predecessor, it is `stream/*`."""

    def __init__(
        self, stream: str, definitions: Definitions, timetables: Timetables, main: str
    ) -> None:
        definition = definitions.streams[stream]
        self.stream = stream
        self.name = f"{stream}/*"
        self.definition = definition
        self.timezone = definition.timezone or timetables.clock.timezone
        self.held = {NEED + name: n for name, n in (definition.holds or {}).items()} or None
        self.days = None
        if definition.schedule:
            self.days = timetables.calendars.days(definition.schedule, definition.except_)
        # Milestones take no part of a limit, so where they are does not matter.
        jobs = definition.jobs.values()
        places = {_workstation(job, definitions, main) for job in jobs if not job.is_milestone}
        self.limit_is_local = len(places) == 1 and "" not in places
        self.jobs = {
            name: JobBlueprint(self, name, definitions, timetables, main)
            for name in definition.jobs
        }
        self.timetable = StreamTimetable({job.timetable for job in self.jobs.values()})


class JobBlueprint:
    __slots__ = (
        "definition", "has_conditions", "job", "local", "name", "shared", "spec", "stream",
        "templated", "timetable", "workdays", "workstation",
    )  # fmt: skip

    def __init__(
        self,
        parent: StreamBlueprint,
        job: str,
        definitions: Definitions,
        timetables: Timetables,
        main: str,
    ) -> None:
        stream = parent.definition
        self.definition = definition = stream.jobs[job]
        self.stream = parent.stream
        self.job = job
        self.name = f"{parent.stream}/{job}"
        self.workstation = _workstation(definition, definitions, main)
        self.timetable = timetables.of(stream, parent.days, definition)
        self.workdays = timetables.calendars.workdays(_first_calendar(definition, stream))
        self.spec = _without_resolved_keys(definition)
        self.templated = bool(definition.wait_for_file) or _is_templated(definition, stream)
        self.has_conditions = bool(
            definition.wait_for
            or definition.wait_for_any
            or definition.sets
            or definition.clears
            or definition.rules
        )
        local, shared = self._claims(parent, definitions)
        self.local, self.shared = local or None, shared or None

    def filled(self, day: str, variables: dict[str, str]) -> Job:
        """Its spec for one day."""
        spec, today, step = self.spec, date.fromisoformat(day), self.workdays.step
        env = spec.env and {k: fill(v, today, variables, step) for k, v in spec.env.items()}
        folder = spec.dir and fill(spec.dir, today, variables, step)
        literal = {k: escape(v) for k, v in variables.items()}
        pattern = spec.wait_for_file and fill(spec.wait_for_file, today, literal, step)
        pattern = pattern and _from_folder(pattern, folder, spec.user)
        transfer = spec.transfer
        if transfer:
            transfer = replace(transfer, path=fill(transfer.path, today, literal, step))
        return replace(spec, env=env, dir=folder, wait_for_file=pattern, transfer=transfer)

    def _claims(self, parent: StreamBlueprint, definitions: Definitions) -> tuple[Claims, Claims]:
        job = self.definition
        local: Claims = {}
        shared: Claims = {}
        for name, units in (job.needs or {}).items():
            (local if definitions.resources[name].workstation else shared)[NEED + name] = units
        for name, mode in (job.locks or {}).items():
            shared[LOCK + name] = LOCK_UNITS if mode == "exclusive" else 1
        if parent.definition.limit is not None and not job.is_milestone:
            (local if parent.limit_is_local else shared)[LIMIT + self.stream] = 1
        if not (self.workstation or job.overlap):
            shared[JOB + self.name] = 1
        return local, shared


type Blueprint = StreamBlueprint | JobBlueprint


def draw_up(definitions: Definitions, timetables: Timetables) -> dict[str, StreamBlueprint]:
    main = Tree(definitions.domains, definitions.workstations).main
    return {
        name: StreamBlueprint(name, definitions, timetables, main) for name in definitions.streams
    }


def _workstation(job: Job, definitions: Definitions, main: str) -> str:
    if job.transfer:  # where its action's requests are owned
        return (*definitions.actions[job.transfer.action].workstations, main)[0]
    return "" if job.pool else job.workstation or main


def _from_folder(pattern: str, folder: str | None, user: str | None) -> str:
    """A relative `wait_for_file` names what the job's own command would find under that name."""
    home = f"~{user or ''}"
    paths = (escape(folder or ""), pattern)
    folder, pattern = (home + it[1:] if it.partition("/")[0] == "~" else it for it in paths)
    for base in (folder, home):
        pattern = pattern if pattern.startswith("~") else posixpath.join(base, pattern)
    return pattern


def _first_calendar(job: Job, stream: Stream) -> str | None:
    for rule in job.schedule + stream.schedule:
        if rule.calendar:
            return rule.calendar
    return None


def _is_templated(job: Job, stream: Stream) -> bool:
    if not (job.env or job.dir or job.transfer):
        return False
    path = job.transfer.path if job.transfer else None
    texts = (*(job.env or {}).values(), job.dir, path)
    return any(uses_template(text, stream.vars) for text in texts if text)


def _without_resolved_keys(job: Job) -> Job:
    return replace(
        job,
        schedule=(),
        except_=(),
        after=(),
        after_any=(),
        wait_for=(),
        wait_for_any=(),
        sets=(),
        clears=(),
    )
