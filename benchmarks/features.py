"""Each feature through each interface that offers it, on a stream of a given size.

The console is asked as a browser asks it. benchmarks/console.py times the browser too.
"""

from urllib.parse import urlsplit

from figures import by_hand
from growth import Clock
from outsiders import Answer, Wire, add_publisher, call
from publishing import by_amqp, by_http, conditions
from sites import Station, days_after

LINKS_IN_A_CHAIN = 100


class Ways:
    """The interfaces. Each method times one use."""

    def __init__(self, site: Station, clock: Clock) -> None:
        self._site, self._clock = site, clock
        self._token = site.home.token.read_text().strip()
        link = urlsplit(site.json("status")["console_url"])
        cookie = call(site, f"GET {link.path}?{link.query}").headers["set-cookie"]
        self._session = {"cookie": cookie.partition(";")[0], "x-daybreak": "1"}
        self._ask("GET /", None, self._session)  # the first page loads the templates

    def cli(self, what: str, *arguments: object) -> None:
        with self._clock(f"{what}: CLI"):
            self._site.cli(*arguments)

    def http(self, what: str, route: str, given: dict) -> None:
        with self._clock(f"{what}: HTTP"):
            self._ask(route, given)

    def web(self, what: str, path: str, **query: object) -> None:
        with self._clock(f"{what}: web"):
            self._ask(f"GET {path}", query, self._session)

    def steer_by_cli(self, verb: str, pattern: str) -> None:
        self.cli(verb, verb, pattern, "--yes")

    def steer_by_http(self, verb: str, pattern: str) -> None:
        with self._clock(f"{verb}: HTTP"):
            found = self._ask("GET /api/preview", {"verb": verb, "pattern": pattern}).json["runs"]
            self._ask("POST /api/steer", {"verb": verb, "runs": [run["id"] for run in found]})

    def steer_by_web(self, verb: str, stream: str) -> None:
        runs = list(self._site.runs(stream))
        with self._clock(f"{verb}: web"):
            self._ask("GET /command", {"verb": verb, "stream": stream}, self._session)
            self._ask("POST /api/steer", {"verb": verb, "runs": runs}, self._session)

    def _ask(self, route: str, given: dict | None, session: dict | None = None) -> Answer:
        answer = call(self._site, route, given, None if session else self._token, session)
        assert answer.status == 200, (route, answer.body[:500])
        return answer


def chains(size: int, condition: str) -> dict[str, object]:
    """Milestones, so that the time is daybreak's alone."""
    return {
        f"j{n}": {"after": f"j{n - 1}"} if n % LINKS_IN_A_CHAIN else {"wait_for": condition}
        for n in range(size)
    }


def features(site: Station, clock: Clock, size: int) -> None:
    ways, name, daily = Ways(site, clock), f"big{size}", f"daily{size}"
    today, yesterday, later = (days_after(site.day, days) for days in (0, -1, 30))
    definitions = by_hand(**{name: chains(size, name), daily: chains(size, daily)})
    definitions["streams"][daily]["schedule"] = "daily"
    path, last = site.write(definitions), f"{name}/j{size - 1}"

    ways.cli("check", "check", path)
    ways.cli("forecast", "forecast", path, "--from", later, "--to", later)
    ways.cli("apply", "apply", path, "--yes")
    changed = path.read_text().replace("schedule: daily", "schedule: daily\n    limit: 9")
    ways.http("apply, one change", "POST /api/apply", {"files": {"site.yaml": changed}})
    ways.web("apply, its differences", "/versions")
    ways.http("forecast", "GET /api/forecast", {"day": later})
    ways.web("forecast", "/forecast", day=later, stream=daily)
    ways.cli("runs of a coming day", "runs", "--day", later)

    ways.cli("order", "order", name)
    _look(ways, name, last)
    for steer in (ways.steer_by_cli, ways.steer_by_http, ways.steer_by_web):
        for verb in ("hold", "release", "cancel", "rerun"):
            steer(verb, name)
    with clock("a condition that releases them all: CLI"):
        site.cli("condition", "add", name)
        site.cli("wait", name)
    ways.cli("rerun --downstream of a chain", "rerun", f"{name}/j0", "--downstream", "--yes")
    ways.cli("events", "events", "--run", name, "--limit", size)
    ways.http("events", "GET /api/events", {"run": name, "limit": size})
    ways.cli("events of one run", "events", "--run", last)
    ways.web("audit", "/audit")

    ways.http("order, for a past day", "POST /api/order", {"target": name, "day": yesterday})
    site.cli("condition", "add", name, "--day", yesterday)
    site.cli("wait", f"{name}@{yesterday}")
    ways.cli("history", "runs", name, "--day", yesterday)
    ways.http("history", "GET /api/runs", {"pattern": name, "day": yesterday})
    ways.web("history", "/", day=yesterday)

    shop = add_publisher(site, name, "order:*", "condition:*")
    with Wire(shop) as wire:
        with clock("order: AMQP"):
            assert wire.ask({"type": "order", "stream": name, "day": today})["ok"]
        with clock("so many conditions: AMQP"):
            by_amqp(wire, conditions(size))
    with clock("so many conditions: HTTP"):
        by_http(site, shop.token, conditions(size))
    ways.cli("conditions, listed", "condition", "list")
    ways.web("conditions, listed", "/resources")
    site.cli("order", daily)
    ways.http("why, among them", "GET /api/why", {"run": f"{daily}/j0"})


def _look(ways: Ways, name: str, last: str) -> None:
    ways.cli("runs", "runs", name)
    ways.cli("runs --json", "runs", name, "--json")
    ways.http("runs", "GET /api/runs", {"pattern": name})
    ways.web("runs", "/", stream=name)
    ways.web("runs, searched", "/", search="j77")
    ways.cli("why", "why", last)
    ways.http("why", "GET /api/why", {"run": last})
    ways.web("why", "/", run=last)
    ways.web("graph", "/graph", stream=name)
    ways.web("timeline", "/timeline", stream=name)
    ways.web("order, its form", "/order", stream=name)
    ways.http("completion", "GET /api/names", {"prefix": f"{name}/"})
    ways.cli("status", "status")
