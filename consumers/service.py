"""A service: one of the competing consumers that answer views and pass on changes."""

import asyncio
import gc
from datetime import date
from typing import NamedTuple, NoReturn

from loguru import logger
from msgspec.structs import replace

from ..broker.post import Post
from ..broker.session import Consumer, Delivery
from ..broker.topology import Box
from ..host.home import Home
from ..host.output import read_attempt
from ..host.pulse import Pulse
from ..plan.ordering import Planner
from ..schema import requests as r
from ..schema.advice import advise
from ..schema.definitions import Definitions
from ..schema.envelopes import AnyRequest, Call, Install, Reply
from ..schema.errors import DaybreakError, InvalidError, RefusedError, UnreachableError
from ..schema.patterns import Pattern
from ..schema.tree import MASTER
from ..schema.views import Output
from ..store.reading import Reader
from . import event_views, permission, site_views
from .console_views import ConsoleViews
from .facts import StoredFacts
from .names import names
from .reader import reading, wait_for_store
from .role import run_role
from .run_views import RunViews
from .serving import keep_pulse
from .staging import planner_for
from .transfer_views import transfers

_ONLY_THE_MASTER = "only the master can do this; give the command at its gateway"


class Forward(NamedTuple):
    receiver: str
    box: Box
    request: AnyRequest


