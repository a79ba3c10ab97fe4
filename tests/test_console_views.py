"""The queries of the console and of `runs`, on SQLite and PostgreSQL, with runs in every state."""

import random
from collections import Counter
from datetime import date

import pytest
from postgres import Postgres

from daybreak.consumers import downstream
from daybreak.consumers.console_views import ConsoleViews
from daybreak.consumers.event_views import list_events
from daybreak.consumers.facts import StoredFacts
from daybreak.consumers.run_views import RunViews
from daybreak.consumers.staging import planner_for
from daybreak.host.home import Home
from daybreak.schema import console as c
from daybreak.schema import requests as r
from daybreak.schema.access import Access
from daybreak.schema.errors import InvalidError
from daybreak.schema.events import Event
from daybreak.schema.memory import ONLY, Memory, NodeState
from daybreak.schema.messages import Setup
from daybreak.schema.packing import pack
from daybreak.schema.patterns import Pattern
from daybreak.schema.reading import read_definitions
from daybreak.schema.runs import FOREVER, Custody, Run, Status
from daybreak.schema.tree import Tree
from daybreak.store.browsing import STATES
from daybreak.store.database import open_store
from daybreak.store.writing import Store

DAYS = YESTERDAY, TODAY, TOMORROW = "2027-01-04", "2027-01-05", "2027-01-06"
WIDE = ", ".join(f"j_{n}: {{run: x}}" for n in range(160))
DEFINITIONS = f"""
site: {{timezone: UTC}}
streams:
  wide: {{schedule: daily, jobs: {{{WIDE}}}}}
  chain:
    schedule: daily
    jobs:
      a: {{run: x}}
      sundays: {{run: x, after: a, schedule: {{weekdays: sun}}}}
      b: {{run: x, after: sundays}}
  wider: {{schedule: daily, starts: ["01:00", "02:00"], jobs: {{j_1: {{}}, a: {{}}}}}}
  later: {{schedule: daily, jobs: {{c: {{run: x, after: "chain/*"}}}}}}
"""
EVENTS = [
    Event(0.0, name, "main", details)
    for name, details in [
        ("stream.ordered", {"stream": "wide", "day": TODAY}),
        ("run.started", {"run": f"wide/j_1@{TODAY}"}),
        ("run.ok", {"run": f"wide/j_10@{TODAY}", "message": f"like wide/j_1@{TODAY}"}),
        ("runs.steered", {"ids": f"wide/j_11@{TODAY} wide/j_1@{TODAY}"}),
        ("run.ok", {"run": f"wider/j_1@{TODAY}:2"}),
    ]
]


def made_up(dice, order):
    status = Status(state=dice.choice(STATES), late=("end",) * (dice.random() < 0.2))
    status.last_day = dice.choice([order.day, TOMORROW]) if status.finished else FOREVER
    return Run(order, status, Custody())


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def place(request, tmp_path_factory):
    if request.param == "sqlite":
        yield tmp_path_factory.mktemp("views") / "store.db"
    else:
        with Postgres("fsync=off") as server:
            yield server.database()


@pytest.fixture(scope="module")
def world(place, tmp_path_factory):
    """All the runs, and a way to ask about them."""
    definitions, dice = read_definitions({"site.yaml": DEFINITIONS}), random.Random(8)
    setup = Setup(1, definitions.site, Tree(definitions.domains, definitions.workstations), {})
    planner, memory = planner_for(definitions, setup), Memory()
    memory.setup.put(ONLY, setup)
    memory.state.put(ONLY, NodeState(day=TODAY))
    memory.staged.put(TOMORROW, 1)
    runs = [made_up(dice, order) for day in DAYS for order in planner.scheduled(day)]
    home = Home(tmp_path_factory.mktemp("home"))
    with open_store(place) as connection:
        store = Store(connection)
        store.put_runs(runs)
        store.save_memory(memory)
        store.add_version(1, 0, "test", None, "", pack(definitions))
        store.add_events(EVENTS, TODAY)
        store.commit()
        of_runs = RunViews(store, lambda _: planner)
        views = ConsoleViews(store, of_runs, lambda _: planner, store.definitions, master=True)

        def ask(request):
            facts = StoredFacts(home, store, Access(), master=True)
            match request:
                case r.GetRunPage():
                    return of_runs.page(facts, request)
                case r.GetProgress():
                    return of_runs.progress(facts, request)
                case list():
                    return downstream.all_that_follows(store, request, TODAY)
                case r.ListEvents():
                    return list_events(store, facts, request)
            return views.answer(facts, request)

        yield runs, ask


