"""The tracker: judges how an attempt ended, runs its rules, and raises late alerts."""

from collections.abc import Iterator

from ..schema.definitions import Do, When
from ..schema.messages import Act
from ..schema.movers import mover_name
from ..schema.runs import AttemptEnd, Order, Reason, Run, condition_key
from ..schema.tree import MASTER
from ..schema.views import timestamp
from . import words
from .plan import Plan
from .times import next_cron

_MOST_MOVERS_LOST = 20  # more than that, and the request itself is what kills them
_LONGEST_BACKOFF_SECONDS = 900


def end_attempt(plan: Plan, run: Run, end: AttemptEnd) -> None:
    spec, status = run.order.spec, run.status
    if spec.transfer and _end_transfer(plan, run, end):
        return
    assert status.stopping not in ("held", "cancelled")
    failed: Reason | None = status.stopping or end.trouble
    if status.stopping == "timeout" and end.exit_code is not None and _in_time(run, end):
        failed = None  # it ended by itself while its agent was away
    if failed is None and end.exit_code not in spec.ok_codes:
        failed = "exit"
    status.exit_code, status.ended, status.note = end.exit_code, end.time, end.note
    status.stopping, status.since, run.custody.boot = None, plan.now, None

    rules = [
        rule for at, rule in enumerate(spec.rules) if _holds(rule.when, at, end, failed is None)
    ]
    verbs = [do.verb for rule in rules for do in rule.do]
    certain = failed not in ("lost", "killed")
    verdicts = [verb for verb in verbs if verb in ("set_ok", "set_failed")]
    if certain and verdicts:
        failed = None if verdicts[-1] == "set_ok" else failed or "exit"
        status.note = f"{verdicts[-1]} by a rule"
    # A job that names the failures worth a rerun is not retried for others.
    selective = any(do.verb == "rerun" for rule in spec.rules for do in rule.do)
    wanted = "rerun" in verbs if selective else failed is not None
    retry = certain and wanted and status.retried < spec.retries

    for rule in rules:
        if not (retry and rule.when.state):  # `state` speaks of the run, so it awaits the last try
            for do in rule.do:
                _perform(plan, run, do)
    if retry:
        _retry(plan, run, failed)
    else:
        _conclude(plan, run, failed)


def _end_transfer(plan: Plan, run: Run, end: AttemptEnd) -> bool:
    """Says if that settles it. If not, it is judged like a command that exited with 0 or 1."""
    status, transfer, moved = run.status, run.order.spec.transfer, run.status.moved
    assert transfer and plan.setup
    run.custody.mover = None
    if moved and not end.tidy:
        run.custody.littered = end.exit_code != 0
    if end.exit_code == 0 and moved:
        status.stopping = None  # the files are there, whatever was wished meanwhile
        seconds = round(end.time - elapses(run, 0), 3)
        facts = {"bytes": moved.size, "files": moved.files, "sha256": moved.sha256}
        if moved.resumed:
            facts["resumed"] = moved.resumed
        plan.emit_about(
            run, "transfer.done", mover=mover_name(moved.position), seconds=seconds, **facts
        )
        return False
    action, stop = plan.setup.actions.get(transfer.action), status.stopping
    if stop in ("held", "cancelled"):
        status.stopping, status.ended = None, end.time
        if stop == "held":
            plan.move(run, "held", note=status.note)
            plan.emit_about(run, "run.held", message=status.note)
        else:
            skip(plan, run, "cancelled", status.note)
        return True
    if stop:
        end.note = None  # how the mover took it is beside the point
        return False
    if not action:
        end.note = words.ACTION_GONE if end.passing == "mover" else end.note
        return False
    if end.passing == "mover" and status.attempts < action.retries + _MOST_MOVERS_LOST:
        delay = 0.0
    elif end.passing and status.retried < action.retries:
        delay = min(action.retry_delay * 2 ** min(status.retried, 20), _LONGEST_BACKOFF_SECONDS)
        status.retried += 1
    else:
        return False
    status.ended, status.exit_code, status.note = end.time, end.exit_code, end.note
    status.failing, status.due = "exit", plan.now + delay if delay else None
    _emit_end(plan, run, "run.retrying", message=f"{end.note}; again in {words.duration(delay)}")
    _pause(plan, run)
    return True


def _in_time(run: Run, end: AttemptEnd) -> bool:
    return end.time < elapses(run, run.order.spec.timeout or 0)


def elapses(run: Run, seconds: float) -> float:
    """When the running attempt will have lasted so long, on the wall clock."""
    return (run.status.started or 0) + run.status.clock_shift + seconds


def _holds(when: When, position: int, end: AttemptEnd, ok: bool) -> bool:
    return (
        (not when.exit or end.exit_code in when.exit)
        and (when.output is None or position in end.matched)
        and (when.state is None or (when.state == "ok") == ok)
    )


def _perform(plan: Plan, run: Run, do: Do) -> None:
    if do.verb == "alert":
        plan.emit_about(run, "run.alert", message=do.text)
    elif act := _act(run.order, do):
        plan.send(MASTER, act)


def _act(order: Order, do: Do) -> Act | None:
    if do.verb == "order":
        return Act(order.id, "order", do.text)
    if do.condition is None:
        return None
    days = {"same": order.day, "previous": order.previous_day}
    day = days.get(do.condition.day) or do.condition.day
    return Act(order.id, do.verb, condition_key(do.condition.name, day))


def _acts_when_ok(order: Order) -> list[Act]:
    clears = [Act(order.id, "clear", key) for key in order.clears]
    return clears + [Act(order.id, "set", key) for key in order.sets]


