"""Checks between values. A value that could not be read is absent, and raises no second problem."""

import fnmatch
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from math import ceil
from zoneinfo import ZoneInfo

from .definitions import (
    DAY_SECONDS,
    Calendar,
    DayRule,
    Definitions,
    Job,
    Notify,
    Rule,
    Site,
    Starts,
    Stream,
    TimeOfDay,
)
from .events import CATALOGUE
from .nodes import Node
from .patterns import is_glob
from .problems import quote, suggest
from .rrules import ever_matches
from .runs import REQUESTS
from .scalars import show_time
from .scope import Scope

TEMPLATE_NAMES = ("day", "workday")
SETS_ANY = "a condition is set for one day, never `any`; use same, previous or none"

MOST_RUNS_IN_A_DAY = 10_000_000


def check_site(site: Site, node: Node, scope: Scope) -> None:
    if site.new_day.days:
        scope.reject(node.at("new_day"), f"is a time on the clock; remove +{site.new_day.days}")


def check_calendar(calendar: Calendar, node: Node, scope: Scope) -> None:
    if len(set(calendar.weekend)) == 7 and not node.has("open"):
        scope.reject(node.at("weekend"), "leaves no workday; remove a day, or list `open` dates")
    if both := set(calendar.open) & set(calendar.closed):
        scope.reject(node.at("open"), f"{min(both)} is also `closed`; remove it from one of them")


def check_day_rule(rule: DayRule, node: Node, scope: Scope) -> None:
    if node.entries and not any(map(node.has, node.entries)):
        scope.reject(node, "with only null keys, the rule matches every day; fill it in or drop it")
    if node.has("rrule") and not node.has("from"):
        scope.reject(node.at("rrule"), "needs a date to count from; add `from` to this rule")
    if rule.rrule and rule.first and not ever_matches(rule.rrule, rule.first):
        scope.reject(node.at("rrule"), "matches no day; loosen its BY parts, or move `from`")
    if rule.first and rule.last and rule.last < rule.first:
        scope.reject(node.at("to"), f"{rule.last} is before `from`, {rule.first}; swap them")


def check_starts(starts: Starts, node: Node, scope: Scope) -> None:
    if node.has("times") == node.has("every") or (starts.times and (starts.first or starts.last)):
        scope.reject(node, "give either a list of times, or {every, from, to}")
    if len(set(starts.times)) < len(starts.times):
        scope.reject(node, "a time is listed twice; remove one")


def check_rule(rule: Rule, node: Node, scope: Scope) -> None:
    if {"set_ok", "set_failed"} <= {do.verb for do in rule.do}:
        scope.reject(node.at("do"), "has both set_ok and set_failed; keep one")
    if any(do.verb == "set" and do.condition and do.condition.day == "any" for do in rule.do):
        scope.reject(node.at("do"), SETS_ANY)


def check_notify(notify: Notify, node: Node, scope: Scope) -> None:
    for pattern in notify.events:
        if not fnmatch.filter(CATALOGUE, pattern):
            fix = suggest(pattern, CATALOGUE, "see the catalogue in docs/monitoring.md")
            scope.reject(node.at("events"), f"{quote(pattern)} matches no event; {fix}")
    for name in notify.streams:
        if not is_glob(name):
            section = "actions" if name.startswith(REQUESTS) else "streams"
            scope.check_name(section, name.removeprefix(REQUESTS), node.at("streams"))


def check_streams(definitions: Definitions, root: Node, scope: Scope) -> None:
    site = definitions.site
    roots = [domain for domain in definitions.domains.values() if domain.parent is None]
    main = roots[0].manager if len(roots) == 1 else None
    unsure = not scope.complete or scope.rejected(root.at("site", "new_day"))
    holders = {it: name for name, each in definitions.streams.items() for it in each.holds or ()}
    for name, stream in definitions.streams.items():
        stream_node = root.at("streams", name)
        openings = () if unsure else _openings(site, stream.timezone)
        _check_stream(stream, openings, stream_node, scope)
        _check_holds(stream, definitions, stream_node, scope)
        nodes = stream_node.under("jobs")
        for job_name, job in stream.jobs.items():
            node = nodes[job_name]
            for resource in holders.keys() & job.needs if job.needs else ():
                scope.reject(
                    node.at("needs", resource),
                    f"stream {holders[resource]} holds this resource, and the two could deadlock; "
                    "move this to its stream's `holds`, or use another resource",
                )
            _check_job(job, node, scope)
            if job.at and job.until:
                _check_order(job.at, job.until, "at", openings, node.at("until"), scope)
            if job.needs:
                _check_needs(job, definitions, main, node, scope)
    runs = {name: _runs_in_a_day(stream) for name, stream in definitions.streams.items()}
    if (total := sum(runs.values())) > MOST_RUNS_IN_A_DAY:
        scope.reject(
            root.at("streams", max(runs, key=runs.__getitem__), "starts"),
            f"a day could have {total:,} runs, and {MOST_RUNS_IN_A_DAY:,} is the most; "
            "start this stream less often, or give its jobs `every`, which repeats one run",
        )


