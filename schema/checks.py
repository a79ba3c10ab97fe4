"""Checks between values. A value that could not be read is absent, and raises no second problem."""

from .definitions import (
    Calendar,
    DayRule,
    Definitions,
    Job,
    Rule,
    Site,
    Starts,
    Stream,
    TimeOfDay,
)
from .nodes import Node
from .scalars import show_time
from .scope import Scope

DAY_SECONDS = 86_400
TEMPLATE_NAMES = ("day", "workday")
SETS_ANY = "a condition is set for one day, never `any`; use same, previous or none"


def check_site(site: Site, node: Node, scope: Scope) -> None:
    if site.new_day.days:
        scope.reject(node.at("new_day"), f"is a time on the clock; remove +{site.new_day.days}")


def check_calendar(calendar: Calendar, node: Node, scope: Scope) -> None:
    if len(set(calendar.weekend)) == 7 and not node.has("open"):
        scope.reject(node.at("weekend"), "leaves no workday; remove a day, or list `open` dates")
    if both := set(calendar.open) & set(calendar.closed):
        scope.reject(node.at("open"), f"{min(both)} is also `closed`; remove it from one of them")


def check_day_rule(rule: DayRule, node: Node, scope: Scope) -> None:
    if node.has("rrule") and not node.has("from"):
        scope.reject(node.at("rrule"), "needs a date to count from; add `from` to this rule")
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


def check_streams(definitions: Definitions, root: Node, scope: Scope) -> None:
    site = definitions.site
    roots = [domain for domain in definitions.domains.values() if domain.parent is None]
    main = roots[0].manager if len(roots) == 1 else None
    for name, stream in definitions.streams.items():
        stream_node = root.at("streams", name)
        _check_stream(stream, site, stream_node, scope)
        nodes = stream_node.under("jobs")
        for job_name, job in stream.jobs.items():
            node = nodes[job_name]
            _check_job(job, node, scope)
            if job.at and job.until and _same_zone(stream, site):
                _check_order(job.at, job.until, "at", site, node.at("until"), scope)
            if job.needs:
                _check_needs(job, definitions, main, node, scope)


def _same_zone(stream: Stream, site: Site) -> bool:
    return True


def _check_stream(stream: Stream, site: Site, node: Node, scope: Scope) -> None:
    for name in TEMPLATE_NAMES:
        if name in stream.vars:
            scope.reject(node.at("vars", name), f"{{{{{name}}}}} is built in; rename the variable")
    starts = stream.starts
    if starts and starts.first and starts.last and _same_zone(stream, site):
        _check_order(starts.first, starts.last, "from", site, node.at("starts", "to"), scope)


def _check_job(job: Job, node: Node, scope: Scope) -> None:
    if job.workstation and job.pool:
        scope.reject(node.at("pool"), "a job has a `workstation` or a `pool`; remove one")
    if job.every and job.cron:
        scope.reject(node.at("cron"), "a job repeats by `every` or by `cron`; remove one")
    if job.sets and any(condition.day == "any" for condition in job.sets):
        scope.reject(node.at("sets"), SETS_ANY)
    if job.rules and _reruns_without_retries(job, node):
        scope.reject(node.at("rules"), "`rerun` works within `retries`; add retries: 1 or more")
    for secret in job.secrets:
        if job.env and secret in job.env:
            scope.reject(node.at("env", secret), "is also in `secrets`; remove one")


def _reruns_without_retries(job: Job, node: Node) -> bool:
    unreadable = node.has("retries") and not node.at("retries").text.isdigit()
    reruns = any(do.verb == "rerun" for rule in job.rules for do in rule.do)
    return reruns and not job.retries and not unreadable


def _check_order(
    first: TimeOfDay, last: TimeOfDay, first_key: str, site: Site, node: Node, scope: Scope
) -> None:
    def offset(time: TimeOfDay) -> int:
        return (time.seconds - site.new_day.seconds) % DAY_SECONDS + time.days * DAY_SECONDS

    if (gap := offset(first) - offset(last)) > 0:
        later = TimeOfDay(last.seconds, last.days + gap // DAY_SECONDS + 1)
        scope.reject(
            node,
            f"{show_time(last)} is before `{first_key}`, {show_time(first)}, in a day that begins "
            f"at {show_time(site.new_day)}; did you mean {show_time(later)}?",
        )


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
