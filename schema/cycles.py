"""Cycles among jobs, found in linear time and without recursion."""

from collections.abc import Iterator, Mapping, Sequence

from .definitions import Definitions
from .nodes import Node
from .scope import Scope

MOST_SHOWN = 20


def check_cycles(definitions: Definitions, root: Node, scope: Scope) -> None:
    # "stream/*" is a vertex of its own, so that a stream after a stream adds no edge per pair.
    waits_for: dict[str, list[str]] = {}
    for name, stream in definitions.streams.items():
        waits_for[f"{name}/*"] = ids = [f"{name}/{job}" for job in stream.jobs]
        for job_id, job in zip(ids, stream.jobs.values(), strict=True):
            if afters := job.after + job.after_any:
                waits_for[job_id] = [after.job for after in afters if after.day == "same"]
    for cycle in find_cycles(waits_for):
        if cycle[0].endswith("/*"):
            cycle = [*cycle[1:], cycle[0]]
        _report(cycle, root, scope)


def _report(cycle: list[str], root: Node, scope: Scope) -> None:
    stream, _, job = cycle[0].partition("/")
    node = root.at("streams", stream, "jobs", job)
    target = cycle[1 % len(cycle)]
    spellings = (target, target.removeprefix(f"{stream}/"))
    items = (item for key in ("after", "after_any") for item in node.at(key).items)
    place = next((item for item in items if item.at("job").text in spellings), node)
    fix = "remove one of these links, or give it `day: previous`"
    if target == f"{stream}/*":
        fix = f"{target} includes this job, so list the others by name"
    scope.report(place, f"dependency cycle: {show_cycle(cycle)}; {fix}")


def find_cycles(edges: Mapping[str, Sequence[str]]) -> Iterator[list[str]]:
    """Cycles that share no vertex: at least one in each knot, and never a flood."""
    done: set[str] = set()
    for start in edges:
        if start in done:
            continue
        path, depth_of, ahead = [start], {start: 0}, [iter(edges[start])]
        while path:
            target = next(ahead[-1], None)
            if target is None or target in depth_of:
                depth = len(path) - 1 if target is None else depth_of[target]
                if target is not None:
                    yield path[depth:]
                for vertex in path[depth:]:
                    done.add(vertex)
                    del depth_of[vertex]
                del path[depth:], ahead[depth:]
            elif target in edges and target not in done:
                depth_of[target] = len(path)
                path.append(target)
                ahead.append(iter(edges[target]))


def show_cycle(cycle: list[str]) -> str:
    if len(cycle) > MOST_SHOWN:
        cycle = [*cycle[: MOST_SHOWN - 1], f"({len(cycle) - MOST_SHOWN:,} more)", cycle[-1]]
    return " -> ".join([*cycle, cycle[0]])
