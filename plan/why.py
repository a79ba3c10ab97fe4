"""Why a run is not running, down to the root cause. A pure function of stored state."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from ..schema.memory import NodeState
from ..schema.messages import Setup
from ..schema.runs import JOB, LOCK, LOCK_UNITS, NEED, Predecessor, Run, RunId
from ..schema.views import Blocker, Explanation
from . import words
from .arbiter import capacity, local_claims
from .graph import Verdict, verdict
from .selector import needs_grant
from .times import SiteClock

_DEEPEST = 4  # runs shown in a chain before it skips to the root
_MOST_SHOWN = 10  # predecessors of one run


class Facts(Protocol):
    now: float
    setup: Setup
    state: NodeState
    clock: SiteClock

    def members(self, target: str) -> list[Run]: ...

    def running(self) -> list[Run]: ...

    def is_set(self, condition: str) -> bool | None:
        """None where conditions are not kept."""

    def standing(self, workstation: str) -> str: ...

    def disk_is_full(self, workstation: str) -> bool: ...

    def silent_since(self, workstation: str) -> str | None:
        """None if its link is up; "" if it has not been heard at all."""


@dataclass(slots=True)
class _Reason:
    text: str
    fix: str | None = None
    stuck: bool = False  # only an operator can end it


class Explainer:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._awaited: dict[str, list[list[Run]]] = {}
        self._open: dict[Predecessor, list[Run]] = {}
        self._roots: dict[str, Run | None] = {}

    def explain(self, run: Run, depth: int = 0) -> Explanation:
        blockers = [Blocker(each.text, each.fix) for each in self._reasons(run)]
        awaited = self._predecessors(run)
        shown = awaited[: _MOST_SHOWN if depth == 0 else 1]
        causes = [self._follow(each, depth) for each in shown]
        if len(awaited) > len(shown):
            causes.append(
                Blocker(f"waits for {words.count(len(awaited) - len(shown), 'more run')}")
            )
        blockers = causes + blockers if run.status.state == "waiting" else blockers
        first = blockers[0]
        summary = first.text + (f", which {first.cause.summary}" if first.cause else "")
        as_of = self._facts.silent_since(run.order.workstation) or None
        status = run.status
        return Explanation(run.order.id, status.state, summary, blockers, status.waits, as_of)

    def problem(self, runs: Iterable[Run]) -> str | None:
        """Why one of these runs cannot end ok without an operator, if that is so."""
        for run in runs:
            if root := self._stuck_on(run):
                reason = next(each for each in self._own_reasons(root) if each.stuck)
                via = "" if root is run else f"{run.order.id} waits, because "
                fix = f"; to go on: {reason.fix}" if reason.fix else ""
                return f"{via}{root.order.id} {reason.text}{fix}"
        return None

    # Predecessors.

    def _follow(self, run: Run, depth: int) -> Blocker:
        passed, seen = 0, {run.order.id}
        while depth + 1 >= _DEEPEST and (earlier := self._predecessors(run)):
            if earlier[0].order.id in seen:
                return Blocker(f"waits for {run.order.id}, in a circle")
            run, passed = earlier[0], passed + 1
            seen.add(run.order.id)
        through = f", through {passed} more," if passed else ""
        return Blocker(f"waits{through} for {run.order.id}", None, self.explain(run, depth + 1))

    def _predecessors(self, run: Run) -> list[Run]:
        """The runs that it waits for, those that need an operator first."""
        found = {each.order.id: each for clause in self._clauses(run) for each in clause}
        return sorted(found.values(), key=lambda each: self._stuck_on(each) is None)

    def _clauses(self, run: Run) -> list[list[Run]]:
        """For each requirement that is not met, the runs that it still waits for."""
        order = run.order
        if run.status.state != "waiting":
            return []
        if order.id not in self._awaited:
            self._awaited[order.id] = [
                [member for each in clause for member in self._open_members(each)]
                for clause in self._unmet(run)
            ]
        return self._awaited[order.id]

    def _unmet(self, run: Run) -> Iterator[tuple[Predecessor, ...]]:
        for clause in (*((each,) for each in run.order.after), *run.order.after_any):
            if all(map(self._is_unmet, clause)):
                yield clause

    def _is_unmet(self, each: Predecessor) -> bool:
        return bool(self._open_members(each)) or not self._facts.members(each.target)

    def _open_members(self, each: Predecessor) -> list[Run]:
        if each not in self._open:
            members = self._facts.members(each.target)
            met = verdict(each.state, members) == Verdict.MET
            waited = [run for run in members if verdict(each.state, [run]) == Verdict.WAIT]
            self._open[each] = [] if met else waited or members
        return self._open[each]

    def _stuck_on(self, run: Run) -> Run | None:
        """The run that an operator must deal with before this one can go on."""
        roots, stack = self._roots, [(run, False)]
        while stack:
            current, expanded = stack.pop()
            run_id = current.order.id
            if expanded:
                roots[run_id] = self._stuck_predecessor(current)
            elif run_id not in roots:
                stuck = any(each.stuck for each in self._own_reasons(current))
                roots[run_id] = current if stuck else None
                if not stuck:
                    stack.append((current, True))
                    stack += [(each, False) for clause in self._clauses(current) for each in clause]
        return roots[run.order.id]

    def _stuck_predecessor(self, run: Run) -> Run | None:
        for clause in self._unmet(run) if run.status.state == "waiting" else ():
            found = (
                next(filter(None, (self._roots[it.order.id] for it in self._open[each])), None)
                for each in clause
            )
            if all(roots := list(found)):  # every alternative
                return roots[0]
        return None

    # The run itself.

    def _own_reasons(self, run: Run) -> Iterator[_Reason]:
        order, status = run.order, run.status
        note = f": {status.note}" if status.note else ""
        match status.state:
            case "ok":
                yield _Reason(f"ended ok{self._when(' at ', status.ended)}{note}")
            case "running" if order.spec.transfer and not status.moved:
                yield _Reason(f"waits for a mover of {order.spec.transfer.action} to take it")
            case "running":
                yield _Reason(
                    f"is running on {order.workstation}{self._when(' since ', status.started)}"
                )
            case "held":
                note = note.replace(": ", " ", 1) if note.startswith(": by ") else note
                yield _Reason(f"is held{note}", f"daybreak release {order.id}", True)
            case "failed" | "skipped" if status.reason == "branch":
                yield _Reason(words.failure(status.reason, status))
            case "failed" | "skipped":
                fix = f"daybreak rerun {order.id}, or set-ok"
                yield _Reason(words.failure(status.reason, status), fix, True)
            case "waiting" if order.spec.unconverted:
                fix = "finish its definition, remove `unconverted`, and `daybreak apply --today`"
                yield _Reason(f"was not converted whole: {order.spec.unconverted}", fix, True)
            case "waiting" if order.spec.confirm and not status.confirmed:
                # Its branch may yet be passed over, and then nobody needs to confirm it.
                stuck = next(self._unmet(run), None) is None
                yield _Reason("waits for confirmation", f"daybreak confirm {order.id}", stuck)

    def _reasons(self, run: Run) -> list[_Reason]:
        reasons = list(self._own_reasons(run))
        if (status := run.status).state == "waiting":
            if status.failing and status.due and status.due > self._facts.now:
                fix = None if status.failing == "start" else f"daybreak log {run.order.id}"
                text = f"{words.failure(status.failing, status)} at its last attempt"
                reasons.append(_Reason(text, fix))
            reasons += self._gates(run)
            reasons += self._place(run)
            ready = not (reasons or self._clauses(run))
            reasons += self._holdings(run)
            reasons += self._claims(run)
            if ready and not reasons:
                reasons.append(_Reason(self._turn(run)))
        return reasons

    def _turn(self, run: Run) -> str:
        """The running runs leave it room, so one that has yet to start is in its way."""
        order, ask, holdings = run.order, run.status.ask, self._facts.state.holdings
        for claim, units in (order.held or {}).items() if order.group not in holdings else ():
            if any(claim in each for each in holdings.values()):
                wanted = f"{_wanted(claim, units)} for its stream"
                return f"{wanted}, and stands behind a stream that needs more"
        for claim, units, holders in self._holders(run):
            if holders:
                return f"{_wanted(claim, units)}, and stands behind a run that needs more"
        by_master = needs_grant(order, self._facts.setup)
        if by_master and ask and run.custody.granted != ask:
            wait = "waits for the master's grant"
            if order.shared:
                wanted = words.some([words.claim(claim) for claim in order.shared])
                wait += f" of {wanted}, which a run that waits for a slot may hold"
            return wait
        if not ask and order.local:
            wanted = words.some([words.claim(claim) for claim in order.local])
            return f"waits for {wanted}, which a run that is about to start may hold"
        if not ask and by_master and not order.spec.overlap:
            return f"may not overlap itself, and another run of {order.name} may be about to start"
        return "is next in line"

    def _gates(self, run: Run) -> Iterator[_Reason]:
        facts, order, status = self._facts, run.order, run.status
        if order.day > facts.state.day:
            yield _Reason(f"waits for its day{self._when(', ', facts.clock.start_of(order.day))}")
        due = status.due or (None if status.attempts else order.at)
        doubt = facts.state.doubt_since
        if due and due > facts.now:
            what = "its next repeat" if status.due else "its start time"
            action = order.spec.transfer and facts.setup.actions.get(order.spec.transfer.action)
            retries = max(order.spec.retries, action.retries if action else 0)
            what = f"retry {status.retried} of {retries}" if status.retried else what
            yield _Reason(f"waits for {what}{self._when(', ', due)}")
        elif due and doubt is not None and due > doubt:
            yield _Reason("waits, because the clock has jumped", "daybreak clock confirm")
        for clause in self._unmet(run):
            for each in clause:
                if not facts.members(each.target):
                    absent = RunId.parse(each.target)
                    # Ordering the stream again would run its other jobs twice.
                    alone = facts.members(str(absent._replace(job="*")))
                    what = f"{absent.stream}/{absent.job}" if alone else absent.stream
                    fix = f"daybreak order {what} --day {absent.day}"
                    yield _Reason(f"waits for {each.target}, which is not ordered yet", fix)
        missing = [key for key in order.wait_for if not facts.is_set(key)]
        if not any(map(facts.is_set, order.wait_for_any)):
            missing += order.wait_for_any
        for key in missing:
            name, _, day = key.partition("@")
            fix = f"daybreak condition add {name}" + ("" if day == "any" else f" --day {day}")
            unknown = ", if the master does not have it" if facts.is_set(key) is None else ""
            either = " or another of wait_for_any" if key in order.wait_for_any else ""
            yield _Reason(f"waits for condition {words.condition(key)}{either}{unknown}", fix)
        if (pattern := order.spec.wait_for_file) and not status.file_seen:
            settle = words.duration(order.spec.settle)
            yield _Reason(f"waits for file {pattern} to be there, unchanged for {settle}")
        if (transfer := order.spec.transfer) and transfer.wait and not status.source_seen:
            yield _Reason(f"waits for {transfer.path} to appear and settle at {transfer.action}")
        if status.starts_at and status.starts_at > facts.now:
            yield _Reason(f"waits for the countdown{self._when(', until ', status.starts_at)}")

    def _place(self, run: Run) -> Iterator[_Reason]:
        name, facts = run.order.workstation, self._facts
        if facts.state.recovering and (not name or needs_grant(run.order, facts.setup)):
            fix = "start each agent, or: daybreak workstation dead NAME"
            yield _Reason("waits until every agent has reported to the restored master", fix)
        if run.custody.recalled and (successor := run.custody.successor):
            place = successor.workstation or f"pool {successor.spec.pool}"
            fix = f"bring {name} back, or if it is gone: daybreak workstation dead {name}"
            yield _Reason(f"moves to {place} once {name} has given it up", fix)
        if not name:
            yield _Reason(f"waits for a live member of pool {run.order.spec.pool} with a free slot")
        elif (standing := facts.standing(name)) == "drained":
            yield _Reason(
                f"waits for {name}, which is drained", f"daybreak workstation resume {name}"
            )
        elif standing != "active":
            state = "was declared dead" if standing == "dead" else "has not joined"
            yield _Reason(f"waits for {name}, which {state}", f"daybreak enroll {name}")
        elif facts.silent_since(name) is not None:
            yield _Reason(f"belongs to {name}, whose link is down; it may have gone on there")
        elif facts.disk_is_full(name):
            yield _Reason(f"waits for {name}, whose disk is full", f"make room in {name}'s home")

    def _holdings(self, run: Run) -> Iterator[_Reason]:
        facts, claims = self._facts, run.order.held
        if not claims or run.order.group in facts.state.holdings:
            return
        for claim, units in claims.items():
            holders = {name: it[claim] for name, it in facts.state.holdings.items() if claim in it}
            wanted = f"{_wanted(claim, units)} for its stream"
            if sum(holders.values()) + units > capacity(facts.setup.capacities, claim):
                by = f"held by {words.some(holders)}" if holders else "but there are not so many"
                yield _Reason(f"{wanted}, {by}")

    def _holders(self, run: Run) -> Iterator[tuple[str, int, list[tuple[Run, int]]]]:
        """Each of its claims and its units, with the running runs that have some, and theirs."""
        order = run.order
        for claim, units in (local_claims(run) | (order.shared or {})).items():
            rivals = self._facts.running() if claim in (order.shared or ()) else self._beside(run)
            holders = [
                (each, held)
                for each in rivals
                if (held := (local_claims(each) | (each.order.shared or {})).get(claim))
            ]
            yield claim, units, holders

    def _beside(self, run: Run) -> list[Run]:
        name = run.order.workstation
        return [each for each in self._facts.running() if each.order.workstation == name]

    def _claims(self, run: Run) -> Iterator[_Reason]:
        facts, order, here = self._facts, run.order, self._beside(run)
        for claim, units, holders in self._holders(run):
            limit = capacity(facts.setup.capacities, claim)
            wanted = _wanted(claim, units)
            if units > limit:
                yield _Reason(f"{wanted}, but there are only {limit}", "raise its count, and apply")
            elif sum(held for _, held in holders) + units > limit:
                names = words.some([each.order.id for each, _ in holders])
                since = min(each.status.started or facts.now for each, _ in holders)
                yield _Reason(f"{wanted}, held by {names}{self._when(' since ', since)}")
        station = facts.setup.tree.workstations.get(order.workstation)
        if station and order.spec.run is not None and len(here) >= station.slots:
            names = words.some([each.order.id for each in here])
            yield _Reason(f"needs a slot on {order.workstation}; all are taken, by {names}")

    def _when(self, lead: str, instant: float | None) -> str:
        if instant is None:
            return ""
        zone = self._facts.clock.zone
        moment, today = (datetime.fromtimestamp(each, zone) for each in (instant, self._facts.now))
        day = "" if moment.date() == today.date() else f"{moment:%Y-%m-%d} "
        return f"{lead}{day}{moment:%H:%M:%S}".removesuffix(":00")


def _wanted(claim: str, units: int) -> str:
    name = claim.partition(":")[2]
    if claim.startswith(NEED):
        return f"needs {units} {name}"
    if claim.startswith(LOCK):
        return f"needs lock {name} ({'exclusive' if units == LOCK_UNITS else 'shared'})"
    return "may not overlap itself" if claim.startswith(JOB) else f"needs {words.claim(claim)}"
