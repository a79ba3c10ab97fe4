"""Composer's job streams as streams: their instances, times and dependencies."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, reduce
from typing import NamedTuple
from zoneinfo import available_timezones

from ..schema.definitions import DAY_SECONDS
from ..schema.scalars import show_duration
from .clock import Clock, earliest, latest, not_before
from .composer_days import Cycles, valid
from .composer_jobs import Work, split_name
from .composer_matching import Matcher, Slot, bounds
from .composer_syntax import Database, Entry, Follows, Matching
from .composer_tree import build_tree
from .days import DAILY, NEVER, DaySet, DueDays
from .draft import FOREVER, Draft, DraftJob, DraftStream, Link, was
from .parts import Part, UnconvertibleError

_TIMES = ("AT", "SCHEDTIME", "UNTIL", "DEADLINE", "EVERYENDTIME")
_STATES = {"ABEND": "failed", "FAIL": "failed", "SUCC": "ok"}


class Timing(NamedTuple):
    """In seconds from the start of the day."""

    at: int | None
    until: int | None
    on_until: str
    deadline: int | None
    every: int | None
    every_end: int | None


@dataclass(eq=False)
class _Variant:
    """The instances of a job stream that have the same times. Each variant becomes a stream."""

    entry: Entry
    label: str
    timing: Timing
    slots: list[Slot]
    starts: list[int] = field(default_factory=list)
    stream: DraftStream = field(init=False)
    jobs: list[tuple[DraftJob, Entry]] = field(default_factory=list)
    done: dict[str, Link] = field(default_factory=dict)  # by each job's name in capitals
    cancelled: set[str] = field(default_factory=set)
    gate: DraftJob | None = None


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
        self._matcher = Matcher(self._due)
        self._variants: dict[str, list[_Variant]] = defaultdict(list)
        self._work = cache(lambda table: Work(database, draft, table))
        self._used: set[str] = set()

    def convert(self) -> None:
        streams = self._database.streams
        linked, versions = set(), defaultdict(list)
        for entry in streams:
            versions[entry.name.upper()].append(entry)
            for each in (entry, *entry.all("JOBS")):
                for follows in each.all("FOLLOWS"):
                    if each is entry or "." in follows.target or "#" in follows.target:
                        linked |= {entry.name.upper(), _target(follows, entry)[0]}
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
        for variants in self._variants.values():
            for variant in variants:
                self._link(variant)

    def _stream(self, entry: Entry, linked: bool) -> None:
        found = Part()
        found.gap(*(f"the keyword {key}, on its stream" for key in entry.unknown))
        zone = self._zone(entry, found)
        clock = self._draft.clock(zone)
        variants = self._instances(entry, clock, found)
        if not linked:
            variants = _as_starts(variants)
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
        times = [each[key] for each in holders for key in _TIMES if each[key]]
        names = {(time.zone or default).upper() for time in times} or {default.upper()}
        if len(names) > 1:
            part.gap("its times are in several zones, and a stream has one")
        name = max(names)
        zone = self._draft.options.zones.get(name) or _zones().get(name)
        if name and not zone:
            part.gap(f"time zone {name}: import again with --zone {name}=Area/City")
        return zone or ""

    def _instances(self, entry: Entry, clock: Clock, part: Part) -> list[_Variant]:
        cycles = Cycles(entry, self._database, self._draft, part)
        excepted = []
        for cycle in entry.all("EXCEPT"):
            with part.trying():
                excepted.append(cycles.days(cycle))
        variants: list[_Variant] = []
        if entry["DRAFT"]:
            self._draft.note(f"{entry.name} is a draft, so it is manual")
        for n, cycle in enumerate([] if entry["DRAFT"] else entry.all("ON"), 1):
            days = DAILY  # so that its jobs show in the plan, where they wait to be mended
            with part.trying():
                days = valid(entry, reduce(_without, excepted, cycles.days(cycle)))
            if not days.rules:
                continue
            timing, time = _timing(Entry("", "", entry.values | cycle.values), clock)
            for variant in variants:
                if variant.timing == timing and self._joins(variant, Slot(days, time)):
                    break
            else:
                variants.append(_Variant(entry, cycle.name or str(n), timing, [Slot(days, time)]))
        return variants or [_Variant(entry, "", _timing(entry, clock)[0], [])]

    def _joins(self, variant: _Variant, new: Slot) -> bool:
        """Two cycles on one day are two instances, unless their times are the same."""
        for slot in variant.slots:
            if slot.days.exceptions != new.days.exceptions:
                if slot.time == new.time and self._due(slot.days) & self._due(new.days):
                    continue  # one instance; the stream's schedule then reports the difficulty
                return False
            if slot.time != new.time and self._due(slot.days) & self._due(new.days):
                return False
        variant.slots.append(new)
        return True

    def _repeats(self, variant: _Variant, clock: Clock) -> None:
        timing, stream = variant.timing, variant.stream
        if variant.starts:
            stream.keys["starts"] = [clock.text(each) for each in sorted(variant.starts)]
        elif timing.every:
            starts = {"every": show_duration(timing.every), "from": clock.text(timing.at or 0)}
            stream.keys["starts"] = starts | (
                {"to": clock.text(timing.every_end)} if timing.every_end else {}
            )

    def _jobs(self, variant: _Variant, clock: Clock, origins: list[DraftJob]) -> None:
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

    def _times(self, job: DraftJob, entry: Entry, variant: _Variant, clock: Clock) -> None:
        own, outer = _timing(entry, clock)[0], variant.timing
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

    def _link(self, variant: _Variant) -> None:
        roots = []
        for job, entry in variant.jobs:
            inside = False
            for follows in entry.all("FOLLOWS"):
                name = split_name(follows.target)[1].upper()
                with job.trying():
                    if "." in name or ("#" in follows.target and name not in variant.done):
                        self._follow(job, variant, follows)
                    elif name in variant.done:
                        inside = True
                        job.add("after", _done(variant, name, follows, "same", job))
                    elif _target(follows, variant.entry)[0] in self._variants:
                        self._follow(job, variant, follows)
                    else:
                        job.gap(f"it follows {follows.target}, which is not in its stream")
            roots += [] if inside else [job]
        for job in [variant.gate] if variant.gate else roots:
            for follows in variant.entry.all("FOLLOWS"):
                with job.trying():
                    self._follow(job, variant, follows)
        for job in roots if variant.gate else ():
            job.follow(variant.gate or job)

    def _follow(self, job: DraftJob, variant: _Variant, follows: Follows) -> None:
        key, name = _target(follows, variant.entry)
        targets = [each for each in self._variants.get(key, ()) if name == "@" or name in each.done]
        if not targets:
            raise UnconvertibleError(f"it follows {follows.target}, which is not in the import")
        matching = follows.matching or variant.entry["MATCHING"] or Matching("SAMEDAY")
        own = targets.index(variant) if variant in targets else None
        repeats = any(each.timing.every for each in targets)
        if repeats and (own is not None or matching.kind not in ("SAMEDAY", "PREVIOUS")):
            raise UnconvertibleError(f"it follows one of the repeats of {follows.target}")
        # With no instances in the years that are compared, there is nothing to match by.
        if all(any(self._due(slot.days) for slot in each.slots) for each in (variant, *targets)):
            slots = tuple(tuple(each.slots) for each in targets)
            window = bounds(matching, self._draft.options.new_day.seconds)
            try:
                links, always = self._matcher.match(tuple(variant.slots), slots, own, *window)
            except UnconvertibleError as error:
                raise UnconvertibleError(
                    f"it follows {follows.target} {matching.kind}: {error}"
                ) from None
            if not links:
                job.note(
                    f"no instance of {follows.target} matches its own, so it does not wait for one"
                )
            elif not always:
                job.note("on a day with no instance to follow, it waits for the latest earlier one")
        else:
            links = tuple((n, "same" if own is None else "previous") for n in range(len(targets)))
            if not all(each.slots for each in targets):
                job.note(f"{follows.target} is manual, and is waited for until someone orders it")
            elif variant.slots and matching.kind != "SAMEDAY":
                job.gap(f"check which instance of {follows.target} it should follow")
        for n, day in links:
            target = targets[n]
            plain = (
                all(link.state == "ok" for link in target.done.values()) and not target.cancelled
            )
            if (
                name == "@"
                and plain
                and not follows.condition
                and not any(j.helpers for j, _ in target.jobs)
            ):
                job.add("after", Link(target.stream, "*", day=day))
            elif name == "@" and follows.condition not in ("", "SUCC"):
                raise UnconvertibleError(f"it follows {follows.target} if {follows.condition}")
            else:
                for each in target.done if name == "@" else [name]:
                    job.add("after", _done(target, each, follows, day, job))


def _needs(entry: Entry, stream: Entry) -> Iterator[tuple[int, str, str]]:
    """The units, name and key of each resource."""
    home = split_name(entry.name, split_name(stream.name)[0])[0]
    for units, resource in entry.all("NEEDS"):
        workstation, name = split_name(resource, home)
        if units:
            yield units, name, f"{workstation}#{name}".upper()


def _as_a_whole(variant: _Variant, needed_by_jobs: set[str]) -> None:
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


def _target(follows: Follows, stream: Entry) -> tuple[str, str]:
    """The stream's key, and the job's or @."""
    workstation, name = split_name(follows.target.upper(), split_name(stream.name)[0].upper())
    name, _, job = name.partition(".")
    return f"{workstation}#{name}".removeprefix("#"), job or "@"


def _done(variant: _Variant, name: str, follows: Follows, day: str, follower: DraftJob) -> Link:
    link = variant.done[name]
    if follows.condition:
        if follows.condition not in _STATES:
            raise UnconvertibleError(f"it follows {follows.target} if {follows.condition}")
        job = next(j for j, e in variant.jobs if (e["AS"] or split_name(e.name)[1]).upper() == name)
        return Link(link.stream, job.name, _STATES[follows.condition], day)
    whole_stream = variant.timing.on_until == "CANC" and follower.stream is link.stream
    if name in variant.cancelled and link.state != "ended" and not whole_stream:
        follower.gap(
            f"ONUNTIL CANC releases it if {link.job} is late; `state: ended` would on failure too"
        )
    return Link(link.stream, link.job, link.state, day)


def _without(days: DaySet, other: DaySet) -> DaySet:
    if other.rules == DAILY.rules and other.exceptions:  # all but the free days are the workdays
        return days.intersection(DaySet(other.exceptions))
    return days.without(other)


def _timing(entry: Entry, clock: Clock) -> tuple[Timing, int]:
    """With the scheduled time, by which instances are matched."""
    at, scheduled, until, deadline, end = (
        clock.offset(entry[key].seconds, max(entry[key].days, 0)) if entry[key] else None
        for key in _TIMES
    )
    time = scheduled if scheduled is not None else at or 0
    if at is None and time >= DAY_SECONDS:  # it enters the plan on that day
        at = time // DAY_SECONDS * DAY_SECONDS
    until, deadline, end = (t if t is None else not_before(t, at) for t in (until, deadline, end))
    return Timing(at, until, (entry["ONUNTIL"] or "").upper(), deadline, entry["EVERY"], end), time


def _as_starts(variants: list[_Variant]) -> list[_Variant]:
    """Instances that differ only in when they start are one stream."""
    groups: dict[object, list[_Variant]] = defaultdict(list)
    for each in variants:
        days = tuple(slot.days for slot in each.slots)
        alone = each.timing.every or each.timing.at is None or each.timing.at >= DAY_SECONDS
        groups[each if alone else (days, each.timing._replace(at=None))].append(each)
    for first, *others in groups.values():
        first.starts = list({each.timing.at or 0 for each in (first, *others)}) if others else []
    return [group[0] for group in groups.values()]
