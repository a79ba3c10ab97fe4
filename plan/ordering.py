"""From definitions to the Orders of a day, scheduled or by hand."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date

from msgspec.structs import replace

from ..schema.definitions import Condition, Definitions, Site, Stream
from ..schema.errors import InvalidError, RefusedError
from ..schema.problems import suggest
from ..schema.runs import Manual, Order, Run, condition_key
from .blueprints import Blueprint, JobBlueprint, StreamBlueprint, draw_up
from .estimates import start_times
from .predecessors import ManualResolver, Resolver, id_suffix
from .times import SiteClock, add_days, check_day
from .timetables import Timetables
from .timing import WHOLE_DAY, Since, Times, instance_starts

MAX_VAR_BYTES = 64 * 1024


class Planner:
    """Orders runs from one version of the definitions. Equal calls give equal answers."""

    def __init__(self, definitions: Definitions, version: int) -> None:
        site = definitions.site
        assert site.timezone is not None
        self.definitions = definitions
        self.version = version
        self.clock = SiteClock(site.timezone, site.new_day)
        self._streams = draw_up(definitions, Timetables(self.clock, definitions.calendars))
        self._blueprints: dict[str, Blueprint] = {}
        for stream in self._streams.values():
            self._blueprints[stream.name] = stream
            self._blueprints.update((job.name, job) for job in stream.jobs.values())

    def stream(self, name: str) -> StreamBlueprint:
        if name not in self._streams:
            fix = suggest(name, self._streams, "add it to `streams`")
            raise InvalidError(f"there is no stream {name!r}; {fix}")
        return self._streams[name]

    def scheduled(
        self,
        day: str,
        since: float | None = None,
        streams: Iterable[str] | None = None,
        existing: Iterable[Run] = (),
    ) -> list[Order]:
        """The runs due on `day`, in all streams or these.

        Repeats before `since` are left out, unless they were due for that job's `existing` runs.
        """
        cut = WHOLE_DAY if since is None else _since(since, existing)
        return list(self.each_scheduled(day, cut, streams))

    def each_scheduled(
        self, day: str, since: Since = WHOLE_DAY, streams: Iterable[str] | None = None
    ) -> Iterator[Order]:
        for stream in self._streams.values() if streams is None else map(self.stream, streams):
            if stream.days is None or day not in stream.days:
                continue
            variables = stream.definition.vars
            for instance, jobs in _due_by_instance(stream, day, since):
                links = Resolver(self.clock, self._blueprints, stream.stream, day, instance, since)
                for job, times in jobs:
                    yield self._order(stream, job, day, instance, times, links, variables)

    def affected_since(self, old: Planner) -> set[str] | None:
        """The streams whose orders may differ from those of an earlier version; None for all."""
        before, after = old.definitions, self.definitions
        if _setting(before) != _setting(after):
            return None
        names = before.streams.keys() | after.streams.keys()
        changed = {name for name in names if before.streams.get(name) != after.streams.get(name)}
        return changed | {
            name
            for name, stream in after.streams.items()
            for job in stream.jobs.values()
            for link in job.after + job.after_any
            if link.job.partition("/")[0] in changed
        }

    def instances(self, stream: str, day: str) -> int:
        """How many instances of a stream are scheduled on `day`; none if it is unknown."""
        known = self._streams.get(stream)
        return max(known.timetable.on(day), default=0) if known else 0

    def manual(
        self,
        stream: str,
        day: str,
        instance: int,
        manual: Manual,
        now: float,
        latest: Callable[[str], int],
    ) -> tuple[list[Order], list[str]]:
        """An instance ordered by hand, and the jobs that their own schedules left out of it.

        `latest("stream/job")` is that job's newest instance on `day`, or 0.
        """
        check_day(date.fromisoformat(day))
        parent = self.stream(stream)
        variables = _overlaid(parent, manual.vars)
        jobs = _chosen(parent, manual.job, day)
        names = {job.name for job in jobs}
        links = ManualResolver(
            self.clock, self._blueprints, stream, day, instance, manual, names, latest
        )
        orders = []
        for job in jobs:
            times = job.timetable.timing.by_hand(self.clock, day, now, manual.now)
            order = self._order(parent, job, day, instance, times, links, variables)
            if times.repeats_end is None and (order.spec.every or order.spec.cron):
                once = replace(order.spec, every=None, cron=None)
                order = replace(order, spec=once, timezone=None)
            orders.append(replace(order, manual=manual))
        left_out = [job.job for job in parent.jobs.values() if job.name not in names]
        return orders, [] if manual.job else left_out

    def _order(
        self,
        stream: StreamBlueprint,
        job: JobBlueprint,
        day: str,
        instance: int,
        times: Times,
        links: Resolver,
        variables: dict[str, str],
    ) -> Order:
        after, after_any, never = links.resolve(job, times.at)
        order = Order(
            id=job.name + id_suffix(day, instance),
            stream=job.stream,
            job=job.job,
            day=day,
            instance=instance,
            version=self.version,
            workstation=job.workstation,
            spec=job.filled(day, variables) if job.templated else job.spec,
            vars=variables or None,
            catch_up=stream.definition.catch_up,
            at=times.at,
            until=times.until,
            repeats_end=times.repeats_end,
            timezone=stream.timezone if job.spec.cron else None,
            late_start=times.late_start,
            late_end=times.late_end,
            after=after,
            after_any=after_any,
            never=never,
            local=job.local,
            shared=job.shared,
            held=stream.held,
        )
        return _with_conditions(order, job) if job.has_conditions else order


def missed(orders: Iterable[Order], now: float, clock: SiteClock) -> set[str]:
    """The ids of the runs whose start time has passed."""
    listed = list(orders)
    starts = start_times(listed, clock)
    return {order.id for order in listed if starts[order.id] < now}


def _setting(definitions: Definitions) -> object:
    """All beside the streams that orders are made from. The root's manager cannot change."""
    site = Site(timezone=definitions.site.timezone, new_day=definitions.site.new_day)
    return replace(definitions, site=site, domains={}, workstations={}, notify={}, streams={})


