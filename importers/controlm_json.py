"""Control-M's Automation API JSON, translated into the items of its XML."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .controlm_items import DEEPEST, MONTHS, UNKNOWN, Item
from .draft import broken

_FOLDERS = {"folder": "SMART_FOLDER", "simplefolder": "FOLDER", "subfolder": "SUB_FOLDER"}


def _table(text: str) -> dict[str, str]:
    return {key.lower(): name for key, name in (pair.split("=") for pair in text.split())}


_PROPERTIES = _table(
    """Description=DESCRIPTION Comment=DESCRIPTION Application=APPLICATION Host=NODEID
    SubApplication=SUB_APPLICATION RunAs=RUN_AS Command=CMDLINE FilePath=MEMLIB FileName=MEMNAME
    Script=INSTREAM_JCL Confirm=CONFIRM Critical=CRITICAL Priority=PRIORITY TimeZone=TIMEZONE
    DaysKeepActive=MAXWAIT DaysKeepActiveIfNotOk=DAYSKEEPINNOTOK ControlmServer=DATACENTER
    OrderMethod=FOLDER_ORDER_METHOD AdjustEvents=ADJUST_COND RunAsDummy=RUN_AS_DUMMY
    RetroactiveOrder=RETRO RunOnAllAgentsInGroup=MULTY_AGENT OverridePath=OVERRIDE_PATH
    EndFolder=END_FOLDER"""
)
_VARIABLES = _table(
    """PreCommand=PRECMD PostCommand=POSTCMD Path=FileWatch-FILE_PATH
    SearchInterval=FileWatch-INT_FILE_SEARCHES TimeLimit=FileWatch-TIME_LIMIT
    StartTime=FileWatch-START_TIME StopTime=FileWatch-STOP_TIME MinimumSize=FileWatch-MIN_DET_SIZE
    MinimalAge=FileWatch-MIN_AGE MaximalAge=FileWatch-MAX_AGE
    WildCard=FileWatch-FILESIZE_WILDCARD ConnectionProfileSrc=FTP-LPROFILE
    ConnectionProfileDest=FTP-RPROFILE ConnectionProfileDualEndpoint=FTP-ACCOUNT
    NumberOfRetries=FTP-NUM_RETRIES S3BucketName=FTP-S3_BUCKET_NAME"""
)
_WHEN = _table(
    """MonthDays=DAYS WeekDays=WEEKDAYS DaysRelation=DAYS_AND_OR FromTime=TIMEFROM ToTime=TIMETO
    MonthDaysCalendar=DAYSCAL WeekDaysCalendar=WEEKSCAL StartDate=ACTIVE_FROM EndDate=ACTIVE_TILL
    Calendar=CONFCAL ExceptionPolicy=SHIFT ShiftBy=SHIFTNUM DaysKeepActive=MAXWAIT
    Relationship=RULE_BASED_CALENDAR_RELATIONSHIP RetroactiveOrder=RETRO"""
)
_BOOKKEEPING = {
    *("type", "name", "createdby", "sitestandard", "businessfields", "documentation"),
    *("documentationfile", "documentationurl", "activeretentionpolicy", "pathelement"),
}
_PARTS = _table(
    """Resource:Semaphore=QUANTITATIVE Resource:Pool=QUANTITATIVE Resource:Mutex=CONTROL
    Resource:Lock=CONTROL Notify:OK=OK Notify:NotOK=NOTOK Notify:DoesNotStart=LATESUB
    Notify:DoesNotEnd=LATETIME Notify:ExecutionTime=EXECTIME Notify:ReRun=RERUN
    WaitForEvents=INCOND AddEvents=+ DeleteEvents=-"""
)
_ACTIONS = _table("SetToOK=OK SetToNotOK=NOTOK Rerun=RERUN StopCyclicRun=SPCYC")
_DATES = _table(
    """OrderDate=ODAT RunDate=ODAT PreviousOrderDate=PREV PreviousRunDate=PREV NextOrderDate=NEXT
    NextRunDate=NEXT AnyDate=**** NoDate=STAT"""
)
_PRIORITIES = {"VERY LOW": "AA", "LOW": "MA", "MEDIUM": "ZA", "HIGH": "5A", "VERY HIGH": "99"}
_KNOWN_JOBS = ("command", "script", "embeddedscript", "dummy", "filetransfer", "filewatcher")
_TRANSFER = _table("Src=LPATH Dest=RPATH TransferType=TYPE TransferOption=UPLOAD")
_HARMLESS_IN_A_TRANSFER = re.compile(
    r"src_pattern=wildcard|trim=.*|.*(?:unitsoftimelimit|inhours|pgptemplatename)=.*"
    r"|failjobon.*|simultaneous.*|.*=(?:0|false|)"
)


class Pairs(list[tuple[str, Any]]):
    """An object. Its keys may repeat, and are looked up in any letter case."""

    def get(self, key: str) -> Any:
        return next((value for name, value in reversed(self) if name.lower() == key), None)

    def text(self, key: str) -> str:
        return _text(self.get(key))

    def object(self, key: str) -> Pairs:
        return _object(self.get(key))


def parse_json(file: str, data: bytes) -> list[Item]:
    try:
        root = json.loads(data, object_pairs_hook=Pairs, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise broken(
            file, error.lineno, f"not JSON, at column {error.colno}: {error.msg}"
        ) from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise broken(file, line, "JSON is UTF-8, UTF-16 or UTF-32; save it as UTF-8") from None
    except RecursionError:
        raise broken(file, 1, "it is nested too deeply") from None
    if _depth(root, 2 * DEEPEST) < 0:
        raise broken(file, 1, "it is nested too deeply")
    items = [item for each in _list(root) for item in _top(_object(each), file)]
    if not items:
        raise broken(file, 1, "nothing here has a Type, so this is not Control-M's JSON")
    return items


def _depth(value: Any, room: int) -> int:
    """The room that is left below the deepest value."""
    if room < 0 or not isinstance(value, list):
        return room
    inner = [each[1] for each in value] if isinstance(value, Pairs) else value
    return min((_depth(each, room - 1) for each in inner if isinstance(each, list)), default=room)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Pairs):
        return "{...}" if value else ""
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return "" if value is None else str(value).lower()


def _object(value: Any) -> Pairs:
    return value if isinstance(value, Pairs) else Pairs()


def _list(value: Any) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]


def _item(tag: str, **attributes: str) -> Item:
    return Item(tag, {name: value for name, value in attributes.items() if value})


def _unknown(what: str) -> Item:
    return _item(UNKNOWN, WHAT=what)


def _members(pairs: Pairs) -> Iterator[tuple[str, Any]]:
    """With the objects of `Jobs` and such arrays under their own names."""
    for key, value in pairs:
        if type(value) is list and key.lower() in ("jobs", "folders", "subfolders"):
            kind = Pairs([("Type", key[:-1])])
            yield from ((_object(v).text("name") or key, Pairs(kind + _object(v))) for v in value)
        else:
            yield key, value


def _top(root: Pairs, file: str) -> Iterator[Item]:
    defaults = [root.object("defaults")]
    loose = Pairs()
    for name, value in _members(root):
        kind = _object(value).text("type").lower()
        if kind in _FOLDERS:
            yield _entity(name, value, defaults, f"{file}: {name}")
        elif kind.startswith("calendar:"):
            yield _calendar(name, value, f"{file}: {name}")
        elif kind.startswith("connectionprofile:filetransfer:"):
            yield _profile(name, value)
        elif kind.startswith("job") or kind == "flow":
            loose.append((name, value))
        elif kind:
            yield Item(_object(value).text("type"), {"NAME": name}, f"{file}: {name}")
    if loose:
        yield _entity("jobs", Pairs([("Type", "SimpleFolder"), *loose]), defaults, file)


def _profile(name: str, pairs: Pairs) -> Item:
    """Only what says where the files are. Its password is never read."""
    keys = {"HOST": "hostname", "PORT": "port", "USER": "user", "HOME": "homedirectory"}
    found = {ours: pairs.text(theirs) for ours, theirs in keys.items()}
    kind = pairs.text("type").split(":")[2]
    return _item("PROFILE", NAME=name, TYPE=kind, IMPLICIT=pairs.text("sslimplicit"), **found)


def _calendar(name: str, pairs: Pairs, place: str) -> Item:
    kind = pairs.text("type").partition(":")[2]
    item = Item("CALENDAR", {"NAME": name, "TYPE": kind}, place)
    if kind.lower().startswith("rulebased"):
        item.tag = "RULE_BASED_CALENDAR"
        _when(item, pairs.object("when"))
    for year in map(_object, _list(pairs.object("when").get("years"))):
        months = {month: year.text(month.lower()) for month in MONTHS}
        item.children.append(_item("YEAR", NAME=year.text("year"), **months))
    return item


def _with_defaults(pairs: Pairs, defaults: list[Pairs], kind: str) -> Pairs:
    """The nearest wins: its own keys, its type's defaults, then those for all."""
    groups = ("job", kind) if kind.startswith("job") else ("folder", kind)
    for level in reversed(defaults):
        for given in (*(level.object(group) for group in reversed(groups)), level):
            own = {key.lower() for key, _ in pairs} | {"job", "folder", *_FOLDERS}
            more = [p for p in given if p[0].lower() not in own and p[0].lower()[:4] != "job:"]
            for key in ("when", "variables"):
                if key in own and isinstance(value := given.get(key), list):
                    both = type(value)(_unset(value, pairs.get(key)) + _sequence(pairs.get(key)))
                    pairs = Pairs([*(p for p in pairs if p[0].lower() != key), (key, both)])
            pairs = Pairs(more + pairs)
    return pairs


