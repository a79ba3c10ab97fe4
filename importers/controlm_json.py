"""Control-M's Automation API JSON, translated into the items of its XML."""

import re
from collections.abc import Iterator
from typing import Any

from .controlm_items import Item
from .controlm_json_days import add_when, calendar_item
from .controlm_json_parts import part_items
from .controlm_json_values import (
    Pairs,
    as_list,
    as_object,
    as_text,
    check_repeat,
    item_of,
    key_table,
    load,
    unknown,
)
from .draft import broken

_FOLDERS = {"folder": "SMART_FOLDER", "simplefolder": "FOLDER", "subfolder": "SUB_FOLDER"}
_PROPERTIES = key_table(
    """Description=DESCRIPTION Comment=DESCRIPTION Application=APPLICATION Host=NODEID
    SubApplication=SUB_APPLICATION RunAs=RUN_AS Command=CMDLINE FilePath=MEMLIB FileName=MEMNAME
    Script=INSTREAM_JCL Confirm=CONFIRM Critical=CRITICAL Priority=PRIORITY TimeZone=TIMEZONE
    DaysKeepActive=MAXWAIT DaysKeepActiveIfNotOk=DAYSKEEPINNOTOK ControlmServer=DATACENTER
    OrderMethod=FOLDER_ORDER_METHOD AdjustEvents=ADJUST_COND RunAsDummy=RUN_AS_DUMMY
    RetroactiveOrder=RETRO RunOnAllAgentsInGroup=MULTY_AGENT OverridePath=OVERRIDE_PATH
    EndFolder=END_FOLDER"""
)
_VARIABLES = key_table(
    """PreCommand=PRECMD PostCommand=POSTCMD Path=FileWatch-FILE_PATH
    SearchInterval=FileWatch-INT_FILE_SEARCHES TimeLimit=FileWatch-TIME_LIMIT
    StartTime=FileWatch-START_TIME StopTime=FileWatch-STOP_TIME MinimumSize=FileWatch-MIN_DET_SIZE
    MinimalAge=FileWatch-MIN_AGE MaximalAge=FileWatch-MAX_AGE
    WildCard=FileWatch-FILESIZE_WILDCARD ConnectionProfileSrc=FTP-LPROFILE
    ConnectionProfileDest=FTP-RPROFILE ConnectionProfileDualEndpoint=FTP-ACCOUNT
    NumberOfRetries=FTP-NUM_RETRIES S3BucketName=FTP-S3_BUCKET_NAME"""
)
_BOOKKEEPING = {
    *("type", "name", "createdby", "sitestandard", "businessfields", "documentation"),
    *("documentationfile", "documentationurl", "activeretentionpolicy", "pathelement"),
}
_PRIORITIES = {"VERY LOW": "AA", "LOW": "MA", "MEDIUM": "ZA", "HIGH": "5A", "VERY HIGH": "99"}
_KNOWN_JOBS = ("command", "script", "embeddedscript", "dummy", "filetransfer", "filewatcher")
_TRANSFER = key_table("Src=LPATH Dest=RPATH TransferType=TYPE TransferOption=UPLOAD")
_HARMLESS_IN_A_TRANSFER = re.compile(
    r"src_pattern=wildcard|trim=.*|.*(?:unitsoftimelimit|inhours|pgptemplatename)=.*"
    r"|failjobon.*|simultaneous.*|.*=(?:0|false|)"
)


def parse_json(file: str, data: bytes) -> list[Item]:
    items = [item for each in as_list(load(file, data)) for item in _top(as_object(each), file)]
    if not items:
        raise broken(file, 1, "nothing here has a Type, so this is not Control-M's JSON")
    return items


def _members(pairs: Pairs) -> Iterator[tuple[str, Any]]:
    """With the objects of `Jobs` and such arrays under their own names."""
    for key, value in pairs:
        if type(value) is list and key.lower() in ("jobs", "folders", "subfolders"):
            kind = Pairs([("Type", key[:-1])])
            yield from (
                (as_object(v).text("name") or key, Pairs(kind + as_object(v))) for v in value
            )
        else:
            yield key, value


