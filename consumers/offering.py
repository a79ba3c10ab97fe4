"""An agent's dealings with movers: it offers its requests, grants claims, and launches movers.

Nothing here is stored but the claim. After a restart, whatever is unclaimed is offered again.
"""

import os
import signal
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..broker.post import Post
from ..broker.topology import mover_box, offers_box
from ..host.home import Home
from ..host.output import output_patterns, search_output, write_output
from ..host.roster import role_of
from ..plan import transfers
from ..plan.agent import AgentEngine
from ..schema import movers
from ..schema.definitions import Action
from ..schema.envelopes import Carrying, Launch, Offer, Ruling, Verdict
from ..schema.packing import expand
from ..schema.runs import AttemptEnd, Claimant, Run
from .crew import CrewList

_SILENT_SECONDS = movers.LEASE_SECONDS + 5
_STUCK_SECONDS = 60.0
_OFFER_AGAIN_SECONDS = 3.0
_NO_SHOW_SECONDS = 10.0
_LARGEST_LISTING = 256 * 2**20


@dataclass(slots=True)
class _Active:
    run: Run
    action: str
    heard: float  # from its mover; until there is one, when it was first offered
    offered: float = float("-inf")


class Offering:
    def __init__(
        self, home: Home, post: Post, engine: AgentEngine, crew: CrewList, sweeping: Container[str]
    ) -> None:
        """Requests in `sweeping` are held back, or their new partial files would go too."""
        self._home, self._post, self._engine, self._crew = home, post, engine, crew
        self._plan, self._sweeping = engine.plan, sweeping
        self._absent: set[str] = set()  # workstations whose movers are not worth waiting for
        self._active: dict[str, _Active] = {}
        self._launched: dict[str, dict[int, float]] = {}  # by action: since when each is unused
        self._rulings: list[tuple[str, str, Ruling]] = []
        self._next_leases = 0.0

    def start(self, run: Run, now: float) -> None:
        assert run.order.spec.transfer
        self._active[run.order.id] = _Active(run, run.order.spec.transfer.action, now)

    # Steps.

    def take(self, sender: str, report: Carrying, now: float) -> None:
        action, position = transfers.own_action(self._plan, report.action), report.moved.position
        active, claimant = self._active.get(report.run), Claimant(sender, report.token, report.pid)
        has_claim = active and active.run.custody.mover == claimant
        if not (has_claim or (action and movers.workstation_of(action, position) == sender)):
            return
        self._absent.discard(sender)
        verdict: Verdict = "over"
        if active and active.action == report.action:
            verdict = self._rule(active, claimant, report, now)
        ruling = Ruling(report.token, verdict, report.sent)
        self._rulings.append((sender, mover_box(report.action, position), ruling))

    def tick(self, now: float) -> None:
        for active in list(self._active.values()):
            if self._post.session.state != "running":
                active.heard = now  # it is this agent that cannot hear
            if why := self._lost(active, now):
                self._end(active, transfers.mover_lost(active.run, self._plan.now, why))

    def _rule(self, active: _Active, claimant: Claimant, report: Carrying, now: float) -> Verdict:
        plan, run, status = self._plan, active.run, active.run.status
        if report.attempt != status.attempts:
            return "over"
        if run.custody.mover is None and not (report.end or status.stopping):
            run.custody.mover, status.started = claimant, plan.now
            name = movers.mover_name(report.moved.position)
            plan.emit_about(run, "transfer.started", mover=name, attempt=status.attempts)
        elif run.custody.mover != claimant:
            return "over"
        active.heard = now
        if status.moved != report.moved:
            status.moved = report.moved
            plan.touch(run)
        if not report.end:
            return "stop" if status.stopping else "go"
        end = report.end
        end.run, end.attempt, end.time = run.order.id, status.attempts, plan.now
        write_output(self._home, end.run, end.attempt, expand(report.listing, _LARGEST_LISTING))
        if patterns := output_patterns(run.order):
            end.matched = search_output(self._home, end.run, end.attempt, patterns)
        self._end(active, end)
        return "recorded"

    def _lost(self, active: _Active, now: float) -> str | None:
        run, action = active.run, transfers.own_action(self._plan, active.action)
        claim, moved = run.custody.mover, run.status.moved
        if not (claim and moved):
            return "it was not taken" if run.status.stopping or not action else None
        name = movers.mover_name(moved.position)
        if claim.workstation != self._plan.me:
            if now - active.heard < _SILENT_SECONDS:
                return None
            self._absent.add(claim.workstation)
            return f"mover {name} on {claim.workstation} fell silent"
        # One that lives goes on however long the broker is away, so only its end counts.
        if role_of(self._home, claim.pid) != "mover":
            return f"mover {name} died"
        if now - active.heard > _STUCK_SECONDS:
            with suppress(ProcessLookupError):
                os.kill(claim.pid, signal.SIGKILL)
        return None

    def _end(self, active: _Active, end: AttemptEnd) -> None:
        del self._active[end.run]
        self._engine.attempt_ended(end)

    # Once a turn is committed.

    def send(self, now: float) -> None:
        post = self._post
        while self._rulings:
            receiver, box, ruling = self._rulings.pop(0)
            post.tell(receiver, box, ruling)
        for active in self._active.values():
            run, transfer = active.run, active.run.order.spec.transfer
            is_open = not (run.custody.mover or run.order.id in self._sweeping)
            if transfer and is_open and now > active.offered + _OFFER_AGAIN_SECONDS:
                literal = transfers.is_watched(run.order)
                seen = literal and self._plan.memory.watched.get(f"{active.action} {transfer.path}")
                settled = (seen.size, seen.mtime) if seen else None
                offer = Offer(run.order.id, run.status.attempts, transfer.path, literal, settled)
                if post.tell(post.workstation, offers_box(active.action), offer):
                    active.offered = now
        renew = now >= self._next_leases
        if renew:
            self._next_leases = now + 1
        for name in {*self._launched, *(active.action for active in self._active.values())}:
            if not (action := transfers.own_action(self._plan, name)):
                self._launched.pop(name, None)
            elif self._staff(name, action, now) or renew:
                for workstation, launch in self._leases(name, action):
                    if workstation == post.workstation:
                        self._crew.lease(launch, now)
                    else:
                        post.tell(workstation, "calls", launch)

    def _staff(self, name: str, action: Action, now: float) -> bool:
        """Keep the busy movers, and add one if a request waits. Says if any of them is new."""
        own = [active for active in self._active.values() if active.action == name]
        busy = {it.run.status.moved.position for it in own if it.run.status.moved}
        waiting = [active.heard for active in own if not active.run.custody.mover]
        before = self._launched.pop(name, {})
        launched = dict(before) if waiting else {}
        launched |= {at: now for at in busy if not movers.is_resident(action, at)}
        for position in movers.positions(action) if waiting else ():
            workstation = movers.workstation_of(action, position)
            if movers.is_resident(action, position):
                free_since = min(waiting)
            else:
                free_since = launched.setdefault(position, now)
            if position in busy or workstation in self._absent:
                continue
            if now - free_since < _NO_SHOW_SECONDS:
                break  # this one is free, or on its way
            if workstation != self._plan.me:
                self._absent.add(workstation)
        if launched:
            self._launched[name] = launched
        return not launched.keys() <= before.keys()

    def _leases(self, name: str, action: Action) -> Iterator[tuple[str, Launch]]:
        for workstation in action.workstations:
            launched = self._launched.get(name, ())
            if there := [at for at in launched if movers.workstation_of(action, at) == workstation]:
                yield workstation, Launch(name, there)
