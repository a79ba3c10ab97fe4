"""Celery's worker, and the timing of work given to it: `python on_celery.py SHAPE COUNT`."""

import os
import subprocess
import sys
import time

import celery

app = celery.Celery("on_celery", broker=os.environ["BROKER_URL"], backend="rpc://")
app.conf.update(worker_prefetch_multiplier=0, worker_enable_remote_control=False)


@app.task(name="job")
def job() -> int:
    return subprocess.run(["/bin/sh", "-c", "true"], close_fds=False).returncode


def measure(shape: str, count: int) -> float:
    began = time.perf_counter()
    if shape == "wide":
        results = [job.delay() for _ in range(count)]
        assert all(result.get(60) == 0 for result in results)
    else:
        sys.setrecursionlimit(100_000)  # a chain's results nest
        last = celery.chain([job.si() for _ in range(count)]).delay()
        last.parent = None  # or the client would go through all of them at each message
        assert last.get(120) == 0
    return time.perf_counter() - began


if __name__ == "__main__":
    print(measure(sys.argv[1], int(sys.argv[2])))
