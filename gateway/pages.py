"""What each page of the console asks the services for."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import date, timedelta
from typing import Any, NamedTuple

from ..host.pulse import pulse_file
from ..host.status import read_site_view, read_status
from ..schema import console as c
from ..schema import requests as r
from ..schema.errors import DaybreakError
from ..schema.views import ProcessView, SiteView, timestamp
from .console_asking import Asking

type Values = dict[str, Any]

_MOST_LISTED = 5000


async def _board(ask: Asking) -> Values:
    return {"board": await ask.view(c.GetBoard)}


async def _graph(ask: Asking) -> Values:
    return {"graph": await ask.view(c.GetGraph)}


async def _timeline(ask: Asking) -> Values:
    return {"timeline": await ask.view(c.GetTimeline)}


async def _transfers(ask: Asking) -> Values:
    return {"transfers": await ask.view(c.GetQueues)}


async def _resources(ask: Asking) -> Values:
    return {"resources": await ask.view(c.GetResources)}


async def _order(ask: Asking) -> Values:
    chosen = {"search": name, "page": 1} if (name := ask.query.get("stream")) else {}
    request = ask.request(c.GetStreams, **chosen)
    return {"found": await ask.answer(request), "number": request.page}


async def _forecast(ask: Asking) -> Values:
    request = ask.request(c.GetForecast)
    forecast: c.Forecast = await ask.answer(request)
    month = date.fromisoformat(forecast.day).replace(day=1)
    before, after = (month - timedelta(1)).replace(day=1), (month + timedelta(31)).replace(day=1)
    return {"forecast": forecast, "number": request.page, "months": (before, month, after)}


async def _network(ask: Asking) -> Values:
    """From files, so that it is there when the broker is not."""
    status, loads = read_status(ask.home), []
    with suppress(DaybreakError, TimeoutError):
        loads = await asyncio.wait_for(ask.view(c.GetWorkstations), 2)
    me = ask.home.identity().workstation
    chosen = ask.query.get("workstation", me)
    processes = [
        (each, _last_beat(ask, each) if chosen == me else None)
        for each in status.processes
        if each.workstation == chosen
    ]
    loads_by_name = {each.name: each for each in loads}
    return {"status": status, "loads": loads_by_name, "chosen": chosen, "processes": processes}


def _last_beat(ask: Asking, process: ProcessView) -> str | None:
    role = "master" if process.role in ("selector", "tracker", "newday") else process.role
    with suppress(OSError):
        return timestamp(pulse_file(ask.home, role, process.name).stat().st_mtime, None)
    return None


def _listing(kind: type[r.Request], **fixed: object) -> Callable[[Asking], Awaitable[Values]]:
    """A list of the newest, which the reader can make longer."""

    async def values(ask: Asking) -> Values:
        limit = min(ask.request(r.ListAlerts, all=False).limit, _MOST_LISTED)
        limit = max(1, limit if "limit" in ask.query else 100)
        more = min(4 * limit, _MOST_LISTED) if limit < _MOST_LISTED else None
        return {"found": await ask.view(kind, limit=limit, **fixed), "limit": limit, "more": more}

    return values


async def _audit(ask: Asking) -> Values:
    # `run` in the address opens the panel, so the filter has another name.
    return await _listing(r.ListEvents, audit=True, run=ask.query.get("about"))(ask)


async def _versions(ask: Asking) -> Values:
    versions = (await ask.view(r.ListVersions))[::-1]
    if not versions:
        return {"versions": []}
    request = ask.request(c.GetDifferences, version=ask.query.get("version", versions[0].version))
    return {"versions": versions, "asked": request, "differences": await ask.answer(request)}


class Page(NamedTuple):
    name: str  # of its template and its icon
    title: str
    values: Callable[[Asking], Awaitable[Values]]
    every: int = 10  # seconds between looks while no event says that something has changed
    whole_site: bool = False  # only for those who may see all streams
    masters: bool = False  # a manager does not keep what it shows


PAGES = {
    "/": Page("board", "Day board", _board, 5),
    "/graph": Page("graph", "Graph", _graph, 5),
    "/timeline": Page("timeline", "Timeline", _timeline, 2),
    "/transfers": Page("transfers", "Transfers", _transfers, 1),
    "/alerts": Page("alerts", "Alerts", _listing(r.ListAlerts)),
    "/network": Page("network", "Network", _network, 2),
    "/resources": Page("resources", "Resources", _resources, 5),
    "/forecast": Page("forecast", "Forecast", _forecast, 60, masters=True),
    "/order": Page("order", "Order", _order, 60, masters=True),
    "/rejected": Page(
        "rejected", "Rejected", _listing(r.ListRejected), whole_site=True, masters=True
    ),
    "/versions": Page("versions", "Versions", _versions, 60, whole_site=True, masters=True),
    "/audit": Page("audit", "Audit trail", _audit),
}


async def fill(ask: Asking) -> tuple[str, Values, int]:
    """A page's template, its values and its HTTP status."""
    page, site = PAGES[ask.path], read_site_view(ask.home) or SiteView()
    # The network page must not wait for a service that is gone.
    patience = 2 if page.name == "network" else None
    own, headline, panel = await asyncio.gather(
        _or_error(page.values(ask)),
        _or_error(asyncio.wait_for(ask.view(c.GetHeadline), patience)),
        _or_error(ask.view(c.GetRun)) if "run" in ask.query else asyncio.sleep(0),
    )
    values = {
        "ask": ask,
        "page": page,
        "pages": _menu(ask),
        "site": site,
        "now": time.time(),
        "headline": headline if isinstance(headline, c.Headline) else None,
        "detail": panel if isinstance(panel, c.RunDetail) else None,
        "panel_error": str(panel) if isinstance(panel, DaybreakError) else None,
    }
    if isinstance(own, DaybreakError):
        return "error", values | {"error": str(own)}, own.status
    return page.name, values | own, 200


def _menu(ask: Asking) -> dict[str, Page]:
    sees_all, is_master = ask.who.access.may("viewer"), ask.home.identity().master
    return {
        path: page
        for path, page in PAGES.items()
        if (sees_all or not page.whole_site) and (is_master or not page.masters)
    }


async def command(ask: Asking) -> Values:
    request = ask.request(c.GetEffect)
    return {"ask": ask, "error": None, "request": request, "effect": await ask.answer(request)}


async def _or_error(work: Awaitable[Any]) -> Any:
    try:
        return await work
    except (DaybreakError, TimeoutError) as error:
        return error
