"""The names that a shell can complete."""

from collections.abc import Iterable
from itertools import chain, islice

from ..schema.definitions import Definitions
from ..schema.requests import ListNames
from .facts import StoredFacts

_MOST = 2000


def names(facts: StoredFacts, definitions: Definitions | None, request: ListNames) -> list[str]:
    found = _all(facts, definitions, request) if definitions else ()
    return list(islice((name for name in found if name.startswith(request.prefix)), _MOST))


def _all(facts: StoredFacts, definitions: Definitions, request: ListNames) -> Iterable[str]:
    if request.kind != "jobs":
        listed: Iterable[str] = getattr(definitions, request.kind)
        return listed if facts.access.may("viewer") else ()
    streams = [name for name in definitions.streams if facts.access.may("viewer", name)]
    matching = [name for name in streams if name.startswith(request.prefix.partition("/")[0])]
    if len(matching) > 1 and "/" not in request.prefix:
        return matching
    # With one stream left, its jobs too: the shell then stops at the name, and adds no space.
    jobs = (f"{name}/{job}" for name in matching for job in definitions.streams[name].jobs)
    return chain(matching, jobs)
