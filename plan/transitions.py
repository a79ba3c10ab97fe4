"""Every change of state that a run may make, and the commands that apply in each state."""

from ..schema.requests import Verb
from ..schema.runs import Order, State, Status

ALLOWED: dict[State, frozenset[State]] = {
    # To ok: a milestone, set-ok, or the end of its repeats. To failed: a retry lost its window.
    "waiting": frozenset({"held", "running", "ok", "failed", "skipped"}),
    "held": frozenset({"waiting", "ok", "failed", "skipped"}),
    # To waiting or held: a retry or a repeat is to come. To skipped: a transfer was cancelled.
    "running": frozenset({"waiting", "held", "ok", "failed", "skipped"}),
    "ok": frozenset({"waiting"}),
    "failed": frozenset({"waiting", "ok", "skipped"}),
    "skipped": frozenset({"waiting", "ok"}),
}

_APPLIES: dict[Verb, tuple[State, ...]] = {
    "hold": ("waiting",),
    "release": ("held",),
    "confirm": ("waiting", "held"),
    "kill": ("running",),
    "cancel": ("waiting", "held", "failed"),
    "priority": ("waiting", "held", "failed"),
    "rerun": ("ok", "failed", "skipped"),
    "set-ok": ("waiting", "held", "failed", "skipped"),
}


def unfit(verb: Verb, order: Order, status: Status) -> str | None:
    """Why a command does not apply to a run, or None if it does."""
    state = status.state
    if state == "running" and order.spec.transfer:
        # A copy can stop anywhere, but it takes a moment to.
        if verb == "hold":
            return "it is stopping already" if status.stopping else None
        if verb in ("cancel", "priority") or (verb, status.stopping) == ("release", "held"):
            return None
    if state == "running" and order.repeats_end and verb in ("hold", "release"):
        return None if status.hold_next == (verb == "release") else f"it needs no {verb}"
    if verb == "rerun" and state == "waiting" and status.due is not None:
        return None  # brings the next retry or repeat forward
    if verb == "rerun" and status.reason == "branch":
        return "it is on a branch that was not taken; order it with --now to run it anyway"
    if state not in _APPLIES[verb]:
        hint = "; kill it first" if state == "running" and verb != "hold" else ""
        return f"it is {state}{hint}"
    if verb == "confirm" and (status.confirmed or not order.spec.confirm):
        return "it needs no confirmation"
    return None