def may_act(order: Order, act: Act) -> bool:
    """Whether a run's own definition asks for this. An agent can do nothing else."""
    by_rule = (_act(order, do) for rule in order.spec.rules for do in rule.do)
    return act in _acts_when_ok(order) or act in by_rule


def _retry(plan: Plan, run: Run, failed: Reason | None) -> None:
    status, spec = run.status, run.order.spec
    what = words.failure(failed, status) if failed else "is rerun by a rule"
    status.retried += 1
    status.failing, status.due = failed, plan.now + spec.retry_delay
    message = f"{what}; retry {status.retried} of {spec.retries}"
    _emit_end(plan, run, "run.retrying", failed, message)
    _pause(plan, run)


def _conclude(plan: Plan, run: Run, failed: Reason | None) -> None:
    status = run.status
    status.retried, status.failing, status.again = 0, failed, False
    due = None if failed == "lost" else _next_repeat(plan, run)
    if due is None:
        if failed:
            fail(plan, run, failed, status.note)
        else:
            succeed(plan, run, status.note)
        return
    status.due, status.file_seen, status.source_seen, status.queued = due, False, False, None
    if failed:
        event = "run.repeat_failed" if status.alarmed else "run.failed"
        _emit_end(plan, run, event, failed, f"{words.failure(failed, status)}; repeats go on")
    else:
        status.was_ok = True
        _emit_end(plan, run, "run.ok")
        _send_acts(plan, run)
    status.alarmed = failed is not None
    _pause(plan, run)


def _next_repeat(plan: Plan, run: Run) -> float | None:
    order, beat = run.order, run.status.beat
    if order.repeats_end is None or beat is None or plan.repeats_are_over(order):
        return None
    due = _after(order, beat)
    return due if due is not None and max(due, plan.now) < order.repeats_end else None


def _after(order: Order, beat: float) -> float | None:
    if order.spec.every:
        return beat + order.spec.every
    assert order.spec.cron and order.timezone
    return next_cron(order.spec.cron, order.timezone, beat)


def begin_repeat(plan: Plan, run: Run) -> None:
    """Move to the latest planned start. Those passed over collapse into this one."""
    order, status = run.order, run.status
    first = status.beat is None
    beat, passed = status.beat or order.at or plan.now, 0
    if every := order.spec.every:
        passed = max(0, int((plan.now - beat) / every + 1e-6))
        beat += passed * every
    else:
        while (later := _after(order, beat)) and later <= min(plan.now, order.repeats_end or 0):
            beat, passed = later, passed + 1
    status.beat = beat
    if (missed := passed if first else passed - 1) > 0:
        plan.emit_about(run, "run.repeats_missed", missed=missed)


def _pause(plan: Plan, run: Run) -> None:
    held, run.status.hold_next = run.status.hold_next, False
    plan.move(run, "held" if held else "waiting", note=run.status.note)
    if held:
        plan.emit_about(run, "run.held", message="held before its next attempt")


def succeed(plan: Plan, run: Run, note: str | None = None) -> None:
    run.status.failing, run.status.alarmed, run.status.hold_next = None, False, False
    plan.move(run, "ok", note=note)
    if note or not run.order.is_request:  # a request that ends by itself has `transfer.done`
        _emit_end(plan, run, "run.ok", message=note)
    _send_acts(plan, run)


def fail(plan: Plan, run: Run, reason: Reason, note: str | None = None) -> None:
    status = run.status
    event = "run.repeat_failed" if status.alarmed and reason != "lost" else "run.failed"
    status.failing, status.alarmed, status.hold_next = None, False, False
    plan.move(run, "failed", reason, note)
    _emit_end(plan, run, event, reason, words.failure(reason, status))


def skip(plan: Plan, run: Run, reason: Reason, note: str | None = None) -> None:
    plan.move(run, "skipped", reason, note)
    event = "run.branch_skipped" if reason == "branch" else "run.skipped"
    plan.emit_about(run, event, reason=reason, message=words.failure(reason, run.status))


def close_window(plan: Plan, run: Run) -> None:
    """No more attempts may start, so the last one stands."""
    status = run.status
    if status.failing:
        fail(plan, run, status.failing, status.note)
    elif status.was_ok:
        plan.move(run, "ok")
        plan.emit_about(run, "run.repeats_ended")
    elif status.due is not None:
        succeed(plan, run)
    else:
        skip(plan, run, "window")


def _send_acts(plan: Plan, run: Run) -> None:
    if run.order.sets or run.order.clears:
        for act in _acts_when_ok(run.order):
            plan.send(MASTER, act)


def _emit_end(
    plan: Plan, run: Run, event: str, reason: Reason | None = None, message: str | None = None
) -> None:
    status = run.status
    plan.emit_about(run, event, attempt=status.attempts, exit_code=status.exit_code)
    details = plan.effects.events[-1].details
    if status.started and status.ended:
        details["seconds"] = round(status.ended - elapses(run, 0), 3)
    if reason:
        details["reason"] = reason
    if message:
        details["message"] = message


def lateness(plan: Plan, run: Run) -> Iterator[tuple[str, str]]:
    """The ways in which a run is late now and has not been alerted, each with its message."""
    order, status = run.order, run.status
    late = order.spec.late
    if late is None or status.state in ("ok", "skipped"):
        return
    times = (
        ("start", order.late_start, not status.attempts, "has not started"),
        ("end", order.late_end, not status.was_ok, "has not ended ok"),
    )
    for kind, instant, still_open, text in times:
        if instant and still_open and kind not in status.late and plan.passed_on_wall(run, instant):
            yield kind, f"{text} by {timestamp(instant, plan.clock.zone)}"
    if (
        late.duration
        and status.state == "running"
        and "duration" not in status.late
        and plan.passed(run, elapses(run, late.duration))
    ):
        yield "duration", f"has run for more than {words.duration(late.duration)}"
