"""What the reader knows as it goes: the names that exist, and the problems so far."""

from collections.abc import Collection

from .nodes import Node
from .problems import Problem, quote, shorten, suggest

# Renaming one thing can break thousands of references, and each suggestion scans every name.
MAX_COMPARISONS = 200_000


class Scope:
    def __init__(self, *, complete: bool) -> None:
        """Unless `complete`, a file could not be parsed, and unknown names may be defined in it."""
        self.problems: list[Problem] = []
        self.complete = complete
        self.stream = ""
        self.variables: Collection[str] = ()
        self._rejected: set[tuple[str, int, str]] = set()
        self._comparisons = 0
        self._fixes: dict[tuple[str, str], str] = {}

    def learn_names(self, root: Node) -> None:
        self._jobs = {name: node.under("jobs") for name, node in root.under("streams").items()}
        self._stream_of = {job: stream for stream, jobs in self._jobs.items() for job in jobs}
        self._names: dict[str, Collection[str]] = {key: root.under(key) for key in root.entries}
        self._names["pools"] = {
            pool.text: None
            for workstation in root.under("workstations").values()
            if workstation.has("pools")
            for pool in workstation.at("pools").items
        }

    def report(self, node: Node, message: str) -> None:
        self.problems.append(Problem(node.file, node.line, message))

    def reject(self, node: Node, message: str) -> None:
        """Report a problem with the value of a key."""
        self._rejected.add((node.file, node.line, node.key))
        self.report(node, f"{shorten(node.key)}: {message}" if node.key else message)

    def rejected(self, node: Node) -> bool:
        return (node.file, node.line, node.key) in self._rejected

    def check_name(self, section: str, name: str, node: Node) -> bool:
        known = self._names.get(section, ())
        if name not in known and self.complete:
            where = "a workstation's `pools`" if section == "pools" else f"`{section}`"
            fix = self._suggest(name, known, f"add it to {where}")
            self.reject(node, f"unknown {section.removesuffix('s')} {quote(name)}; {fix}")
        return name in known

    def check_job(self, stream: str, job: str, node: Node) -> None:
        if not self.check_name("streams", stream, node) or job == "*" or job in self._jobs[stream]:
            return
        if job in self._stream_of:
            fix = f"did you mean '{self._stream_of[job]}/{job}'?"
        elif job in self._jobs:
            fix = f"did you mean '{job}/*'?"
        else:
            fix = self._suggest(job, self._jobs[stream], f"add it to the jobs of {quote(stream)}")
        self.reject(node, f"unknown job {quote(job)} in stream {quote(stream)}; {fix}")

    def _suggest(self, name: str, known: Collection[str], otherwise: str) -> str:
        if (name, otherwise) not in self._fixes and self._comparisons < MAX_COMPARISONS:
            self._comparisons += len(known)
            self._fixes[name, otherwise] = suggest(name, known, otherwise)
        return self._fixes.get((name, otherwise), otherwise)
