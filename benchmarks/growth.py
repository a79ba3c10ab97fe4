"""Timing the same work at a usual size and at ten times it."""

import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from figures import cpu_seconds
from sites import Station

FACTOR = 10
WORST_GROWTH = 1.5
NOISE_SECONDS = 0.15


class Cost(NamedTuple):
    seconds: float
    cpu: float  # of the site, its jobs and the commands


class Clock:
    """`with clock("what"):` times a piece of work."""

    def __init__(self, site: Station) -> None:
        self._site = site
        self.costs: dict[str, Cost] = {}

    @contextmanager
    def __call__(self, what: str) -> Iterator[None]:
        cpu, began = self._settled_cpu(), time.perf_counter()
        yield
        self.costs[what] = Cost(time.perf_counter() - began, self._cpu() - cpu)

    def _settled_cpu(self) -> float:
        """The log and the agent may still be busy with the piece before."""
        used = self._cpu()
        for _ in range(100):
            time.sleep(0.04)
            before, used = used, self._cpu()
            if used - before < 0.015:
                break
        return used

    def _cpu(self) -> float:
        return cpu_seconds(self._site) + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


type Work = Callable[[Station, Clock, int], None]


def compare(site: Station, work: Work, usual: int, unit: str) -> None:
    """Growth is what a unit costs at the larger size, over what it costs at the usual one."""
    sizes, clocks = (usual, FACTOR * usual), (Clock(site), Clock(site))
    for size, clock in zip(sizes, clocks, strict=True):
        work(site, clock, size)
    title = f"{work.__name__.replace('_', ' ')}, {unit}"
    print(f"{title:44}{sizes[0]:>8,}{sizes[1]:>9,}  growth  of CPU")
    for what, small in clocks[0].costs.items():
        large = clocks[1].costs[what]
        growth = large.seconds / small.seconds / FACTOR
        of_cpu = large.cpu / max(small.cpu, 0.01) / FACTOR
        is_steep = growth > WORST_GROWTH and large.seconds > NOISE_SECONDS
        times = f"{small.seconds:6.2f} s{large.seconds:7.2f} s"
        verdict = "  FASTER THAN THE WORK" * is_steep
        print(f"  {what:42}{times}{growth:8.2f}{of_cpu:8.2f}{verdict}", flush=True)
