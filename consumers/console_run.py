"""All about one run, and what a command would do to some."""

from collections.abc import Iterator
from datetime import date
from statistics import median
from typing import get_args

from ..plan import words
from ..plan.times import add_days
from ..plan.transitions import unfit
from ..plan.why import Explainer
from ..schema.console import PAGE_ROWS, Attempt, Effect, Happening, PastRun, RunDetail
from ..schema.definitions import Job
from ..schema.differences import one_line
from ..schema.events import Event
from ..schema.language import record_of
from ..schema.requests import Verb
from ..schema.runs import Run
from ..store.browsing import Browser
from ..store.reading import Reader
from .console_walks import Walk
from .facts import StoredFacts
from .run_views import run_view

_MOST_EVENTS = 100
_PAST_RUNS = 30
_DAYS_SEARCHED = 400
_STEERED_AHEAD_DAYS = 31


def detail(store: Reader, facts: StoredFacts, run: Run) -> RunDetail:
    browser, order = Browser(store), run.order
    events = browser.events_of(order.id, _days(facts, run), _MOST_EVENTS)
    usual = store.entries(durations=order.name).durations.get(order.name)
    verbs = get_args(Verb.__value__) if facts.access.may("operator", order.stream) else ()
    return RunDetail(
        run=run_view(facts, run),
        late=run.is_late,
        description=order.spec.description,
        explanation=Explainer(facts).explain(run),
        verbs=[verb for verb in verbs if not unfit(verb, order, run.status)],
        attempts=_attempts(facts, run, events),
        happenings=[_happening(facts, event) for event in events],
        history=[
            PastRun(it.order.id, it.order.day, it.status.state, max(0, ended - it.status.started))
            for it in browser.of_job(order.name, "", order.day, _PAST_RUNS)
            if it.status.started and (ended := it.status.ended) and it.status.finished
        ],
        usual_seconds=median(usual) if usual else None,
        definition=dict(_definition(run)),
    )


def effect(facts: StoredFacts, fit: list[Run], unfit: dict[str, str], walk: Walk) -> Effect:
    ids = [run.order.id for run in fit]
    walk.spread(walk.add(fit[:PAGE_ROWS]), forth=PAGE_ROWS)
    chosen = set(ids)
    followers = [run_view(facts, run) for name, run in walk.found.items() if name not in chosen]
    return Effect(
        runs=ids,
        shown=[run_view(facts, run) for run in fit[:PAGE_ROWS]],
        left_out=len(unfit),
        unfit=dict(list(unfit.items())[:PAGE_ROWS]),
        followers=followers,
        more_followers=walk.cut or len(fit) > PAGE_ROWS,
    )


def _days(facts: StoredFacts, run: Run) -> list[str]:
    """Those on which the run's events can have been stored."""
    if not facts.today:
        return []
    first = add_days(min(run.order.day, facts.today), -_STEERED_AHEAD_DAYS)
    count = (date.fromisoformat(facts.today) - date.fromisoformat(first)).days + 1
    return [add_days(first, n) for n in range(min(count, _DAYS_SEARCHED))]


def _attempts(facts: StoredFacts, run: Run, events: list[Event]) -> list[Attempt]:
    status, found = run.status, {}
    # Oldest last, so that an attempt's end wins over a later `set-ok`, which repeats its number.
    for event in events:
        details = event.details
        if isinstance(number := details.get("attempt"), int) and number and "exit_code" in details:
            seconds, code = details.get("seconds"), details["exit_code"]
            seconds = seconds if isinstance(seconds, int | float) else None
            found[number] = Attempt(
                number,
                "ok" if event.event == "run.ok" else "failed",
                None if seconds is None else facts.time(event.time - seconds),
                seconds,
                code if isinstance(code, int) else None,
                str(details.get("message") or "") or None,
            )
    if status.started and (last := found.get(status.attempts)):
        last.started = facts.time(status.started)  # the event may have come late
    elif status.started and status.attempts:
        ended = None if status.state == "running" else status.ended
        outcome = "running" if ended is None else "ok" if status.exit_code == 0 else "failed"
        seconds, code = ended and ended - status.started, status.exit_code if ended else None
        found[status.attempts] = Attempt(
            status.attempts, outcome, facts.time(status.started), seconds, code, None
        )
    return [found[number] for number in sorted(found, reverse=True)]


def _happening(facts: StoredFacts, event: Event) -> Happening:
    user, reason = event.details.get("user"), event.details.get("reason")
    return Happening(
        facts.time(event.time),
        event.event,
        str(event.details.get("verb") or event.details.get("message") or ""),
        str(user) if user else None,
        str(reason) if user and reason else None,
    )


def _definition(run: Run) -> Iterator[tuple[str, str]]:
    order = run.order
    for key, value in record_of(Job).write_keys(order.spec).items():
        if key != "description":
            yield key, value if isinstance(value, str) else one_line(value)
    resolved = {
        "after": [each.target for each in order.after],
        "after_any": [each.target for group in order.after_any for each in group],
        **{
            key: [words.condition(each) for each in getattr(order, key)]
            for key in ("wait_for", "wait_for_any", "sets", "clears")
        },
        "vars": [f"{name}={value}" for name, value in (order.vars or {}).items()],
    }
    yield from ((key, words.some(names, PAGE_ROWS)) for key, names in resolved.items() if names)
    yield "version", str(order.version)