class Service:
    def __init__(self, home: Home, post: Post, store: Reader) -> None:
        self._home, self._post, self._store = home, post, store
        self._master = post.identity.master
        self._runs = RunViews(store, self._planner)
        self._known_definitions: dict[int, Definitions] = {}
        self._console = ConsoleViews(
            store, self._runs, self._planner, self._definitions, master=self._master
        )
        self._known_planner: Planner | None = None
        self._deliveries: asyncio.Queue[Delivery] = asyncio.Queue()
        queue = post.names.queue(post.workstation, "services")
        self.consumer = Consumer(queue, self._deliveries.put_nowait, prefetch=1)

    async def run(self) -> NoReturn:
        post = self._post
        while True:
            delivery = await self._deliveries.get()
            if call := post.own_call(delivery):
                # In a thread, so that the pulse and the connection outlast a long `apply`.
                outcome = await asyncio.to_thread(self._serve, call)
                if isinstance(outcome, Forward):
                    post.tell(outcome.receiver, outcome.box, replace(call, request=outcome.request))
                else:
                    post.answer(call, outcome)
            delivery.ack()

    def _serve(self, call: Call) -> Reply | Forward:
        try:
            with reading(self._store):
                if call.key and (reply := self._store.receipt(call.key)[1]):
                    return reply
                permission.check(call.access, call.request, self._store)
                facts = StoredFacts(self._home, self._store, call.access, master=self._master)
                self._post.tree = facts.setup.tree
                request = call.request
                act = self._change if isinstance(request, r.Change) else self._view
                outcome = act(facts, request)
        except DaybreakError as error:
            outcome = error
        except Exception:  # the call would come back, and end each service in turn
            logger.exception("a request failed")
            outcome = DaybreakError(f"the request failed; the cause is in {self._home.logs}")
        return outcome if isinstance(outcome, Forward) else Reply.of(outcome)

    def _view(self, facts: StoredFacts, request: AnyRequest) -> object:
        store = self._store
        match request:
            case r.GetRunPage():
                return self._runs.page(facts, request)
            case r.GetProgress():
                return self._runs.progress(facts, request)
            case r.Why():
                return self._runs.why(facts, request)
            case r.Preview():
                return self._runs.preview(facts, request)
            case r.ReadOutput():
                return self._output(facts, request)
            case r.ListTransfers():
                return transfers(store, facts, request)
            case r.ListAlerts():
                return site_views.alerts(store, facts, request)
            case r.ListEvents():
                return event_views.list_events(store, facts, request)
            case r.GetCounts():
                return site_views.counts(store, facts)
            case r.ListRejected() if self._master:
                return event_views.rejected(store, facts, request)
            case r.ListUsers() if self._master:
                return site_views.users(store, facts)
            case r.ListPublishers() if self._master:
                return site_views.publishers(store, self._post.names)
            case r.ListNames():
                return names(facts, self._definitions(facts.setup.version), request)
            case r.GetRoute():
                return site_views.route(facts, request)
            case r.GetAdvice():
                return advise(facts.setup.tree)
            case r.ListVersions() if self._master:
                return site_views.versions(store, facts)
            case r.ListConditions() if self._master:
                return site_views.conditions(facts, request)
            case r.GetStatistics() if self._master:
                return site_views.statistics(store)
        if (answer := self._console.answer(facts, request)) is not None:
            return answer
        raise RefusedError(_ONLY_THE_MASTER)

    def _change(self, facts: StoredFacts, request: AnyRequest) -> object:
        if isinstance(request, r.Steer):
            self._check_steer(facts, request)
            if not self._master:
                return Forward(self._post.workstation, "commands", request)
        elif not self._master:
            raise RefusedError(_ONLY_THE_MASTER)
        elif isinstance(request, r.Apply):
            from .applying import prepare_install  # the reader is large, and seldom needed

            prepared = prepare_install(self._store, facts, request)
            if not isinstance(prepared, Install):
                return prepared
            request = prepared
        elif isinstance(request, r.StartNewDay) and facts.today:
            request.after = request.after or date.fromisoformat(facts.today)
        return Forward(MASTER, "commands", request)

    def _check_steer(self, facts: StoredFacts, request: r.Steer) -> None:
        if (request.verb == "priority") != (request.priority is not None):
            raise InvalidError("give `priority` with the verb priority, and with no other")
        for run_id in request.runs:
            pattern = Pattern.parse(run_id)
            if not (pattern.is_job and pattern.day):
                raise InvalidError(f"{run_id} is not a run's id; write it as STREAM/JOB@2027-01-05")
        request.runs = [run_id.removesuffix(":1") for run_id in request.runs]
        if not self._master:
            tree, me = facts.setup.tree, self._post.workstation
            for run in self._store.runs_by_id(request.runs):
                if me not in (owner := run.order.workstation, *tree.overseers(owner)):
                    raise RefusedError(f"{run.order.id} is outside the domain of {me}")

    def _output(self, facts: StoredFacts, request: r.ReadOutput) -> Output | Forward:
        workstation, read = self._runs.attempt(facts, request)
        if not read.attempt:
            return Output(read.run, 0, b"", 0, False, read.ended)
        if workstation == self._post.workstation:
            return read_attempt(self._home, read)
        if facts.silent_since(workstation) is not None:
            raise UnreachableError(f"the output is on {workstation}, whose link is down")
        return Forward(workstation, "calls", read)

    def _definitions(self, version: int) -> Definitions | None:
        """The last that was read is kept, since a big one takes a while to decode."""
        if version not in self._known_definitions and (found := self._store.definitions(version)):
            self._known_definitions = {version: found}
        return self._known_definitions.get(version)

    def _planner(self, facts: StoredFacts) -> Planner | None:
        setup, known = facts.setup, self._known_planner
        if self._master and setup.version and not (known and known.version == setup.version):
            self._known_planner = planner_for(self._definitions(setup.version), setup)
        return self._known_planner


async def main(home: Home, pulse: Pulse, name: str) -> None:
    post = Post(home)
    service = Service(home, post, await wait_for_store(home, pulse))
    # Big definitions are a million objects, which frequent collections would visit again and again.
    gc.freeze()
    gc.set_threshold(50_000, 20, 10)
    session = post.connect(f"service {name}", [service.consumer])
    await asyncio.gather(session.run(), service.run(), keep_pulse(pulse, post))


if __name__ == "__main__":
    run_role("service", main)
