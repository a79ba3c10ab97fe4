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
from pathlib import Path

from daybreak.schema.reading import read_definitions
from daybreak.transfer.carrier import Carrier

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


def start_mover(source, destination, journals, path, token, **keys):
    action, secrets = action_between(source, destination, **keys), source.secrets
    mover = subprocess.Popen([sys.executable, __file__], stdin=-1, stdout=-1)
    with mover.stdin:
        orders = (action, secrets | destination.secrets, journals, path, token)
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


def _move(action, secrets, journals, path, token):
    with Carrier(action, secrets.__getitem__, journals) as carrier:
        carrier.carry(path, token, first=True)
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps({"peak": int(peak) * 1024, "modules": list(sys.modules)}))


if __name__ == "__main__":
    _move(*pickle.load(sys.stdin.buffer))
