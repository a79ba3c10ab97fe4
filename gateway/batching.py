"""Lets requests that arrive together share one trip to the store or the master."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from math import inf

# Turns of the loop that the next batch needs to leave. It then travels while this one is answered.
_HEAD_START = 4


class Batcher[T, R]:
    """A batch is all that came while the one before was under way, so an idle one adds no delay."""

    def __init__(
        self,
        work: Callable[[list[T]], Coroutine[None, None, list[R]]],
        *,
        patience: float | None = None,
        weigh: Callable[[T], int] = lambda _: 0,
        heaviest: float = inf,
    ) -> None:
        """After `patience` seconds the next batch starts without waiting any longer."""
        self._work, self._patience, self._weigh, self._heaviest = work, patience, weigh, heaviest
        self._waiting: deque[tuple[T, asyncio.Future[R]]] = deque()
        self._tasks: set[asyncio.Task[object]] = set()
        self._is_busy = False

    def __call__(self, item: T) -> asyncio.Future[R]:
        self._waiting.append((item, result := asyncio.get_running_loop().create_future()))
        if not self._is_busy:
            self._is_busy = True
            self._start(self._drain())
        return result

    def _start[V](self, work: Coroutine[None, None, V]) -> asyncio.Task[V]:
        self._tasks.add(task := asyncio.create_task(work))  # the loop keeps only a weak reference
        task.add_done_callback(self._tasks.discard)
        return task

    async def _drain(self) -> None:
        while self._waiting:
            batch, weight = [], 0
            while self._waiting and weight < self._heaviest:
                batch.append(self._waiting.popleft())
                weight += self._weigh(batch[-1][0])
            work = self._start(self._work([item for item, _ in batch]))
            self._start(self._deliver(work, [future for _, future in batch]))
            await asyncio.wait([work], timeout=self._patience)
        self._is_busy = False

    async def _deliver(self, work: Awaitable[list[R]], futures: list[asyncio.Future[R]]) -> None:
        try:
            results = await work
            for _ in range(_HEAD_START if self._waiting else 0):
                await asyncio.sleep(0)
            for future, result in zip(futures, results, strict=True):
                if not future.done():
                    future.set_result(result)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
