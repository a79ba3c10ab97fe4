"""Control-M's XML exports, as items."""

import re
from xml.parsers import expat

from .controlm_items import DEEPEST, FOLDERS, Item
from .draft import broken

# Names from before version 8.
_TAGS = {
    "TABLE": "FOLDER",
    "SCHED_TABLE": "FOLDER",
    "SMART_TABLE": "SMART_FOLDER",
    "SCHED_GROUP": "SMART_FOLDER",
    "SUB_TABLE": "SUB_FOLDER",
    "AUTOEDIT2": "VARIABLE",
    "TAG": "RULE_BASED_CALENDAR",
    "JOB_TAG": "RULE_BASED_CALENDARS",
    "TAG_NAMES": "RULE_BASED_CALENDARS",
}
_ATTRIBUTES = {
    "TABLE_NAME": "FOLDER_NAME",
    "TABLE_USERDAILY": "FOLDER_ORDER_METHOD",
    "USERDAILY": "FOLDER_ORDER_METHOD",
    "OWNER": "RUN_AS",
    "GROUP": "SUB_APPLICATION",
    "TAG_NAME": "NAME",
    "TAG_RELATIONSHIP": "RULE_BASED_CALENDAR_RELATIONSHIP",
    "FILE_PATH": "MEMLIB",
    "FILE_NAME": "MEMNAME",
}
# Who changed what, where the documentation is, and how long output is kept.
_BOOKKEEPING = re.compile(
    r"(?:CREATION|CHANGE|VERSION|SITE_STANDARD|DOC|XMLNS|XSI:|USED_BY|PARENT_).*|JOBISN|CREATED_BY"
    r"|AUTHOR|IS_CURRENT_VERSION|MODIFIED|LAST_UPLOAD|ENFORCE_VALIDATION|JOBS_IN_GROUP|AUTOARCH"
    r"|MAXDAYS|MAXRUNS|SYSDB|APPL_FORM|APPL_VER|CM_VER|CYCLIC_TOLERANCE|REMOVEATONCE|CATEGORY"
    r"|JOB_VERSION|STAT_CAL|(?:FOLDER|TABLE)_DSN|LARGE_SIZE"
)
_ROOTS = ("DEFTABLE", "DEFFOLDER", "DEFJOB", "DEFCAL", "WORKSPACE")


class _Keys(dict[str, str]):
    """Our spelling of each attribute's name, or "" for those that change nothing."""

    def __missing__(self, name: str) -> str:
        upper = name.upper()
        self[name] = "" if _BOOKKEEPING.fullmatch(upper) else _ATTRIBUTES.get(upper, upper)
        return self[name]


def parse_xml(file: str, data: bytes) -> list[Item]:
    parser, keys = expat.ParserCreate(), _Keys()
    path = [document := Item("", {})]
    texts: dict[str, str] = {}  # most values repeat, and are kept once

    def start(tag: str, given: dict[str, str]) -> None:
        tag, line = _TAGS.get(tag.upper(), tag.upper()), parser.CurrentLineNumber
        if len(path) > DEEPEST:
            raise broken(file, line, f"elements are nested more than {DEEPEST} deep")
        if len(path) == 1 and tag not in _ROOTS:
            raise broken(file, line, f"a Control-M export begins <DEFTABLE> or <DEFCAL>, not {tag}")
        kept = {keys[k]: texts.setdefault(v, v) for k, v in given.items() if v and keys[k]}
        if tag == "AUTOEDIT":
            name, _, value = kept.get("EXP", "").partition("=")
            tag, kept = "VARIABLE", {"NAME": name, "VALUE": value}
        place = f"{file}:{line}" if tag == "JOB" or tag in FOLDERS or len(path) == 2 else ""
        path[-1].children.append(item := Item(texts.setdefault(tag, tag), kept, place))
        path.append(item)

    def doctype(_name: str, _system: str | None, _public: str | None, declares: int) -> None:
        # Old exports name a DTD. It is never read, so expat would drop its entities unseen.
        if declares or re.search(rb"&(?!#|(?:amp|lt|gt|quot|apos);)\w", data.replace(b"\0", b"")):
            cause = "entities and other declarations are refused; remove the DOCTYPE and its uses"
            raise broken(file, parser.CurrentLineNumber, cause)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: path.pop()
    parser.StartDoctypeDeclHandler = doctype
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        cause = (
            f"not well-formed XML, at column {error.offset + 1}: {expat.ErrorString(error.code)}"
        )
        raise broken(file, error.lineno, cause) from None
    except (LookupError, ValueError) as error:
        raise broken(file, 1, f"{error}; save the file as UTF-8, and say so in it") from None
    finally:
        # The handlers and the parser hold each other, and with it the whole file.
        parser.StartElementHandler = parser.StartDoctypeDeclHandler = None
    return _in_folders(document.children[0].children)


def _in_folders(items: list[Item]) -> list[Item]:
    """An export of jobs alone names each one's folder."""
    folders: dict[tuple[str, str], Item] = {}
    for job in (item for item in items if item.tag == "JOB"):
        key = job["DATACENTER"], job["FOLDER_NAME"] or "jobs"
        names = {"DATACENTER": key[0], "FOLDER_NAME": key[1]}
        folders.setdefault(key, Item("FOLDER", names, job.place)).children.append(job)
    items = [item for item in items if item.tag != "JOB"] + list(folders.values())
    # Control-M writes no order method for a folder that is ordered by hand.
    marks = ("FOLDER_ORDER_METHOD", "REAL_FOLDER_ID", "REAL_TABLEID")
    if any(item[mark] for item in items for mark in marks):
        for item in items:
            item.attributes.setdefault("FOLDER_ORDER_METHOD", "MANUAL")
    return items
