"""The changes that only the master can make."""

from collections import Counter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..plan import words
from ..plan.times import add_days
from ..schema import requests as r
from ..schema.definitions import Definitions
from ..schema.envelopes import Call, Install, Reply
from ..schema.errors import DaybreakError, InvalidError, RefusedError, UnreachableError
from ..schema.messages import Setup
from ..schema.packing import decoder, unpack
from ..schema.runs import ACTION, LIMIT, NEED, RunId, condition_key
from ..schema.tree import Tree
from ..schema.views import Applied, Done, Settled
from .accounts import Accounts
from .desk import LATER, Desk, signature
from .staging import check_reach, planner_for

if TYPE_CHECKING:
    from .master_node import MasterNode

_CONFIDENTIAL = (r.Enroll, r.MakeToken, r.SetPublisher)
_ORDERING = (r.OrderStream, r.RequestTransfer, r.Publish, r.SettleRejected)
_CONFIDENTIAL_SECONDS = 120  # a gateway asks again for less than this


class MasterDesk(Desk):
    def __init__(self, node: MasterNode) -> None:
        super().__init__(node.engine, node.store, node.hearing)
        self._node, self._engine = node, node.engine
        self._accounts = Accounts(node.plan)
        self._confidential: dict[str, tuple[Reply, float]] = {}  # by key, with its time
        self._listening: list[tuple[Call, str, float]] = []  # for whom, and since when
        self._put_off: dict[str, Call] = {}  # by id

    def take(self, call: Call) -> None:
        match call.request:
            case r.Enroll(name=name) | r.SetWorkstation(name=name, verb="dead") if (
                self._hearing.is_up(name)
            ):
                # These are refused while it runs, and one just stopped still looks as if it did.
                self._listening.append((call, name, self._plan.now))
            case request if isinstance(request, _ORDERING) and self._node.recovery.awaited:
                self._put_off[call.id] = call
            case _:
                super().take(call)

    def listen(self) -> None:
        """Take the calls about a workstation that has since been heard, or has fallen silent."""
        if self._put_off:
            self._take_put_off()
        listening, self._listening = self._listening, []
        for call, name, since in listening:
            if self._hearing.is_up(name) and not self._hearing.heard_since(name, since):
                self._listening.append((call, name, since))
            else:
                super().take(call)

    def _take_put_off(self) -> None:
        awaited = self._node.recovery.awaited
        if not all(map(self._hearing.is_down, awaited)):
            return
        calls, self._put_off = self._put_off, {}
        for call in calls.values():
            if awaited:
                refusal = RefusedError(
                    f"the store was restored, and {words.some(awaited)} has yet to say what it "
                    "holds; start it, or give it up with `daybreak workstation dead`"
                )
                self._answers.append((call, Reply.of(refusal)))
            else:
                super().take(call)

    def _change(self, call: Call) -> object:
        node, request = self._node, call.request
        if isinstance(request, Install):
            return self._install(call, request)
        if isinstance(request, r.Publish):
            return node.intake.take(call.user, call.access, request)
        if outcome := self._change_accounts(call):
            return outcome
        if not self._plan.state.day:
            raise RefusedError("no definitions have been applied yet; run `daybreak apply DEFS`")
        match request:
            case r.OrderStream():
                return node.stager.order(request, signature(call))
            case r.SettleRejected():
                return self._settle_rejected(call, request)
            case r.Switchover():
                successor = node.premises.switch_over()
                self._audit(call, "master.switchover", f"{successor} takes over")
                return LATER  # the next master answers
            case r.RequestTransfer():
                return self._node.stager.request(request, signature(call))
            case r.Steer():
                self._gather(request.runs)
            case r.SetCondition():
                return self._set_condition(call, request)
            case r.StartNewDay():
                return self._start_new_day(call, request)
            case r.ConfirmClock():
                self._engine.confirm_clock()
                node.newday.look_at_clock(confirmed=True)
                return self._done(call, "clock.confirmed", "the clock is confirmed")
            case r.Acknowledge():
                return self._acknowledge(call, request)
            case r.SetWorkstation():
                return self._set_workstation(call, request)
            case r.Enroll():
                ticket = node.membership.enroll(request.name, node.ticket_office)
                message = f"a ticket was made for {request.name}"
                self._audit(call, "workstation.enrolled", message, peer=request.name)
                return self._confide(call, ticket)
        return super()._change(call)

    def _change_accounts(self, call: Call) -> object:
        accounts = self._accounts
        match request := call.request:
            case r.SetUser():
                return self._done(call, "user.changed", accounts.set_user(request))
            case r.RevokeToken():
                return self._done(call, "token.revoked", accounts.revoke_token(request.id))
            case r.MakeToken():
                token = accounts.make_token(request)
                self._audit(call, "token.made", f"made token {token.id} for {request.user}")
                return self._confide(call, token)
            case r.SetPublisher(name=name):
                credentials = accounts.set_publisher(request, self._node.premises.publisher_login)
                state = (
                    "removed" if request.verb == "remove" else f"allowed {', '.join(request.allow)}"
                )
                done = self._done(call, "publisher.changed", f"publisher {name} is {state}")
                return self._confide(call, credentials or done)
        return None

    def _confide(self, call: Call, outcome: object) -> object:
        """Answer once the broker's users are in line, and keep the answer out of the store."""
        now, kept = self._plan.now, self._confidential.items()
        self._confidential = {key: it for key, it in kept if it[1] > now - _CONFIDENTIAL_SECONDS}
        self._confidential[call.key] = Reply.of(outcome), now
        return LATER

    def _may_keep(self, call: Call) -> bool:
        return not isinstance(call.request, _CONFIDENTIAL)

    def _confidential_reply(self, call: Call) -> Reply | None:
        if not (known := self._confidential.get(call.key)):
            return Reply.of(RefusedError("the master was restarted meanwhile; do it afresh"))
        try:
            ready = isinstance(call.request, r.MakeToken) or self._node.premises.is_provisioned()
        except DaybreakError as error:
            return Reply.of(error)
        return known[0] if ready else None

    def _late_reply(self, call: Call, overdue: bool) -> Reply | None:
        if isinstance(call.request, _CONFIDENTIAL):
            return self._confidential_reply(call)
        if isinstance(call.request, r.Switchover):
            return self._switchover_reply()
        if not isinstance(call.request, r.StartNewDay):
            return super()._late_reply(call, overdue)
        day = self._plan.state.day
        done = Done(f"the day is now {day}", day)
        return None if self._node.newday.cycle else Reply.of(done, self._store.event_number)

    def _switchover_reply(self) -> Reply | None:
        premises, host = self._node.premises, self._plan.host
        if premises.giving_way:
            return None
        if premises.took_over:
            return Reply.of(Done(f"the master now runs on {host}", self._plan.state.day))
        return Reply.of(RefusedError(f"the master is still on {host}; see `daybreak status`"))

    def _done(self, call: Call, event: str, message: str, **details: str | int) -> Done:
        self._audit(call, event, message, **details)
        return Done(message, self._plan.state.day)

    def _install(self, call: Call, install: Install) -> Applied:
        node, plan, before = self._node, self._plan, self._plan.setup
        assert before
        if install.base != before.version:
            raise RefusedError(f"version {before.version} was applied meanwhile; apply again")
        definitions: Definitions = unpack(install.definitions, decoder(Definitions))
        tree = Tree(definitions.domains, definitions.workstations)
        if tree.masters[1:] and not node.premises.shares_store:
            raise InvalidError(
                "a backup master needs PostgreSQL; remove `backup` from the root domain, "
                "or move the site there with `daybreak move-store postgresql://...`"
            )
        if plan.host not in tree.masters:
            raise RefusedError(
                f"{plan.host} runs the active master; run `daybreak switchover` first"
            )
        first, differences = before.version == 0, install.outcome.differences
        version = before.version + bool(first or differences)
        site = replace(definitions.site, timezone=definitions.site.timezone or node.timezone)
        setup = Setup(
            version, site, node.membership.tree_for(definitions), _capacities(definitions)
        )
        setup.notify, main = definitions.notify, (setup.tree.main,)
        for name, action in definitions.actions.items():
            setup.actions[name] = replace(action, workstations=action.workstations or main)
            setup.capacities[ACTION + name] = action.concurrency
        kinds = Counter(each.kind for each in differences)
        summary = ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "no difference"
        if version != before.version:
            reason, packed = install.reason, install.definitions
            self._store.add_version(version, plan.now, call.user, reason, summary, packed)
        self._engine.configure(setup)
        if first:
            self._engine.begin_first_day()
        today = first or install.today
        self._audit(call, "definitions.applied", summary, version=version, today=today)
        planner = planner_for(definitions, setup)
        held = node.stager.adopt(planner, today=today, run_missed=install.run_missed)
        node.newday.look_at_clock()
        first_day = add_days(plan.state.day, 0 if today else 1)
        return replace(
            install.outcome, version=version, applied=True, first_day=first_day, missed=held
        )

    def _settle_rejected(self, call: Call, request: r.SettleRejected) -> Settled:
        settled, intake = Settled([], {}), self._node.intake
        for number in sorted(set(request.ids)):
            if why := intake.settle(number, signature(call), replay=request.verb == "replay"):
                settled.refused[number] = why
            else:
                settled.done.append(number)
        message = f"{request.verb} {words.some([str(it) for it in settled.done], 20) or 'nothing'}"
        self._audit(call, "messages.settled", message, messages=len(settled.done))
        return settled

    def _gather(self, run_ids: list[str]) -> None:
        """Have these runs in the plan, be they of a far day or long gone."""
        days = {RunId.parse(run_id).day for run_id in run_ids if run_id not in self._plan.runs}
        for day in days:
            check_reach(day, self._plan.state.day)
        for day in sorted(days):
            self._node.stager.reach(day)
        self._node.history.recall(run_ids)
        self._engine.bring_back(run_ids)

    def _set_condition(self, call: Call, request: r.SetCondition) -> Done:
        name, present = request.name, request.present
        day, changed = self._engine.conditions.change(name, request.day, present, signature(call))
        done = (("not set", "removed"), ("already set", "added"))[present][changed]
        return Done(f"condition {words.condition(condition_key(name, day))} is {done}", day)

    def _start_new_day(self, call: Call, request: r.StartNewDay) -> object:
        newday, today = self._node.newday, self._plan.state.day
        if request.after and request.after.isoformat() > today:
            raise RefusedError(f"{request.after} has not begun, so it cannot end; today is {today}")
        self._audit(call, "newday.requested", "New Day was started by hand")
        is_current = request.after is None or request.after.isoformat() == today
        if is_current and not newday.cycle:
            newday.start(add_days(today, 1))
        return LATER

    def _acknowledge(self, call: Call, request: r.Acknowledge) -> Done:
        still_open = self._store.open_alerts()
        if unknown := [str(number) for number in request.alerts if number not in still_open]:
            raise RefusedError(f"not an open alert: {words.some(unknown)}; see `daybreak alerts`")
        numbers = sorted(still_open if request.all else set(request.alerts))
        self._store.acknowledge(numbers, call.user, self._plan.now)
        message = f"acknowledged {words.some([str(number) for number in numbers], 20) or 'nothing'}"
        return self._done(call, "alerts.acknowledged", message, alerts=len(numbers))

    def _set_workstation(self, call: Call, request: r.SetWorkstation) -> Done | UnreachableError:
        name, membership = request.name, self._node.membership
        if request.verb == "dead":
            membership.declare_dead(name)
            return self._done(call, "workstation.dead", f"{name} is declared dead", peer=name)
        membership.set_drained(name, request.verb == "drain")
        state = "drained" if request.verb == "drain" else "resumed"
        done = self._done(call, f"workstation.{state}", f"{name} is {state}", peer=name)
        if self._hearing.is_down(name):
            return UnreachableError(f"{name} does not answer; it is {state} when its link returns")
        return done


def _capacities(definitions: Definitions) -> dict[str, int]:
    needs = {NEED + name: resource.count for name, resource in definitions.resources.items()}
    streams = definitions.streams.items()
    return needs | {LIMIT + name: stream.limit for name, stream in streams if stream.limit}
