"""From a draft to files that pass `check`."""

from collections import defaultdict

from ..schema.cycles import find_cycles, show_cycle
from ..schema.definitions import Definitions
from ..schema.errors import RefusedError
from ..schema.problems import DefinitionsError, Problem
from ..schema.reading import TOO_LARGE, read_definitions
from .draft import Draft, DraftStream
from .passwords import Secrets, masked
from .writing import site_text, stream_file, stream_pieces, stream_text

SITE_FILE = "site.yaml"


def finish(draft: Draft) -> tuple[dict[str, str], Definitions]:
    """Whatever `check` refuses is taken out, and becomes a gap of its job."""
    secrets = Secrets()
    for job in draft.jobs():
        secrets.hide(job)
        if job.keys.get("rules") and not (job.gaps or job.keys.keys() & {"run", "transfer"}):
            job.keys["run"] = "true"  # a milestone has no attempt for its rules to act on
    while _break_cycles(draft):
        pass
    streams = {stream_file(stream): stream for stream in draft.streams.values()}
    files = {SITE_FILE: site_text(draft)}
    files |= {file: stream_text(stream) for file, stream in streams.items()}
    while True:
        try:
            return files, read_definitions(files)
        except DefinitionsError as error:
            problems = error.problems
        by_file = defaultdict(list)
        for problem in problems:
            if problem.message == TOO_LARGE or "aliases and defaults expanded" in problem.message:
                raise RefusedError("the result is too large for one site; import fewer files")
            by_file[problem.file].append(problem)
        mended = [f for f in by_file if f in streams and _take_out(streams[f], by_file[f])]
        if not mended:
            raise RefusedError(f"nothing was written, as it would not pass check: {problems[0]}")
        files |= {file: stream_text(streams[file]) for file in mended}


def _break_cycles(draft: Draft) -> bool:
    jobs = {job.id: job for job in draft.jobs()}
    edges = {
        name: [link.id for link in links if link.day == "same"]
        for name, job in jobs.items()
        if (links := job.keys.get("after", []) + job.keys.get("after_any", []))
    }
    for stream in draft.streams.values():
        edges[f"{stream.name}/*"] = [job.id for job in stream.jobs.values()]
    cycles = list(find_cycles(edges))
    for cycle in cycles:
        if cycle[0] not in jobs:
            cycle = [*cycle[1:], cycle[0]]
        job, target = jobs[cycle[0]], cycle[1 % len(cycle)]
        for key in {"after", "after_any"} & job.keys.keys():
            job.keys[key] = [
                each for each in job.keys[key] if (each.id, each.day) != (target, "same")
            ]
        job.gap(f"its wait for {target} closes a loop: {show_cycle(cycle)}")
    return bool(cycles)


def _take_out(stream: DraftStream, problems: list[Problem]) -> bool:
    owners = [
        (job, key) for text, job, key in stream_pieces(stream) for _ in range(text.count("\n"))
    ]
    changed = False
    for problem in problems:
        job, key = owners[min(problem.line, len(owners)) - 1]
        parts = [job] if job else [stream] if key in stream.keys else list(stream.jobs.values())
        for part in parts:
            if key in part.keys:
                del part.keys[key]
                part.gap(f"`{key}` was left out: {masked(problem.message)}")
                changed = True
    return changed
