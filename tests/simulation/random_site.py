"""Random definitions that use the whole language, and random edits to them."""

import json

TIMES = ["08:00", "09:00", "09:10", "13:00", "21:00", "03:00"]  # in the order of any day below
CONDITIONS = ["red", "green"]
FILE = "/in/data"


class RandomSite:
    def __init__(self, random):
        self._random = random
        self.edition = 0
        self._jobs_made = 0
        self.site = {
            "timezone": random.choice(["UTC", "Europe/Berlin", "America/New_York"]),
            "new_day": random.choice(["04:00", "07:00"]),
            "days_ahead": random.choice([1, 1, 2]),
        }
        self.domains = {"root": {"manager": "main"}}
        self.workstations = {"main": self._workstation("root") | {"kind": "fault-tolerant"}}
        self.workstations["main"]["pools"] = ["farm"]
        self._named = 0
        for _ in range(random.choice([0, 1, 1, 2, 2, 3, 5])):
            self._add_workstation()
        self.resources = {"db": random.randint(1, 3), "tape": {"count": 1, "workstation": "main"}}
        self.streams = {}
        self.earlier = []  # every job, predecessors first
        for number in range(random.randint(1, 3)):
            self._add_stream(f"s{number}")
        self.streams["extra"] = {"schedule": "manual", "jobs": {"fix": {"run": "sleep 300"}}}

    def add_holds(self):
        self.resources["ledger"] = count = self._random.randint(1, 3)
        for stream in self.streams.values():
            if self._maybe(0.7):
                stream["holds"] = {"ledger": self._random.choice([1, count])}

    def files(self):
        site = self.site | {"description": str(self.edition)}
        sections = ("domains", "workstations", "resources", "streams")
        return {"site.yaml": json.dumps({"site": site} | {s: getattr(self, s) for s in sections})}

    def job(self, name):
        stream, job = name.split("/")
        return self.streams[stream]["jobs"][job]

    def edit(self):
        edits = [self._move_job] * 3 + [self._rewrite_job, self._remove_job, self._add_some_job]
        edits += [self._add_workstation, self._remove_workstation, self._move_workstation]
        for edit in self._random.sample(edits, self._random.randint(1, 3)):
            edit()

    def _maybe(self, chance):
        return self._random.random() < chance

    # The tree.

    def _workstation(self, domain):
        return {
            "domain": domain,
            "slots": self._random.choice([1, 2, 4]),
            "pools": ["farm"] if self._maybe(0.6) else [],
            "kind": "standard" if self._maybe(0.15) else "fault-tolerant",
        }

    def _add_workstation(self):
        self._named += 1
        name, domain = f"w{self._named}", self._random.choice(list(self.domains))
        self.workstations[name] = self._workstation(domain)
        if self._maybe(0.35):
            self.domains[f"d{name}"] = {"parent": domain, "manager": name}
            self.workstations[name] |= {"domain": f"d{name}", "gateway": self._maybe(0.5)}
        elif domain != "root" and self._maybe(0.3):
            self.domains[domain]["backup"] = name

    def _leaf(self):
        servers = {each.get(key) for each in self.domains.values() for key in ("manager", "backup")}
        leaves = [name for name in self.workstations if name not in servers]
        return self._random.choice(leaves) if leaves else None

    def _move_workstation(self):
        if name := self._leaf():
            self.workstations[name]["domain"] = self._random.choice(list(self.domains))

    def _remove_workstation(self):
        if name := self._leaf():
            del self.workstations[name]
            for job in map(self.job, self.earlier):
                if job.get("workstation") == name:
                    self._place(job)

    # Streams and jobs.

    def _add_stream(self, name):
        choice = self._random.choice
        self.streams[name] = stream = {"schedule": "daily", "jobs": {}}
        if self._maybe(0.2):
            stream["schedule"] = choice([{"workdays": "all"}, "manual"])
        elif self._maybe(0.12):
            stream["starts"] = TIMES[:2]
        if self._maybe(0.25):
            stream["limit"] = choice([1, 2])
        stream["catch_up"] = stream["schedule"] != "manual" and self._maybe(0.3)
        for _ in range(self._random.randint(2, 5)):
            self._add_job(name)

    def _add_some_job(self):
        self._add_job(self._random.choice([name for name in self.streams if name != "extra"]))

    def _add_job(self, stream):
        self._jobs_made += 1
        name = f"{stream}/j{self._jobs_made}"
        self.earlier.append(name)
        self.earlier.sort(key=lambda each: each.split("/")[0])
        self._write(name)

    def _rewrite_job(self):
        self._write(self._random.choice(self.earlier))

    def _move_job(self):
        self._place(self.job(self._random.choice(self.earlier)))

    def _remove_job(self):
        name = self._random.choice(self.earlier)
        stream, job = name.split("/")
        if len(self.streams[stream]["jobs"]) > 1:
            self.earlier.remove(name)
            del self.streams[stream]["jobs"][job]
            for other in map(self.job, self.earlier):
                for key in {"after", "after_any"} & other.keys():
                    other[key] = [link for link in other[key] if link["job"] != name]
                    if not other[key]:
                        del other[key]

    def _place(self, job):
        job.pop("pool", None)
        job["workstation"] = self._random.choice(list(self.workstations))
        if "tape" in job.get("needs", ()):
            job["workstation"] = "main"
        elif "run" in job and self._maybe(0.2):
            del job["workstation"]
            job["pool"] = "farm"

    def _write(self, name):
        choice, maybe = self._random.choice, self._maybe
        stream, short = name.split("/")
        job = self._command() if maybe(0.92) else {}
        self.streams[stream]["jobs"][short] = job
        options = [
            (0.5, "at", choice(TIMES[:4])),
            (0.12, "until", choice(TIMES[4:])),
            (0.04, "confirm", True),
            (0.3, "priority", choice([10, 90])),
            (0.1, "late", {choice(["start", "end"]): choice(TIMES[4:])}),
            (0.7, "carry_days", choice([0, 1, 1, 2])),
            (0.03, "wait_for_file", FILE),
            (0.08, "wait_for", self._condition("previous", "any")),
            (0.04, "wait_for_any", CONDITIONS),
            (0.25, "sets", self._condition()),
            (0.06, "clears", self._condition("any")),
        ]
        if self.streams[stream]["schedule"] == "daily":
            options.append((0.1, "schedule", {"weekdays": ["mon", "wed", "fri", "sun"]}))
        job |= {key: value for chance, key, value in options if maybe(chance)}
        before = self.earlier[: self.earlier.index(name)]
        before += sorted({each.split("/")[0] + "/*" for each in before} - {f"{stream}/*"})
        for key, chance, least in (("after", 0.55, 1), ("after_any", 0.15, 2)):
            if len(before) >= least and maybe(chance):
                chosen = self._random.sample(before, min(len(before), choice([least, 2])))
                states = ["ok"] * 5 + ["failed", "ended", "ended"]
                job[key] = [{"job": each, "state": choice(states)} for each in chosen]
        if maybe(0.12) and self.streams[stream]["schedule"] != "manual":
            due = [each for each in self.earlier if self._is_scheduled(each)]
            job.setdefault("after", []).append({"job": choice(due), "day": "previous"})
        self._place(job)

    def _is_scheduled(self, name):
        return self.streams[name.split("/")[0]]["schedule"] != "manual"

    def _condition(self, *more_days):
        day = self._random.choice(["same", "same", "none", *more_days])
        return {"name": self._random.choice(CONDITIONS), "day": day}

    def _command(self):
        choice, maybe = self._random.choice, self._maybe
        seconds = choice([0.001, 2, 600, 3600] * 3 + [5 * 3600] * 2 + [26 * 3600])
        job = {"run": f"sleep {seconds}; echo WARN; exit {choice(['0'] * 6 + ['1', '1 0', '0 1'])}"}
        if maybe(0.12):
            job |= choice([{"every": "7h"}, {"cron": "30 10,15 * * *"}])
        if maybe(0.3):
            job |= {"retries": choice([1, 2]), "retry_delay": choice(["0", "10m"])}
        action = choice(["set_ok", "set_failed", {"set": "red"}, {"order": "extra"}])
        options = [
            (
                0.35,
                "needs",
                choice([{"db": 1}, {"db": self.resources["db"]}, {"db": 1, "tape": 1}]),
            ),
            (0.08, "needs", {"tape": 1}),
            (0.25, "locks", {"books": choice(["shared", "exclusive"])}),
            (0.12, "timeout", "30m"),
            (0.15, "overlap", True),
            (0.15, "rules", [{"when": choice([{"exit": 1}, {"output": "WARN"}]), "do": action}]),
        ]
        return job | {key: value for chance, key, value in options if maybe(chance)}