def _sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _unset(default: list[Any], own: Any) -> list[Any]:
    if not isinstance(default, Pairs):
        return default
    return [pair for pair in default if _object(own).get(pair[0].lower()) is None]


def _entity(name: str, pairs: Pairs, defaults: list[Pairs], place: str) -> Item:
    given = pairs.text("type")
    kind = given.lower()
    item = Item(_FOLDERS.get(kind, "JOB"), {"JOBNAME": name.replace("\\:", ":")}, place)
    is_job, job_type = item.tag == "JOB", [*kind.split(":"), "", ""][1:]
    inner = [*defaults, pairs.object("defaults")]
    if any(defaults):
        pairs = _with_defaults(pairs, defaults, kind)
    if is_job:
        item.attributes |= _job_type(given, job_type[0])
        if job_type[0] == "filewatcher":
            _variable(item, "FileWatch-MODE", job_type[1])
    else:
        item.attributes["FOLDER_ORDER_METHOD"] = "SYSTEM"
    plug_in = is_job and job_type[0] not in _KNOWN_JOBS
    seen: dict[str, Any] = {}
    for key, value in _members(pairs):
        lower, member = key.lower(), _object(value).text("type").lower()
        if not is_job and (member in _FOLDERS or member.split(":")[0] == "job"):
            item.children.append(_entity(key, value, inner, f"{place}/{key}"))
        elif member and lower not in ("when", "documentation"):
            item.children += _part(key, value)
        elif lower not in _BOOKKEEPING and lower != "defaults":
            _check_repeat(item, seen, key, value)
            if not _property(item, lower, value) and not plug_in and _text(value):
                item.children.append(_unknown(f"the property {key}"))
    if "when" not in seen:
        _when(item, Pairs())
    return item


