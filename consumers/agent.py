"""An agent's process."""

import asyncio
import os
import time
from functools import partial

from loguru import logger

from ..broker.post import Post
from ..broker.sealing import SealError
from ..host.home import Home
from ..host.jobs import Jobs, boot_id
from ..host.origin import is_copy, mark_original
from ..host.output import purge_output, read_attempt
from ..host.pulse import Pulse
from ..host.settings import database_url
from ..host.status import local_processes
from ..plan.plan import Effects
from ..plan.times import add_days
from ..schema.envelopes import (
    Call,
    Carrying,
    Envelope,
    Heartbeat,
    Launch,
    ReadAttempt,
    Reply,
    Shadowed,
)
from ..schema.errors import RefusedError
from ..schema.tree import MASTER
from ..schema.views import ProcessView, SiteView
from ..store.database import open_store
from ..store.writing import Store
from .agent_node import CATCH_UP_SECONDS, COPY, AgentNode
from .crew import CrewList
from .loop import Loop
from .offering import Offering
from .role import run_role
from .siteview import site_view
from .sweeping import Sweeper
from .watching import Watching

_HEARTBEAT_SECONDS = 5
# By then the broker has dropped a connection of this agent's own that a cut left half open.
_SHADOWED_SECONDS = 3 * _HEARTBEAT_SECONDS + 1
_SHADOWED_IN_A_CLUSTER = 80  # by default it takes up to 75 s to give up on a frozen node
_OWN_BROKER_SECONDS = 15.0  # it is starting along with this agent
_PROCESSES_SECONDS = 3.5
_MARKER_DAYS = 7
_LEAST_BYTES, _LEAST_FILES = 2**20, 100


