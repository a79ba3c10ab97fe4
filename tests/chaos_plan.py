"""The work of a chaos run: waves of jobs that wait for each other across the workstations.

An outside system starts each wave with a condition, so there is work in flight at every fault.
"""

from datetime import UTC, datetime, timedelta

from chaos_checker import Duty, Ledger
from sites import new_day_in

from daybreak.schema.outside import ConditionMessage, OrderMessage, TransferMessage

DOMAINS = {
    "hq": {"manager": "main", "backup": "main2"},
    "emea": {"parent": "hq", "manager": "lon1", "backup": "lon2"},
}
WORKSTATIONS = {
    "main": {"domain": "hq", "slots": 8},
    "main2": {"domain": "hq", "slots": 8, "pools": ["etl"]},
    "dmz": {"domain": "hq", "slots": 8, "kind": "standard"},
    "lon1": {"domain": "emea", "slots": 8, "pools": ["etl"]},
    "lon2": {"domain": "emea", "slots": 8, "pools": ["etl"]},
}
CAPACITIES = {"db": 3, "ledger": 1, "tape": 1}
_ORDERS_IN_A_WAVE = 3
_CARRY_DAYS = 30


class Work:
    def __init__(self, folder, random, jobs, waves):
        self._random = random
        self._from, self._to = folder / "outgoing", folder / "delivered"
        for each in (self._from, self._to):
            each.mkdir()
        self.ledger = Ledger(folder / "marks", CAPACITIES)
        self.ledger.marks.touch()
        self._site = new_day_in() | {"services": 1}
        self.day = str((datetime.now(UTC) - timedelta(hours=12)).date())
        self._streams = {}
        for wave in range(waves):
            self._add_wave(wave, jobs // waves + (wave < jobs % waves))

    @property
    def definitions(self):
        ordered = {
            "take": self._job("order-$ORDER/take", pool="etl", overlap=True),
            "post": self._job("order-$ORDER/post", after=["take"], needs={"db": 1}, overlap=True),
        }
        daily = {name: self._job("$DAYBREAK_RUN", workstation=name) for name in WORKSTATIONS}
        common = {"defaults": {"carry_days": _CARRY_DAYS}}
        streams = self._streams | {
            "orders": {"schedule": "manual", "vars": {"ORDER": ""}, "jobs": ordered},
            "daily": {"schedule": "daily", "jobs": daily},
        }
        action = {"from": str(self._from), "to": str(self._to), "workstations": ["lon1", "main2"]}
        return {
            "site": self._site,
            "domains": DOMAINS,
            "workstations": WORKSTATIONS,
            "resources": {"db": 3, "tape": {"count": 1, "workstation": "lon1"}},
            "actions": {"ship": action | {"concurrency": 2, "rate": "1MiB/s"}},
            "streams": {name: stream | common for name, stream in streams.items()},
        }

    def begin_day(self, day):
        self.ledger.duties |= {f"daily/{name}@{day}": Duty() for name in WORKSTATIONS}

    def release(self, wave):
        """The messages that start a wave. From now on, what they ask for is owed."""
        duties, gate = self.ledger.duties, f"go-{wave}"
        with self.ledger.marks.open("a") as marks:
            marks.write(f"+ {gate}\n- {gate}\n")
        path = self._add_file(f"request-{wave}")
        messages = [
            ConditionMessage(name=gate, day="none", message_id=gate),
            TransferMessage(action="ship", path=path, message_id=path),
        ]
        for number in range(_ORDERS_IN_A_WAVE):
            name = f"{wave}-{number}"
            duties[f"order-{name}/take"] = Duty()
            duties[f"order-{name}/post"] = Duty([f"order-{name}/take"], "db")
            messages.append(OrderMessage(stream="orders", vars={"ORDER": name}, message_id=name))
        return messages

    def _job(self, name, work="", **keys):
        marks = f"'{self.ledger.marks}'"
        steps = [f'echo "+ {name}" >> {marks}', work, f'echo "- {name}" >> {marks}']
        return {"run": " && ".join(filter(None, steps)), **keys}

    def _add_file(self, name):
        (self._from / name).write_bytes(self._random.randbytes(256 * 1024))
        self.ledger.copies[self._to / name] = self._from / name
        return name

    def _add_wave(self, wave, size):
        random, stream, gate, jobs = self._random, f"w{wave}", f"go-{wave}", {}
        self.ledger.duties[gate] = Duty()
        path = self._add_file(f"job-{wave}")
        wait = {"wait_for": [{"name": gate, "day": "none"}]}
        for number in range(size):
            name = f"{stream}/j{number}"
            earlier = [f"{stream}/j{it}" for it in random.sample(range(number), min(number, 2))]
            if wave and number and random.random() < 0.05:
                earlier.append(f"w{wave - 1}/j0")
            keys, needs = self._draw_place_and_need()
            work = f"sleep {random.choice([0.05, 0.1, 0.3])}" if random.random() < 0.2 else ""
            after = earlier
            if number == size - 1:  # it ends only if the file was whole when it began
                work, after = f"cmp '{self._from / path}' '{self._to / path}'", [*earlier, "ship"]
            if needs:
                work = work or "sleep 0.02"  # long enough for a rival to show
            jobs[f"j{number}"] = self._job(
                name, work, after=after, **keys, **({} if number else wait)
            )
            self.ledger.duties[name] = Duty(earlier or [gate], needs)
        jobs["ship"] = {"transfer": {"action": "ship", "path": path}, **wait}
        self._streams[stream] = {"schedule": {"dates": [self.day]}, "jobs": jobs}

    def _draw_place_and_need(self):
        name, draw = self._random.choice([*WORKSTATIONS, None]), self._random.random()
        place = {"workstation": name} if name else {"pool": "etl"}
        if draw < 0.1:
            return place | {"needs": {"db": 1}}, "db"
        if draw < 0.13:
            return place | {"locks": {"ledger": "exclusive"}}, "ledger"
        if draw < 0.16:
            return {"workstation": "lon1", "needs": {"tape": 1}}, "tape"
        return place, None
