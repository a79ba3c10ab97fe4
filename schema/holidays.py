"""The holidays of a market (`NYSE`), a country (`US`) or a part of one (`GB-ENG`).

The library is imported only when a calendar needs it, which an agent never does.
"""

from datetime import date
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from .problems import suggest

if TYPE_CHECKING:
    from holidays import HolidayBase

OWN_DATES = "write a code such as NYSE, US or GB-ENG, and list your own dates under `closed`"


def holidays_problem(code: str) -> str | None:
    place, dash, part = code.partition("-")
    if place not in _places():
        fix = suggest(place, _places(), OWN_DATES)
        return f"{place!r} is not the code of a market or a country; {fix}"
    whole = _load(place)
    if dash and part not in whole.subdivisions and part not in whole.subdivisions_aliases:
        parts = [f"{place}-{name}" for name in whole.subdivisions]
        return f"{place} has no subdivision {part!r}; {suggest(code, [place, *parts])}"
    return None


@lru_cache(maxsize=1024)
def holidays_in(code: str, year: int) -> dict[date, str]:
    """Each holiday's name, by the date on which it falls or is observed."""
    place, _, part = code.partition("-")
    return dict(_load(place, part or None, year))


@cache
def _places() -> frozenset[str]:
    from holidays.registry import COUNTRIES, FINANCIAL

    return frozenset(name for names in (*COUNTRIES.values(), *FINANCIAL.values()) for name in names)


def _load(place: str, part: str | None = None, year: int | None = None) -> HolidayBase:
    import holidays

    # With no language given, the names would follow the host's locale.
    loaded: HolidayBase = getattr(holidays, place)(subdiv=part, years=year, language="en_US")
    return loaded