class Agent(Loop[AgentNode]):
    def __init__(self, home: Home, pulse: Pulse) -> None:
        post, boot = Post(home), boot_id()
        identity, store = (
            post.identity,
            Store(open_store(home.agent_store, partial(pulse.beat, "starting"))),
        )
        leads = not identity.master
        node = AgentNode(
            identity.site, store, time.time(), name=post.workstation, boot=boot, leads=leads
        )
        super().__init__(home, pulse, post, node)
        engine, node.has_room = node.engine, self._has_room
        self._jobs = Jobs(home, lambda end: self.push(partial(engine.attempt_ended, end)))
        self._watching = Watching(home, engine, self.push, self.complain)
        self._crew = CrewList(home, post, node.plan, time.monotonic())
        self._sweeper = Sweeper(home, node.plan, self.push)
        self._offering = Offering(home, post, engine, self._crew, self._sweeper.sweeping)
        self._lock = self.consumer("calls", exclusive=True)
        self._commands = self.consumer("commands")
        self._commands.wanted = False
        consumers = [self._lock, self.consumer("link"), self._commands]
        post.connect("agent", consumers, heartbeat=_HEARTBEAT_SECONDS)
        self._shadowed_since: float | None = None
        self._processes: tuple[float, list[ProcessView]] = (0.0, [])
        self._purged_on = ""
        node.is_copy, self._is_marked = is_copy(home), False
        if node.is_copy:
            logger.warning("{}", COPY)
        # This home's master may be standing by, so it cannot speak for the home.
        self._beside_shared_store = identity.master and database_url(home) is not None
        self.push(partial(node.catch_up, CATCH_UP_SECONDS if leads else _OWN_BROKER_SECONDS))
        for run in engine.resume():
            if run.order.spec.transfer:
                self._offering.start(run, time.monotonic())
                continue
            # After a reboot the claim on the attempt may be lost, so its absence proves nothing.
            sure = run.custody.boot == boot and not (run.status.stopping or node.is_copy)
            (self._jobs.start if sure else self._jobs.recover)(run.order, run.status.attempts)
            if run.status.stopping:
                self._jobs.stop(run.order.id, run.status.attempts)

    async def serve(self) -> None:
        await self.run(self._watching.run(), self._sweeper.run())

    def _committed(self, effects: Effects) -> None:
        plan = self.node.plan
        self.post.tree = plan.setup.tree if plan.setup else None
        for run in effects.starts:
            if run.order.spec.transfer:
                self._offering.start(run, self.node.monotonic)
            else:
                self._jobs.start(run.order, run.status.attempts)
        for run in effects.stops:
            self._jobs.stop(run.order.id, run.status.attempts)
        self._watching.follow(effects)
        self._sweeper.follow(effects.abandoned)
        self._watching.follow_actions()
        self._offering.send(self.node.monotonic)
        self._crew.update(self.node.monotonic)

    def _connected(self) -> None:
        super()._connected()
        self.node.catch_up()

    def _tick(self) -> None:
        super()._tick()
        self._watch_lock()
        if not (self._is_marked or self.node.is_copy):
            self._is_marked = True
            mark_original(self.home)
        self._offering.tick(self.node.monotonic)
        plan = self.node.plan
        own = plan.setup and plan.setup.tree.workstations.get(plan.me)
        if own and own.gateway and self.node.leads:
            self._commands.resume()
        elif self._commands.wanted:
            self.spawn(self._commands.suspend())
        if plan.setup and plan.state.day != self._purged_on:
            day = self._purged_on = plan.state.day
            purge = partial(
                purge_output,
                self.home,
                output_before=add_days(day, -plan.setup.site.history_days),
                attempts_before=add_days(day, -_MARKER_DAYS),
                keep=set(plan.graph.days),
            )
            self.spawn(asyncio.to_thread(purge))

    def _watch_lock(self) -> None:
        node, post, connection = self.node, self.post, self.post.session.connection
        node.shadowed = self._lock.excluded and connection is not None
        # Any other broker may be a cluster, even behind one address.
        is_alone = connection and connection.is_private
        patience = _SHADOWED_SECONDS if is_alone else _SHADOWED_IN_A_CLUSTER
        if not node.shadowed:
            self._shadowed_since = None
        elif self._shadowed_since is None:
            self._shadowed_since = node.monotonic
        elif (seconds := node.monotonic - self._shadowed_since) > patience + 1:
            raise RefusedError(
                f"another agent is running as {post.workstation}; stop that one first, "
                "or enroll this machine under a name of its own"
            )
        elif seconds > patience - 1:
            post.tell(MASTER, "calls", Shadowed())

    def _has_room(self) -> bool:
        """Without it every ready run would fail to start, and each would need a rerun."""
        disk = os.statvfs(self.home.path)
        lacks_bytes = disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_BYTES
        if is_full := bool(lacks_bytes or (disk.f_files and disk.f_favail < _LEAST_FILES)):
            message = (
                f"no job starts here until there is room again on the disk of {self.home.path}"
            )
            self.complain("watchdog.problem", message)
        return not is_full

    def _takes_notices(self) -> bool:
        return self.node.leads or (self._beside_shared_store and self.node.plan.state.reconciled)

    def _may_publish(self) -> bool:
        return not self._lock.excluded

    def _state(self) -> str:
        state, session = super()._state(), self.post.session
        # Cut off, it is doing what it is for. One that has no plan yet is not.
        is_ready = self.node.is_copy or not self.node.engine.paused
        alone = session.trouble is not None and self.node.leads and is_ready
        if not self.node.plan.state.reconciled:
            return "starting"
        return "running" if alone else state

    def _site_view(self) -> SiteView:
        return site_view(self.node, self.post.names, self.post.workstation)

    def _complete_heartbeat(self, receiver: str, beat: Heartbeat) -> None:
        if receiver == MASTER and (self.node.leads or self._beside_shared_store):
            if self.node.monotonic > self._processes[0] + _PROCESSES_SECONDS or any(
                each.state not in ("running", "standby") for each in self._processes[1]
            ):
                self._processes = (self.node.monotonic, local_processes(self.home))
            beat.processes = self._processes[1]

    def _key_of(self, envelope: Envelope) -> bytes | None:
        post = self.post
        if envelope.sender == MASTER:
            return post.identity.master_key or post.key.public
        if envelope.sender == post.workstation:
            return post.key.public
        return self.node.plan.memory.keys.get(envelope.sender)

    def _refused(self, error: SealError) -> None:
        # A peer that has just joined may be heard before the master has sent its key.
        if not error.stranger:
            super()._refused(error)

    def _take_other(self, envelope: Envelope) -> None:
        body, setup = envelope.body, self.node.plan.setup
        if isinstance(body, Carrying):
            self._offering.take(envelope.sender, body, self.node.monotonic)
        elif isinstance(body, Launch) and setup and (action := setup.actions.get(body.action)):
            if envelope.sender == action.workstations[0]:
                self._crew.lease(body, self.node.monotonic, remote=True)
        else:
            self._read_output(envelope)

    def _read_output(self, envelope: Envelope) -> None:
        call, tree = envelope.body, self.post.tree
        if not (tree and isinstance(call, Call) and isinstance(call.request, ReadAttempt)):
            return
        if envelope.sender in (*tree.masters, *tree.overseers(self.post.workstation)):
            self.post.answer(call, Reply.of(read_attempt(self.home, call.request)))
        else:
            self._refused(SealError(f"{envelope.sender} may not read output here"))


async def main(home: Home, pulse: Pulse, name: str) -> None:
    await Agent(home, pulse).serve()


if __name__ == "__main__":
    run_role("agent", main)
