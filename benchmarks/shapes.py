"""Shapes of work, each timed from its order until the master has the last outcome."""

from contextlib import ExitStack
from itertools import pairwise

from figures import by_hand, jobs, order_and_wait
from growth import Clock
from outsiders import call
from sites import Station, eventually
from tree import ticket

from daybreak.schema.requests import GetProgress, OrderStream, ReadOutput
from daybreak.schema.views import Ordered, Output, Progress

JOBS_IN_A_SMALL_STREAM = 3
LINE = "2027-01-05 02:00:00 INFO loaded 4,096 rows into the ledger"
HOPS = 100
PATIENCE = 300


def install(site: Station, clock: Clock, definitions: dict) -> None:
    path = site.write(definitions)
    with clock("apply"):
        site.cli("apply", path, "--yes")


def order(site: Station, stream: str) -> Ordered:
    return site.client.post("order", OrderStream(target=stream), Ordered)


def explain(site: Station, clock: Clock, run: str) -> None:
    """What an operator opens to see why it waits."""
    token = site.home.token.read_text().strip()
    for view, field in (("why", "run"), ("run", "run"), ("graph", "around"), ("board", "stream")):
        value = run.partition("/")[0] if field == "stream" else run
        with clock(f"GET /api/{view} of the waiting"):
            assert call(site, f"GET /api/{view}", {field: value}, token).status == 200


def independent(site: Station, clock: Clock, size: int) -> None:
    install(site, clock, by_hand(**{f"plain{size}": jobs(size)}))
    with clock("run"):
        order_and_wait(site, f"plain{size}")


def fan_out_and_in(site: Station, clock: Clock, size: int) -> None:
    middle, name = jobs(size, after="first"), f"fan{size}"
    ends = {"first": {"confirm": True}, "last": {"after": list(middle)}}
    install(site, clock, by_hand(**{name: middle | ends}))
    with clock("order"):
        order(site, name)
    explain(site, clock, f"{name}/last")
    with clock("run"):
        site.cli("confirm", f"{name}/first")
        site.await_state(f"{name}/last", "ok", PATIENCE)


def stream_on_stream(site: Station, clock: Clock, size: int) -> None:
    early, late = f"early{size}", f"late{size}"
    first = jobs(size, after="first") | {"first": {"confirm": True}}
    install(site, clock, by_hand(**{early: first, late: jobs(size, after=f"{early}/*")}))
    with clock("order"):
        order(site, early)
        order(site, late)
    explain(site, clock, f"{late}/j0")
    with clock("GET /api/progress of the waiting"):
        site.client.get("progress", GetProgress(pattern=late), Progress)
    with clock("run"):
        site.cli("confirm", f"{early}/first")
        site.cli("wait", late)


def small_streams(site: Station, clock: Clock, size: int) -> None:
    definitions = by_hand()
    definitions["streams"] = {
        f"small{size}-{n}": {
            "schedule": "daily",
            "jobs": jobs(JOBS_IN_A_SMALL_STREAM, chained=True),
        }
        for n in range(size)
    }
    path = site.write(definitions)
    with clock("apply for three days, and run"):
        site.cli("apply", path, "--yes", "--run-missed")
        site.cli("wait", f"small{size}-*")


def contended(site: Station, clock: Clock, size: int) -> None:
    def claims(n: int) -> dict[str, object]:
        lock = "exclusive" if n % 100 == 0 else "shared"
        return {"needs": {"db": 1 + n % 3}, "locks": {"ledger": lock}, "priority": n % 100}

    streams = {
        f"shared{size}": {
            name: job | claims(n) for n, (name, job) in enumerate(jobs(size).items())
        },
        f"local{size}": jobs(size, needs={"tape": 1}),
    }
    resources = {"db": 8, "tape": {"count": 4, "workstation": "main"}}
    install(site, clock, by_hand(**streams) | {"resources": resources})
    with clock("run, on a shared resource and a lock"):
        order_and_wait(site, f"shared{size}")
    with clock("run, on a workstation's resource"):
        order_and_wait(site, f"local{size}")


def repeats(site: Station, clock: Clock, size: int) -> None:
    """A day of minutes is too long to wait for, so retries stand in for one run's many attempts."""
    name, again = f"minutely{size}", f"again{size}"
    stubborn = {"run": f"[ $DAYBREAK_ATTEMPT = {size} ]", "retries": size, "retry_delay": "0s"}
    definitions = by_hand(**{name: jobs(size, every="1m"), again: {"job": stubborn}})
    install(site, clock, definitions)
    with clock("one round of so many jobs"):
        order(site, name)
        eventually(lambda: all(run.ended for run in site.runs(name).values()), PATIENCE)
    site.cli("cancel", name, "--yes")
    with clock("so many attempts of one run"):
        order_and_wait(site, again)
    definitions["streams"][name]["schedule"] = "daily"
    path = site.write(definitions)
    with clock("forecast of a day's starts"):
        site.cli("forecast", path, "--from", site.day, "--to", site.day)


def large_output(site: Station, clock: Clock, size: int) -> None:
    name, write = f"loud{size}", f"yes '{LINE}' | head -c {size}000000; echo WARN 7"
    rules = [{"when": {"output": r"WARN \d+"}, "do": ["set_ok"]}]
    job = {"run": f"{write}; exit 1", "rules": rules}
    install(site, clock, by_hand(**{name: {"job": job}}))
    with clock("run, with a rule on the output"):
        order_and_wait(site, name)
    run, token = f"{name}/job", site.home.token.read_text().strip()
    with clock("log"):
        assert len(site.cli("log", run).stdout) > size * 10**6
    with clock("GET /api/output, its tail"):
        assert b"WARN" in site.client.get("output", ReadOutput(run=run, tail=True), Output).data
    with clock("web: download"):
        assert len(call(site, "GET /output", {"run": run}, token).body) > size * 10**6
    with clock("web: search"):
        assert call(site, "GET /output", {"run": run, "find": "warn"}, token).json["lines"]


def deep_tree(site: Station, clock: Clock, size: int) -> None:
    """Each domain has one workstation, its manager. All of them run."""
    names = ["main", *(f"w{size}-{n}" for n in range(size))]
    definitions = by_hand(
        down=jobs(1000, workstation=names[-1]),
        across={
            name: job | {"workstation": names[-(n % 2)]}
            for n, (name, job) in enumerate(jobs(HOPS, chained=True).items())
        },
    )
    domains = {name: {"parent": above, "manager": name} for above, name in pairwise(names)}
    definitions["domains"] = {"main": {"manager": "main"}} | domains
    definitions["workstations"] = {name: {"domain": name, "slots": 8} for name in names}
    with ExitStack() as stack:
        master = stack.enter_context(Station(site.folder / f"tree{size}")).up(definitions)
        for name in names[1:]:
            (path := master.folder / "ticket").write_text(ticket(master, name))
            stack.enter_context(Station(master.folder, name)).up(None, "--join", path)
        with clock("1,000 jobs at the bottom"):
            order_and_wait(master, "down")
        with clock(f"{HOPS} hops between top and bottom"):
            order_and_wait(master, "across")
