"""Removes the partial files of requests that were given up, whenever their server allows."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from loguru import logger

from ..host.home import Home
from ..plan import transfers
from ..plan.plan import Plan
from ..publishers.sources import Sources
from ..schema.definitions import Action
from ..schema.runs import Run
from ..transfer.errors import TransferError
from .node import Step

_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 600.0


class Sweeper:
    def __init__(self, home: Home, plan: Plan, push: Callable[[Step], None]) -> None:
        self._plan, self._push = plan, push
        self._site, self._sources = home.identity().site, Sources(home)
        self._actions: dict[str, Action] = {}  # removed ones too
        self._basis: object = None
        self._due: dict[str, dict[str, Run]] = {}  # by action
        self._new: asyncio.Queue[str] = asyncio.Queue()
        self.sweeping: set[str] = set()
        self.follow(run for run in plan.runs.values() if run.custody.littered)

    def follow(self, abandoned: Iterable[Run]) -> None:
        setup = self._plan.setup
        if setup and setup is not self._basis:
            self._basis = setup
            self._actions |= setup.actions
        for run in abandoned:
            if (transfer := run.order.spec.transfer) and transfer.action in self._actions:
                if transfer.action not in self._due:
                    self._new.put_nowait(transfer.action)
                self._due.setdefault(transfer.action, {})[run.order.id] = run

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task(self._sweep_all(await self._new.get()))

    async def _sweep_all(self, name: str) -> None:
        due, pause = self._due[name], _FIRST_PAUSE_SECONDS
        while due:
            run = due.pop(next(iter(due)))
            try:
                await self._sweep(name, run)
                pause = _FIRST_PAUSE_SECONDS
            except TransferError as error:
                logger.warning("cannot yet remove what {} left: {}", run.order.id, error)
                if run.order.id in self._plan.runs:
                    due[run.order.id] = run
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
        del self._due[name]

    async def _sweep(self, name: str, run: Run) -> None:
        run_id, transfer = run.order.id, run.order.spec.transfer
        if not (transfer and run.status.finished):  # it was rerun, and resumes from them
            return
        token, action = transfers.token(self._site, run_id), self._actions[name]
        self.sweeping.add(run_id)
        try:
            await asyncio.to_thread(self._sources.discard, name, action, transfer.path, token)
            self._push(partial(self._swept, run))
        finally:
            self.sweeping.discard(run_id)

    def _swept(self, run: Run) -> None:
        run.custody.littered = False
        if run.order.id in self._plan.runs:
            self._plan.save(run)