def every_row(ask, **filters):
    total = ask(c.GetBoard(**filters)).total
    pages = range(1, -(-total // c.PAGE_ROWS) + 1)
    return [row for page in pages for row in ask(c.GetBoard(page=page, **filters)).rows]


def test_the_pages_hold_each_run_of_the_plan_once_with_the_trouble_first(world):
    runs, ask = world
    plan = [run for run in runs if run.order.day <= TODAY <= run.status.last_day]
    rows = every_row(ask)
    assert sorted(row.run.id for row in rows) == sorted(run.order.id for run in plan)
    urgency = [
        (row.run.state != "failed", row.run.state != "failed" and not row.late) for row in rows
    ]
    assert urgency == sorted(urgency)
    counts = {state: sum(run.status.state == state for run in plan) for state in STATES}
    assert ask(c.GetBoard()).counts == counts | {"late": sum(run.is_late for run in plan)}


@pytest.mark.parametrize("day", DAYS)
@pytest.mark.parametrize("state", ["late", "failed", "waiting"])
def test_a_day_and_a_state(world, day, state):
    runs, ask = world
    wanted = {
        run.order.id
        for run in runs
        if run.order.day == day and (run.is_late if state == "late" else run.status.state == state)
    }
    assert {it.run.id for it in every_row(ask, day=date.fromisoformat(day), state=state)} == wanted


def test_a_search_takes_its_words_as_they_are(world):
    _, ask = world
    totals = [
        ask(c.GetBoard(day=date.fromisoformat(TODAY), search=text)).total
        for text in ("WIDE _15", "%", "j_1_", "'")
    ]
    assert totals == [11, 0, 0, 0]


def test_followers_are_found_past_a_job_that_is_not_due_and_through_a_whole_stream(world):
    _, ask = world
    graph = ask(c.GetGraph(around=f"chain/a@{TODAY}"))
    edges = {(it.source.partition("@")[0], it.target.partition("@")[0]) for it in graph.edges}
    assert edges == {("chain/a", "chain/b"), ("chain/b", "chain/*"), ("chain/*", "later/c")}
    assert graph.streams == ["chain", "later", "wide", "wider"]


def test_a_picture_that_is_too_large_says_so(world):
    _, ask = world
    timeline = ask(c.GetTimeline(stream="wide"))
    assert (timeline.cut, len(timeline.lanes)) == (True, 150)


def test_the_other_views_answer(world):
    _, ask = world
    assert ask(c.GetRun(run="later/c")).definition["after"] == f"chain/*@{TODAY}"
    assert ask(c.GetQueues()) == c.Queues([], [])
    assert [(it.name, it.count) for it in ask(c.GetForecast()).due][:2] == [
        ("wide", 160),
        ("chain", 2),
    ]


def in_pages(ask, limit, **filters):
    """The ids, having checked that each page says how many follow it."""
    request, ids, totals = r.GetRunPage(limit=limit, count=True, **filters), [], set()
    while True:
        page = ask(request)
        ids += [run.id for run in page.runs]
        totals.add(len(ids) + page.more)
        if not page.next:
            assert totals == {len(ids)}
            return ids
        assert len(page.runs) == limit
        request.after = page.next


@pytest.mark.parametrize(
    "text",
    [
        *("*", "wide", "wide*", "*e?", "*/j_1", "w*r/a", "*/j_1?", "wider/a", "wid/*", "*/j"),
        *(f"*@{YESTERDAY}", f"*/a@{YESTERDAY}", f"*@{TODAY}:2", f"wider/a@{TOMORROW}:2"),
        *(f"wide@{TODAY}:1", f"wider/?@{TODAY}:2"),
    ],
)
def test_pages_of_runs_hold_each_match_once_by_day_and_stream(world, text):
    runs, ask = world
    pattern = Pattern.parse(text)
    wanted = [
        run
        for run in sorted(runs, key=lambda run: (run.order.day, run.order.stream))
        if pattern.matches(run.order)
        and (pattern.day or run.order.day <= TODAY <= run.status.last_day)
    ]
    limit = 1 + len(wanted) // 4
    assert in_pages(ask, limit, pattern=text) == [run.order.id for run in wanted]
    failed = [run.order.id for run in wanted if run.status.state == "failed"]
    assert in_pages(ask, limit, pattern=text, state="failed", domain="root") == failed
    if wanted:
        counts = Counter(run.status.state for run in wanted)
        assert ask(r.GetProgress(pattern=text)).counts == counts


def test_a_day_that_is_not_staged_is_listed_in_pages_too(world):
    runs, ask = world
    today = sorted((it.order for it in runs if it.order.day == TODAY), key=lambda it: it.stream)
    wanted = [order.id.replace(TODAY, "2027-01-12") for order in today]
    assert in_pages(ask, 33, pattern="*@2027-01-12") == wanted
    assert in_pages(ask, 33, pattern="*@2027-01-12", state="ok") == []


def test_what_follows_a_page_is_counted_only_so_far(world, monkeypatch):
    _, ask = world
    request = r.GetRunPage(limit=1, count=True)
    following = ask(request).more
    for most in (1, following - 1, following, following + 1):
        monkeypatch.setattr(r, "MOST_COUNTED", most)
        assert ask(request).more == min(most, following)


def test_a_made_up_place_in_the_list_is_refused(world):
    _, ask = world
    with pytest.raises(InvalidError, match="the `next` of the page before"):
        ask(r.GetRunPage(after=f"{TODAY},wide"))


def test_events_about_some_runs(world):
    _, ask = world
    found = {
        name: [it["seq"] for it in ask(r.ListEvents(run=name)).events]
        for name in ("wide/j_1", f"*/j_1?@{TODAY}", "wider", "*")
    }
    assert list(found.values()) == [[1, 2, 4], [1, 3, 4], [5], [1, 2, 3, 4, 5]]


@pytest.mark.parametrize("searches", [0, 1, 10])
def test_all_that_follows_is_found_by_searching_or_by_reading_all(world, monkeypatch, searches):
    runs, ask = world
    monkeypatch.setattr(downstream, "MOST_SEARCHES", searches)
    first = [run for run in runs if run.order.id == f"chain/a@{TODAY}"]
    assert sorted(run.order.id for run in ask(first)) == [f"chain/b@{TODAY}", f"later/c@{TODAY}"]
