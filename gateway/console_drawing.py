"""Where things go in the graph and on the timeline."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from statistics import fmean
from typing import NamedTuple

from ..plan.walking import sources_first
from ..schema.console import Edge, Graph, Node, Span, Timeline

WIDTH, HEIGHT = 168, 46
_ACROSS, _DOWN, _MARGIN = WIDTH + 48, HEIGHT + 18, 20
_LANE = 14  # the room of an edge that passes through a column
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_MOST_TICKS = 7

type _Point = tuple[str, int]  # a node and a column
type _Sources = dict[_Point, dict[_Point, None]]


class Line(NamedTuple):
    edge: Edge
    path: str
    x: float  # of its label
    y: float


class Layout(NamedTuple):
    boxes: list[tuple[Node, int, float]]
    lines: list[Line]
    width: float
    height: float


def lay_out(graph: Graph) -> Layout:
    """In columns from left to right. Long edges get room of their own, so they cross no box."""
    columns = _columns(graph)
    # A long edge passes through points named by its source, which its siblings share.
    sources: _Sources = {(name, column): {} for name, column in columns.items()}
    for edge in graph.edges:
        previous = (edge.source, columns[edge.source])
        for column in range(previous[1] + 1, columns[edge.target] + 1):
            point = (edge.target if column == columns[edge.target] else edge.source, column)
            sources.setdefault(point, {})[previous] = None
            previous = point
    y: dict[_Point, int] = {}
    for island in _islands(sources):
        y |= _heights(island, columns, max(y.values(), default=_MARGIN - _DOWN) + _DOWN * 3 // 4)

    def left(column: int) -> int:
        return _MARGIN + column * _ACROSS

    lines = []
    for edge in graph.edges:
        first, last = columns[edge.source], columns[edge.target]
        x0, y0 = left(first) + WIDTH, y[edge.source, first]
        path = f"M{x0} {y0}"
        for column in (*range(first + 1, last), last):
            x1, y1 = left(column), y[edge.target if column == last else edge.source, column]
            middle = (x0 + x1) // 2
            path += f"C{middle} {y0} {middle} {y1} {x1} {y1}" + f"h{WIDTH}" * (column != last)
            x0, y0 = x1 + WIDTH, y1
        lines.append(Line(edge, path, left(last) + 2, y0 - HEIGHT / 2 - 4))
    boxes = [(it, left(at := columns[it.id]), y[it.id, at] - HEIGHT / 2) for it in graph.nodes]
    width = left(max(columns.values(), default=0)) + WIDTH + _MARGIN
    return Layout(boxes, lines, width, max(y.values(), default=0) + HEIGHT / 2 + _MARGIN)


def _columns(graph: Graph) -> dict[str, int]:
    into: dict[str, list[str]] = {}
    out: dict[str, list[str]] = {}
    for edge in graph.edges:
        into.setdefault(edge.target, []).append(edge.source)
        out.setdefault(edge.source, []).append(edge.target)
    columns: dict[str, int] = {}
    for node in graph.nodes:
        columns[node.id] = 1 + max(
            (columns.get(it, -1) for it in into.get(node.id, ())), default=-1
        )
    for name in out.keys() - into.keys():  # a root stands next to what needs it first
        columns[name] = max(0, min(columns[it] for it in out[name]) - 1)
    return columns


def _islands(sources: _Sources) -> Iterator[_Sources]:
    """The parts that no edge joins, each of which gets a band of its own."""
    near: dict[_Point, list[_Point]] = {point: list(before) for point, before in sources.items()}
    for point, before in sources.items():
        for each in before:
            near[each].append(point)
    seen: set[_Point] = set()
    places = {point: n for n, point in enumerate(sources)}
    for point in sources:
        if island := sorted(sources_first(point, near.__getitem__, seen), key=places.__getitem__):
            yield {each: sources[each] for each in island}


def _heights(sources: _Sources, columns: dict[str, int], top: int) -> dict[_Point, int]:
    """Each point as near to the middle of its sources as those above it allow."""
    by_column: dict[int, list[_Point]] = {}
    for point in sources:
        by_column.setdefault(point[1], []).append(point)
    y: dict[_Point, int] = {}
    for column in sorted(by_column):
        points = by_column[column]
        wish = {it: fmean(y[each] for each in sources[it]) for it in points if sources[it]}
        floor = top
        for point in sorted(points, key=lambda it: wish.get(it, float("inf"))):
            room = _DOWN if columns[point[0]] == column else _LANE
            y[point] = max(floor + room // 2, round(wish.get(point, 0)))
            floor = y[point] + room // 2
    return y


class Axis:
    """Places instants on the timeline, in percent of its width."""

    def __init__(self, timeline: Timeline, zone: tzinfo, window: int | None) -> None:
        """It shows `window` seconds around now, or else everything."""
        now = _instant(timeline.now)
        first, last = (now - window / 2, now + window / 2) if window else _extent(timeline)
        length = max(last - first, 4.0)
        self._first, self._length, self._zone = first - length * 0.03, length * 1.08, zone

    def at(self, text: str) -> float:
        return self._place(_instant(text))

    def bar(self, span: Span) -> tuple[float, float]:
        start = self.at(span.start)
        return start, max(0.5, round(self.at(span.end) - start, 2))

    def ticks(self) -> list[tuple[float, str]]:
        least = self._length / _MOST_TICKS
        step = next((it for it in _STEPS if it >= least), (least // 86400 + 1) * 86400)
        form = "%H:%M:%S" if step < 60 else "%H:%M" if self._length < 86400 else "%a %H:%M"
        start = datetime.fromtimestamp(self._first, self._zone)
        offset = (start.utcoffset() or timedelta()).total_seconds()
        first = self._first + -(self._first + offset) % step
        instants = (first + n * step for n in range(_MOST_TICKS + 1))
        return [
            (place, datetime.fromtimestamp(it, self._zone).strftime(form))
            for it in instants
            if 4 < (place := self._place(it)) < 96
        ]

    def _place(self, instant: float) -> float:
        return round(100 * (instant - self._first) / self._length, 2)


def _extent(timeline: Timeline) -> tuple[float, float]:
    spans = [it for lane in timeline.lanes for it in (lane.planned, lane.actual, lane.expected)]
    instants = [_instant(text) for it in spans if it for text in (it.start, it.end)]
    first, last = min(instants), max(instants)
    reach = 2 * (last - first)  # a far deadline would squeeze all else into a corner
    deadlines = (_instant(lane.deadline) for lane in timeline.lanes if lane.deadline)
    instants += [it for it in deadlines if first - reach <= it <= last + reach]
    return min(instants), max(instants)


def _instant(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
