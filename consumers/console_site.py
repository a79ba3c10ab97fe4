"""The console's views of the site as it is now: its alerts, workstations, queues and resources."""

from collections import Counter
from heapq import nlargest

from sqlalchemy import true

from ..plan.arbiter import rank
from ..schema import console as c
from ..schema.requests import ListAlerts
from ..schema.runs import FOREVER, LIMIT, LOCK, LOCK_UNITS, NEED, REQUESTS
from ..store import tables
from ..store.browsing import Browser, unfinished
from ..store.reading import Reader
from ..store.tables import runs
from . import site_views
from .facts import StoredFacts
from .transfer_views import is_requested, transfer_view

_QUEUED_SHOWN, _QUEUED_SHOWN_ALONE = 10, 100
_ENDED_SHOWN = 25
_HOLDERS_SHOWN = 12
_MOST_SHOWN = 200
_KINDS = {NEED: "resource", LOCK: "lock", LIMIT: "limit"}


def headline(store: Reader, facts: StoredFacts) -> c.Headline:
    if not facts.access.may("viewer"):
        return c.Headline(facts.today, len(site_views.alerts(store, facts, ListAlerts())), 0)
    alerts = store.count(tables.alerts, tables.alerts.c.acknowledged.is_(None))
    return c.Headline(facts.today, alerts, store.count(tables.rejected))


def workstations(facts: StoredFacts) -> list[c.WorkstationLoad]:
    tree = facts.setup.tree
    running = Counter(it.order.workstation for it in facts.running() if it.order.spec.run)
    return [
        c.WorkstationLoad(
            name,
            it.description,
            it.kind,
            it.critical,
            it.mailman,
            tree.served_in(name),
            list(it.pools),
            it.slots,
            running[name],
        )
        for name, it in tree.workstations.items()
    ]


def queues(store: Reader, facts: StoredFacts, request: c.GetQueues) -> c.Queues:
    browser = Browser(store)
    wanted = facts.visible & (runs.c.action == request.action if request.action else true())
    # A job's transfer is left out until all else that it waits for is there.
    waiting = wanted & unfinished("waiting", "held") & (runs.c.day <= facts.today)
    waiting &= runs.c.queue_priority.is_not(None)
    lengths = browser.queue_lengths(waiting) if facts.setup.actions else {}
    running = [
        transfer_view(facts, run)
        for run in facts.running()
        if run.order.spec.transfer and facts.access.may("viewer", run.order.stream)
    ]
    found = []
    for name, action in facts.setup.actions.items():
        active = [each for each in running if each.action == name]
        may_see = active or name in lengths or facts.access.may("viewer", REQUESTS + name)
        if request.action not in ("", name) or not may_see:
            continue
        most = _QUEUED_SHOWN_ALONE if request.action else _QUEUED_SHOWN
        first = browser.queue(waiting, runs.c.action == name, limit=most) if name in lengths else []
        queued = [transfer_view(facts, run) for run in sorted(first, key=rank)]
        ends = action.source.url, action.destination.url
        length = lengths.get(name, 0)
        found.append(
            c.Queue(name, action.description, *ends, action.concurrency, length, active, queued)
        )
    over = runs.c.action.is_not(None) & (runs.c.last_day.concat("") < FOREVER)
    ended = filter(is_requested, browser.newest(wanted, over, limit=_ENDED_SHOWN))
    return c.Queues(found, [transfer_view(facts, run) for run in ended])


def resources(facts: StoredFacts, request: c.GetResources, *, master: bool) -> c.Resources:
    capacities, search = facts.setup.capacities, request.search.lower()
    held: dict[str, list[tuple[str, c.Holder]]] = {claim: [] for claim in capacities}
    for run in facts.running():
        order, since = run.order, run.status.started
        for claim, units in ((order.local or {}) | (order.shared or {})).items():
            holder = c.Holder(order.id, units, facts.time(since) if since else None)
            held.setdefault(claim, []).append((order.stream, holder))
    for group, claims in facts.state.holdings.items():
        for claim, units in claims.items():
            holder = c.Holder(group, units, None)
            held.setdefault(claim, []).append((group.partition("/")[0], holder))
    scarce = []
    for claim, holders in sorted(held.items(), key=lambda it: (not it[1], it[0])):
        prefix, _, name = claim.partition(":")
        kind = _KINDS.get(f"{prefix}:")
        hidden = kind == "limit" and not facts.access.may("viewer", name)
        if not kind or hidden or search not in name.lower():
            continue
        used = sum(holder.units for _, holder in holders)
        seen = [it for stream, it in holders if facts.access.may("viewer", stream)][:_HOLDERS_SHOWN]
        used = int(used >= LOCK_UNITS) if kind == "lock" else used
        others = len(holders) - len(seen)
        scarce.append(c.Scarce(kind, name, capacities.get(claim), used, seen, others))  # type: ignore[arg-type]
    every = facts.conditions if master else {}
    keys = [key for key in every if search in key.partition("@")[0].lower()]
    newest = nlargest(_MOST_SHOWN, keys, key=lambda key: (every[key].time, key))
    conditions = [site_views.condition_view(facts, key) for key in newest]
    return c.Resources(scarce[:_MOST_SHOWN], conditions, len(keys) - len(newest))
