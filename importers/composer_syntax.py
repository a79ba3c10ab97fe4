"""Composer's definitions, as they are written."""

import re
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

from .composer_words import Words

_TIMES = ("AT", "SCHEDTIME", "UNTIL", "JSUNTIL", "DEADLINE", "EVERYENDTIME")
_TEXTS = (
    *("DESCRIPTION", "SCRIPTNAME", "DOCOMMAND", "TASK", "STREAMLOGON", "TASKTYPE", "RCCONDSUCC"),
    *("VARTABLE", "ONUNTIL", "ONMAXDUR", "ONOVERLAP", "ABENDPROMPT", "TIMEZONE", "TZ", "AS"),
)
_FLAGS = ("CARRYFORWARD", "DRAFT", "CONFIRMED", "NOP", "KEYJOB", "KEYSCHED", "CRITICAL")
_UNCONVERTED = ("INTERACTIVE", "OUTPUTCOND", "MINDUR", "ONMINDUR", "STARTCOND", "ONLATE", "JOIN")
_KEYWORDS = {
    *(*_TIMES, *_TEXTS, *_FLAGS, *_UNCONVERTED, "ON", "EXCEPT", "FOLLOWS", "NEEDS", "OPENS"),
    *("PROMPT", "PRIORITY", "LIMIT", "EVERY", "MAXDUR", "RECOVERY", "VALIDFROM", "VALIDTO"),
    *("FREEDAYS", "MATCHING", "SUCCOUTPUTCOND"),
}
_BLOCKS = ("CPUNAME", "CPUCLASS", "DOMAIN", "VARTABLE", "RUNCYCLEGROUP", "USERNAME", "FOLDER")
_SECTIONS = {
    "$JOB": "jobs",
    "$CAL": "calendars",
    "$RES": "resources",
    "$PAR": "variables",
    "$PRO": "prompts",
}
_CLOCK = r"(?:[01]?[0-9]|2[0-4]):?[0-5][0-9]|[0-5]?[0-9]"
_RATE = r"[0-9]{0,3}:?[0-5]?[0-9]"


class Time(NamedTuple):
    seconds: int
    days: int = 0
    zone: str = ""


class Matching(NamedTuple):
    kind: str  # SAMEDAY, PREVIOUS, RELATIVE or FROM
    first: Time = Time(0)
    last: Time = Time(0)


class Follows(NamedTuple):
    target: str
    matching: Matching | None
    condition: str


@dataclass(slots=True, eq=False)
class Entry:
    """A stream, a job, a run cycle or a block, with what its keywords say."""

    name: str
    place: str
    values: dict[str, Any] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)

    def __getitem__(self, key: str) -> Any:
        return self.values.get(key)

    def all(self, key: str) -> list[Any]:
        return self.values.get(key) or []

    def add(self, key: str, value: object) -> None:
        self.values.setdefault(key, []).append(value)


@dataclass
class Database:
    """Keys are in capitals, as composer ignores letter case."""

    streams: list[Entry] = field(default_factory=list)
    jobs: dict[str, Entry] = field(default_factory=dict)
    blocks: dict[str, dict[str, Entry]] = field(default_factory=lambda: {k: {} for k in _BLOCKS})
    calendars: dict[str, Entry] = field(default_factory=dict)
    resources: dict[str, Entry] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    prompts: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def parse_composer(file: str, text: str, database: Database) -> None:
    words, section = Words(file, text), "jobs"
    while words:
        key, place = words.peek().key, words.place
        if key.startswith("$"):
            section = _SECTIONS.get(words.take().key[:4], "jobs")
        elif words.accept("SCHEDULE", "JOBSTREAM"):
            database.streams.append(_stream(words, place))
        elif words.accept(*_BLOCKS):
            entry = _block(words, key, place)
            database.blocks[key][entry.name.upper()] = entry
            if key == "USERNAME":
                database.left_out.append(f"{place}: the Windows user {entry.name} is left out")
        elif section == "jobs":
            entry = _job(words)
            if not entry.values:
                raise words.expected(
                    f"SCRIPTNAME or DOCOMMAND for the job at line {place.rpartition(':')[2]}"
                )
            database.jobs[entry.name.upper()] = entry
        else:
            _listed(words, section, database)


def _listed(words: Words, section: str, database: Database) -> None:
    place = words.place
    entry = Entry(words.name("a name"), place)
    key = entry.name.upper()
    if section in ("variables", "prompts"):
        getattr(database, section)[key] = words.name("a quoted value")
        return
    if section == "resources":
        entry.values["COUNT"] = words.number("the resource's units")
    if not words.peek().key:
        entry.values["DESCRIPTION"] = words.take().text
    while section == "calendars" and words.peek().key[:1].isdigit():
        entry.add("DATES", words.date())
        words.accept(",")
    getattr(database, section)[key] = entry


