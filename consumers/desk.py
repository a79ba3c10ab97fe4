"""Where a node takes changes: each once, however often it is sent, and each with its answer."""

from itertools import batched, groupby

from ..plan.engine import Engine
from ..plan.words import some
from ..schema.envelopes import Call, Reply
from ..schema.errors import DaybreakError, RefusedError
from ..schema.events import Detail
from ..schema.messages import Command
from ..schema.requests import Change, Steer
from ..schema.views import Steered
from ..store.writing import Store
from .hearing import Hearing

LATER = object()  # the outcome of a change that is taken, but cannot be answered yet
_OWNERS_SECONDS = 5.0
_RUNS_IN_ENTRY = 100  # which keeps a line of the log short


class Desk:
    """As it is, it steers runs, which is all that a manager may do for its domain."""

    def __init__(self, engine: Engine, store: Store, hearing: Hearing) -> None:
        self._helm, self._plan = engine.helm, engine.plan
        self._store, self._hearing = store, hearing
        self._waiting: dict[str, list[Call]] = {}  # by key
        self._deadlines: dict[str, float] = {}
        self._answers: list[tuple[Call, Reply]] = []

    def take(self, call: Call) -> None:
        taken, reply = self._store.receipt(call.key)
        if not taken:
            try:
                outcome = self._change(call)
            except DaybreakError as error:  # raised before anything has changed
                outcome = error
            if outcome is not LATER:
                reply = outcome if isinstance(outcome, Reply) else Reply.of(outcome)
            self._store.put_receipt(call.key, self._plan.state.day, reply)
        if reply:
            self._answers.append((call, reply))
        else:
            self._waiting.setdefault(call.key, []).append(call)

    def settle(self, now: float) -> None:
        """Answer what can be answered by now."""
        for key, calls in list(self._waiting.items()):
            overdue = now > self._deadlines.setdefault(key, now + _OWNERS_SECONDS)
            if reply := self._late_reply(calls[0], overdue):
                if self._may_keep(calls[0]):
                    self._store.put_receipt(key, self._plan.state.day, reply)
                self._answers += [(call, reply) for call in calls]
                del self._waiting[key], self._deadlines[key]

    def answers(self) -> list[tuple[Call, Reply]]:
        """To send once the turn is committed."""
        answers, self._answers = self._answers, []
        return answers

    def _change(self, call: Call) -> object:
        request = call.request
        if not isinstance(request, Steer):
            raise RefusedError("only the master can do this; give the command at its gateway")
        by = f"by {call.user}" + (f": {request.reason}" if request.reason else "")
        runs = list(dict.fromkeys(request.runs))
        self._helm.issue(Command(call.key, request.verb, runs, request.priority, by))
        # By stream, since that decides who may see an entry.
        for stream, its in groupby(sorted(runs), lambda run: run.partition("/")[0]):
            for ids in batched(its, _RUNS_IN_ENTRY, strict=False):
                self._audit_steering(call, request, stream, list(ids))
        return LATER

    def _audit_steering(self, call: Call, request: Steer, stream: str, runs: list[str]) -> None:
        details: dict[str, Detail] = (
            {"run": runs[0]} if len(runs) == 1 else {"stream": stream, "ids": " ".join(runs)}
        )
        if request.priority is not None:
            details["priority"] = request.priority
        message = f"{request.verb} {some(runs, 20)}"
        self._audit(call, "runs.steered", message, verb=request.verb, runs=len(runs), **details)

    def _late_reply(self, call: Call, overdue: bool) -> Reply | None:
        steering = self._plan.memory.steerings.get(call.key)
        if steering is None:
            return Reply.of(RefusedError("the outcome is no longer known; see `daybreak runs`"))
        if not (overdue or all(map(self._hearing.is_down, set(steering.waiting.values())))):
            return None
        return Reply.of(Steered(steering.result.done, steering.result.refused, steering.waiting))

    def _may_keep(self, call: Call) -> bool:
        return True

    def _audit(self, call: Call, event: str, message: str, **details: Detail) -> None:
        self._plan.emit(event, message=message, **details, **signature(call))


def signature(call: Call) -> dict[str, Detail]:
    """The details that put an event into the audit trail."""
    reason = call.request.reason if isinstance(call.request, Change) else None
    return {"user": call.user, "reason": reason} if reason else {"user": call.user}
