"""Faults at exact moments, put into a site's processes from outside by a sitecustomize.

Each trap is a file in the site's folder, so a test arms it while the site runs.
"""

import os
import signal
import sys
import time
from pathlib import Path

_SITECUSTOMIZE = """
import runpy
runpy.run_path({file!r})["install"]({folder!r})
"""


def with_traps(folder):
    """The environment for a Station in this folder."""
    (folder / "sitecustomize.py").write_text(
        _SITECUSTOMIZE.format(file=__file__, folder=str(folder))
    )
    return {"PYTHONPATH": str(folder)}


def install(folder):
    traps = {
        "daybreak.consumers.master": _trap_master,
        "daybreak.consumers.agent": _trap_agent,
        "daybreak.consumers.supervisor": _hurry_supervisor,
    }
    for module in traps.keys() & set(sys.orig_argv):
        traps[module](Path(folder))


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _trap_master(folder):
    from daybreak.consumers.newday import STEPS, NewDay
    from daybreak.consumers.node import Node

    step, turn = NewDay._step, Node.turn

    def step_unless_paused(self, cycle):
        if (folder / f"pause-{STEPS[cycle.step]}").exists():
            (folder / f"paused-{STEPS[cycle.step]}").touch()
            time.sleep(0.02)  # the loop goes on, and asks again
        else:
            step(self, cycle)

    def turn_then_die(self, *arguments):
        effects = turn(self, *arguments)
        stepped = any(each.event.startswith("newday.") for each in effects.events)
        if stepped and (folder / "die-after-each-step").exists():
            _die()  # committed, but nothing is acknowledged or published
        return effects

    NewDay._step, Node.turn = step_unless_paused, turn_then_die


def _trap_agent(folder):
    from daybreak.host.jobs import Jobs

    start = Jobs.start

    def die_or_start(self, order, attempt):
        if (trap := folder / "die-before-spawn").exists():
            trap.unlink()
            _die()
        start(self, order, attempt)

    Jobs.start = die_or_start


def _hurry_supervisor(folder):
    """Its back-off has tests of its own, and here would only add seconds to each kill."""
    from daybreak.consumers import children

    children._LONGEST_PAUSE_AFTER_KILL_SECONDS = 0
