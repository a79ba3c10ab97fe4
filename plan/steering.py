"""Operators' commands: sent to each run's owner, obeyed there, and done when it says so."""

from msgspec.structs import replace

from ..schema.memory import Steering
from ..schema.messages import Command, Obeyed
from ..schema.runs import Run
from ..schema.views import Steered
from . import tracker
from .owner import Dispatcher, Owner
from .plan import Plan
from .transitions import unfit

_STARTING = ("rerun", "release")


class Helm:
    def __init__(self, plan: Plan, owner: Owner, dispatcher: Dispatcher) -> None:
        self._plan = plan
        self._owner = owner
        self._dispatcher = dispatcher

    # At the node that the operator reached.

    def issue(self, command: Command) -> None:
        steering = Steering(replace(command, runs=[]), self._plan.state.day, {}, Steered())
        runs = self._plan.runs
        if command.verb == "rerun":
            found = (runs[run_id] for run_id in command.runs if run_id in runs)
            steering.command.void = {
                run.order.id: run.status.revision
                for run in found
                if run.status.finished and not unfit("rerun", run.order, run.status)
            }
        self._dispatch(steering, command.runs)

    def answered(self, sender: str, answer: Obeyed) -> None:
        steering = self._plan.memory.steerings.get(answer.id)
        if steering is None:
            return
        asked = {run_id for run_id, owner in steering.waiting.items() if owner == sender}
        steering.result.done += [run_id for run_id in answer.done if run_id in asked]
        steering.result.refused |= {k: v for k, v in answer.refused.items() if k in asked}
        for run_id in asked.intersection((*answer.done, *answer.refused, *answer.elsewhere)):
            del steering.waiting[run_id]
        moved = [run_id for run_id in answer.elsewhere if run_id in asked]
        self._dispatch(steering, moved, avoid=sender)

    def resend(self, owner: str) -> None:
        """Send again what a workstation has not answered, to whoever owns those runs now."""
        for steering in list(self._plan.memory.steerings.values()):
            if runs := [run_id for run_id, each in steering.waiting.items() if each == owner]:
                self._dispatch(steering, runs)

    def presume_obeyed(self, runs: list[Run]) -> None:
        """Their owner's store is gone. Sent again, a command that starts one might do so twice."""
        plan, lost = self._plan, {run.order.id: run for run in runs}
        steerings = list(plan.memory.steerings.values())
        starts = (each.waiting for each in steerings if each.command.verb in _STARTING)
        risky = {run_id for waiting in starts for run_id in waiting if run_id in lost}
        for steering in steerings:
            command, result = steering.command, steering.result
            for run_id in [run_id for run_id in steering.waiting if run_id in risky]:
                run = lost[run_id]
                if run.status.state == "running":
                    result.refused[run_id] = "its attempt was lost"
                elif why := unfit(command.verb, run.order, run.status):
                    result.refused[run_id] = why
                else:
                    self._perform(run, command)
                    result.done.append(run_id)
                del steering.waiting[run_id]
                self._dispatch(steering, [])

    def give_up_starts(self, owner: str) -> None:
        """Likewise at a manager, which cannot hold the runs and so can only say so."""
        for steering in list(self._plan.memory.steerings.values()):
            verb = steering.command.verb
            runs = [run_id for run_id, each in steering.waiting.items() if each == owner]
            if runs and verb in _STARTING:
                why = f"{owner} has a new store, and may have obeyed already; check, and try again"
                for run_id in runs:
                    del steering.waiting[run_id]
                    steering.result.refused[run_id] = why
                    if run := self._plan.runs.get(run_id):
                        self._plan.emit_about(run, "run.alert", message=f"no {verb}: {why}")
                self._dispatch(steering, [])

    def forget_all(self) -> None:
        """This store is an old copy, so its commands may have been obeyed since."""
        for key in list(self._plan.memory.steerings):
            self._plan.memory.steerings.drop(key)

    def forget_answered(self) -> None:
        steerings = self._plan.memory.steerings
        for key, steering in list(steerings.items()):
            if not steering.waiting and steering.day < self._plan.state.day:
                steerings.drop(key)

    def _dispatch(self, steering: Steering, run_ids: list[str], avoid: str | None = None) -> None:
        plan = self._plan
        by_owner: dict[str, list[str]] = {}
        for run_id in run_ids:
            run = plan.runs.get(run_id)
            owner = run and (plan.me if run.custody.mine else run.order.workstation)
            steering.waiting.pop(run_id, None)
            if not owner or owner == avoid:
                steering.result.refused[run_id] = "it has moved or left the plan; try again"
            else:
                steering.waiting[run_id] = owner
                by_owner.setdefault(owner, []).append(run_id)
        for owner, runs in by_owner.items():
            plan.send(owner, replace(steering.command, runs=runs))
        if not steering.waiting:
            steering.command.void = {}
        plan.memory.steerings.put(steering.command.id, steering)

    # At the owner.

    def obey(self, sender: str, command: Command) -> None:
        plan, answer = self._plan, Obeyed(command.id)
        for run_id in command.runs:
            run = plan.runs.get(run_id)
            if run is None or not run.custody.mine:
                answer.elsewhere.append(run_id)
            elif why := unfit(command.verb, run.order, run.status):
                answer.refused[run_id] = why
            else:
                self._perform(run, command)
                plan.touch(run)
                plan.stir(run)
                answer.done.append(run_id)
        plan.send(sender, answer)

    def _perform(self, run: Run, command: Command) -> None:
        plan, status = self._plan, run.status
        match command.verb:
            case "hold" | "cancel" if status.state == "running" and run.order.spec.transfer:
                status.note = command.note
                self._owner.stop(run, "held" if command.verb == "hold" else "cancelled")
            case "release" if status.stopping == "held":
                status.stopping = status.note = None  # if its mover has stopped, it is resumed
            case "hold" | "release" if status.state == "running":
                status.hold_next = command.verb == "hold"
            case "hold":
                plan.move(run, "held", note=command.note)
                plan.emit_about(run, "run.held", message=command.note)
            case "release":
                plan.move(run, "waiting")
                plan.emit_about(run, "run.waiting", message="released")
            case "confirm":
                status.confirmed = True
            case "kill":
                self._owner.stop(run, "killed")
            case "cancel":
                tracker.skip(plan, run, "cancelled", command.note)
            case "priority":
                status.priority = command.priority
                if status.state != "running":
                    self._dispatcher.withdraw(run)  # so that it queues again, at its new rank
            case "set-ok":
                tracker.succeed(plan, run, f"set ok {command.note}")
            case "rerun" if not status.finished:
                status.due = None
            case "rerun":
                status.again, status.was_ok, status.retried = True, False, 0
                status.failing, status.since = None, plan.now
                # A sign-off was for the earlier results, and the file may be on its way again.
                status.confirmed = status.file_seen = False
                status.entered = max(run.order.day, plan.state.day)
                plan.move(run, "waiting")
                plan.emit_about(run, "run.waiting", message=f"rerun {command.note}")
