"""Control-M's conditions: predecessors where that means the same, else conditions."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from .controlm_items import Item
from .days import DAILY, DaySet, DueDays
from .draft import Draft, DraftJob, Link
from .logic import clauses
from .names import Names
from .parts import Keys, UnconvertibleError

_DAYS = {"": "same", "ODAT": "same", "PREV": "previous", "NEXT": "next", "STAT": "none"}
_DAYS |= dict.fromkeys(("****", "$$$$"), "any")


@dataclass(slots=True, eq=False)
class Owner:
    """A job, or a folder's milestone, with what its conditions depend on."""

    job: DraftJob
    server: str
    days: DaySet
    by_hand: bool  # its stream is never ordered by itself
    adjusts: bool  # its folder passes over jobs that are not due


@dataclass(slots=True, eq=False)
class Use:
    owner: Owner
    name: str
    day: str
    state: str = "ok"  # for a change: when it is made; "" if only a rule can tell
    rule: list[Any] | None = None  # the `do` that makes it


class Conditions:
    def __init__(self, draft: Draft) -> None:
        self._due = DueDays(draft.calendars)
        self._names = Names()
        self._waits: list[list[Use]] = []
        self._adds: dict[str, list[Use]] = defaultdict(list)
        self._deletes: dict[str, list[Use]] = defaultdict(list)
        self._by_server: dict[str, dict[str, list[Use]]] = defaultdict(dict)
        self._deleters: set[tuple[str, DraftJob]] = set()
        self._by_rule: set[str] = set()  # the names that a rule deletes
        self._kept: set[str] = set()
        self._replaced: set[str] = set()

    def wait(self, owner: Owner, items: list[Item]) -> None:
        tokens: list[Use | str] = []
        for item in items:
            joint = "OR" if item.word("AND_OR").startswith("O") else "AND"
            brackets = item["OP"]
            use = _use(owner, item)
            tokens += [*"(" * brackets.count("("), use, *")" * brackets.count(")"), joint]
        uses = [token for token in tokens if isinstance(token, Use)]
        try:
            self._waits += [[uses[0]]] if len(tokens) == 2 else clauses(tokens[:-1])
        except UnconvertibleError as error:
            owner.job.gap(f"it waits here for all its conditions: {error}")
            self._waits += [[use] for use in uses]

    def change(
        self, owner: Owner, item: Item, state: str = "ok", rule: list[Any] | None = None
    ) -> None:
        use, sign = _use(owner, item), item.word("SIGN")
        use.state, use.rule = state, rule
        if sign not in ("", "+", "ADD", "-", "DEL"):
            raise UnconvertibleError(f"the sign {sign} of condition {use.name}")
        opposite = (self._adds if sign in ("-", "DEL") else self._deletes).get(use.name, ())
        if any(
            (each.owner, each.day) == (owner, use.day)
            and (each.rule is None) != (rule is None)
            and "failed" not in (each.state, state)
            for each in opposite[-8:]  # a job's own are the latest
        ):
            owner.job.gap(f"an action overrides its out condition {use.name}")
        (self._deletes if sign in ("-", "DEL") else self._adds)[use.name].append(use)

    def finish(self) -> None:
        for name, uses in self._adds.items():
            for use in uses:
                self._by_server[name].setdefault(use.owner.server, []).append(use)
        for name, uses in self._deletes.items():
            self._deleters.update((name, use.owner.job) for use in uses)
            self._by_rule.update(name for use in uses if use.rule is not None)
        for clause in self._waits:
            self._write_wait(clause)
        for changes, key, verb in ((self._adds, "sets", "set"), (self._deletes, "clears", "clear")):
            for name, uses in changes.items():
                if name in self._replaced and name not in self._kept:
                    continue
                for use in uses:
                    with use.owner.job.trying():
                        if use.rule is None:
                            use.owner.job.add(key, self._written(use))
                        else:
                            use.rule.append({verb: self._written(use)})

    def _write_wait(self, clause: list[Use]) -> None:
        job = clause[0].owner.job
        for use in clause:
            if ("every" in job.keys or "cron" in job.keys) and (use.name, job) in self._deleters:
                job.gap(f"each of its cycles waits for {use.name} anew; here only the first does")
        links = self._links(clause)
        key = ("after" if links else "wait_for") + ("_any" if len(clause) > 1 else "")
        if len(clause) > 1 and key in job.keys:
            job, follower = (
                job.helper("either", f"One of the choices that {job.name} waits for."),
                job,
            )
            follower.follow(job)
        (self._replaced if links else self._kept).update(use.name for use in clause)
        for link in links:
            job.add(key, link)
        for use in () if links else clause:
            with job.trying():
                job.add(key, self._written(use))
            if use.name not in self._adds:
                job.note("it waits for a condition that no imported job sets")

    def _producers(self, use: Use) -> list[Use]:
        """A name that several servers set is a condition on each."""
        return self._by_server[use.name].get(use.owner.server) or self._adds.get(use.name, [])

    def _links(self, clause: list[Use]) -> list[Link]:
        links, due = [], []
        owner = clause[0].owner
        for use in clause:
            producers = self._producers(use)
            if len(producers) != 1 or not producers[0].state or use.name in self._by_rule:
                return []
            made = producers[0]
            producer = made.owner
            if (made.day, use.day) in (("same", "previous"), ("next", "same")):
                day = "previous"
                if producer.by_hand or self._due(producer.days) != self._due(owner.days):
                    return []
            elif (made.day, use.day) == ("same", "same") and producer.job is not owner.job:
                day = "same"
            else:
                return []
            links.append(Link(producer.job.stream, producer.job.name, made.state, day))
            near = producer.job.stream is owner.job.stream
            if producer.by_hand or (near and owner.adjusts):
                due.append(owner.days)
            else:
                due.append(producer.days)
        # `after` passes over a job that is not due, where Control-M would go on waiting.
        if owner.days in due or DAILY in due:
            return links
        if self._due(owner.days) <= frozenset().union(*map(self._due, due)):
            return links
        return []

    def _written(self, use: Use) -> str | Keys:
        if use.day not in ("same", "previous", "any", "none"):
            raise UnconvertibleError(f"condition {use.name} is dated {use.day}")
        server = use.owner.server if len(self._by_server[use.name]) > 1 else ""
        name = self._names.of((server, use.name), use.name)
        if name != use.name:
            use.owner.job.describe(f"(condition {name} was {use.name})")
        return name if use.day == "same" else {"name": name, "day": use.day}


def _use(owner: Owner, item: Item) -> Use:
    if not item["NAME"] or "%%" in item["NAME"]:
        owner.job.gap(f"the name of condition '{item['NAME']}' is not fixed")
    return Use(owner, item["NAME"], _DAYS.get(item.word("ODATE"), item["ODATE"]))
