"""Several documents made into one, with all that they leave implied spelled out."""

from .definitions import MAIN, ROOT_DOMAIN, Definitions
from .nodes import Node, Parser
from .problems import quote
from .scope import Scope
from .shapes import expect_mapping

# Top-level keys that start with this are ignored, which gives anchors a place.
EXTENSION_PREFIX = "x-"
# A job that has one of these keys does not inherit the other.
ALTERNATIVES = {"workstation": "pool", "every": "cron", "run": "transfer"}
ALTERNATIVES |= {second: first for first, second in ALTERNATIVES.items()}
# Elsewhere a mapping stands for a list of one, such as a schedule's rule, and is replaced whole.
MERGED_BY_KEY = frozenset({"env", "needs", "locks", "late", "transfer"})


def merge_documents(documents: list[Node], scope: Scope) -> Node:
    """One root, with sections of its own that later steps may change."""
    sections: dict[str, Node] = {}
    for document in documents:
        expect_mapping(document, scope, "sections such as `streams:`")
        for key, section in document.entries.items():
            if key.startswith(EXTENSION_PREFIX) or key == "description":
                continue
            merged = sections.setdefault(key, section.holding({})).entries
            if key in Definitions.__struct_encode_fields__:
                expect_mapping(section, scope, "`name: value` pairs")
            for name, node in section.entries.items():
                if (first := merged.setdefault(name, node)) is not node:
                    scope.reject(
                        node.holding("", key),
                        f"{quote(name)} is also defined at {first.file}:{first.line}; "
                        "remove or rename one",
                    )
    return Node(sections, "", documents[0].file if documents else "", 1)


def supply_tree(root: Node) -> None:
    """Add the domain, managers and memberships that go without saying."""
    domains = root.entries.setdefault("domains", root.holding({}, "domains")).entries
    machines = root.entries.setdefault("workstations", root.holding({}, "workstations")).entries
    if not domains:
        domains[ROOT_DOMAIN] = _with(root.holding({}, ROOT_DOMAIN), "manager", MAIN)
        machines.setdefault(MAIN, root.holding({}, MAIN))
    elif not machines:
        for name, domain in domains.items():
            for server in (domain.entries.get(key) for key in ("manager", "backup")):
                if server and server.text:
                    machine = _with(server.holding({}, server.text), "domain", name)
                    machines.setdefault(server.text, machine)
    roots = (name for name, domain in domains.items() if not domain.has("parent"))
    root_domain = next(roots, next(iter(domains)))
    for name, machine in machines.items():
        if machine.mapping and not machine.has("domain"):
            machines[name] = _with(machine, "domain", root_domain)


def apply_defaults(root: Node, parser: Parser) -> None:
    streams = root.under("streams")
    for name, stream in streams.items():
        if not (stream.under("defaults") and stream.under("jobs")):
            continue
        defaults, jobs = stream.at("defaults"), stream.at("jobs")
        parser.spend(defaults.size() * len(jobs.entries), defaults)
        merged = {key: _inherit(job, defaults.entries) for key, job in jobs.entries.items()}
        for key in ("after", "after_any"):
            if key in defaults.entries:
                _drop_self_links(name, merged, defaults.entries[key])
        streams[name] = stream.holding(stream.entries | {"jobs": jobs.holding(merged)})


def _inherit(job: Node, defaults: dict[str, Node]) -> Node:
    if not job.mapping:
        return job
    entries = dict(defaults)
    for key, own in job.entries.items():
        default = defaults.get(key)
        if default and key in MERGED_BY_KEY and default.entries and own.mapping and not own.null:
            own = own.holding(default.entries | own.entries)
        entries[key] = own
        if key in ALTERNATIVES and not own.null and ALTERNATIVES[key] not in job.entries:
            entries.pop(ALTERNATIVES[key], None)
    return job.holding(entries)


def _drop_self_links(stream: str, jobs: dict[str, Node], default: Node) -> None:
    def target(item: Node) -> str | None:
        previous = item.has("day") and item.at("day").text == "previous"
        return None if previous else item.at("job").text.removeprefix(f"{stream}/")

    for name in {target(item) for item in default.items}:
        if name in jobs and jobs[name].entries.get(default.key) is default:
            others = [item for item in default.items if target(item) != name]
            jobs[name].entries[default.key] = default.holding(others)


def _with(node: Node, key: str, text: str) -> Node:
    return node.holding(node.entries | {key: node.holding(text, key)})
