"""Judges each start as it happens, from what really happened before. It uses none of `plan/`."""

from collections import defaultdict

from daybreak.schema.tree import MASTER

_SLACK_SECONDS = 1.1  # a start at the very end of its window


class Checker:
    def __init__(self, world, site):
        self._world, self._site = world, site
        self._slots = {}
        self._commits = {}  # (run, attempt): the store that committed its start
        self._spawns = defaultdict(list)  # by run
        self._outcomes = defaultdict(set)  # by run: all that its owners ever decided
        self._members = defaultdict(dict)  # by instance: the edition that brought each run
        self._conditions = set()  # all that were ever set
        self._asked = defaultdict(set)  # by run: operators' verbs
        self.forgotten = set()  # the processes whose record may have gone with a store
        self.removed = {}  # unfinished runs of days that had begun, which left the master's store
        self._stores = defaultdict(int)
        self._unfinished = {}
        self._holding = {}  # by instance: its units of the ledger, from its first start to its end

    # What the scenario did.

    def applying(self):
        for name, workstation in self._site.workstations.items():
            self._slots[name] = workstation["slots"]

    def store_lost(self, name):
        self._stores[name] += 1
        if name == MASTER:
            self._holding.clear()
        processes = self._world.processes
        self.forgotten |= {each for each in processes if name in (each.workstation, MASTER)}

    def steering(self, verb, run_ids):
        for run_id in run_ids:
            self._asked[run_id].add(verb)
            if verb in ("release", "rerun"):  # the operator has looked, and takes the risk
                self._spawns[run_id] = [p for p in self._spawns[run_id] if p not in self.forgotten]

    # What the nodes did.

    def committed(self, host, effects):
        plan = host.node.plan
        for run in (*effects.ordered.values(), *effects.changed.values()):
            if run.custody.mine or host.name == MASTER:
                self._note_outcome(run)
        if host.name == MASTER:
            self._conditions.update(plan.memory.conditions)
            self._follow_master(plan, effects)
        for run in effects.starts:
            key, store = (run.order.id, run.status.attempts), self._store_of(host.name)
            assert self._commits.get(key) != store, f"{key} was started twice by {host.name}"
            self._commits[key] = store
            self._check_times(host, run)
            self._check_prerequisites(host, run)

    def spawned(self, process):
        order, earlier = process.order, self._spawns[process.order.id]
        assert order.workstation == process.workstation, f"{order.id} ran on a stranger"
        for each in earlier:
            assert each.attempt != process.attempt, f"{order.id} ran twice as {each.attempt}"
            assert each.workstation == process.workstation, f"{order.id} ran on two workstations"
        earlier.append(process)
        self._check_claims(process)
        if order.held:
            self._check_holds(order)

    def _store_of(self, name):
        """Once either store has gone back, only the marker keeps an attempt from a second spawn."""
        return name, self._stores[name], self._stores[MASTER]

    def _follow_master(self, plan, effects):
        for run in effects.ordered.values():
            self._members[run.order.group].setdefault(run.order.id, self._site.edition)
        for run in (*effects.ordered.values(), *effects.changed.values()):
            self._unfinished[run.order.id] = not run.status.finished and run.order
        for run_id in effects.deleted:
            for members in self._members.values():
                members.pop(run_id, None)
            if (order := self._unfinished.pop(run_id, None)) and order.day <= plan.state.day:
                # Its agent's news that it was skipped may come in the turn that removes it.
                self.removed[run_id] = any(
                    each.event == "run.dropped"
                    or (each.event == "run.skipped" and each.details["run"] == run_id)
                    for each in effects.events
                )
        for group in list(self._holding):
            if not any(map(self._unfinished.get, self._members[group])):
                del self._holding[group]

    def _note_outcome(self, run):
        order, status, seen = run.order, run.status, self._outcomes[run.order.id]
        if (status.state == "ok" or status.was_ok) and "ok" not in seen:
            assert self._may_be_ok(order), f"{order.id} is ok, though no attempt was"
            seen.add("ok")
        elif status.state in ("failed", "skipped"):
            seen.add("branch" if status.reason == "branch" else "failed")

    def _may_be_ok(self, order):
        if order.spec.run is None or "set-ok" in self._asked[order.id]:
            return True
        forgiving = any(do.verb == "set_ok" for rule in order.spec.rules for do in rule.do)
        ends = (each.end for each in self._world.processes if each.order.id == order.id)
        return any(end and (forgiving or end.exit_code in order.spec.ok_codes) for end in ends)

    def _check_times(self, host, run):
        order, asked = run.order, self._asked[run.order.id]
        assert order.day <= host.node.plan.state.day, f"{order.id} started before its day"
        assert host.wall >= (order.at or 0) or run.status.attempts > 1, f"{order.id} started early"
        if order.until and "rerun" not in asked:
            assert host.wall <= order.until + _SLACK_SECONDS, f"{order.id} started too late"

    def _check_prerequisites(self, host, run):
        order = run.order
        edition = int(host.node.plan.setup.site.description)
        for clause in (*((each,) for each in order.after), *order.after_any):
            met = any(self._happened(each.target, each.state, edition) for each in clause)
            assert met, f"{order.id} started before {clause}"
        for clause in filter(None, (*((key,) for key in order.wait_for), order.wait_for_any)):
            prefixes = tuple(key.removesuffix("any") for key in clause)
            met = any(key.startswith(prefixes) for key in self._conditions)
            assert met, f"{order.id} started before condition {clause}"
        assert not order.never, f"{order.id} is on a branch that cannot be taken"
        if order.spec.confirm:
            assert "confirm" in self._asked[order.id], f"{order.id} started unconfirmed"
        if order.spec.wait_for_file:
            assert order.spec.wait_for_file in host.machine.files, f"{order.id} had no file"

    def _happened(self, target, state, edition):
        members = [target]
        if "/*@" in target:
            members = [each for each, since in self._members[target].items() if since <= edition]
        seen = [self._outcomes[member] for member in members]
        if state == "failed":
            return any("failed" in self._outcomes[each] for each in self._ever_in(target))
        enough = {"ok"} if state == "ok" else {"ok", "failed"}
        return all(each & (enough | {"branch"} if "*" in target else enough) for each in seen)

    def _ever_in(self, target):
        start, _, end = target.partition("*")
        return [each for each in self._outcomes if each.startswith(start) and each.endswith(end)]

    def _check_holds(self, order):
        alive = [each.order for host in self._world.agents for each in host.machine.alive]
        self._holding[order.group] = sum(order.held.values())
        holding = self._holding | {it.group: sum(it.held.values()) for it in alive if it.held}
        count = self._site.resources["ledger"]
        assert sum(holding.values()) <= count, f"{list(holding)} hold more than there is"

    def _check_claims(self, process):
        order, spec = process.order, process.order.spec
        alive = [each.order for host in self._world.agents for each in host.machine.alive]
        here = [each for each in alive if each.workstation == order.workstation]
        assert len(here) <= self._slots[order.workstation], f"{order.id} exceeds the slots"
        for name in spec.needs or ():
            count = self._site.resources[name]
            used = sum((each.spec.needs or {}).get(name, 0) for each in alive)
            assert used <= (count["count"] if name == "tape" else count), (
                f"{order.id} exceeds {name}"
            )
        for name in spec.locks or ():
            modes = [mode for each in alive if (mode := (each.spec.locks or {}).get(name))]
            assert len(modes) == 1 or "exclusive" not in modes, f"{order.id} breaks lock {name}"
        # An agent counts these alone where it can, so they do not hold across a move by `apply`.
        peers = [each for each in alive if each.version == order.version]
        if limit := self._site.streams[order.stream].get("limit"):
            used = sum(each.stream == order.stream for each in peers)
            assert used <= limit, f"{order.id} exceeds its stream's limit"
        twins = {each.id for each in (*peers, *here) if each.name == order.name}
        exclusive = [each for each in alive if each.id in twins and not each.spec.overlap]
        assert spec.overlap or len(exclusive) == 1, f"{order.id} overlaps itself"
