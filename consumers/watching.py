"""What an agent watches: the files that runs wait for, and its actions' sources."""

import asyncio
from collections.abc import Callable
from functools import partial

from ..host.home import Home
from ..plan import transfers
from ..plan.agent import AgentEngine
from ..plan.plan import Effects
from ..publishers.files import FileWatch, Sight
from ..publishers.sources import Sources, staleness, watch_source
from ..schema.definitions import Action, Job
from ..schema.locations import is_text
from ..transfer.errors import FileError, TransferError
from .node import Step

_USUAL_SETTLE = Job().settle


class Watching:
    def __init__(
        self,
        home: Home,
        engine: AgentEngine,
        push: Callable[[Step], None],
        complain: Callable[[str, str], None],
    ) -> None:
        self._engine, self._plan, self._push, self._complain = engine, engine.plan, push, complain
        self._loop = asyncio.get_running_loop()
        self._sources = Sources(home)
        self._files = FileWatch(self._settled)
        self._awaited = FileWatch(self._settled, look=self._look_at_source)
        self._watches: dict[str, tuple[Action, asyncio.Task[None]]] = {}
        self._basis: object = None
        self._group: asyncio.TaskGroup | None = None  # an agent's first turn comes before `run`

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._group:
            self._group.create_task(self._awaited.run())
            await self._files.run()

    def follow(self, effects: Effects) -> None:
        for run_id, run in effects.watches.items():
            self._files.unwatch(run_id)
            self._awaited.unwatch(run_id)
            spec = run.order.spec if run else Job()
            if run and spec.wait_for_file and not run.status.file_seen:
                self._files.watch(run_id, spec.wait_for_file, spec.settle)
            elif spec.transfer and (
                action := transfers.own_action(self._plan, spec.transfer.action)
            ):
                settle = action.settle if spec.settle == _USUAL_SETTLE else spec.settle
                settle += staleness(action)
                self._awaited.watch(run_id, f"{spec.transfer.action} {spec.transfer.path}", settle)

    def follow_actions(self) -> None:
        plan = self._plan
        basis = plan.memory.setup.changes, bool(plan.state.day), plan.state.reconciled
        if basis == self._basis or not (self._group and plan.setup and all(basis[1:])):
            return
        self._basis = basis
        own = {name: transfers.own_action(plan, name) for name in plan.setup.actions}
        for name, (action, task) in list(self._watches.items()):
            if own.get(name) != action:
                task.cancel()
                del self._watches[name]
        for name, wanted in own.items():
            if wanted and wanted.watch and name not in self._watches:
                work = self._watch(name, wanted, wanted.watch)
                self._watches[name] = wanted, self._group.create_task(work)

    async def _watch(self, name: str, action: Action, pattern: str) -> None:
        def on_settled(files: Sight, present: Sight) -> None:
            for path in [path for path in files if not is_text(path)]:
                del files[path]
                self._trouble(name, f"the name {path!r} is not UTF-8; rename that file")
            self._push(partial(self._engine.files_settled, name, files, present))

        look = partial(self._sources.look, name, action, pattern)
        settle = action.settle + staleness(action)
        await watch_source(look, settle, on_settled, partial(self._trouble, name))

    def _look_at_source(self, key: str) -> Sight:
        name, _, path = key.partition(" ")
        try:
            if action := transfers.own_action(self._plan, name):
                survey = self._sources.look(name, action, path)
                return {} if survey.unfinished else dict(survey.files)
        except TransferError as error:
            # A server that is away is waited for, like its file. A refused login needs someone.
            if error.permanent and not isinstance(error, FileError):
                self._loop.call_soon_threadsafe(self._trouble, name, str(error))
        return {}

    def _settled(self, run_id: str) -> None:
        self._push(partial(self._engine.file_settled, run_id))

    def _trouble(self, name: str, error: str) -> None:
        message = f"the watch of action {name}: {error}"
        self._push(partial(self._complain, "transfer.watch_failed", message))
