"""The graph of some runs, and their timeline."""

from collections.abc import Callable
from math import inf
from statistics import median

from ..plan.graph import is_group
from ..plan.walking import sources_first
from ..schema.console import Edge, Filter, Graph, Lane, Node, Scope, Span, Timeline
from ..schema.runs import Run, RunId, State
from ..store.browsing import Browser
from ..store.reading import Reader
from ..store.tables import runs
from .console_board import STREAMS_OFFERED, Selection
from .console_walks import Walk
from .facts import StoredFacts

MOST_DRAWN = 150
_WORST_FIRST: tuple[State, ...] = ("failed", "running", "held", "waiting", "ok", "skipped")

type _Times = tuple[float, float]


class Picture:
    """Runs and the edges between them, each run after its predecessors."""

    def __init__(self, store: Reader, facts: StoredFacts, walk: Walk) -> None:
        self._store, self._facts, self._walk = store, facts, walk
        self._stream = ""
        self._only_for_slack: set[str] = set()
        self._day = facts.today

    def gather(self, scope: Scope, centre: Run | None, *, for_timeline: bool) -> None:
        if centre:
            start, steps, self._day = [centre], scope.depth, centre.order.day
        else:
            start, steps = self._chosen(scope), 1
        walk, start = self._walk, self._walk.add(start)
        if not for_timeline:
            walk.spread(start, back=steps, forth=steps)
        else:
            # Its times depend on all that comes before, and its slack on all that comes after.
            walk.spread(start, back=MOST_DRAWN, forth=steps if centre else 0)
            wanted = dict(walk.found)
            walk.spread(list(wanted.values()) if centre else start, forth=MOST_DRAWN)
            self._only_for_slack = walk.found.keys() - wanted.keys()
        self._connect()

    def _chosen(self, scope: Scope) -> list[Run]:
        self._day = scope.day.isoformat() if scope.day else self._day
        self._stream, wanted = scope.stream, Filter(day=scope.day, stream=scope.stream)
        selection = Selection(self._store, self._facts, wanted)
        if selection.total > MOST_DRAWN and not scope.stream:  # the one most in trouble, then
            self._stream = wanted.stream = selection.take(0, 1)[0].order.stream
            selection = Selection(self._store, self._facts, wanted)
        ids = [run.order.id for run in selection.take(0, MOST_DRAWN + 1)]
        return self._store.runs(runs.c.id.in_(ids))  # in the order of their definitions

    def _connect(self) -> None:
        found, facts = self._walk.found, self._facts
        edges = [
            edge
            for edge in dict.fromkeys(self._walk.edges())
            if facts.access.may("viewer", RunId.parse(edge.source).stream)
        ]
        outside = list(dict.fromkeys(it.source for it in edges if it.source not in found))
        self._walk.cut |= len(outside) > MOST_DRAWN
        outside = outside[:MOST_DRAWN]
        beyond = {run.order.id for run in self._store.runs_by_id(outside)}  # ordered, but too far
        nodes = {name: _node(run) for name, run in found.items()}
        nodes |= {name: self._absent(name) for name in outside if name not in beyond}
        edges = [edge for edge in edges if edge.source in nodes]
        inner = {it.source for it in edges if _same_group(found, it)}
        for name, run in found.items():
            if run.order.group in nodes and name not in inner:
                edges.append(Edge(name, run.order.group))
        self._into: dict[str, list[Edge]] = {name: [] for name in nodes}
        for edge in edges:
            self._into[edge.target].append(edge)
        seen: set[str] = set()
        self._nodes = {
            name: nodes[name]
            for root in nodes
            for name in sources_first(root, lambda it: (e.source for e in self._into[it]), seen)
        }

    def _absent(self, name: str) -> Node:
        stream, job, day, instance = RunId.parse(name)
        state = None
        if is_group(name):
            where = (runs.c.day == day, runs.c.stream == stream, runs.c.instance == instance)
            states = {state for state, _, _ in self._store.tally(where[0] & where[1] & where[2])}
            state = next((each for each in _WORST_FIRST if each in states), None)
        return Node(name, stream, job, day, state)

    def _streams(self) -> list[str]:
        return Browser(self._store).streams(self._day, self._facts.visible, STREAMS_OFFERED)

    def graph(self) -> Graph:
        edges = [edge for into in self._into.values() for edge in into]
        nodes = list(self._nodes.values())
        return Graph(nodes, edges, self._walk.cut, self._stream, self._streams())

    # The timeline.

    def timeline(self) -> Timeline:
        facts, found = self._facts, self._walk.found
        known = self._store.some("durations", {run.order.name for run in found.values()}).durations
        self._usual = {name: median(known.get(run.order.name, [0])) for name, run in found.items()}
        planned, _ = self._forwards(self._planned)
        expected, decided_by = self._forwards(self._expected)
        latest = self._latest_ends(expected)
        slack = {name: latest[name] - expected[name][1] for name in found if latest[name] < inf}
        critical = self._critical(expected, decided_by)

        def span(start: float, end: float) -> Span:
            return Span(facts.time(start), facts.time(max(start, end)))

        lanes = []
        for name, node in self._nodes.items():
            if not (run := found.get(name)) or (name in self._only_for_slack and name not in slack):
                continue
            status, deadline = run.status, run.order.late_end
            end = facts.now if status.state == "running" else status.ended
            actual = span(status.started, end) if status.started and end else None
            start, end = expected[name]
            coming = span(max(start, facts.now), end) if _is_open(run) else None
            spare = slack.get(name) if _is_open(run) or deadline else None
            due = facts.time(deadline) if deadline else None
            lanes.append(
                Lane(node, span(*planned[name]), actual, coming, due, spare, name in critical)
            )
        return Timeline(facts.time(facts.now), lanes, self._walk.cut, self._stream, self._streams())

    def _forwards(
        self, place: Callable[[Run, float], _Times]
    ) -> tuple[dict[str, _Times], dict[str, str]]:
        """Each node's start and end, and the predecessor that it waits longest for."""
        times: dict[str, _Times] = {}
        decided_by = {}
        for name in self._nodes:
            into = [it for it in self._into[name] if it.source in times]
            ends = [(times[it.source][1], it.source) for it in into if not it.optional]
            if either := [(times[it.source][1], it.source) for it in into if it.optional]:
                ends.append(min(either))
            ready, decided_by[name] = max(ends, default=(-inf, ""))
            run = self._walk.found.get(name)
            times[name] = place(run, ready) if run else (ready, ready)
            if run and (run.order.at or -inf) > ready:
                decided_by[name] = ""
        return times, decided_by

    def _planned(self, run: Run, ready: float) -> _Times:
        start = max(ready, run.order.at or -inf)
        if start == -inf:  # it has no time of its own, so it is never behind
            start = run.status.started or run.status.ended or self._earliest(run)
        return start, start + self._usual[run.order.id]

    def _expected(self, run: Run, ready: float) -> _Times:
        status, usual = run.status, self._usual[run.order.id]
        if status.state == "running" and status.started:
            return status.started, max(self._facts.now, status.started + usual)
        if not _is_open(run):
            end = status.ended or ready
            return status.started or end, end
        start = max(ready, self._earliest(run), status.due or run.order.at or -inf)
        return start, start + usual

    def _earliest(self, run: Run) -> float:
        return max(self._facts.now, self._facts.clock.start_of(run.order.day))

    def _latest_ends(self, expected: dict[str, _Times]) -> dict[str, float]:
        latest = dict.fromkeys(self._nodes, inf)
        for name in reversed(self._nodes):
            run = self._walk.found.get(name)
            if run and run.order.late_end and expected[name][1] > -inf:
                latest[name] = min(latest[name], run.order.late_end)
            if run is None or _is_open(run):
                for edge in self._into[name]:
                    must_start = latest[name] - self._usual.get(name, 0)
                    latest[edge.source] = min(latest[edge.source], must_start)
        return latest

    def _critical(self, expected: dict[str, _Times], decided_by: dict[str, str]) -> set[str]:
        """The chain that decides the tightest deadline, or with none, the last end."""

        def urgency(name: str) -> tuple[bool, bool, float]:
            run = self._walk.found[name]
            deadline = run.order.late_end
            return bool(deadline), _is_open(run), expected[name][1] - (deadline or 0)

        chain: set[str] = set()
        runs_here = [
            name
            for name in reversed(self._nodes)
            if (run := self._walk.found.get(name))
            and (run.order.late_end or name not in self._only_for_slack)
        ]
        name = max(runs_here, key=urgency, default="")
        while name and name not in chain:
            chain.add(name)
            name = decided_by[name]
        return chain


def _node(run: Run) -> Node:
    order, status = run.order, run.status
    return Node(
        order.id, order.stream, order.job, order.day, status.state, status.reason, run.is_late
    )


def _same_group(found: dict[str, Run], edge: Edge) -> bool:
    source = found.get(edge.source)
    return source is not None and source.order.group == found[edge.target].order.group


def _is_open(run: Run) -> bool:
    """Whether those after it still wait for it to run."""
    return run.status.state not in ("ok", "skipped") and not run.status.was_ok