def _since(now: float, runs: Iterable[Run]) -> Since:
    by_name: dict[str, float] = {}
    for run in runs:
        order = run.order
        if order.repeats_end or run.status.begun:
            first = 0.0 if run.status.begun else order.at or 0.0
            for name in () if order.manual else (order.name, f"{order.stream}/*"):
                by_name[name] = min(first, by_name.get(name, now))
    return Since(now, by_name)


def check_numbering(
    stream: str, runs: list[Run], old: Definitions, new: Definitions, clock: SiteClock
) -> None:
    """Refuse `starts` that renumber a day's instances, for one would run twice or not at all."""
    begun = {run.order.instance for run in runs if run.status.begun}
    before, after = (
        _numbered(each.streams[stream], runs[0].order.day, clock) for each in (old, new)
    )
    for start in before.keys() & after.keys():
        if before[start] != after[start] and begun & {before[start], after[start]}:
            raise RefusedError(
                f"the new `starts` of {stream} would renumber instances that have begun today; "
                "apply it without --today, and use `daybreak order --again` or `cancel` for today"
            )


def _numbered(stream: Stream, day: str, clock: SiteClock) -> dict[float, int]:
    zone = stream.timezone or clock.timezone
    starts = instance_starts(clock, day, stream.starts, zone) if stream.starts else []
    return {start: number for number, start in enumerate(starts, 1)}


def _due_by_instance(
    stream: StreamBlueprint, day: str, since: Since
) -> list[tuple[int, list[tuple[JobBlueprint, Times]]]]:
    due: dict[int, list[tuple[JobBlueprint, Times]]] = {}
    for job in stream.jobs.values():
        for instance, times in job.timetable.on(day, since.of(job.name)).items():
            due.setdefault(instance, []).append((job, times))
    return sorted(due.items())


def _chosen(stream: StreamBlueprint, job: str | None, day: str) -> list[JobBlueprint]:
    if job is None:
        return [each for each in stream.jobs.values() if day in each.timetable.own_days]
    if job not in stream.jobs:
        fix = suggest(job, stream.jobs, "add it to the stream's `jobs`")
        raise InvalidError(f"stream {stream.stream} has no job {job!r}; {fix}")
    return [stream.jobs[job]]


def _overlaid(stream: StreamBlueprint, given: dict[str, str]) -> dict[str, str]:
    defaults = stream.definition.vars
    for name, value in given.items():
        if name not in defaults:
            fix = suggest(name, defaults, "declare it under the stream's `vars`")
            raise InvalidError(f"stream {stream.stream} has no var {name!r}; {fix}")
        if "\0" in value:
            raise InvalidError(f"var {name} holds a NUL character, which no environment can carry")
        if len(value.encode(errors="replace")) > MAX_VAR_BYTES:
            raise InvalidError(f"var {name} is over 64 KiB; put it in a file and pass the path")
    return defaults | given


def _with_conditions(order: Order, job: JobBlueprint) -> Order:
    own = job.definition
    in_rules = [do.condition for rule in own.rules for do in rule.do if do.condition]
    named = (*own.wait_for, *own.wait_for_any, *own.sets, *own.clears, *in_rules)
    found = job.timetable.previous(order.day) if _any_previous(named) else None
    previous = found[0] if found else add_days(order.day, -1)
    days = {"same": order.day, "previous": previous, "any": "any", "none": "none"}

    def keys(conditions: Iterable[Condition]) -> tuple[str, ...]:
        return tuple(condition_key(each.name, days[each.day]) for each in conditions)

    # A job that was never due before has no previous day to wait for.
    return replace(
        order,
        wait_for=keys(each for each in own.wait_for if found or each.day != "previous"),
        wait_for_any=keys(own.wait_for_any) if found or not _any_previous(own.wait_for_any) else (),
        sets=keys(own.sets),
        clears=keys(own.clears),
        previous_day=previous if _any_previous(in_rules) else None,
    )


def _any_previous(conditions: Iterable[Condition]) -> bool:
    return any(each.day == "previous" for each in conditions)
