"""The views of all but runs."""

from fnmatch import fnmatchcase
from statistics import median

from ..broker.topology import Names
from ..schema import requests as r
from ..schema.errors import InvalidError
from ..schema.events import CATALOGUE
from ..schema.patterns import parse_day
from ..schema.problems import suggest
from ..schema.views import (
    AlertView,
    ConditionView,
    Counts,
    PublisherView,
    TokenView,
    UserView,
    VersionView,
)
from ..store import tables
from ..store.browsing import IS_JOB, STATES, Browser, Term
from ..store.reading import Reader
from .accounts import TOKEN_ID_LENGTH
from .facts import StoredFacts
from .permission import stream_of

_MOST_ALERTS_READ = 20_000


def versions(store: Reader, facts: StoredFacts) -> list[VersionView]:
    return [VersionView(number, facts.time(at), *rest) for number, at, *rest in store.versions()]  # type: ignore[arg-type]


def conditions(facts: StoredFacts, request: r.ListConditions) -> list[ConditionView]:
    wanted = request.day if request.day in (None, "none", "any") else parse_day(request.day or "")
    views = []
    for key in sorted(facts.conditions):
        name, _, day = key.partition("@")
        if fnmatchcase(name, request.name) and wanted in (None, "any", day):
            views.append(condition_view(facts, key))
    return views


def condition_view(facts: StoredFacts, key: str) -> ConditionView:
    (name, _, day), posted = key.partition("@"), facts.conditions[key]
    return ConditionView(name, None if day == "none" else day, facts.time(posted.time), posted.by)


def alerts(store: Reader, facts: StoredFacts, request: r.ListAlerts) -> list[AlertView]:
    # Alerts of other streams must not use up the limit, and hide those that the caller may see.
    limit = request.limit if facts.access.may("viewer") else max(request.limit, _MOST_ALERTS_READ)
    found = store.alerts(open_only=not request.all, limit=limit)
    visible = [it for it in found if facts.access.may("viewer", stream_of(it[1]))]
    return [
        AlertView(
            number,
            facts.time(event.time),
            CATALOGUE[event.event],
            event.event,
            str(event.details.get("message", "")),
            event.workstation,
            str(event.details["run"]) if "run" in event.details else None,
            by,
            facts.time(at) if at else None,
        )
        for number, event, by, at in visible[max(0, len(visible) - request.limit) :]
    ]


def counts(store: Reader, facts: StoredFacts) -> Counts:
    browser = Browser(store)
    in_plan = browser.of_day(None, facts.today)

    def by_state(kind: Term) -> dict[str, int]:
        found = browser.counts(in_plan, kind)
        return {state: found[state] for state in STATES}

    open_alerts = store.count(tables.alerts, tables.alerts.c.acknowledged.is_(None))
    return Counts(by_state(IS_JOB), by_state(~IS_JOB), open_alerts, store.count(tables.rejected))


def users(store: Reader, facts: StoredFacts) -> list[UserView]:
    memory = store.memory("users", "tokens")
    views = {
        name: UserView(name, user.grants, user.password_hash is not None, [])
        for name, user in sorted(memory.users.items())
    }
    for key, token in memory.tokens.items():
        times = facts.time(token.made), facts.time(token.expires) if token.expires else None
        views[token.user].tokens.append(TokenView(key[:TOKEN_ID_LENGTH], token.note, *times))
    return list(views.values())


def publishers(store: Reader, names: Names) -> list[PublisherView]:
    known = sorted(store.memory("publishers").publishers.items())
    return [PublisherView(name, names.publisher(name), each.allow) for name, each in known]


def statistics(store: Reader) -> dict[str, float]:
    """Each job's usual duration in seconds."""
    return {job: median(seconds) for job, seconds in store.memory("durations").durations.items()}


def route(facts: StoredFacts, request: r.GetRoute) -> list[str]:
    tree = facts.setup.tree
    for name in (request.source, request.target):
        if name not in tree.workstations:
            hint = suggest(name, tree.workstations)
            raise InvalidError(f"there is no workstation {name!r}; {hint}")
    return tree.route(request.source, request.target)
