"""The timing of a Prefect flow whose tasks run in its process: `python on_prefect.py SHAPE COUNT`.

The clock stops when the flow returns, though the server has yet to store many of the outcomes.
"""

import subprocess
import sys
import time

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import ThreadPoolTaskRunner


@task(cache_policy=NO_CACHE, persist_result=False)
def job() -> int:
    return subprocess.run(["/bin/sh", "-c", "true"], close_fds=False).returncode


@flow(task_runner=ThreadPoolTaskRunner(max_workers=8), persist_result=False)
def work(shape: str, count: int) -> None:
    if shape == "wide":
        codes = [future.result() for future in [job.submit() for _ in range(count)]]
    else:
        codes = [job() for _ in range(count)]
    assert codes == [0] * count


def measure(shape: str, count: int) -> float:
    work(shape, 1)  # the first flow of a process imports much, and connects
    began = time.perf_counter()
    work(shape, count)
    return time.perf_counter() - began


if __name__ == "__main__":
    print(measure(sys.argv[1], int(sys.argv[2])))
