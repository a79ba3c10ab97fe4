"""The typed parts of a job in Control-M's JSON: events, resources, notices, `If` and flows."""

from collections.abc import Iterator
from typing import Any

from .controlm_items import Item
from .controlm_json_values import (
    Pairs,
    as_list,
    as_object,
    as_text,
    item_of,
    key_table,
    unknown,
)

_PARTS = key_table(
    """Resource:Semaphore=QUANTITATIVE Resource:Pool=QUANTITATIVE Resource:Mutex=CONTROL
    Resource:Lock=CONTROL Notify:OK=OK Notify:NotOK=NOTOK Notify:DoesNotStart=LATESUB
    Notify:DoesNotEnd=LATETIME Notify:ExecutionTime=EXECTIME Notify:ReRun=RERUN
    WaitForEvents=INCOND AddEvents=+ DeleteEvents=-"""
)
_ACTIONS = key_table("SetToOK=OK SetToNotOK=NOTOK Rerun=RERUN StopCyclicRun=SPCYC")
_DATES = key_table(
    """OrderDate=ODAT RunDate=ODAT PreviousOrderDate=PREV PreviousRunDate=PREV NextOrderDate=NEXT
    NextRunDate=NEXT AnyDate=**** NoDate=STAT"""
)


def part_items(name: str, pairs: Pairs) -> Iterator[Item]:
    given = pairs.text("type")
    kind = given.lower()
    tag = _PARTS.get(kind)
    if kind == "flow":
        steps = [item_of("STEP", NAME=as_text(step)) for step in as_list(pairs.get("sequence"))]
        yield Item("FLOW", {"NAME": name}, children=steps)
    elif tag == "QUANTITATIVE":
        yield item_of(tag, NAME=name, QUANT=pairs.text("quantity"))
    elif tag == "CONTROL":
        yield item_of(tag, NAME=name, TYPE=pairs.text("mutextype") or pairs.text("locktype"))
    elif tag in ("INCOND", "+", "-"):
        yield from _events(tag, as_list(pairs.get("events")))
    elif tag and kind.startswith("notify"):
        criteria = {"": ">", "greaterthan": ">"}.get(pairs.text("criteria").lower(), "?")
        time = criteria + pairs.text("value") if tag == "EXECTIME" else pairs.text("by")
        message, destination = pairs.text("message"), pairs.text("destination")
        yield item_of("SHOUT", WHEN=tag, TIME=time, MESSAGE=message, DEST=destination)
    elif kind in ("if", "if:completionstatus", "if:output"):
        code = pairs.text("code") or _status(pairs.text("completionstatus"))
        on = item_of("ON", CODE=code, STMT=pairs.text("statement"))
        on.children = [_action(each) for _, each in pairs if isinstance(each, Pairs)]
        yield on
    else:
        yield unknown(f"{name}, of type {given}")


def _status(text: str) -> str:
    if text.upper() in ("OK", "NOTOK", "ANY"):
        return text
    return f"COMPSTAT{'=' if text[:1].isalnum() else ''}{text}"


def _event(tag: str, event: Pairs, **more: str) -> Item:
    date = event.text("date")
    return item_of(tag, NAME=event.text("event"), ODATE=_DATES.get(date.lower(), date), **more)


def _events(tag: str, events: list[Any]) -> Iterator[Item]:
    if tag != "INCOND":
        yield from (_event("OUTCOND", as_object(event), SIGN=tag) for event in events)
        return
    found: list[Item] = []
    opening = ""
    for event in events:
        word = as_text(event).strip().upper()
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
            yield unknown(f"{word} among the events that it waits for")
    yield from found


def _action(pairs: Pairs) -> Item:
    given = pairs.text("type")
    kind, message = given.lower().removeprefix("action:"), pairs.text("message")
    if kind in _ACTIONS:
        return item_of("DOACTION", ACTION=_ACTIONS[kind])
    if kind == "mail":
        return item_of(
            "DOMAIL", DEST=pairs.text("to"), SUBJECT=pairs.text("subject"), MESSAGE=message
        )
    if kind == "notify":
        return item_of("DOSHOUT", DEST=pairs.text("destination"), MESSAGE=message)
    if kind in ("event:add", "event:delete"):
        return _event("DOCOND", pairs, SIGN="+" if kind == "event:add" else "-")
    if kind == "run" and not pairs.get("variables"):
        date = pairs.text("date") or pairs.text("orderdate")
        date = _DATES.get(date.lower(), date)
        return item_of(
            "DOFORCEJOB", FOLDER_NAME=pairs.text("folder"), NAME=pairs.text("job"), ODATE=date
        )
    return item_of(given or "an action with no Type")