def _block(words: Words, kind: str, place: str) -> Entry:
    entry = Entry(words.name(f"a name after {kind}"), place)
    while not words.accept("END"):
        if not words:
            raise words.expected(f"the END of {kind} {entry.name}")
        if kind == "RUNCYCLEGROUP":
            _keyword(words, entry)
        elif words.peek().key == "*MANAGER":
            entry.values["MANAGER"] = words.take().text
        elif words.accept("MEMBERS"):
            while words.peek().key != "END":
                entry.add("MEMBERS", words.take(f"the END of {kind} {entry.name}").text)
        elif flag := words.accept("ISMASTER", "ISDEFAULT", "IGNORE"):
            entry.values[flag] = True
        else:
            key = words.take().key
            if words.on_same_line and words.peek().key != "END":
                entry.values[key] = words.take().text
    return entry


def _stream(words: Words, place: str) -> Entry:
    stream = Entry(words.name("the stream's name"), place)
    while not words.accept(":"):
        if words.peek().key in ("END", "SCHEDULE") or not words:
            raise words.expected(f"a colon before the jobs of {stream.name}")
        _keyword(words, stream)
    while not words.accept("END"):
        if words.peek().key == "SCHEDULE" or not words:
            raise words.expected(f"the END of {stream.name}")
        stream.add("JOBS", _job(words))
    return stream


def _job(words: Words) -> Entry:
    place = words.place
    if words.peek().key in _KEYWORDS:
        raise words.expected("a job's name")
    job = Entry(words.name("a job's name"), place)
    while words and not _ends_a_job(words):
        _keyword(words, job)
    return job


def _ends_a_job(words: Words) -> bool:
    word, following = words.peek(), words.peek(1)
    if word.key in _KEYWORDS:
        return word.key == "VARTABLE"
    if word.key in ("END", "SCHEDULE", *_BLOCKS) or word.key.startswith("$") or "#" in word.key:
        return True
    # A name stands alone or before a keyword. An unknown keyword has its own arguments.
    alone = following.line != word.line or following.key in _KEYWORDS or following.key == "END"
    return bool(word.key) and (alone or following.key.startswith("<"))


def _keyword(words: Words, entry: Entry) -> None:
    values = entry.values
    if not re.fullmatch(r"\w+", words.peek().key):
        raise words.expected("a keyword")
    key = words.take().key
    if key in _TIMES:
        values["UNTIL" if key == "JSUNTIL" else key] = _time(words)
    elif key in _TEXTS:
        values["TIMEZONE" if key == "TZ" else key] = words.name(f"a value after {key}")
    elif key in _FLAGS:
        values[key] = True
    elif key in ("ON", "EXCEPT"):
        entry.add(key, _cycle(words))
    elif key in ("FOLLOWS", "NEEDS", "OPENS", "PROMPT"):
        read = {"FOLLOWS": _follows, "NEEDS": _needs, "OPENS": _opens}.get(key, Words.take)
        entry.add(key, read(words))
        while words.accept(","):
            entry.add(key, read(words))
    elif key == "PRIORITY":
        values[key] = words.matching(r"[0-9]{1,3}|HI|GO", "a priority: 0 to 99, HI or GO")
    elif key == "LIMIT":
        values[key] = words.number("a number of jobs")
    elif key == "EVERY" or (
        key == "MAXDUR" and words.peek(1).key != "%" and "%" not in words.peek().key
    ):
        values[key] = _seconds(words.matching(_RATE, "hours and minutes, as hhmm"))
    elif key in ("VALIDFROM", "VALIDTO"):
        values[key] = words.date()
    elif key == "FREEDAYS":
        values[key] = words.name("a calendar")
        while day := words.accept("-SA", "-SU"):
            values[day] = True
    elif key == "MATCHING":
        if not (matching := _matching(words)):
            raise words.expected("SAMEDAY, PREVIOUS, RELATIVE or FROM")
        values[key] = matching
    elif key == "SUCCOUTPUTCOND":
        words.name("the condition's name")
        entry.add(key, words.name("a quoted condition"))
    elif key == "RECOVERY":
        _recovery(words, values)
    else:
        entry.unknown.append(key)
        while key == "JOIN" and words.take("ENDJOIN").key != "ENDJOIN":
            pass
        while words.on_same_line and words.peek().key not in (*_KEYWORDS, ":", ")", "END"):
            words.take()


