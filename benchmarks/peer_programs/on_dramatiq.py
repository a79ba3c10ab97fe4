"""Dramatiq's workers, and the timing of work given to them: `python on_dramatiq.py SHAPE COUNT`."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

SUBMITTERS = 8

broker = RabbitmqBroker(url=os.environ["BROKER_URL"], confirm_delivery=True)
dramatiq.set_broker(broker)
broker.declare_queue("outcomes")  # the workers serve only `jobs`


def run_shell() -> int:
    return subprocess.run(["/bin/sh", "-c", "true"], close_fds=False).returncode


def publish(outcome: int) -> None:
    broker.enqueue(dramatiq.Message("outcomes", "outcome", (outcome,), {}, {}))


@dramatiq.actor(queue_name="jobs")
def reporting() -> None:
    publish(run_shell())


@dramatiq.actor(queue_name="jobs")
def silent() -> None:
    run_shell()


def measure(shape: str, count: int) -> float:
    """A `silent` chain publishes only its last outcome."""
    outcomes = broker.consume("outcomes", prefetch=1000, timeout=60_000)
    began = time.perf_counter()
    if shape == "wide":
        with ThreadPoolExecutor(SUBMITTERS) as pool:
            list(pool.map(lambda _: reporting.send(), range(count)))
    else:
        steps = [silent if shape == "silent" else reporting] * (count - 1) + [reporting]
        dramatiq.pipeline(step.message_with_options(pipe_ignore=True) for step in steps).run()
    for _ in range(1 if shape == "silent" else count):
        outcome = next(outcomes)
        assert list(outcome.args) == [0]
        outcomes.ack(outcome)
    elapsed = time.perf_counter() - began
    outcomes.close()
    return elapsed


if __name__ == "__main__":
    print(measure(sys.argv[1], int(sys.argv[2])))
