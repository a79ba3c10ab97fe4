"""Composer's workstations and domains, as the site's tree."""

from .composer_syntax import Database, Entry
from .draft import NOTE, Draft, DraftJob
from .shell import ON_WINDOWS

MASTER_DOMAIN = "MASTERDM"
_NO_MACHINE = ("X-AGENT", "D-POOL", "BROKER", "REM-ENG")


def _word(entry: Entry, key: str) -> str:
    return str(entry[key] or "").upper()


def build_tree(database: Database, draft: Draft) -> None:
    stations = database.blocks["CPUNAME"]
    domains = dict(database.blocks["DOMAIN"])
    root = next((key for key, each in domains.items() if each["ISMASTER"]), MASTER_DOMAIN)
    managers = {key: each["MANAGER"] for key, each in domains.items() if each["MANAGER"]}
    for each in stations.values():
        if _word(each, "TYPE") == "MANAGER":
            managers[_word(each, "DOMAIN") or root] = each.name
    if root not in managers:
        if domains or managers:
            draft.note(f"the export names no manager of {root}, so its domains are left out")
        managers = {}
    for key in domains.keys() - managers.keys() if managers else ():
        draft.note(f"domain {domains[key].name} has no manager, so its parent takes its place")

    def managed(key: str, start: str = "") -> str:
        """That domain, or the nearest above it that has a manager."""
        path = [key]
        while path[-1] != root and path[-1] in domains and len(path) <= len(domains):
            path.append(_word(domains[path[-1]], "PARENT"))
        looped = len(path) > len(domains) and path[-1] != root and path[-1] in domains
        found = root if looped else next((k for k in path if k in managers and k != start), root)
        return draft.entry("domains", domains[found].name if found in domains else found, found)[0]

    for key, manager in managers.items():
        entry = domains.get(key) or Entry(key, "")
        name, keys = draft.entry("domains", entry.name, key)
        keys |= {"description": entry["DESCRIPTION"]} if entry["DESCRIPTION"] else {}
        keys["manager"] = draft.workstation(manager)
        keys |= {} if key == root else {"parent": managed(key, start=key)}
        draft.sections["workstations"][keys["manager"]]["domain"] = name
    for each in stations.values():
        kind = _word(each, "TYPE")
        if kind == "POOL":
            for member in each.all("MEMBERS"):
                keys = draft.sections["workstations"][draft.workstation(member)]
                keys.setdefault("pools", []).append(
                    draft.names["pools"].of(each.name.upper(), each.name)
                )
        elif kind not in _NO_MACHINE:
            name = draft.workstation(each.name)
            keys = draft.sections["workstations"][name]
            texts = (
                keys.get("description"),
                each["DESCRIPTION"],
                each["NODE"] and f"(on {each['NODE']})",
            )
            keys |= {"description": text} if (text := " ".join(filter(None, texts))) else {}
            if kind in ("S-AGENT", "AGENT") and "domain" not in keys:
                keys["kind"] = "standard"
            if managers and "domain" not in keys:
                keys["domain"] = managed(_word(each, "DOMAIN") or root)
                if _word(each, "FULLSTATUS") == "ON" and "kind" not in keys:
                    domain = draft.sections["domains"][keys["domain"]]
                    if "parent" in domain:
                        domain.setdefault("backup", name)
                    else:
                        domain[NOTE] = f"with PostgreSQL, {name} could be its `backup`"


def place(job: DraftJob, workstation: str, database: Database, draft: Draft) -> None:
    key = workstation.upper()
    entry = database.blocks["CPUNAME"].get(key) or Entry(workstation, "")
    kind = _word(entry, "TYPE")
    if key in database.blocks["CPUCLASS"]:
        job.gap(f"it runs on each workstation of the class {workstation}")
    elif kind == "POOL" and entry["MEMBERS"]:
        job.keys["pool"] = draft.names["pools"].of(key, entry.name)
    elif kind in ("POOL", *_NO_MACHINE):
        job.gap(f"its workstation {workstation} is of type {kind}")
    else:
        draft.place(job, workstation)
    if _word(entry, "OS") == "WNT":
        job.gap(ON_WINDOWS)
    if entry["IGNORE"]:
        job.gap(f"its workstation {workstation} is marked IGNORE, so it never ran")