def _recovery(words: Words, values: dict[str, Any]) -> None:
    values["RECOVERY"] = words.matching("STOP|CONTINUE|RERUN", "STOP, CONTINUE or RERUN")
    while key := words.accept("AFTER", "SAME_WORKSTATION", "REPEATEVERY", "FOR"):
        if key == "AFTER":
            values[key] = words.name("the recovery job")
        elif key == "REPEATEVERY":
            values[key] = _seconds(words.matching(_RATE, "hours and minutes, as hhmm"))
        elif key == "FOR":
            values["ATTEMPTS"] = words.number("a number of attempts")
            words.accept("ATTEMPTS")


def _seconds(hhmm: str) -> int:
    hours, minutes = divmod(int(hhmm.replace(":", "")), 100)
    return hours * 3600 + minutes * 60


def _offset(words: Words) -> tuple[int, str]:
    """Such as +2 DAYS."""
    split = words.peek().key in ("+", "-")
    if not split and not re.fullmatch(r"[+-][0-9]{1,3}", words.peek().key):
        return 0, ""
    n = int(words.take().key + (words.matching("[0-9]{1,3}", "a number of days") if split else ""))
    return n, words.matching("(?:WEEK|WORK)?DAYS?", "DAYS").removesuffix("S")


def _time(words: Words) -> Time:
    seconds, days, zone = _seconds(words.matching(_CLOCK, "a time, as hhmm")), 0, ""
    for _ in range(2):
        if words.on_same_line and words.accept("TIMEZONE", "TZ"):
            zone = words.name("a time zone")
        days += _offset(words)[0]
    return Time(seconds, days, zone)


def _matching(words: Words) -> Matching | None:
    kind = words.accept("SAMEDAY", "PREVIOUS", "RELATIVE", "FROM")
    if kind in ("", "SAMEDAY", "PREVIOUS"):
        return Matching(kind) if kind else None

    def bound() -> Time:
        if kind == "FROM":
            return _time(words)
        text = words.accept("+", "-") + words.matching(f"[+-]?{_RATE}", "a time, as hhmm")
        return Time(_seconds(text.lstrip("+-")) * (-1 if text[0] == "-" else 1))

    if kind == "RELATIVE":
        words.matching("FROM", "FROM")
    first = bound()
    words.matching("TO", "TO")
    return Matching(kind, first, bound())


def _follows(words: Words) -> Follows:
    target, matching, condition = words.name("a job or a stream"), _matching(words), ""
    if words.accept("IF"):
        condition = words.name("a condition").upper()
        while words.on_same_line and words.peek().key.startswith("|"):
            condition += words.take().key + (
                words.take().key if condition and words.on_same_line else ""
            )
    return Follows(target, matching, condition)


def _needs(words: Words) -> tuple[int, str]:
    units = words.number("units") if re.fullmatch("[0-9]+", words.peek().key) else 1
    return units, words.name("a resource")


def _opens(words: Words) -> tuple[str, str, str]:
    """The workstation, the file, and the test that it must pass."""
    workstation = words.take().text[:-1] if words.peek().key.endswith("#") else ""
    path, test = words.name("a quoted file"), []
    if words.on_same_line and words.accept("("):
        while not words.accept(")"):
            test.append(words.take("a closing bracket").text)
    return workstation, path, " ".join(test)


def _cycle(words: Words) -> Entry:
    cycle = Entry("", words.place)
    if words.accept("RUNCYCLE"):
        cycle.name = words.name("the run cycle's name")
    while True:
        if key := words.accept("VALIDFROM", "VALIDTO"):
            cycle.values[key] = words.date()
        elif key := words.accept("DESCRIPTION", "VARTABLE", "SUBSET"):
            cycle.values[key] = words.name(f"a value after {key}")
            cycle.values["JOINT"] = words.accept("AND", "OR") or cycle["JOINT"]
        else:
            break
    while True:
        days: date | tuple[str, str, int, str]
        if words.peek().key[:1].isdigit():
            days = words.date()
        elif not words.peek().key:
            days = ("rule", words.take().text, 0, "")
        else:
            kind = "group" if words.accept("$RCG") else "name"
            days = (kind, words.name("days, a calendar or a quoted rule"), *_offset(words))
        cycle.add("DAYS", days)
        if not words.accept(",") and not words.at_date():
            break
    while key := words.accept("FDIGNORE", "FDNEXT", "FDPREV", "SUBSET", "AND", "OR"):
        if key == "SUBSET":
            words.name("the subset's name")
        else:
            cycle.values["FREE" if key.startswith("FD") else "JOINT"] = key
    if words.accept("("):
        while not words.accept(")"):
            if words.peek().key in ("ON", "EXCEPT"):
                raise words.expected("a closing bracket")
            _keyword(words, cycle)
    return cycle
