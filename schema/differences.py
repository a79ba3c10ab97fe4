"""What changes from one version of the definitions to the next, as users write it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .definitions import Definitions, Job, Site, Stream
from .language import record_of
from .shapes import MapOf, Record, Written
from .views import Difference

UNSET = "(not set)"
_needs_no_quotes = re.compile(r"[\w./+-][\w./+*#:=@%-]*( [\w./+*=@%-]+)*").fullmatch


def compare(old: Definitions | None, new: Definitions) -> list[Difference]:
    old = old or Definitions(domains={}, workstations={})
    differences = list(_changed("site", record_of(Site), old.site, new.site))
    for section, key in record_of(Definitions).keys.items():
        if isinstance(key.shape, MapOf) and isinstance(key.shape.value, Record):
            before, after = getattr(old, section), getattr(new, section)
            differences += _entries(f"{section.removesuffix('s')} ", key.shape.value, before, after)
    return differences


def _entries(
    prefix: str, record: Record, old: dict[str, Any], new: dict[str, Any]
) -> Iterator[Difference]:
    for name, value in new.items():
        if name not in old:
            yield Difference("added", prefix + name, _summary(record, value))
        elif old[name] != value:
            yield from _changed(prefix + name, record, old[name], value)
            if isinstance(value, Stream):
                yield from _entries(f"job {name}/", record_of(Job), old[name].jobs, value.jobs)
    for name, value in old.items():
        if name not in new:
            details = _summary(record, value) if isinstance(value, Stream) else []
            yield Difference("removed", prefix + name, details)


def _summary(record: Record, value: Any) -> list[str]:
    if isinstance(value, Stream):
        return [f"{len(value.jobs):,} job" + ("" if len(value.jobs) == 1 else "s")]
    return [f"{name}: {one_line(each)}" for name, each in record.write_keys(value).items()]


def _changed(what: str, record: Record, old: Any, new: Any) -> Iterator[Difference]:
    details: list[str] = []
    for name, key in record.keys.items():
        if key.attribute is None or name == "jobs":
            continue
        before, after = getattr(old, key.attribute), getattr(new, key.attribute)
        if before == after:
            continue
        written = [None if each is None else key.shape.write(each) for each in (before, after)]
        details += _details(name, *written, by_key=isinstance(key.shape, MapOf))
    if details:
        yield Difference("changed", what, details)


def _details(name: str, *written: Any, by_key: bool) -> list[str]:
    if not by_key:
        return [f"{name}: {' -> '.join(map(one_line, written))}"]
    old, new = (each or {} for each in written)
    changed = (key for key in old | new if old.get(key) != new.get(key))
    return [
        f"{name}.{key}: {one_line(old.get(key))} -> {one_line(new.get(key))}" for key in changed
    ]


def one_line(value: Written | None) -> str:
    """One line of YAML."""
    match value:
        case None:
            return UNSET
        case list():
            return f"[{', '.join(map(one_line, value))}]"
        case dict():
            return "{" + ", ".join(f"{key}: {one_line(each)}" for key, each in value.items()) + "}"
        case str() if _needs_no_quotes(value):
            return value
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())
