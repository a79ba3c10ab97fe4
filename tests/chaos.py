"""Runs a plan on a production site while its parts fail at random: `./run chaos`."""

import argparse
import re
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from itertools import cycle
from pathlib import Path
from random import Random
from typing import NamedTuple

from chaos_faults import Faults
from chaos_plan import Work
from chaos_site import MASTERS, Site, with_hosts
from sites import days_after, eventually

from daybreak.publishers.client import Publisher
from daybreak.schema.errors import DaybreakError
from daybreak.schema.requests import ListRuns, StartNewDay, Steer
from daybreak.schema.views import Done, RunView, Steered

_NEW_DAYS = 3
_STALL_SECONDS = 120


class Outcome(NamedTuple):
    violations: list[str]
    figures: dict[str, object]


class Chaos:
    def __init__(self, folder, options, say=print):
        self._options, self._say, self._random = options, say, Random(options.seed)
        self._work = Work(folder, self._random, options.jobs, options.faults)
        self._site = Site(
            folder,
            brokers=options.brokers,
            full_disk=options.full_disk,
            deduplicates=options.deduplication,
        )
        self._inflicted, self._settled = Counter(), {}
        self._over = threading.Event()
        self._began = 0.0

    def run(self):
        with self._site.running(self._work.definitions) as site:
            assert site.main.day == self._work.day
            self._work.begin_day(self._work.day)
            self._login = site.main.json("publisher", "add", "erp", "--allow", "order:orders",
                "--allow", "condition:go-*", "--allow", "transfer:ship")  # fmt: skip
            self._began = time.monotonic()
            with ThreadPoolExecutor(1) as pool:
                operator = pool.submit(self._operate)
                try:
                    self._strike()
                    mended = time.monotonic()
                    unfinished = self._await_the_end()
                finally:
                    self._over.set()
            operator.result()
            figures = self._figures(mended)
        return Outcome(self._work.ledger.violations() + unfinished, figures)

    def _note(self, text):
        self._say(f"{time.strftime('%T')} {time.monotonic() - self._began:6.1f} s  {text}")

    def _strike(self):
        options, faults = self._options, Faults(self._site)
        schedule = faults.schedule(self._random, options.faults, options.gap)
        new_days = {options.faults * (n + 1) // (_NEW_DAYS + 1) for n in range(_NEW_DAYS)}
        brokers = cycle(self._site.cluster.nodes)
        with (
            ThreadPoolExecutor(64) as pool,
            ThreadPoolExecutor(4) as outside,
            ThreadPoolExecutor(1) as calendar,
        ):
            work, day = [], self._work.day
            for wave, fault in enumerate(schedule):
                time.sleep(max(0.0, self._began + wave * options.gap - time.monotonic()))
                work.append(outside.submit(self._publish, self._work.release(wave), brokers))
                time.sleep(self._random.uniform(0, options.gap / 3))
                if wave in new_days:
                    work.append(calendar.submit(self._end_day, day))
                    self._work.begin_day(day := days_after(day))
                work.append(pool.submit(self._inflict, faults, fault))
        for each in work:
            each.result()

    def _inflict(self, faults, fault):
        with faults.inflict(fault) as hit:
            self._inflicted[kind := fault.kind.replace("_", " ")] += 1
            self._note(f"{kind}: {hit}, {fault.seconds} s")
            time.sleep(fault.seconds)

    def _publish(self, messages, brokers):
        """Each twice, as a publisher does that has missed its confirmation."""

        def sent():
            url = with_hosts(self._login["url"], [next(brokers).ports["amqp"]])
            ca = self._site.cluster.ca.read_text()
            with suppress(DaybreakError), Publisher(url, ca=ca, timeout=3) as publisher:
                publisher.send(*messages)
                return True

        for _ in range(2):
            eventually(sent, 300)

    def _call(self, act):
        """At whichever gateway answers; None if neither does."""
        for name in MASTERS:
            with suppress(DaybreakError, OSError):
                return act(self._site.machines[name].client)
        return None

    def _end_day(self, day):
        request = StartNewDay(after=date.fromisoformat(day))
        done = eventually(lambda: self._call(lambda it: it.post("newday", request, Done)), 600)
        self._note(done.message)

    def _runs(self, state):
        request = ListRuns(state=state)
        return self._call(lambda it: it.get("runs", request, list[RunView], within=10))

    def _operate(self):
        """Reruns what could not start, on a full disk. If it had, the checker will see that."""
        while not self._over.wait(3):
            failed = self._runs("failed") or []
            for run in failed:
                if self._settled.get((run.id, run.attempts)) is None:
                    self._note(f"{run.id} failed: {run.reason}")
                self._settled[run.id, run.attempts] = run.reason
            if unstarted := [run.id for run in failed if run.reason == "start"]:
                steer = Steer(verb="rerun", runs=unstarted)
                self._call(lambda it, steer=steer: it.post("steer", steer, Steered, within=10))

    def _await_the_end(self):
        """Returns what the master still counts as unfinished once nothing moves any more."""
        left, since = None, time.monotonic()
        while time.monotonic() < since + _STALL_SECONDS:
            missing = len(self._work.ledger.missing())
            if missing != left:
                left, since = missing, time.monotonic()
            if not missing and self._unfinished() == []:
                return []
            time.sleep(0.5)
        runs = self._unfinished()
        if runs is None:
            return ["no master answers"]
        for run in runs[:5]:
            self._say(self._site.main.cli("why", run.id, code=None).stdout)
        return [f"still {run.state}: {run.id}" for run in runs]

    def _unfinished(self):
        found = [self._runs(state) for state in ("failed", "held", "running", "waiting")]
        return None if None in found else [run for runs in found for run in runs]

    def _figures(self, mended):
        now = time.monotonic()
        self._site.main.await_log()
        events = self._site.main.events()
        counts = Counter(it["event"] for it in events)
        restarts = (it["message"] for it in events if it["event"] == "process.restarted")
        ledger, last_wave = self._work.ledger, ["+", f"go-{self._options.faults - 1}"]
        lines = ledger.lines()
        return {
            "jobs that ran": _jobs_ended(lines),
            "of them, before the last fault": _jobs_ended(lines[: lines.index(last_wave)]),
            "files delivered": sum(path.exists() for path in ledger.copies),
            "faults": self._inflicted.total(),
            "by kind": dict(sorted(self._inflicted.items())),
            "takeovers": counts["master.took_over"],
            "New Days": counts["newday.resumed"],
            "processes restarted": counts["process.restarted"],
            "of them, after an error": dict(
                Counter(re.sub(r" \(see .*", "", it)[:200] for it in restarts if "failed" in it)
            ),
            "attempts that failed": dict(Counter(self._settled.values())),
            "seconds in all": round(now - self._began),
            "seconds after the last repair": round(now - mended),
        }


def _jobs_ended(lines):
    return sum(sign == "-" and not name.startswith("go-") for sign, name in lines)


def parse(arguments=None):
    parser = argparse.ArgumentParser("./run chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="for the plan and the faults; default 1")
    add("--jobs", type=int, default=20_000, help="default 20000")
    add("--faults", type=int, default=200, help="default 200")
    add("--gap", type=float, default=2.5, help="seconds between faults; default 2.5")
    add("--brokers", type=int, default=3, help="nodes in the cluster; default 3")
    add("--no-full-disk", dest="full_disk", action="store_false", help="that needs `unshare`")
    add("--no-deduplication", dest="deduplication", action="store_false", help="so that it fails")
    options = parser.parse_args(arguments)
    if not (0 < options.faults <= options.jobs // 2 and options.gap > 0 and options.brokers > 0):
        parser.error("give numbers above 0, and at least two jobs for each fault")
    return options


def main():
    options, folder = parse(), Path(tempfile.mkdtemp(prefix="daybreak-chaos-")).resolve()
    print(f"seed {options.seed}; starting the site in {folder}", flush=True)
    violations, figures = Chaos(folder, options, lambda text: print(text, flush=True)).run()
    print(*(f"{name}: {value}" for name, value in figures.items()), sep="\n")
    print(f"violations: {len(violations)}", *violations[:20], sep="\n  ")
    if violations:
        sys.exit(f"the homes, with their logs, are kept in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
