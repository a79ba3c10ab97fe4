"""The console's queries on SQLite and PostgreSQL, with runs in every state."""

import random
from datetime import date

import pytest
from postgres import Postgres

from daybreak.consumers.console_views import ConsoleViews
from daybreak.consumers.facts import StoredFacts
from daybreak.consumers.run_views import RunViews
from daybreak.consumers.staging import planner_for
from daybreak.host.home import Home
from daybreak.schema import console as c
from daybreak.schema.access import Access
from daybreak.schema.memory import ONLY, Memory, NodeState
from daybreak.schema.messages import Setup
from daybreak.schema.packing import pack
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
  later: {{schedule: daily, jobs: {{c: {{run: x, after: "chain/*"}}}}}}
"""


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
    runs = [made_up(dice, order) for day in DAYS for order in planner.scheduled(day)]
    home = Home(tmp_path_factory.mktemp("home"))
    with open_store(place) as connection:
        store = Store(connection)
        store.put_runs(runs)
        store.save_memory(memory)
        store.add_version(1, 0, "test", None, "", pack(definitions))
        store.commit()
        views = ConsoleViews(store, RunViews(store, lambda _: None), lambda _: planner, master=True)
        yield runs, lambda it: views.answer(StoredFacts(home, store, Access(), master=True), it)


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
    assert graph.streams == ["chain", "later", "wide"]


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
