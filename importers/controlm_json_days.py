"""`When` and calendars in Control-M's JSON, as the items of its XML."""

from typing import Any

from .controlm_items import MONTHS, Item
from .controlm_json_values import (
    Pairs,
    as_list,
    as_object,
    as_text,
    check_repeat,
    item_of,
    key_table,
    unknown,
)

_WHEN = key_table(
    """MonthDays=DAYS WeekDays=WEEKDAYS DaysRelation=DAYS_AND_OR FromTime=TIMEFROM ToTime=TIMETO
    MonthDaysCalendar=DAYSCAL WeekDaysCalendar=WEEKSCAL StartDate=ACTIVE_FROM EndDate=ACTIVE_TILL
    Calendar=CONFCAL ExceptionPolicy=SHIFT ShiftBy=SHIFTNUM DaysKeepActive=MAXWAIT
    Relationship=RULE_BASED_CALENDAR_RELATIONSHIP RetroactiveOrder=RETRO"""
)


def calendar_item(name: str, pairs: Pairs, place: str) -> Item:
    kind = pairs.text("type").partition(":")[2]
    item = Item("CALENDAR", {"NAME": name, "TYPE": kind}, place)
    if kind.lower().startswith("rulebased"):
        item.tag = "RULE_BASED_CALENDAR"
        add_when(item, pairs.object("when"))
    for year in map(as_object, as_list(pairs.object("when").get("years"))):
        months = {month: year.text(month.lower()) for month in MONTHS}
        item.children.append(item_of("YEAR", NAME=year.text("year"), **months))
    return item


def add_when(item: Item, when: Pairs) -> None:
    found: dict[str, str] = {}
    calendars = when.object("rulebasedcalendars")
    seen: dict[str, Any] = {}
    for key, value in (*when, *when.object("confirmationcalendars"), *calendars):
        lower, text = key.lower(), as_text(value)
        check_repeat(item, seen, key, value)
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
            item.children += [item_of("RULE_BASED_CALENDARS", NAME=sign + name) for name in names]
        elif as_object(value).text("type").lower().startswith("calendar:rulebased"):
            item.children.append(defined := calendar_item(key, value, ""))
            defined.attributes["ONLY_DEFINES"] = "Y"
        elif lower not in (
            *("months", "schedule", "activeperiod", "rulebasedcalendars", "confirmationcalendars"),
        ):
            item.children.append(unknown(f"When's {key}"))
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
