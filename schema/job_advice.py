"""Advice on jobs that are valid, but unlikely to do what their author means."""

import re
from collections.abc import Iterator
from itertools import islice

from .checks import into_day
from .definitions import Definitions, Job, Late, TimeOfDay
from .scalars import show_time

MOST_ADVICE = 20
_ERASES_OUTPUT = re.compile(r"(?:(?<!>)> *|\btee +)(/dev/(?:stdout|stderr|fd/[12]))\b")


def advise_on_jobs(definitions: Definitions) -> list[str]:
    site = definitions.site
    found = (
        f"job {stream_name}/{name}: {advice}"
        for stream_name, stream in definitions.streams.items()
        for name, job in stream.jobs.items()
        for advice in _on_job(
            job, site.new_day if stream.timezone in (None, site.timezone) else None
        )
    )
    return list(islice(found, MOST_ADVICE))


def _on_job(job: Job, new_day: TimeOfDay | None) -> Iterator[str]:
    if match := _ERASES_OUTPUT.search(str(job.run)):
        yield f"opening {match[1]} erases its output so far; write >&2, >> or tee -a"
    if new_day and (job.until or job.late):
        yield from _early_deadlines(job, new_day)


def _early_deadlines(job: Job, new_day: TimeOfDay) -> Iterator[str]:
    late, opening = job.late or Late(), new_day.seconds
    for key, time in (("until", job.until), ("late.start", late.start), ("late.end", late.end)):
        if time is None:
            continue
        fix = f"did you mean {show_time(TimeOfDay(time.seconds, time.days + 1))}?"
        if job.at and into_day(time, opening) < into_day(job.at, opening):
            yield f"{key} {show_time(time)} passes before `at`, {show_time(job.at)}; {fix}"
        elif not job.at and time == new_day:
            yield f"{key} {show_time(time)} is the first moment of its day; {fix}"
