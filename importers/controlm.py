"""Control-M's folders as streams, and their jobs with all that they inherit."""

import re
from dataclasses import dataclass, field, replace
from itertools import pairwise

from ..schema.scalars import show_duration
from .controlm_attributes import INHERITED, standing, take_resources, unknown_in, zone_of
from .controlm_conditions import Conditions, Owner
from .controlm_days import Schedules
from .controlm_items import FOLDERS, Item
from .controlm_rules import NOTICES, Rules
from .controlm_sharing import share_catch_up, share_days
from .controlm_times import (
    check_watch,
    cycle_interval,
    cycle_times,
    interval_seconds,
    repeat,
    time_window,
    watch_window,
)
from .controlm_variables import Variables
from .controlm_work import Transfers, run_command
from .days import DAILY, DaySet
from .draft import Draft, DraftJob, DraftStream, was
from .parts import Part, UnconvertibleError


@dataclass(slots=True)
class _Folder:
    """What a folder hands down, and the jobs that are in it at any depth."""

    path: list[Item]
    days: DaySet | None = None  # None in a plain folder
    attributes: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    ends: list[DraftJob] = field(default_factory=list)
    starts: list[DraftJob] = field(default_factory=list)


def convert_controlm(items: list[Item], draft: Draft) -> None:
    _Converter(items, draft).convert(items)


