"""Advice on jobs that are valid, but unlikely to do what their author means."""

from collections.abc import Iterator
from itertools import islice

from .checks import into_day
from .definitions import DayRule, Definitions, Job, Late, TimeOfDay
from .scalars import show_time

MOST_ADVICE = 20


def advise_on_jobs(definitions: Definitions) -> list[str]:
    return list(islice(_on_streams(definitions), MOST_ADVICE))


def _on_streams(definitions: Definitions) -> Iterator[str]:
    site = definitions.site
    for stream_name, stream in definitions.streams.items():
        new_day = site.new_day if stream.timezone in (None, site.timezone) else None
        calendar = next((rule.calendar for rule in stream.schedule if rule.calendar), None)
        for advice in _other_workdays(stream.except_, calendar):
            yield f"stream {stream_name}: {advice}"
        for name, job in stream.jobs.items():
            rules = job.schedule + job.except_
            for advice in (*_other_workdays(rules, calendar), *_early_deadlines(job, new_day)):
                yield f"job {stream_name}/{name}: {advice}"


def _other_workdays(rules: tuple[DayRule, ...], calendar: str | None) -> Iterator[str]:
    """A month end on a holiday would fall between the stream's days and the rule's."""
    counting = (it for it in rules if it.shift or (it.workdays and it.workdays != "all"))
    if calendar and any(it.calendar is None for it in counting):
        yield (
            "a rule counts Monday to Friday, and may pick a day on which the stream does not run; "
            f"add `calendar: {calendar}` to it"
        )


def _early_deadlines(job: Job, new_day: TimeOfDay | None) -> Iterator[str]:
    if not (new_day and (job.until or job.late)):
        return
    late, opening = job.late or Late(), new_day.seconds
    for key, time in (("until", job.until), ("late.start", late.start), ("late.end", late.end)):
        if time is None:
            continue
        fix = f"did you mean {show_time(TimeOfDay(time.seconds, time.days + 1))}?"
        if job.at and into_day(time, opening) < into_day(job.at, opening):
            yield f"{key} {show_time(time)} passes before `at`, {show_time(job.at)}; {fix}"
        elif not job.at and time == new_day:
            yield f"{key} {show_time(time)} is the first moment of its day; {fix}"
