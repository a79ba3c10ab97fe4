"""A draft as YAML files. A library's emitter could not put comments in their places."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..schema.definitions import Calendar, DayRule
from ..schema.language import record_of
from ..schema.scalars import show_time
from .draft import NOTE, Draft, DraftJob, DraftStream, Link
from .parts import Keys
from .passwords import masked

HEADER = "# Imported by daybreak"
WIDTH = 100
LONGEST_PROSE = 2000
_STREAM_KEYS = (
    "description",
    "schedule",
    "except",
    "starts",
    "timezone",
    "catch_up",
    "limit",
    "holds",
)
_JOB_KEYS = (
    *("description", "unconverted", "run", "transfer", "workstation", "pool", "user", "dir", "env"),
    *("secrets", "schedule", "except", "at", "until", "every", "cron", "after", "after_any"),
    *("wait_for", "wait_for_any", "wait_for_file", "settle", "confirm", "needs", "locks"),
    *("priority", "timeout", "ok_codes", "retries", "retry_delay", "late", "rules", "sets"),
    *("clears", "carry_days"),
)
_ORDER = {key: place for place, key in enumerate(_JOB_KEYS)}
_SHARED_KEYS = (
    "workstation",
    "user",
    "dir",
    "at",
    "until",
    "needs",
    "priority",
    "late",
    "carry_days",
)
_EMPTY: tuple[object, ...] = (None, "", (), [], {})

_WORD = re.compile(
    r"[A-Za-z_/][\w./#-]*|[0-9]+[dhms][0-9hms]*|[0-9]{4}-[0-9]{2}-[0-9]{2}", re.ASCII
)
_LINE = re.compile(r"(?:[A-Za-z_/($]|\./)(?:[^:#]|:(?=\S)|(?<=\S)#)*+(?<! )")
_NOT_TEXT = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}

# A piece of text, with the job and the key that it states.
type Piece = tuple[str, DraftJob | None, str]


def stream_file(stream: DraftStream) -> str:
    return f"streams/{stream.name}.yaml"


def stream_text(stream: DraftStream) -> str:
    return "".join([piece[0] for piece in stream_pieces(stream)])


def site_text(draft: Draft) -> str:
    options = draft.options
    lines = [f"{HEADER}.\n", *(_comment("Note", note, 0) for note in draft.notes)]
    site = {"timezone": options.timezone, "new_day": show_time(options.new_day)}
    lines.append(_entry("site", _filled(site), 0))
    calendars = {name: record_of(Calendar).write(each) for name, each in draft.calendars.items()}
    sections: dict[str, dict[str, Any]] = draft.sections | {"calendars": calendars}
    for section, entries in sections.items():
        if entries:
            lines.append(f"\n{section}:\n")
        for name, keys in entries.items():
            if NOTE in keys:
                lines.append(_comment("Note", keys[NOTE], 2))
            keys = {key: value for key, value in keys.items() if key != NOTE}
            if "description" in keys:
                keys["description"] = prose(keys["description"])
            lines.append(_entry(name, keys, 2))
    return "".join(lines)


def stream_pieces(stream: DraftStream) -> Iterator[Piece]:
    yield f"{HEADER} from {prose(stream.place)}.\nstreams:\n", None, ""
    yield from ((_comment("Not converted", gap, 2), None, "") for gap in stream.gaps)
    yield from ((_comment("Note", note, 2), None, "") for note in stream.notes)
    yield f"  {_scalar(stream.name, True)}:\n", None, ""
    for key in _STREAM_KEYS:
        value = stream.keys.get(key)
        if key == "schedule" and not value:
            value = "manual"
        if value not in _EMPTY:
            yield _entry(key, _written(key, value, stream), 4), None, key
    defaults = _defaults(list(stream.jobs.values()))
    if defaults:
        yield "    defaults:\n", None, ""
        yield from ((_entry(key, value, 6), None, key) for key, value in defaults.items())
    yield "    jobs:\n" if stream.jobs else "    jobs: {}\n", None, ""
    for job in stream.jobs.values():
        yield from _job_pieces(job, defaults)


def _job_pieces(job: DraftJob, defaults: Keys) -> Iterator[Piece]:
    keys = {key: value for key, value in job.keys.items() if key not in defaults}
    if "env" in defaults:
        keys["env"] = {k: v for k, v in job.keys["env"].items() if k not in defaults["env"]}
    if job.gaps or job.stream.gaps:
        keys["unconverted"] = "; ".join(job.gaps + job.stream.gaps)
        yield _comment("Not converted", f"see {job.place}", 6), job, ""
    for note in job.notes:
        yield _comment("Note", note, 6), job, ""
    keys = _filled(keys)
    yield f"      {_scalar(job.name, True)}:{'' if keys else ' {}'}\n", job, ""
    for key in sorted(keys, key=_ORDER.__getitem__):
        yield _entry(key, _written(key, keys[key], job.stream), 8), job, key


def _filled(keys: Keys) -> Keys:
    return {key: value for key, value in keys.items() if value or value == 0}


def _defaults(jobs: list[DraftJob]) -> Keys:
    """What every job of a stream has alike."""
    if len(jobs) < 2:
        return {}
    first = jobs[0].keys
    shared = {
        key: first[key]
        for key in _SHARED_KEYS
        if key in first and all(job.keys.get(key) == first[key] for job in jobs)
    }
    shared["env"] = {
        name: value
        for name, value in first.get("env", {}).items()
        if all(job.keys.get("env", {}).get(name) == value for job in jobs)
    }
    return _filled(shared)


def _written(key: str, value: Any, stream: DraftStream) -> Any:
    if key in ("description", "unconverted"):
        return prose(value)
    if key in ("schedule", "except") and isinstance(value, tuple):
        return _rules(value)
    if key in ("after", "after_any"):
        return [_link(link, stream) for link in value]
    return value


@lru_cache(maxsize=4096)
def _rules(rules: tuple[DayRule, ...]) -> Any:
    written = [record_of(DayRule).write(rule) or "daily" for rule in rules]
    return written[0] if len(written) == 1 else written


def _link(link: Link, stream: DraftStream) -> Any:
    job = link.job if link.stream is stream and link.job != "*" else link.id
    details = {"state": link.state, "day": link.day}
    details = {key: value for key, value in details.items() if value not in ("ok", "same")}
    return {"job": job, **details} if details else job


def prose(text: str) -> str:
    """Text for people: one printable line, with no password."""
    text = " ".join(masked(text[: 2 * LONGEST_PROSE]).split())[:LONGEST_PROSE]
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def _comment(kind: str, text: str, indent: int) -> str:
    return f"{' ' * indent}# {kind}: {prose(text)}\n"


def _entry(key: str, value: Any, indent: int) -> str:
    start, inner = f"{' ' * indent}{_scalar(key, True)}:", " " * (indent + 2)
    if isinstance(value, str):
        if "\n" in value and _suits_a_block(value):
            lines = "".join(f"{inner}{line}\n" for line in value.removesuffix("\n").split("\n"))
            return f"{start} |{'' if value.endswith('\n') else '-'}\n{lines}"
        return f"{start} {_scalar(value, False)}\n"
    flow = _flow(value)
    if len(start) + len(flow) < WIDTH or not value:
        return f"{start} {flow}\n"
    if isinstance(value, dict):
        return f"{start}\n" + "".join(_entry(*pair, indent + 2) for pair in value.items())
    items = [_flow(item) for item in value]
    if max(map(len, items)) > len("2027-01-01"):
        return f"{start}\n" + "".join(f"{inner}- {item}\n" for item in items)
    rows = (", ".join(items[n : n + 7]) for n in range(0, len(items), 7))
    return f"{start} [\n" + "".join(f"{inner}{row},\n" for row in rows) + f"{inner}]\n"


def _suits_a_block(text: str) -> bool:
    plain = text.replace("\n", "").replace("\t", "").isprintable()
    return plain and not text[0].isspace() and text.removesuffix("\n") == text.rstrip()


def _flow(value: Any) -> str:
    if isinstance(value, str):
        return _scalar(value, True)
    if isinstance(value, dict):
        return f"{{{', '.join([f'{_flow(key)}: {_flow(each)}' for key, each in value.items()])}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    return str(value).lower()


@lru_cache(maxsize=4096)
def _scalar(text: str, in_flow: bool) -> str:
    """Quoted wherever some YAML reader might take it for anything but this text."""
    if not text.isprintable():
        return '"' + "".join(map(_escaped, text)) + '"'
    plain = _WORD.fullmatch(text) or (not in_flow and _LINE.fullmatch(text))
    if plain and text.lower() not in _NOT_TEXT:
        return text
    if '"' in text or "\\" in text:
        return "'" + text.replace("'", "''") + "'"
    return f'"{text}"'


def _escaped(character: str) -> str:
    if character.isascii() and character != "\x7f":
        return json.dumps(character)[1:-1]
    return character if character.isprintable() else f"\\U{ord(character):08x}"
