"""Composer's job streams as streams, and their jobs with their times and needs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, reduce
from zoneinfo import available_timezones

from ..schema.definitions import DAY_SECONDS
from ..schema.scalars import show_duration
from .clock import Clock, earliest, latest
from .composer_follows import Linker, linked_streams
from .composer_jobs import Work, split_name
from .composer_syntax import Database, Entry
from .composer_tree import build_tree
from .composer_variants import TIMES, Variant, as_starts, timing_of, variants_of
from .days import NEVER, DaySet, DueDays
from .draft import FOREVER, Draft, DraftJob, was
from .parts import Part


def convert_composer(database: Database, draft: Draft) -> None:
    build_tree(database, draft)
    for what in database.left_out:
        draft.note(what)
    for key, each in database.resources.items():
        keys = draft.entry("resources", split_name(each.name)[1], key)[1]
        keys["count"] = max(each["COUNT"], 1)
        keys["description"] = f"{each['DESCRIPTION'] or ''} {was(each.name)}".strip()
    _Converter(database, draft).convert()


class _Converter:
    def __init__(self, database: Database, draft: Draft) -> None:
        self._database, self._draft = database, draft
        self._due = DueDays(draft.calendars)
        self._variants: dict[str, list[Variant]] = defaultdict(list)
        self._work = cache(lambda table: Work(database, draft, table))
        self._used: set[str] = set()

    def convert(self) -> None:
        streams = self._database.streams
        linked, versions = linked_streams(streams), defaultdict(list)
        for entry in streams:
            versions[entry.name.upper()].append(entry)
        for entry in streams:
            first = entry["VALIDFROM"]
            others = (each["VALIDFROM"] for each in versions[entry.name.upper()])
            if later := [day for day in others if day and (not first or day > first)]:
                entry.values.setdefault("VALIDTO", min(later))
            self._stream(entry, entry.name.upper() in linked)
        if spare := [job for key, job in self._database.jobs.items() if key not in self._used]:
            text = "Jobs that are defined, but are in no job stream."
            self._stream(
                Entry("unscheduled", spare[0].place, {"JOBS": spare, "DESCRIPTION": text}), False
            )
        linker = Linker(self._variants, self._due, self._draft.options.new_day.seconds)
        for variants in self._variants.values():
            for variant in variants:
                linker.link(variant)

    def _stream(self, entry: Entry, linked: bool) -> None:
        found = Part()
        found.gap(*(f"the keyword {key}, on its stream" for key in entry.unknown))
        zone = self._zone(entry, found)
        clock = self._draft.clock(zone)
        variants = variants_of(entry, self._database, self._draft, self._due, clock, found)
        if not linked:
            variants = as_starts(variants)
        origins: list[DraftJob] = []
        for variant in variants:
            name = split_name(entry.name)[1]
            wanted = f"{name}-{variant.label}" if len(variants) > 1 else name
            stream = variant.stream = self._draft.stream(wanted, entry.place)
            stream.gap(*found.gaps)
            stream.describe(
                entry["DESCRIPTION"] or "", was(entry.name) if stream.name != name else ""
            )
            days = NEVER
            with stream.trying():
                days = reduce(DaySet.union, (slot.days for slot in variant.slots), NEVER)
            stream.keys |= days.keys() | {"timezone": zone, "limit": entry["LIMIT"] or None}
            self._repeats(variant, clock)
            self._jobs(variant, clock, origins)
            self._variants[entry.name.upper()].append(variant)

    def _zone(self, entry: Entry, part: Part) -> str:
        station = self._database.blocks["CPUNAME"].get(split_name(entry.name)[0].upper())
        holders = (entry, *entry.all("ON"), *entry.all("JOBS"))
        default = entry["TIMEZONE"] or (station and (station["TIMEZONE"] or station["TZ"])) or ""
        times = [each[key] for each in holders for key in TIMES if each[key]]
        names = {(time.zone or default).upper() for time in times} or {default.upper()}
        if len(names) > 1:
            part.gap("its times are in several zones, and a stream has one")
        name = max(names)
        zone = self._draft.options.zones.get(name) or _zones().get(name)
        if name and not zone:
            part.gap(f"time zone {name}: import again with --zone {name}=Area/City")
        return zone or ""

    def _repeats(self, variant: Variant, clock: Clock) -> None:
        timing, stream = variant.timing, variant.stream
        if variant.starts:
            stream.keys["starts"] = [clock.text(each) for each in sorted(variant.starts)]
        elif timing.every:
            starts = {"every": show_duration(timing.every), "from": clock.text(timing.at or 0)}
            stream.keys["starts"] = starts | (
                {"to": clock.text(timing.every_end)} if timing.every_end else {}
            )

    def _jobs(self, variant: Variant, clock: Clock, origins: list[DraftJob]) -> None:
        entry, stream = variant.entry, variant.stream
        workstation = split_name(entry.name)[0]
        work = self._work(entry["VARTABLE"])
        carry = FOREVER if entry["CARRYFORWARD"] else 0
        for n, given in enumerate(entry.all("JOBS")):
            defined = work.defined(given, workstation)
            name = defined["AS"] or split_name(given.name)[1]
            job = stream.source_job(name, given.place)
            if n == len(origins):
                origins.append(job)
            job.origin = origins[n]
            work.run(job, defined, workstation)
            job.describe(was(given.name) if job.name != split_name(given.name)[1] else "")
            job.keys["carry_days"] = carry
            self._times(job, defined, variant, clock)
            self._standing(job, defined, entry)
            self._waits(job, defined, work, split_name(given.name, workstation)[0])
            variant.jobs.append((job, defined))
            variant.done[name.upper()] = work.recover(job, defined, workstation)
            if (defined["ONUNTIL"] or variant.timing.on_until).upper() == "CANC":
                variant.cancelled.add(name.upper())
        self._used |= work.used
        work.used.clear()
        if entry["OPENS"] or entry["PROMPT"] or not variant.jobs:
            gate = variant.gate = stream.job("start")
            gate.describe("The stream may start.")
            gate.keys["carry_days"] = carry
            self._draft.place(gate, workstation)
            self._times(gate, Entry("", ""), variant, clock)
            self._waits(gate, entry, work, workstation)
        _as_a_whole(variant, self._needed_by_jobs)

    def _times(self, job: DraftJob, entry: Entry, variant: Variant, clock: Clock) -> None:
        own, outer = timing_of(entry, clock)[0], variant.timing
        # A job's times are on the day of its instance.
        base = (outer.at or 0) // DAY_SECONDS * DAY_SECONDS
        at, until, deadline = (
            t if t is None else t + base for t in (own.at, own.until, own.deadline)
        )
        at = latest(at, None if variant.starts or outer.every else outer.at)
        late: dict[str, str] = {}
        ends = [
            (t, action)
            for t, action in ((until, own.on_until), (outer.until, outer.on_until))
            if t is not None
        ]
        until = earliest(*(t for t, action in ends if action != "CONT"))
        if own.every:
            job.keys["every"] = show_duration(own.every)
            until = earliest(until, own.every_end and own.every_end + base)
        if (start := earliest(*(t for t, action in ends if action == "CONT"))) is not None:
            late["start"] = clock.text(start)
        if (end := earliest(deadline, outer.deadline)) is not None:
            late["end"] = clock.text(end)
        if entry["MAXDUR"] and (entry["ONMAXDUR"] or "").upper() == "KILL":
            job.keys["timeout"] = show_duration(entry["MAXDUR"])
        elif entry["MAXDUR"]:
            late["duration"] = show_duration(entry["MAXDUR"])
        job.keys["late"] = late
        clock.set_window(job, at, until)

    def _standing(self, job: DraftJob, entry: Entry, stream: Entry) -> None:
        given = [
            {"HI": 100, "GO": 101}.get(p) or int(p) for e in (stream, entry) if (p := e["PRIORITY"])
        ]
        if 0 in given or stream["LIMIT"] == 0:
            job.keys["confirm"] = True
            job.note("a priority or limit of 0 kept it from starting, so it waits for `confirm`")
        elif given and (priority := given[-1]) != 10:
            # 10 is composer's default, and 50 ours.
            job.keys["priority"] = (
                5 * priority if priority < 10 else min(100, 51 + (priority - 11) * 49 // 90)
            )
        taken: Counter[str] = Counter()
        for each in (stream, entry):
            for units, name, key in _needs(each, stream):
                known = self._database.resources.get(key)
                taken[key] += units
                if known and known["COUNT"] < taken[key]:
                    job.gap(f"it needs {taken[key]} of {name}, which has {known['COUNT']}")
                elif key in self._needed_by_jobs:
                    self._draft.need(job, name, taken[key], key)
                else:
                    self._draft.hold(job.stream, name, taken[key], key)

    @cached_property
    def _needed_by_jobs(self) -> set[str]:
        streams = self._database.streams
        return {key for it in streams for job in it.all("JOBS") for *_, key in _needs(job, it)}

    def _waits(self, job: DraftJob, entry: Entry, work: Work, home: str) -> None:
        for prompt in entry.all("PROMPT"):
            text = self._database.prompts.get(prompt.key, prompt.text)
            job.describe(f"Prompt: {text.lstrip(':!')}")
            if not text.startswith(":"):
                job.keys["confirm"] = True
        for workstation, path, test in entry.all("OPENS"):
            waiter = job
            if "wait_for_file" in job.keys or workstation.upper() not in ("", home.upper()):
                job.follow(waiter := job.helper("file", f"A file that {job.name} waits for."))
                self._draft.place(waiter, workstation or home)
            waiter.keys |= {"wait_for_file": work.text(path, waiter), "settle": "0s"}
            if test.removesuffix("%p").strip() not in ("", "-f", "-e"):
                waiter.gap(f"the test ({test}) of the file that it waits for")


def _needs(entry: Entry, stream: Entry) -> Iterator[tuple[int, str, str]]:
    """The units, name and key of each resource."""
    home = split_name(entry.name, split_name(stream.name)[0])[0]
    for units, resource in entry.all("NEEDS"):
        workstation, name = split_name(resource, home)
        if units:
            yield units, name, f"{workstation}#{name}".upper()


def _as_a_whole(variant: Variant, needed_by_jobs: set[str]) -> None:
    """What an instance keeps to itself from its start to its end, where `holds` cannot say so."""
    entry, stream = variant.entry, variant.stream
    working = [job for job in stream.jobs.values() if "run" in job.keys]
    several = len(working) > 1 or any("every" in job.keys for job in working)
    held = [name for _, name, key in _needs(entry, entry) if key in needed_by_jobs]
    if several and held:
        stream.gap(
            f"its stream held {', '.join(held)} from start to end, which jobs need too; "
            "here each job takes that in turn, so other streams can come between them"
        )
    overlap = (entry["ONOVERLAP"] or "").upper()
    if overlap == "DONOTSTART" or (overlap == "ENQUEUE" and several):
        stream.gap(f"ONOVERLAP {overlap}: here each job waits only for its own earlier run")


@cache
def _zones() -> dict[str, str]:
    """Short names such as EST are left out: they mean other things to composer."""
    return {
        zone.upper(): zone
        for zone in available_timezones()
        if "/" in zone or zone in ("UTC", "GMT")
    }