class _Converter:
    def __init__(self, items: list[Item], draft: Draft) -> None:
        self._draft = draft
        self._schedules = Schedules(draft, items)
        self._transfers = Transfers(draft, items)
        self._conditions = Conditions(draft)
        self._rules = Rules(draft, self._conditions)
        self._targets: dict[tuple[str, str], str] = {}
        self._gates: list[tuple[DraftJob, list[DraftJob]]] = []
        self._flows: list[tuple[Item, Item, DraftStream]] = []
        self._by_name: dict[tuple[str, str], list[tuple[DraftJob, DraftJob]]] = {}
        # Of the folder at hand.
        self._streams: dict[str, DraftStream] = {}
        self._owners: list[Owner] = []
        self._retro: list[DraftJob] = []

    def convert(self, items: list[Item]) -> None:
        for item in items:
            if item.tag in FOLDERS:
                self._top(item)
                item.children.clear()  # a large export is not held twice over
            elif item.tag not in ("CALENDAR", "RULE_BASED_CALENDAR", "PROFILE", "WORKSPACE"):
                self._draft.note(
                    f"{item.place}: {item.tag} is neither folder nor calendar, and is left out"
                )
        for flow, top, stream in self._flows:
            self._flow(flow, top, stream)
        self._conditions.finish()
        self._rules.finish(self._targets)
        for gate, members in self._gates:
            inside = {job.id for job in members}
            for job in members:
                links = job.keys.get("after", ())
                if not any(link.day == "same" and link.id in inside for link in links):
                    job.follow(gate)
        for job in self._draft.jobs():
            check_watch(job)

    def _top(self, item: Item) -> None:
        self._streams, self._owners, self._retro = {}, [], []
        inherited = {"FOLDER_NAME": item.name, "DATACENTER": item["DATACENTER"]}
        first = self._stream(item, zone_of(self._draft, item["TIMEZONE"], Part()))
        self._targets[item.name, ""] = first.name
        days = self._folder(item, _Folder([], attributes=inherited)).days
        method = item.word("FOLDER_ORDER_METHOD")
        if method == "":
            first.note("the file gives no order method, so the folder is taken to be ordered daily")
        elif method not in ("SYSTEM", "AUTOMATIC", "MANUAL"):
            first.note(f"user daily {item['FOLDER_ORDER_METHOD']} ordered it; now New Day does")
        for stream in list(self._streams.values()):
            owners = [owner for owner in self._owners if owner.job.stream is stream]
            share_days(stream, owners, days, by_hand=method == "MANUAL")
            share_catch_up(stream, [job for job in self._retro if job.stream is stream])
            if stream is not first:
                stream.keys["starts"] = first.keys.get("starts")

    def _stream(self, top: Item, zone: str) -> DraftStream:
        """A stream has one zone, so a folder whose jobs have several becomes several."""
        if zone not in self._streams:
            suffix = f"-{zone.rpartition('/')[2] or 'local'}" if self._streams else ""
            stream = self._streams[zone] = self._draft.stream(top.name + suffix, top.place)
            stream.describe(top["DESCRIPTION"], was(top.name) if stream.name != top.name else "")
            stream.keys["timezone"] = zone
        return self._streams[zone]

    def _folder(self, item: Item, outer: _Folder) -> _Folder:
        found, smart = Part(gaps=list(outer.gaps)), item.tag != "FOLDER"
        attributes = outer.attributes | {key: item[key] for key in INHERITED if item[key]}
        # Each job looks through what its folders hold, so their other jobs are left out of that.
        own = [child for child in item.children if child.tag not in ("JOB", *FOLDERS)]
        folder = _Folder([*outer.path, replace(item, children=own)], None, attributes)
        stream = next(iter(self._streams.values()))
        found.gap(*(f"{what}, in folder {item.name}" for what in unknown_in(item)))
        if smart:
            folder.days = self._days(item, outer, found)
        if any(item.each("QUANTITATIVE", "CONTROL")):
            found.gap(f"folder {item.name} holds a resource for as long as it runs")
        if item.flag("CYCLIC"):
            with found.trying():
                self._cyclic_folder(item, outer, stream)
        if item.flag("RETRO"):
            stream.keys["catch_up"] = True
        folder.gaps = found.gaps
        for child in item.children:
            if child.tag == "JOB":
                self._job(child, folder)
            elif child.tag in FOLDERS:
                inner = self._folder(child, folder)
                folder.starts += inner.starts
                folder.ends += inner.ends
            elif child.tag == "FLOW":
                self._flows.append((child, folder.path[0], stream))
        if not folder.starts:
            stream.note(f"folder {item.name} has no jobs")
        self._milestones(item, folder, stream)
        return folder

    def _days(self, item: Item, folder: _Folder, part: Part) -> DaySet:
        if item["NOTE"]:
            self._draft.note(f"{item.place}: {item['NOTE']}")
        with part.trying():
            days = self._schedules.days(item, folder.path, folder.days, part)
            # The stream's own schedule is its top folder's, so only a sub-folder narrows here.
            if folder.days and (len(folder.path) > 1 or days == DAILY):
                return folder.days.intersection(days)
            return days
        return folder.days or DAILY

    def _cyclic_folder(self, item: Item, outer: _Folder, stream: DraftStream) -> None:
        if outer.path or item.number("MAXRERUN"):
            raise UnconvertibleError(f"the cycles of folder {item.name}")
        clock = self._draft.clock(stream.keys["timezone"])
        if item.word("CYCLIC_TYPE").startswith("S"):
            stream.keys["starts"] = [clock.text(clock.offset(each)) for each in cycle_times(item)]
            return
        window = clock.window(*time_window([item], clock))
        bounds = {"from": window.get("at"), "to": window.get("until")}
        stream.keys["starts"] = {"every": cycle_interval(item, stream)} | {
            k: v for k, v in bounds.items() if v
        }

    def _milestones(self, item: Item, folder: _Folder, stream: DraftStream) -> None:
        """A folder's own conditions belong to a milestone before its jobs, and one after."""

        def milestone(suffix: str, purpose: str) -> Owner:
            job = stream.job(
                suffix if len(folder.path) == 1 else f"{item.name}-{suffix}", item.place
            )
            job.describe(f"Folder {item.name} {purpose}.")
            job.gap(*folder.gaps)
            with job.trying():
                job.keys |= standing(Item("JOB", folder.attributes), folder.path[0])
            return self._owner(job, folder, folder.days or DAILY)

        members = folder.ends
        waits = list(item.each("INCOND"))
        ends = [each for each in item.each("OUTCOND", "ON", "SHOUT") if not _on_failure(each)]
        if ends:
            owner = milestone("end", "is complete")
            for member in members:
                owner.job.follow(member)
            if any(each.word("CODE") == "NOTOK" for each in ends):
                owner.job.gap(f"what folder {item.name} does when it fails")
            self._outcomes(owner, ends, Variables(owner.job, folder.attributes, ()), None, 0)
            folder.ends, folder.starts = [owner.job], [*folder.starts, owner.job]
        if waits or item.flag("CONFIRM"):
            owner = milestone("start", "may start")
            if waits:
                self._conditions.wait(owner, waits)
            if item.flag("CONFIRM"):
                owner.job.keys["confirm"] = True
            self._gates.append((owner.job, folder.starts))
            folder.starts = [owner.job]
        if len(folder.path) > 1:
            pairs = [(first, last) for first in folder.starts for last in folder.ends[:1]]
            pairs += [(first, last) for first in folder.starts[:1] for last in folder.ends]
            self._by_name.setdefault((folder.path[0].name, item.name), []).extend(pairs)

    def _owner(self, job: DraftJob, folder: _Folder, days: DaySet) -> Owner:
        adjusts = any(each.flag("ADJUST_COND") for each in folder.path)
        self._owners.append(Owner(job, folder.attributes["DATACENTER"], days, False, adjusts))
        return self._owners[-1]

    def _job(self, item: Item, folder: _Folder) -> None:
        found = Part(gaps=list(folder.gaps))
        given = Item("JOB", folder.attributes | item.attributes)
        top = folder.path[0]
        stream = self._stream(top, zone_of(self._draft, given["TIMEZONE"], found))
        job = stream.source_job(item.name, item.place)
        original = "/".join(each.name for each in (*folder.path[1:], item))
        job.describe(item["DESCRIPTION"], was(original) if job.name != original else "")
        job.gap(*found.gaps, *unknown_in(item))
        days = self._days(item, folder, job)
        job.keys |= days.keys()  # for its helpers; `share_days` settles it
        owner = self._owner(job, folder, days)
        variables = Variables(
            job,
            given.attributes,
            (v for each in (*folder.path, item) for v in each.each("VARIABLE")),
        )
        with job.trying():
            self._draft.place(job, variables.template(given["NODEID"].strip()))
        clock = self._draft.clock(stream.keys["timezone"])
        at, until, last = None, None, job
        with job.trying():
            at, until = time_window(
                [*(e for e in folder.path if not e.flag("CYCLIC")), item], clock
            )
        with job.trying():
            job.keys |= standing(given, top)
        with job.trying():
            kind = item.word("APPL_TYPE")
            if item.word("TASKTYPE") == "DUMMY" or item.flag("RUN_AS_DUMMY"):
                pass
            elif kind == "FILEWATCH":
                at, until = watch_window(job, variables, clock, at, until)
            elif kind == "FILE_TRANS":
                last = self._transfers.convert(job, variables)
            elif kind in ("", "OS") and item.word("TASKTYPE") in ("", "JOB", "COMMAND", "SCRIPT"):
                if given["RUN_AS"] not in ("", "N/A"):
                    job.keys["user"] = variables.template(given["RUN_AS"])
                run_command(job, item, variables)
            else:
                kind = item["TASKTYPE"] if kind in ("", "OS") else item["APPL_TYPE"]
                job.gap(f"its type, {kind}, has no counterpart; give it a command")
        with job.trying():
            repeat(job, item, clock)
        clock.set_window(job, at, until)
        take_resources(self._draft, job, item, folder.attributes["DATACENTER"])
        if waits := list(item.each("INCOND")):
            self._conditions.wait(owner, waits)
        outcomes = list(item.each("OUTCOND", "ON", "SHOUT"))
        outcomes += [
            e for holder in folder.path for e in holder.each("ON", "SHOUT") if _on_failure(e)
        ]
        if item["DUE_OUT"]:
            due = {
                "WHEN": "LATETIME",
                "TIME": item["DUE_OUT"],
                "DAYSOFFSET": item["DUE_OUT_DAYSOFFSET"] or "0",
            }
            outcomes.append(Item("SHOUT", due))
        with job.trying():
            reruns = 0 if item.flag("CYCLIC") else item.number("MAXRERUN")
            self._outcomes(
                owner if last is job else self._owner(last, folder, days),
                outcomes,
                variables,
                at,
                reruns,
            )
            if "retries" in job.keys and (delay := interval_seconds(item["INTERVAL"] or "0")):
                job.keys["retry_delay"] = show_duration(delay)
            elif reruns and "retries" not in job.keys:
                job.note("it may be rerun, but no action reruns it, so it has no `retries`")
        if item.flag("RETRO"):
            self._retro.append(job)
        folder.starts.append(job)
        folder.ends.append(last)
        self._targets.setdefault((top.name, item.name), job.id)
        self._by_name.setdefault((top.name, item.name), []).append((job, last))

    def _outcomes(
        self, owner: Owner, items: list[Item], variables: Variables, at: int | None, reruns: int
    ) -> None:
        job = owner.job
        for item in items:
            with job.trying():
                if item.tag == "OUTCOND":
                    self._conditions.change(owner, item)
                elif item.tag == "ON":
                    self._rules.on(owner, item, variables, reruns)
                else:
                    clock = self._draft.clock(job.stream.keys["timezone"])
                    self._rules.shout(job, item, variables, clock, at)

    def _flow(self, flow: Item, top: Item, stream: DraftStream) -> None:
        steps = []
        for step in flow.children:
            *folders, name = re.split(r"(?<!\\):", step["NAME"])
            keys = ((folder, name.replace("\\:", ":")) for folder in (*folders[:1], top.name))
            steps.append((step["NAME"], next(filter(None, map(self._by_name.get, keys)), [])))
        for (name, before), (following, after) in pairwise(steps):
            if not after:
                stream.note(f"flow {flow['NAME']} leads to {following}, which is not in the import")
            for first, _ in after:
                if not before:
                    first.gap(f"it follows {name}, which is not in the import")
                for _, last in before:
                    first.follow(last)


def _on_failure(item: Item) -> bool:
    """A folder's notice of failure, which each of its jobs can give instead."""
    failed = "NOTOK" in (item.word("CODE"), item.word("WHEN"))
    return failed and all(child.tag in NOTICES for child in item.children)
