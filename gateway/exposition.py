"""The metrics. No label names a stream, a job or a run, so their number does not grow with work."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from ..host.health import read_problems
from ..host.home import Home
from ..host.pulse import label
from ..host.status import MASTER_STAGES, local_processes, read_site_view, site_view_is_live
from ..host.tally import BUCKETS, Histogram, Tally, read_tally
from ..schema.events import CATALOGUE
from ..schema.views import Counts, ProcessView, SiteView

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WORKING = ("running", "suspended", "standby")
_NOT_PROCESSES = (*MASTER_STAGES, "mover")  # movers come and go


class _Collected(NamedTuple):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def expose(home: Home, counts: Counts | None) -> bytes:
    processes, site = local_processes(home), read_site_view(home) or SiteView()
    is_live = site_view_is_live(home, processes)
    families = [
        *_of_the_store(counts),
        *_of_the_events(read_tally(home)),
        *_of_the_site(site, is_live=is_live),
        *_of_the_links(site, is_live=is_live),
        *_of_this_home(home, processes),
    ]
    return generate_latest(_Collected(families))


def _gauge(name: str, help: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"daybreak_{name}", help, None if value is None else float(value))


def _by(key: str, name: str, help: str, values: Mapping[str, float | None]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"daybreak_{name}", help, labels=[key])
    for each, value in values.items():
        if value is not None:
            family.add_metric([each], float(value))
    return family


def _histogram(name: str, help: str, histogram: Histogram) -> Metric:
    bounds = [*map(str, BUCKETS), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"daybreak_{name}", help, buckets, histogram.sum)


def _of_the_store(counts: Counts | None) -> Iterator[Metric]:
    yield _gauge("answering", "Whether the broker, a service and the store answer.", bool(counts))
    yield _by("state", "runs", "Runs in the active plan.", counts.runs if counts else {})
    yield _by("state", "transfers", "Transfer requests.", counts.transfers if counts else {})
    yield _gauge("alerts_open", "Alerts not acknowledged.", counts.alerts if counts else None)
    yield _gauge(
        "messages_rejected", "Refused messages that are kept.", counts.rejected if counts else None
    )


def _of_the_events(tally: Tally) -> Iterator[Metric]:
    # All from zero, or Prometheus would miss the first of each.
    events = {name: tally.events.get(name, 0) for name in CATALOGUE}
    yield _by("event", "events_total", "Events written to the log.", events)
    yield _gauge("last_event_timestamp_seconds", "The time of the newest of them.", tally.last_time)
    yield _histogram(
        "run_start_delay_seconds", "From an attempt's planned time to its start.", tally.delays
    )
    yield _histogram("run_queued_seconds", "Waits for a slot or a resource.", tally.queueing)
    yield _histogram("run_duration_seconds", "How long attempts took.", tally.durations)
    yield _by(
        "action", "transfer_bytes_total", "Bytes of finished transfers.", tally.transfer_bytes
    )
    yield _gauge("new_day_pause_seconds", "How long the last New Day took.", tally.new_day_seconds)


def _of_the_site(site: SiteView, *, is_live: bool) -> Iterator[Metric]:
    yield _gauge("master_active", "Whether the master runs here.", site.active and is_live)
    yield _gauge("definitions_version", "The newest applied version.", site.version)
    yield _gauge("next_new_day_timestamp_seconds", "When New Day is due.", site.next_new_day)
    yield _gauge(
        "clock_in_doubt", "Whether timed starts wait for `clock confirm`.", site.clock_in_doubt
    )
    yield _by("queue", "queue_messages", "Messages that wait for the master.", site.queues)


def _of_the_links(site: SiteView, *, is_live: bool) -> Iterator[Metric]:
    joined = [it for it in site.workstations if it.state in ("active", "drained")]
    up = {it.name: it for it in joined if is_live and it.link == "up"}
    today = site.day and date.fromisoformat(site.day)
    tables: dict[tuple[str, str], Mapping[str, float | None]] = {
        ("link_up", "Whether the workstation is heard."): {it.name: it.name in up for it in joined},
        ("link_backlog_messages", "Messages that it has yet to apply."): {
            it.name: it.backlog for it in joined
        },
        ("link_round_trip_seconds", "The last round trip to it."): {
            name: it.round_trip_ms and it.round_trip_ms / 1000 for name, it in up.items()
        },
        ("clock_skew_seconds", "How far its clock is off."): {
            name: it.clock_skew for name, it in up.items()
        },
        ("plan_ahead_seconds", "The coming days that it could run alone."): {
            it.name: (date.fromisoformat(it.plan_day) - today).total_seconds()
            for it in joined
            if today and it.plan_day
        },
    }
    for (name, help), values in tables.items():
        yield _by("workstation", name, help, values)
    states = Counter[str](it.state for it in site.workstations)
    counted = {state: states[state] for state in ("new", "active", "drained", "dead")}
    yield _by("state", "workstations", "Workstations.", counted)


def _of_this_home(home: Home, processes: list[ProcessView]) -> Iterator[Metric]:
    own = {label(it.role, it.name): it for it in processes if it.role not in _NOT_PROCESSES}
    working = {name: it.state in _WORKING for name, it in own.items()}
    yield _by("process", "process_up", "Whether it is at work.", working)
    restarts = {name: it.restarts for name, it in own.items()}
    yield _by("process", "process_restarts_total", "Restarts since `up`.", restarts)
    problems = dict.fromkeys(read_problems(home), 1)
    yield _by("problem", "watchdog_problem", "1 for each open problem.", problems)
    free = shutil.disk_usage(home.path).free
    yield _gauge("disk_free_bytes", "Free space for the home.", free)