def _check_repeat(item: Item, seen: dict[str, Any], key: str, value: Any) -> None:
    lower = key.lower()
    if seen.setdefault(lower, value) != value and lower not in ("comment", "description"):
        item.children.append(_unknown(f"{key} is given twice, with different values"))


def _job_type(given: str, kind: str) -> dict[str, str]:
    if kind in ("filetransfer", "filewatcher"):
        return {"APPL_TYPE": "FILE_TRANS" if kind == "filetransfer" else "FileWatch"}
    if kind not in _KNOWN_JOBS:
        return {"APPL_TYPE": given.partition(":")[2] or given}
    embedded = "Y" if kind == "embeddedscript" else "N"
    return {"TASKTYPE": "Job" if "script" in kind else kind, "USE_INSTREAM_JCL": embedded}


def _variable(item: Item, name: str, value: str) -> None:
    item.children.append(_item("VARIABLE", NAME=f"%%{name.removeprefix('%%')}", VALUE=value))


def _property(item: Item, key: str, value: Any) -> bool:
    attributes, text, pairs = item.attributes, _text(value), _object(value)
    if name := _PROPERTIES.get(key):
        if name == "DESCRIPTION":
            text = f"{item[name]} {text}".strip()
        elif name == "INSTREAM_JCL" and "\n" not in text:
            text = re.sub(r"\\[n\\]", lambda found: "\n" if found[0] == "\\n" else "\\", text)
        elif name == "PRIORITY":
            text = _PRIORITIES.get(text.upper(), text)
        elif name == "MAXWAIT" and text.lower() == "forever":
            text = "99"
        attributes |= {name: text} if text else {}
    elif key in _VARIABLES:
        _variable(item, _VARIABLES[key], text)
    elif key == "variables":
        for name, each in (pair for entry in _list(value) for pair in _object(entry)):
            _variable(item, name, _text(each))
    elif key == "arguments":
        for n, each in enumerate(_list(value), 1):
            _variable(item, f"PARM{n}", _text(each))
    elif key == "when":
        _when(item, pairs)
    elif key in ("rerun", "rerunlimit"):
        interval = f"{pairs.text('every') or 0}{(pairs.text('units') or 'M')[0]}"
        attributes |= {"INTERVAL": interval, "MAXRERUN": pairs.text("times") or "0"}
        if key == "rerun":
            attributes |= {"CYCLIC": "1", "IND_CYCLIC": pairs.text("from") or "S"}
    elif key == "rerunspecifictimes":
        attributes |= {"CYCLIC": "1", "CYCLIC_TYPE": "S", "CYCLIC_TIMES_SEQUENCE": pairs.text("at")}
    elif key == "rerunintervals":
        intervals = pairs.text("intervals")
        attributes |= {"CYCLIC": "1", "CYCLIC_TYPE": "V", "CYCLIC_INTERVAL_SEQUENCE": intervals}
    elif key == "filetransfers":
        _transfers(item, _list(value))
    else:
        return False
    return True


