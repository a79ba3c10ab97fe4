"""Carriers between the places of `servers.py`. As a script, it is a mover that tests can kill."""

import itertools
import json
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from pathlib import Path

from daybreak.schema.reading import read_definitions
from daybreak.transfer.carrier import Carrier
from daybreak.transfer.meter import Meter

MIB = 2**20
_FORKS = multiprocessing.get_context("forkserver")


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def action_between(source, destination, **keys):
    action = {"from": source.endpoint, "to": destination.endpoint, **keys}
    return read_definitions({"site.yaml": json.dumps({"actions": {"a": action}})}).actions["a"]


def carrier_between(source, destination, journals, **keys):
    secrets = source.secrets | destination.secrets
    return Carrier(action_between(source, destination, **keys), secrets.__getitem__, journals)


@contextmanager
def midway(size, act):
    """Has the first copy that gets `size` bytes far call `act` with its meter, and wait for it."""
    count, once = Meter.count, threading.Lock()

    def count_and_act(meter, *arguments, **keys):
        count(meter, *arguments, **keys)
        if meter.bytes_done >= size and once.acquire(blocking=False):
            act(meter)

    Meter.count = count_and_act
    try:
        yield
    finally:
        Meter.count = count
    assert once.locked(), "no copy got so far"


def start_mover(source, destination, journals, path, token, halt_at=None, **keys):
    """With `halt_at`, it prints a line after so many bytes, and waits to be killed."""
    action, secrets = action_between(source, destination, **keys), source.secrets
    mover = subprocess.Popen([sys.executable, __file__], stdin=-1, stdout=-1)
    with mover.stdin:
        orders = (action, secrets | destination.secrets, journals, path, token, halt_at)
        pickle.dump(orders, mover.stdin)
    return mover


def carry_until(event, count, setting, path, token, keys):
    """The exit code of a mover that is killed just before an audit event's `count`th time."""
    _FORKS.set_forkserver_preload([__name__, "servers"])
    mover = _FORKS.Process(target=_die_at, args=(event, count, setting, path, token, keys))
    mover.start()
    mover.join()
    return mover.exitcode


def _die_at(event, count, setting, path, token, keys):
    carrier, seen = carrier_between(*setting, **keys), itertools.count(1)

    def hook(name, _):
        if name == event and next(seen) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    carrier.carry(path, token, first=True)


def _halt(meter):
    print("halted", flush=True)
    meter.stop.wait()


def _move(action, secrets, journals, path, token, halt_at):
    halting = midway(halt_at, _halt) if halt_at else nullcontext()
    with Carrier(action, secrets.__getitem__, journals) as carrier, halting:
        carrier.carry(path, token, first=True)
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps({"peak": int(peak) * 1024, "modules": list(sys.modules)}))


if __name__ == "__main__":
    _move(*pickle.load(sys.stdin.buffer))
