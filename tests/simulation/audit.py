"""What must hold once a site is healed and quiet. Of `plan/` it uses only `why`, to judge it."""

import re
from datetime import date, timedelta

from daybreak.schema.events import CATALOGUE


class Audit:
    def __init__(self, console, checker):
        self._console, self._world, self._checker = console, console.world, checker
        self._plan = console.world.master.node.plan
        self._today = self._plan.state.day
        self._runs = console.runs()
        self._alive = {p.order.id: p for host in self._world.agents for p in host.machine.alive}

    def check(self, first_day, daily_jobs, ordered):
        self._nothing_is_lost(first_day, daily_jobs, ordered)
        self._copies_agree()
        self._departures_were_alerted()
        for run in self._runs.values():
            if run.order.day <= self._today <= run.status.last_day:
                self._has_true_reason(run)

    def _nothing_is_lost(self, first_day, daily_jobs, ordered):
        day = date.fromisoformat(first_day)
        while str(day) <= self._plan.state.through:
            for job in daily_jobs:
                assert f"{job}@{day}" in self._runs, f"{job} was not ordered for {day}"
            day += timedelta(1)
        for run_id in ordered:
            assert run_id in self._runs, f"{run_id} was accepted and is gone"
        last = {each.order.id: each for each in self._world.processes}
        for run_id, process in last.items():
            if process not in self._checker.forgotten:
                assert run_id in self._runs, f"{run_id} ran and is gone"
                status = self._runs[run_id].status
                assert status.attempts >= process.attempt, f"an attempt of {run_id} is not recorded"
                if status.attempts == process.attempt and process.end:
                    assert status.exit_code == process.end.exit_code, f"{run_id}'s outcome is lost"
        running = {key for key, run in self._runs.items() if run.status.state == "running"}
        assert running == self._alive.keys(), f"running {running}, alive {list(self._alive)}"

    def _copies_agree(self):
        plans = {host.name: host.node.plan for host in self._world.agents if self._is_member(host)}
        for name, plan in plans.items():
            assert plan.state.reconciled, f"{name} is not reconciled"
            assert plan.setup == self._plan.setup, f"{name} has other definitions"
            assert plan.state.day == self._today, f"{name} is in {plan.state.day}"
            assert plan.state.through == self._plan.state.through, f"{name} lacks days"
            for run_id, run in plan.runs.items():
                if run.custody.mine:
                    self._own_run_agrees(name, run, self._runs.get(run_id))
                    if run.status.state == "waiting":
                        self._predecessors_agree(plan, run)
        for run_id, run in self._runs.items():
            if run.status.last_day < self._today:
                continue
            order, custody = run.order, run.custody
            assert not (custody.offered or custody.recalled), f"{run_id} is still being revised"
            if custody.mine:
                assert order.workstation not in plans, f"{run_id} was not handed over"
            else:
                held = plans[order.workstation].runs.get(run_id)
                assert held and held.custody.mine, f"{run_id} has no owner"
            for name in self._plan.setup.tree.overseers(order.workstation):
                copy = plans[name].runs.get(run_id)
                assert copy and _essence(copy) == _essence(run), f"{name} misjudges {run_id}"
        for key, steering in self._plan.memory.steerings.items():
            assert not steering.waiting, f"{key} was never answered: {steering}"

    def _is_member(self, host):
        return host.node and self._world.master.trusts(host.name, host.key)

    def _own_run_agrees(self, name, run, known):
        run_id = run.order.id
        assert known, f"the master does not know {run_id} of {name}"
        if max(run.status.last_day, known.status.last_day) >= self._today:
            assert not known.custody.mine, f"{run_id} has two owners"
            assert known.order == run.order, f"the order of {run_id} differs on {name}"
            assert _essence(known) == _essence(run), f"{run_id} differs: {run} {known}"

    def _predecessors_agree(self, plan, run):
        for each in run.order.predecessors:
            theirs = {it.order.id: _verdict(it) for it in plan.graph.members(each.target)}
            ours = {it.order.id: _verdict(it) for it in self._members(each.target)}
            assert theirs == ours, f"{run.order.id} sees {theirs} for {ours}"

    def _members(self, target):
        return [run for run in self._runs.values() if target in (run.order.id, run.order.group)]

    def _departures_were_alerted(self):
        alerts = [each for each in self._world.events if CATALOGUE[each.event] != "info"]
        named = {each.details.get("run") for each in alerts if each.event != "run.late"}
        missed = any(each.event == "runs.missed" for each in alerts)
        for run_id, run in self._runs.items():
            status = run.status
            if status.last_day < self._today and status.state != "ok" and status.reason != "branch":
                told = run_id in named or (missed and status.note == "its day was missed")
                assert told, f"{run_id} left the plan {status.state} without an alert"
        for run_id, alerted in self._checker.removed.items():
            assert alerted, f"{run_id} was removed without an alert"

    def _has_true_reason(self, run):
        if run.status.state not in ("waiting", "held"):
            return
        carried = date.fromisoformat(run.status.entered or run.order.day)
        carried += timedelta(run.order.spec.carry_days)
        stays = str(carried) >= self._today or self._ran_through_new_day(run)
        assert stays, f"{run.order.id} has outstayed its carry_days"
        texts = [each.text for each in self._console.why(run.order.id).blockers]
        for text in texts:
            if text.startswith("waits for file") and len(texts) > 1:
                continue  # its agent looks for the file only once all else is met
            assert self._is_true(run, text), f"{run.order.id} {text}, which is not so"

    def _ran_through_new_day(self, run):
        """New Day does not touch a running job, so its retry has until the next one."""
        host = self._world.hosts.get(run.order.workstation)
        return host and host.node and (run.status.ended or 0) >= host.node.plan.state.day_began

    def _is_true(self, run, text):
        order, status, now = run.order, run.status, self._world.master.wall
        if found := re.match(r"waits(?:, through \d+ more,)? for (\S+@[\d:-]+)(.*)", text):
            members = self._members(found[1])
            if "not ordered" in found[2]:
                return not members
            named = {found[1], members[0].order.group} & {p.target for p in order.predecessors}
            return named and not all(map(self._is_met, _clauses(order)))
        if found := re.search(r"for its stream, held by (\S+@[\d:-]+)", text):
            goes_on = any(not each.status.finished for each in self._members(found[1]))
            return goes_on and found[1] != order.group
        if "stands behind a stream" in text:
            others = (each for each in self._runs.values() if each.order.group != order.group)
            return any(each.order.held and each.status.ask for each in others)
        if found := re.search(r"(?:held|taken,) by (\S+@[\d:-]+)", text):
            return found[1] in self._alive
        if found := re.match(r"waits for condition (\w+)(?: of (\S+))?", text):
            prefix = f"{found[1]}@{found[2] or 'none'}".removesuffix("any")
            return not any(key.startswith(prefix) for key in self._plan.memory.conditions)
        if "stands behind" in text:
            return any(self._outranks(other, run) for other in self._runs.values())
        if "a run that waits for a slot" in text:
            return any(self._holds_for_slot(other, run) for other in self._runs.values())
        if "about to start" in text:
            return any(_holds_beside(other, run) for other in self._runs.values())
        if text.endswith("at its last attempt"):
            ends = [it.end for it in self._world.processes if it.order.id == order.id]
            code = re.search(r"exit code (\d+)", text)
            return status.failing and (not code or any(it.exit_code == int(code[1]) for it in ends))
        if "pool" in text:
            return self._pool_is_no_help(run)
        host = self._world.hosts.get(order.workstation)
        truths = {
            "is held": status.state == "held",
            "waits for confirmation": order.spec.confirm and not status.confirmed,
            "waits for its start time": now < (order.at or 0),
            "waits for its next repeat": now < (status.due or 0),
            "waits for retry": now < (status.due or 0),
            "waits for file": not host or order.spec.wait_for_file not in host.machine.files,
            f"waits for {order.workstation}, which is drained": host and _is_drained(host),
            f"waits for {order.workstation}, which ": not (host and self._is_member(host)),
        }
        return any(holds for start, holds in truths.items() if text.startswith(start))

    def _is_met(self, clause):
        for each in clause:
            seen = {_verdict(run) for run in self._members(each.target)} - {"branch"}
            wanted = {"ok": seen == {"ok"}, "failed": "failed" in seen}
            if wanted.get(each.state, seen and "open" not in seen):
                return True
        return False

    def _outranks(self, other, run):
        rival = other.order.id != run.order.id and other.status.state == "waiting"
        return rival and other.priority >= run.priority and _claims(other) & _claims(run)

    def _holds_for_slot(self, other, run):
        name, status = other.order.workstation, other.status
        if status.state != "waiting" or not status.ask or not _claims(other) & _claims(run):
            return False
        if other.custody.granted != status.ask:  # it is ahead in the queue, and must answer too
            return self._outranks(other, run)
        slots = self._plan.setup.tree.workstations[name].slots
        return len(self._world.hosts[name].machine.alive) >= slots

    def _pool_is_no_help(self, run):
        """It has other reasons to wait, or every member is busy."""
        if len(self._console.why(run.order.id).blockers) > 1:
            return True
        for name, workstation in self._plan.setup.tree.workstations.items():
            if run.order.spec.pool in workstation.pools:
                mine = [it for it in self._runs.values() if it.order.workstation == name]
                busy = [
                    it
                    for it in mine
                    if it.status.state == "running"
                    or (it.order.spec.pool and it.status.state == "waiting")
                ]
                if len(busy) < workstation.slots and not _is_drained(self._world.hosts[name]):
                    return False
        return True


def _holds_beside(other, run):
    status = other.status
    holds = status.state == "waiting" and status.ask
    holds = holds and (status.firm or other.custody.granted == status.ask)
    here = other.order.workstation == run.order.workstation
    return holds and here and _claims(other) & _claims(run)


def _is_drained(host):
    return host.node and host.node.plan.state.drained


def _clauses(order):
    return (*((each,) for each in order.after), *order.after_any)


def _claims(run):
    return {*(run.order.local or ()), *(run.order.shared or ()), run.order.name}


def _essence(run):
    status = run.status
    return run.order.workstation, status.state, status.reason, status.attempts, status.exit_code


def _verdict(run):
    status = run.status
    if status.state == "ok" or status.was_ok:
        return "ok"
    return "branch" if status.reason == "branch" else "failed" if status.finished else "open"