def _transfers(item: Item, transfers: list[Any]) -> None:
    def flat(pairs: Pairs, prefix: str) -> Iterator[tuple[str, str]]:
        for key, value in pairs:
            if isinstance(value, Pairs):
                yield from flat(value, f"{prefix}{key}.")
            else:
                yield prefix + key, _text(value)

    _variable(item, "FTP-TRANSFER_NUM", str(len(transfers)))
    for n, transfer in enumerate(transfers, 1):
        for key, value in flat(_object(transfer), ""):
            setting = f"{key}={value}".lower()
            if setting == "postcommandsrc.action=rm":
                _variable(item, f"FTP-SRCOPT{n}", "1")
            elif key.lower() in _TRANSFER or key.upper() in ("SRCOPT", "IF_EXIST"):
                _variable(item, f"FTP-{_TRANSFER.get(key.lower(), key.upper())}{n}", value)
            elif not _HARMLESS_IN_A_TRANSFER.fullmatch(setting):
                item.children.append(_unknown(f"the transfer's setting {key}"))


def _when(item: Item, when: Pairs) -> None:
    found: dict[str, str] = {}
    calendars = when.object("rulebasedcalendars")
    seen: dict[str, Any] = {}
    for key, value in (*when, *when.object("confirmationcalendars"), *calendars):
        lower, text = key.lower(), _text(value)
        _check_repeat(item, seen, key, value)
        if lower in _WHEN:
            found[_WHEN[lower]] = text
        elif lower == "months" and text.upper() != "ALL":
            found |= {month: str(int(month in text.upper())) for month in MONTHS}
        elif lower == "specificdates":
            dates = (each.split("/") for each in text.split(",") if each)
            found["DATE"] = "".join(part.strip().zfill(2) for date in dates for part in date)
        elif lower in ("included", "excluded"):
            sign = "!" if lower == "excluded" else ""
            names = ("*" if n.upper() == "USE PARENT" else n for n in text.split(",") if n)
            item.children += [_item("RULE_BASED_CALENDARS", NAME=sign + name) for name in names]
        elif _object(value).text("type").lower().startswith("calendar:rulebased"):
            item.children.append(defined := _calendar(key, value, ""))
            defined.attributes["ONLY_DEFINES"] = "Y"
        elif lower not in (
            *("months", "schedule", "activeperiod", "rulebasedcalendars", "confirmationcalendars"),
        ):
            item.children.append(_unknown(f"When's {key}"))
    if when.text("activeperiod") == "false":
        found["INACTIVE"] = "Y"
    # Unlike in the XML, a list of days that is left out means all of them, and both must hold.
    days = [name for name in ("DAYS", "WEEKDAYS", "DAYSCAL", "WEEKSCAL", "DATE") if found.get(name)]
    named = any(item.each("RULE_BASED_CALENDARS"))
    if when.text("schedule").lower() == "never":
        found |= {"DAYS": "NONE", "WEEKDAYS": "NONE"}
    elif not days and not named:
        found["DAYS"] = "ALL"
    elif "NONE" not in (found.get("DAYS", "").upper(), found.get("WEEKDAYS", "").upper()):
        found.setdefault("DAYS_AND_OR", "A")
        lists = {found.get(name, "ALL").upper() for name in ("DAYS", "WEEKDAYS")}
        if "ALL" not in lists and not when.text("daysrelation"):
            found["NOTE"] = "with no DaysRelation, both MonthDays and WeekDays must hold"
    item.attributes |= {name: value for name, value in found.items() if value}