def _runs_in_a_day(stream: Stream) -> int:
    starts = stream.starts if stream.schedule else None
    if not (starts and starts.every):
        return len(stream.jobs) * (len(starts.times) if starts else 1)
    span = DAY_SECONDS
    if starts.first and starts.last:
        span = (starts.last.seconds - starts.first.seconds) % DAY_SECONDS
    span += DAY_SECONDS * (starts.last.days if starts.last else 0)
    return len(stream.jobs) * int(span // starts.every + 1)


@lru_cache(maxsize=1024)
def _openings(site: Site, timezone: str | None) -> tuple[int, ...]:
    """What a stream's clock shows at New Day, in seconds. Daylight saving can make it vary."""
    if timezone in (None, site.timezone):
        return (site.new_day.seconds,)
    if timezone is None or site.timezone is None:
        return ()  # only the master knows its zone
    first = datetime(datetime.now(UTC).year, 1, 3, tzinfo=ZoneInfo(site.timezone))
    weeks = (first + timedelta(weeks=n, seconds=site.new_day.seconds) for n in range(52))
    clocks = {week.astimezone(ZoneInfo(timezone)).time() for week in weeks}
    return tuple(sorted(clock.hour * 3600 + clock.minute * 60 + clock.second for clock in clocks))


def _check_stream(stream: Stream, openings: tuple[int, ...], node: Node, scope: Scope) -> None:
    for name in TEMPLATE_NAMES:
        if name in stream.vars:
            scope.reject(node.at("vars", name), f"{{{{{name}}}}} is built in; rename the variable")
    starts = stream.starts
    if starts and starts.first and starts.last:
        _check_order(starts.first, starts.last, "from", openings, node.at("starts", "to"), scope)


def _check_job(job: Job, node: Node, scope: Scope) -> None:
    if job.workstation and job.pool:
        scope.reject(node.at("pool"), "a job has a `workstation` or a `pool`; remove one")
    if job.transfer and job.run is not None:
        scope.reject(node.at("transfer"), "a job has a `run` or a `transfer`; remove one")
    if job.every and job.cron:
        scope.reject(node.at("cron"), "a job repeats by `every` or by `cron`; remove one")
    if job.sets and any(condition.day == "any" for condition in job.sets):
        scope.reject(node.at("sets"), SETS_ANY)
    if job.rules and not job.retries and _reruns(job) and not scope.rejected(node.at("retries")):
        scope.reject(node.at("rules"), "`rerun` works within `retries`; add retries: 1 or more")
    for secret in job.secrets:
        if job.env and secret in job.env:
            scope.reject(node.at("env", secret), "is also in `secrets`; remove one")


def _reruns(job: Job) -> bool:
    return any(do.verb == "rerun" for rule in job.rules for do in rule.do)


def _check_order(
    first: TimeOfDay, last: TimeOfDay, key: str, openings: tuple[int, ...], node: Node, scope: Scope
) -> None:
    if not openings and last.days < first.days:
        scope.reject(
            node,
            f"{show_time(last)} is before `{key}`, {show_time(first)}, whenever the day begins; "
            f"give it +{first.days} or more",
        )
    for opening in openings:
        if (gap := into_day(first, opening) - into_day(last, opening)) > 0:
            later = TimeOfDay(last.seconds, last.days + ceil(gap / DAY_SECONDS))
            scope.reject(
                node,
                f"{show_time(last)} is before `{key}`, {show_time(first)}, in a day that begins "
                f"at {show_time(TimeOfDay(opening))}; did you mean {show_time(later)}?",
            )
            return


def into_day(time: TimeOfDay, opening: int) -> int:
    return (time.seconds - opening) % DAY_SECONDS + time.days * DAY_SECONDS


def _check_holds(stream: Stream, definitions: Definitions, node: Node, scope: Scope) -> None:
    for name, units in (stream.holds or {}).items():
        resource = definitions.resources.get(name)
        if resource and units > resource.count:
            problem = f"holds {units}, but the resource has only {resource.count}; raise its count"
            scope.reject(node.at("holds", name), problem)
        elif resource and resource.workstation:
            problem = "a stream can hold only a shared resource; remove that one's `workstation`"
            scope.reject(node.at("holds", name), problem)


def _check_needs(
    job: Job, definitions: Definitions, main: str | None, node: Node, scope: Scope
) -> None:
    for name, units in (job.needs or {}).items():
        if (resource := definitions.resources.get(name)) is None:
            continue
        if units > resource.count:
            scope.reject(
                node.at("needs", name),
                f"needs {units}, but the resource has only {resource.count}; "
                "need fewer, or raise its count",
            )
        owner, place = resource.workstation, job.workstation or main
        if owner in definitions.workstations and (job.pool or place not in (owner, None)):
            where = f"in pool '{job.pool}'" if job.pool else f"on '{place}'"
            scope.reject(
                node.at("needs", name),
                f"belongs to workstation '{owner}', but the job runs {where}; "
                f"give the job `workstation: {owner}`, or share the resource",
            )
