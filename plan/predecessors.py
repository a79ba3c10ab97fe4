"""From a job's `after` and `after_any` to the runs that it waits for on one day."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from itertools import chain, product

from msgspec.structs import replace

from ..schema.definitions import After
from ..schema.runs import Manual, Predecessor, RunId
from .blueprints import Blueprint, JobBlueprint, StreamBlueprint
from .times import SiteClock
from .timing import WHOLE_DAY, Since, instance_starts
from .walking import sources_first

# Every clause must be met, each by any one of its links. So an empty clause is never met.
type Clause = tuple[After, ...]
type Requirement = tuple[Clause, ...]
MET: Requirement = ()
NEVER: Requirement = ((),)

# Alternatives that are replaced by several predecessors each multiply.
MAX_CLAUSES = 256

# An Order's `after`, `after_any` and `never`.
type Resolved = tuple[tuple[Predecessor, ...], tuple[tuple[Predecessor, ...], ...], bool]


@lru_cache(maxsize=4096)
def id_suffix(day: str, instance: int) -> str:
    """What follows `stream/job` in a run's id."""
    return str(RunId("", "", day, instance)).removeprefix("/")


class Resolver:
    """Resolves the predecessors of the jobs in one scheduled instance of a stream."""

    def __init__(
        self,
        clock: SiteClock,
        blueprints: dict[str, Blueprint],
        stream: str,
        day: str,
        instance: int,
        since: Since = WHOLE_DAY,
    ) -> None:
        self._clock = clock
        self._blueprints = blueprints
        self._stream = stream
        self._day = day
        self._instance = instance
        self._since = since
        self._seen: set[str] = set()
        self._requirements: dict[str, Requirement] = {}

    def resolve(self, job: JobBlueprint, at: float | None) -> Resolved:
        if not job.definition.after_any:
            direct = self._bind_all(job.definition.after, at)
            if len(direct) == len(job.definition.after):
                return _distinct(direct), (), False
        for name in sources_first(job.name, self._absent_siblings, self._seen):
            self._requirements[name] = self._requirement(name)
        clauses = (_distinct(self._bind_all(each, at)) for each in self._requirements[job.name])
        groups = dict.fromkeys(clauses)
        after = tuple(group[0] for group in groups if len(group) == 1)
        return after, tuple(group for group in groups if len(group) > 1), () in groups

    def _bind_all(self, links: Iterable[After], at: float | None) -> list[Predecessor]:
        return [bound for link in links if (bound := self._bind(link, at))]

    def _bind(self, link: After, at: float | None = None) -> Predecessor | None:
        """The run that a link names, if it is due. `at` only chooses among instances."""
        target = self._blueprints[link.job]
        if link.day == "previous":
            found = target.timetable.previous(self._day)
            return Predecessor(link.job + id_suffix(*found), link.state) if found else None
        if target.stream == self._stream:
            instance = self._sibling_instance(target)
        else:
            instance = self._foreign_instance(target, at)
        if not instance:
            return None
        return Predecessor(link.job + id_suffix(self._day, instance), link.state)

    def _sibling_instance(self, target: Blueprint) -> int:
        """0 if it is not due."""
        due = self._instance in target.timetable.on(self._day, self._since.of(target.name))
        return self._instance if due else 0

    def _foreign_instance(self, target: Blueprint, at: float | None) -> int:
        """0 if it is not due."""
        stream = self._blueprints[f"{target.stream}/*"]
        assert isinstance(stream, StreamBlueprint)
        if stream.days is None:
            return 1
        due = target.timetable.on(self._day, self._since.of(target.name))
        if at is None or len(due) < 2 or stream.definition.starts is None:
            return max(due, default=0)
        starts = instance_starts(self._clock, self._day, stream.definition.starts, stream.timezone)
        started = bisect_right(starts, at)
        return next((n for n in range(started, 0, -1) if n in due), 0) or min(due)

    def _is_sibling(self, link: After) -> bool:
        return link.day == "same" and self._blueprints[link.job].stream == self._stream

    def _links(self, name: str) -> tuple[Clause, Clause]:
        job = self._blueprints[name]
        assert isinstance(job, JobBlueprint)
        return job.definition.after, job.definition.after_any

    def _absent_siblings(self, name: str) -> Iterator[str]:
        links = chain(*self._links(name))
        return (link.job for link in links if self._is_sibling(link) and not self._bind(link))

    def _requirement(self, name: str) -> Requirement:
        after, after_any = self._links(name)
        parts = [((link,),) if self._bind(link) else self._stand_in(link) for link in after]
        if due := tuple(filter(self._bind, after_any)):
            parts.append((due,))
        elif after_any:
            parts.append(_any_of([self._stand_in(link) for link in after_any]))
        return _all_of(parts)

    def _stand_in(self, link: After) -> Requirement:
        """What takes the place of a predecessor that is not due."""
        if link.state == "failed":
            return NEVER
        if self._is_sibling(link):
            return self._requirements[link.job]
        latest = replace(link, day="previous")
        return ((latest,),) if self._bind(latest) else MET


class ManualResolver(Resolver):
    """Resolves the predecessors of the jobs in an instance that was ordered by hand."""

    def __init__(
        self,
        clock: SiteClock,
        blueprints: dict[str, Blueprint],
        stream: str,
        day: str,
        instance: int,
        manual: Manual,
        ordered: Collection[str],
        latest: Callable[[str], int],
    ) -> None:
        super().__init__(clock, blueprints, stream, day, instance)
        self._manual = manual
        self._ordered = ordered
        self._latest = latest

    def resolve(self, job: JobBlueprint, at: float | None) -> Resolved:
        return (
            ((), (), False) if self._manual.now and self._manual.job else super().resolve(job, at)
        )

    def _bind(self, link: After, at: float | None = None) -> Predecessor | None:
        return None if self._is_dropped(link) else super()._bind(link, at)

    def _stand_in(self, link: After) -> Requirement:
        return MET if self._is_dropped(link) else super()._stand_in(link)

    def _is_dropped(self, link: After) -> bool:
        return self._manual.now and not self._is_sibling(link)

    def _sibling_instance(self, target: Blueprint) -> int:
        if self._manual.job is None:
            return self._instance if target.name in self._ordered else 0
        assert isinstance(target, JobBlueprint)
        # To wait for a job that nothing would order that day is to wait for ever.
        return self._latest(target.name) or int(target.timetable.may_be_ordered(self._day))


def _distinct(predecessors: list[Predecessor]) -> tuple[Predecessor, ...]:
    return tuple(dict.fromkeys(predecessors) if len(predecessors) > 1 else predecessors)


def _all_of(parts: list[Requirement]) -> Requirement:
    return parts[0] if len(parts) == 1 else tuple(dict.fromkeys(chain.from_iterable(parts)))


def _any_of(parts: list[Requirement]) -> Requirement:
    possible = [part for part in dict.fromkeys(parts) if () not in part]
    either = NEVER
    for part in possible:
        if len(either) * len(part) > MAX_CLAUSES:
            # Waiting for them all may start a run later than it could, but never too early.
            return MET if MET in possible else _all_of(possible)
        either = _minimal(tuple(dict.fromkeys(a + b)) for a, b in product(either, part))
    return either


def _minimal(clauses: Iterable[Clause]) -> Requirement:
    """Without the clauses that follow from a shorter one."""
    by_links = {frozenset(clause): clause for clause in clauses}
    return tuple(
        clause for links, clause in by_links.items() if not any(other < links for other in by_links)
    )