def _top(root: Pairs, file: str) -> Iterator[Item]:
    defaults = [root.object("defaults")]
    loose = Pairs()
    for name, value in _members(root):
        kind = as_object(value).text("type").lower()
        if kind in _FOLDERS:
            yield _entity(name, value, defaults, f"{file}: {name}")
        elif kind.startswith("calendar:"):
            yield calendar_item(name, value, f"{file}: {name}")
        elif kind.startswith("connectionprofile:filetransfer:"):
            yield _profile(name, value)
        elif kind.startswith("job") or kind == "flow":
            loose.append((name, value))
        elif kind:
            yield Item(as_object(value).text("type"), {"NAME": name}, f"{file}: {name}")
    if loose:
        yield _entity("jobs", Pairs([("Type", "SimpleFolder"), *loose]), defaults, file)


def _profile(name: str, pairs: Pairs) -> Item:
    """Only what says where the files are. Its password is never read."""
    keys = {"HOST": "hostname", "PORT": "port", "USER": "user", "HOME": "homedirectory"}
    found = {ours: pairs.text(theirs) for ours, theirs in keys.items()}
    kind = pairs.text("type").split(":")[2]
    return item_of("PROFILE", NAME=name, TYPE=kind, IMPLICIT=pairs.text("sslimplicit"), **found)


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
    return [pair for pair in default if as_object(own).get(pair[0].lower()) is None]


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
        lower, member = key.lower(), as_object(value).text("type").lower()
        if not is_job and (member in _FOLDERS or member.split(":")[0] == "job"):
            item.children.append(_entity(key, value, inner, f"{place}/{key}"))
        elif member and lower not in ("when", "documentation"):
            item.children += part_items(key, value)
        elif lower not in _BOOKKEEPING and lower != "defaults":
            check_repeat(item, seen, key, value)
            if not _property(item, lower, value) and not plug_in and as_text(value):
                item.children.append(unknown(f"the property {key}"))
    if "when" not in seen:
        add_when(item, Pairs())
    return item


def _job_type(given: str, kind: str) -> dict[str, str]:
    if kind in ("filetransfer", "filewatcher"):
        return {"APPL_TYPE": "FILE_TRANS" if kind == "filetransfer" else "FileWatch"}
    if kind not in _KNOWN_JOBS:
        return {"APPL_TYPE": given.partition(":")[2] or given}
    embedded = "Y" if kind == "embeddedscript" else "N"
    return {"TASKTYPE": "Job" if "script" in kind else kind, "USE_INSTREAM_JCL": embedded}


def _variable(item: Item, name: str, value: str) -> None:
    item.children.append(item_of("VARIABLE", NAME=f"%%{name.removeprefix('%%')}", VALUE=value))


def _property(item: Item, key: str, value: Any) -> bool:
    attributes, text, pairs = item.attributes, as_text(value), as_object(value)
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
        for name, each in (pair for entry in as_list(value) for pair in as_object(entry)):
            _variable(item, name, as_text(each))
    elif key == "arguments":
        for n, each in enumerate(as_list(value), 1):
            _variable(item, f"PARM{n}", as_text(each))
    elif key == "when":
        add_when(item, pairs)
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
        _transfers(item, as_list(value))
    else:
        return False
    return True


def _transfers(item: Item, transfers: list[Any]) -> None:
    def flat(pairs: Pairs, prefix: str) -> Iterator[tuple[str, str]]:
        for key, value in pairs:
            if isinstance(value, Pairs):
                yield from flat(value, f"{prefix}{key}.")
            else:
                yield prefix + key, as_text(value)

    _variable(item, "FTP-TRANSFER_NUM", str(len(transfers)))
    for n, transfer in enumerate(transfers, 1):
        for key, value in flat(as_object(transfer), ""):
            setting = f"{key}={value}".lower()
            if setting == "postcommandsrc.action=rm":
                _variable(item, f"FTP-SRCOPT{n}", "1")
            elif key.lower() in _TRANSFER or key.upper() in ("SRCOPT", "IF_EXIST"):
                _variable(item, f"FTP-{_TRANSFER.get(key.lower(), key.upper())}{n}", value)
            elif not _HARMLESS_IN_A_TRANSFER.fullmatch(setting):
                item.children.append(unknown(f"the transfer's setting {key}"))
