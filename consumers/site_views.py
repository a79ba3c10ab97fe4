"""The views of all but runs."""

from fnmatch import fnmatchcase
from statistics import median

from ..schema import requests as r
from ..schema.errors import InvalidError
from ..schema.events import CATALOGUE
from ..schema.patterns import parse_day
from ..schema.problems import suggest
from ..schema.views import AlertView, ConditionView, VersionView
from ..store.reading import Reader
from .facts import StoredFacts


def versions(store: Reader, facts: StoredFacts) -> list[VersionView]:
    return [VersionView(number, facts.time(at), *rest) for number, at, *rest in store.versions()]  # type: ignore[arg-type]


def conditions(facts: StoredFacts, request: r.ListConditions) -> list[ConditionView]:
    wanted = request.day if request.day in (None, "none", "any") else parse_day(request.day or "")
    views = []
    for key, posted in sorted(facts.conditions.items()):
        name, _, day = key.partition("@")
        if fnmatchcase(name, request.name) and wanted in (None, "any", day):
            when = facts.time(posted.time)
            views.append(ConditionView(name, None if day == "none" else day, when, posted.by))
    return views


def alerts(store: Reader, facts: StoredFacts, request: r.ListAlerts) -> list[AlertView]:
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
        for number, event, by, at in store.alerts(open_only=not request.all, limit=request.limit)
    ]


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
