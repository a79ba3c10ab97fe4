"""Which of Control-M's attributes are known, and the plain ones: zone, priority and resources."""

import re
from collections.abc import Iterator

from .controlm_days import ATTRIBUTES
from .controlm_items import FOLDERS, UNKNOWN, Item
from .draft import FOREVER, Draft, DraftJob
from .parts import Keys, Part, UnconvertibleError

INHERITED = (
    "RUN_AS",
    "NODEID",
    "APPLICATION",
    "SUB_APPLICATION",
    "TIMEZONE",
    "MAXWAIT",
    "PRIORITY",
)
_KNOWN = {
    *(*ATTRIBUTES, *INHERITED, "JOBNAME", "FOLDER_NAME", "DESCRIPTION", "DATACENTER", "TYPE"),
    *("PLATFORM", "TASKTYPE", "APPL_TYPE", "CMDLINE", "MEMNAME", "MEMLIB", "INSTREAM_JCL"),
    *("USE_INSTREAM_JCL", "OVERRIDE_PATH", "OVERLIB", "RUN_AS_DUMMY", "TIMEFROM", "TIMETO"),
    *("FROM_DAYSOFFSET", "TO_DAYSOFFSET", "DUE_OUT", "DUE_OUT_DAYSOFFSET", "CYCLIC", "INTERVAL"),
    *("IND_CYCLIC", "CYCLIC_TYPE", "CYCLIC_TIMES_SEQUENCE", "CYCLIC_INTERVAL_SEQUENCE", "RETRO"),
    *("MAXRERUN", "CONFIRM", "CRITICAL", "ADJUST_COND", "DAYSKEEPINNOTOK", "FOLDER_ORDER_METHOD"),
    *("RULE_BASED_CALENDAR_RELATIONSHIP", "REAL_FOLDER_ID", "REAL_TABLEID", "NOTE"),
}
_CHILDREN = {
    *("VARIABLE", "INCOND", "OUTCOND", "QUANTITATIVE", "CONTROL", "ON", "SHOUT"),
    *("RULE_BASED_CALENDAR", "RULE_BASED_CALENDARS", "ADDITIONAL_FOLDER_DETAILS"),
}
_SWITCHED_OFF = re.compile(r"[+-]?0+|N|NO|FALSE", re.IGNORECASE)
# Sites can redefine these. Control-M's own CET, WET and EET are not what the names say.
_ZONES = {
    "GMT": "UTC",
    "UTC": "UTC",
    "EST": "America/New_York",
    "CST": "America/Chicago",
    "MST": "America/Denver",
    "PST": "America/Los_Angeles",
    "HAW": "Pacific/Honolulu",
    "ANC": "America/Anchorage",
    "HKG": "Asia/Hong_Kong",
    "TYO": "Asia/Tokyo",
    "TOK": "Asia/Tokyo",
    "DXB": "Asia/Dubai",
    "BKK": "Asia/Bangkok",
    "KHI": "Asia/Karachi",
    "SYD": "Australia/Sydney",
    "MEL": "Australia/Melbourne",
    "AKL": "Pacific/Auckland",
}
_RANKS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"


def unknown_in(item: Item) -> Iterator[str]:
    for name in sorted(item.attributes.keys() - _KNOWN):
        if not _SWITCHED_OFF.fullmatch(item[name]):
            yield f"the attribute {name}"
    for child in item.children:
        if child.tag == UNKNOWN:
            yield child["WHAT"]
        elif child.tag not in _CHILDREN and not (
            item.tag in FOLDERS and child.tag in ("JOB", "FLOW", *FOLDERS)
        ):
            yield f"the element {child.tag}"


def zone_of(draft: Draft, code: str, part: Part) -> str:
    code = code.strip().upper()
    if not code or code in draft.options.zones:
        return draft.options.zones.get(code, "")
    if code not in _ZONES:
        part.gap(f"time zone {code}: import again with --zone {code}=Area/City")
        return ""
    draft.note(f"time zone {code} is read as {_ZONES[code]}; --zone changes that")
    return _ZONES[code]


def take_resources(draft: Draft, job: DraftJob, item: Item, server: str) -> None:
    for each in item.each("QUANTITATIVE", "CONTROL"):
        name = each["NAME"]
        if "D" in (each.word("ONOK"), each.word("ONFAIL")) or each.word("ONFAIL") == "K":
            job.gap(f"it keeps or uses up resource {name} when it ends")
        if "%%" in name:
            job.gap(f"the name of resource {name} is not fixed")
        if each.tag == "CONTROL":
            lock = draft.names["locks"].of((server, name), name)
            shared = each.word("TYPE").startswith("S")
            job.keys.setdefault("locks", {})[lock] = "shared" if shared else "exclusive"
            job.describe(f"(lock {lock} was {name})" if lock != name else "")
            continue
        with job.trying():
            if (units := each.number("QUANT", 1)) > 0:
                draft.need(job, name, units, (server, name))


def standing(item: Item, top: Item) -> Keys:
    keys: Keys = {"confirm": True} if item.flag("CONFIRM") else {}
    days = max(item.number("MAXWAIT"), top.number("DAYSKEEPINNOTOK"))
    keys["carry_days"] = FOREVER if days == 99 else days
    if item.flag("CRITICAL") or item["PRIORITY"].startswith("*"):
        keys["priority"] = 100
    elif (priority := item.word("PRIORITY")) not in ("", "AA"):
        if len(priority) > 2 or not set(priority) <= set(_RANKS):
            raise UnconvertibleError(f"the priority {priority}")
        # AA, the lowest, is what a job has by default, and 99 is the highest.
        first, second = (_RANKS.index(each) for each in priority.ljust(2, "A"))
        keys["priority"] = 51 + (first * 36 + second) * 48 // (36 * 36 - 1)
    return keys