def _part(name: str, pairs: Pairs) -> Iterator[Item]:
    given = pairs.text("type")
    kind = given.lower()
    tag = _PARTS.get(kind)
    if kind == "flow":
        steps = [_item("STEP", NAME=_text(step)) for step in _list(pairs.get("sequence"))]
        yield Item("FLOW", {"NAME": name}, children=steps)
    elif tag == "QUANTITATIVE":
        yield _item(tag, NAME=name, QUANT=pairs.text("quantity"))
    elif tag == "CONTROL":
        yield _item(tag, NAME=name, TYPE=pairs.text("mutextype") or pairs.text("locktype"))
    elif tag in ("INCOND", "+", "-"):
        yield from _events(tag, _list(pairs.get("events")))
    elif tag and kind.startswith("notify"):
        criteria = {"": ">", "greaterthan": ">"}.get(pairs.text("criteria").lower(), "?")
        time = criteria + pairs.text("value") if tag == "EXECTIME" else pairs.text("by")
        message, destination = pairs.text("message"), pairs.text("destination")
        yield _item("SHOUT", WHEN=tag, TIME=time, MESSAGE=message, DEST=destination)
    elif kind in ("if", "if:completionstatus", "if:output"):
        code = pairs.text("code") or _status(pairs.text("completionstatus"))
        on = _item("ON", CODE=code, STMT=pairs.text("statement"))
        on.children = [_action(each) for _, each in pairs if isinstance(each, Pairs)]
        yield on
    else:
        yield _unknown(f"{name}, of type {given}")


def _status(text: str) -> str:
    if text.upper() in ("OK", "NOTOK", "ANY"):
        return text
    return f"COMPSTAT{'=' if text[:1].isalnum() else ''}{text}"


def _event(tag: str, event: Pairs, **more: str) -> Item:
    date = event.text("date")
    return _item(tag, NAME=event.text("event"), ODATE=_DATES.get(date.lower(), date), **more)


def _events(tag: str, events: list[Any]) -> Iterator[Item]:
    if tag != "INCOND":
        yield from (_event("OUTCOND", _object(event), SIGN=tag) for event in events)
        return
    found: list[Item] = []
    opening = ""
    for event in events:
        word = _text(event).strip().upper()
        if isinstance(event, Pairs):
            found.append(_event(tag, event, OP=opening))
            opening = ""
        elif word == "(":
            opening += word
        elif found and word == ")":
            found[-1].attributes["OP"] = found[-1]["OP"] + word
        elif found and word in ("AND", "OR"):
            found[-1].attributes["AND_OR"] = word
        else:
            yield _unknown(f"{word} among the events that it waits for")
    yield from found


def _action(pairs: Pairs) -> Item:
    given = pairs.text("type")
    kind, message = given.lower().removeprefix("action:"), pairs.text("message")
    if kind in _ACTIONS:
        return _item("DOACTION", ACTION=_ACTIONS[kind])
    if kind == "mail":
        return _item(
            "DOMAIL", DEST=pairs.text("to"), SUBJECT=pairs.text("subject"), MESSAGE=message
        )
    if kind == "notify":
        return _item("DOSHOUT", DEST=pairs.text("destination"), MESSAGE=message)
    if kind in ("event:add", "event:delete"):
        return _event("DOCOND", pairs, SIGN="+" if kind == "event:add" else "-")
    if kind == "run" and not pairs.get("variables"):
        date = pairs.text("date") or pairs.text("orderdate")
        date = _DATES.get(date.lower(), date)
        return _item(
            "DOFORCEJOB", FOLDER_NAME=pairs.text("folder"), NAME=pairs.text("job"), ODATE=date
        )
    return _item(given or "an action with no Type")
