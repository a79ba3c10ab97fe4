"""What the shell offers for an argument. It asks the site, and offers nothing if that is down."""

from collections.abc import Callable
from typing import Literal

from ..schema.errors import DaybreakError

_SECONDS = 2.0


def offer(kind: Literal["jobs", "actions", "workstations"]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        from ..schema.requests import ListNames
        from .client import Client

        request = ListNames(kind=kind, prefix=incomplete)
        try:
            return Client().get("names", request, list[str], within=_SECONDS)
        except DaybreakError:
            return []

    return complete
