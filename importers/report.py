"""What an import did: what is left to do, the share converted, and the coming week."""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from functools import cache

from msgspec import Struct

from ..plan.calendars import Calendars
from ..plan.times import SiteClock, add_days, cron_fires
from ..schema.definitions import DayRule, Definitions, Job
from ..schema.scalars import show_duration, show_time
from .draft import NOTE, Draft, DraftJob
from .writing import prose

WEEK = 7
_EXAMPLES = 3


class Finding(Struct, gc=False):
    job: str  # "stream/job"; a note may be about a stream, a section's entry, or ("") the site
    what: str
    source: str = ""


class Due(Struct, gc=False):
    job: str
    days: tuple[str, ...]
    starts: str


class Report(Struct):
    jobs: int
    whole: int
    unconverted: list[Finding]
    notes: list[Finding]
    week: list[str]
    forecast: list[Due]

    def lines(self, most: int | None = None) -> Iterator[str]:
        """With `most`, each list is cut to that many lines."""
        gaps = [f"  {each.job}: {each.what} ({each.source})" for each in self.unconverted]
        yield from _section(
            "Not converted. These jobs will not start until you edit them:", gaps, most
        )
        yield from _section("Notes:", self._notes(most), most)
        share = f" ({self.whole * 1000 // self.jobs / 10:g}%)" if self.jobs else ""
        yield f"{self.whole:,} of {self.jobs:,} jobs converted whole{share}."
        yield ""
        yield from self._forecast(most)

    def _notes(self, most: int | None) -> list[str]:
        places = defaultdict(list)
        for note in self.notes:
            places[note.what].append(note.job)
        lines = []
        for what, jobs in places.items():
            if most and len(jobs) > _EXAMPLES + 1:
                jobs = [*jobs[:_EXAMPLES], f"and {len(jobs) - _EXAMPLES:,} more"]
            lines.append(f"  {what} ({', '.join(jobs)})" if any(jobs) else f"  {what}")
        return lines

    def _forecast(self, most: int | None) -> Iterator[str]:
        if not self.forecast:
            yield f"Nothing is due in the week from {self.week[0]}."
            return
        width = max(len(due.job) for due in self.forecast[:most])

        def row(job: str, cells: list[str], starts: str = "") -> str:
            return f"  {job:{width}}{''.join(f'{cell:>8}' for cell in cells)}  {starts}".rstrip()

        rows = [
            row(due.job, ["x" if day in due.days else "-" for day in self.week], due.starts)
            for due in self.forecast[:most]
        ]
        yield f"The week from {self.week[0]}, to compare with the old system's forecast:"
        yield row("", [f"{date.fromisoformat(day):%a %d}" for day in self.week])
        yield from rows
        if len(rows) < len(self.forecast):
            yield f"  and {len(self.forecast) - len(rows):,} more"
        yield row(
            "jobs", [f"{sum(day in due.days for due in self.forecast):,}" for day in self.week]
        )


def _section(title: str, lines: list[str], most: int | None) -> Iterator[str]:
    if lines:
        yield title
        yield from lines[:most]
        if most and len(lines) > most:
            yield f"  and {len(lines) - most:,} more"
        yield ""


def gaps_by_source_job(draft: Draft) -> dict[DraftJob, list[str]]:
    gaps: dict[DraftJob, list[str]] = {}
    for job in draft.jobs():
        if job.origin:
            gaps.setdefault(job.origin, []).extend(job.gaps + job.stream.gaps)
    return gaps


def report(draft: Draft, definitions: Definitions, timezone: str) -> Report:
    gaps = gaps_by_source_job(draft)
    unconverted, notes = [], [Finding("", prose(note)) for note in draft.notes]
    for section, entries in draft.sections.items():
        noted = ((name, keys[NOTE]) for name, keys in entries.items() if NOTE in keys)
        notes += [Finding(f"{section}.{name}", prose(note)) for name, note in noted]
    for stream in draft.streams.values():
        notes += [Finding(stream.name, prose(note), stream.place) for note in stream.notes]
        if not stream.jobs:
            unconverted += [Finding(stream.name, prose(gap), stream.place) for gap in stream.gaps]
        for job in stream.jobs.values():
            notes += [Finding(job.id, prose(note), job.place) for note in job.notes]
            unconverted += [
                Finding(job.id, prose(gap), job.place) for gap in job.gaps + stream.gaps
            ]
    clock = SiteClock(definitions.site.timezone or timezone, definitions.site.new_day)
    week = [add_days(clock.day_at(time.time()), n) for n in range(WEEK)]
    whole = sum(not each for each in gaps.values())
    return Report(len(gaps), whole, unconverted, notes, week, _due(definitions, clock, week))


def _due(definitions: Definitions, clock: SiteClock, week: list[str]) -> list[Due]:
    """Days alone. Ordering the week, as `forecast` does, would take longer than the import."""
    calendars = Calendars(definitions.calendars)

    @cache
    def narrow(
        days: tuple[str, ...], rules: tuple[DayRule, ...], except_: tuple[DayRule, ...]
    ) -> tuple[str, ...]:
        return tuple(day for day in days if day in calendars.days(rules, except_))

    @cache
    def fires(cron: str, zone: str, day: str) -> bool:
        return any(cron_fires(cron, zone, clock.start_of(day) - 1, clock.end_of(day)))

    found = []
    for name, stream in definitions.streams.items():
        ordered = narrow(tuple(week), stream.schedule, stream.except_) if stream.schedule else ()
        zone = stream.timezone or clock.timezone
        instances = " ".join(map(show_time, stream.starts.times)) if stream.starts else ""
        for job_name, job in stream.jobs.items():
            days = narrow(ordered, job.schedule, job.except_)
            if job.cron:
                days = tuple(day for day in days if fires(job.cron, zone, day))
            if days:
                found.append(Due(f"{name}/{job_name}", days, _starts(job) or instances))
    return found


def _starts(job: Job) -> str:
    words = (
        job.at and show_time(job.at),
        job.cron,
        job.every and f"every {show_duration(job.every)}",
        job.unconverted and "(not converted)",
    )
    return " ".join(word for word in words if word)
