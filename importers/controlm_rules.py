"""Control-M's On/Do and shouts, as `rules` and `late`."""

import re
from typing import Any

from ..schema.scalars import show_duration
from .clock import Clock, not_before, seconds_of
from .controlm_conditions import Conditions, Owner
from .controlm_items import Item
from .controlm_variables import Variables
from .draft import Draft, DraftJob
from .logic import exit_codes
from .parts import Keys, UnconvertibleError
from .writing import prose

_STATES = {"OK": "ok", "NOTOK": "failed"}
_VERBS = {"OK": "set_ok", "NOTOK": "set_failed", "RERUN": "rerun"}
_CONSOLES = ("", "EM", "ECS", "ALERTS", "CONSOLE", "IOALOG", "JOBLOG")
_COUNTS = re.compile(r"(?:RUNCOUNT|RERUN|FAILCOUNT|FAILURES|EXECOUNT|JLOST|JNSUB|VARIABLE)\b.*")
NOTICES = ("DOMAIL", "DOSHOUT", "DOREMEDY")


class Rules:
    def __init__(self, draft: Draft, conditions: Conditions) -> None:
        self._draft, self._conditions = draft, conditions
        self._orders: list[tuple[DraftJob, list[Any], str, str]] = []
        self._owners: list[DraftJob] = []

    def on(self, owner: Owner, item: Item, variables: Variables, reruns: int) -> None:
        job = owner.job
        do: list[Any] = []
        whens = _whens(item)
        if "exit" in whens[0] and [each.word("ACTION") for each in item.children] == ["OK"]:
            job.keys["ok_codes"] = sorted({*job.keys.get("ok_codes", [0]), *whens[0]["exit"]})
            return
        job.keys.setdefault("rules", []).extend({"when": when, "do": do} for when in whens)
        self._owners.append(job)
        verbs = [each.word("ACTION") for each in item.children if each.tag in ("DOACTION", "DO")]
        for action in item.children:
            with job.trying():
                verb = _VERBS.get(action.word("ACTION") or action.tag.removeprefix("DO"))
                if action.tag in NOTICES:
                    do.append(self._alert(job, action, variables))
                elif action.tag == "DOCOND":
                    plain = len(whens) == 1 and not verbs and not job.keys.get("retries")
                    self._conditions.change(
                        owner, action, whens[0].get("state", "") if plain else "", do
                    )
                elif (
                    action.tag == "DOFORCEJOB"
                    and action.word("ODATE") in ("", "ODAT")
                    and not action.children
                ):
                    self._orders.append((job, do, action["FOLDER_NAME"], action["NAME"]))
                elif verb == "rerun" and reruns < 1:
                    job.note("its rerun action is left out, since it is allowed no reruns")
                elif verb:
                    do.append(verb)
                    job.keys |= {"retries": reruns} if verb == "rerun" else {}
                else:
                    raise UnconvertibleError(
                        f"{action.tag} {action['ACTION']}".strip() + f", on {item['CODE']}"
                    )

    def shout(
        self, job: DraftJob, item: Item, variables: Variables, clock: Clock, at: int | None
    ) -> None:
        when, time = item.word("WHEN"), item.word("TIME")
        if when in _STATES:
            do = [self._alert(job, item, variables)]
            job.add("rules", {"when": {"state": _STATES[when]}, "do": do})
            return
        if when in ("LATESUB", "LATETIME") and time.isdecimal():
            offset = clock.offset(seconds_of(time), item.number("DAYSOFFSET"))
            key, value = "start" if when == "LATESUB" else "end", clock.text(not_before(offset, at))
        elif when == "EXECTIME" and re.fullmatch(r">0*[1-9][0-9]{0,4}", time):
            key, value = "duration", show_duration(int(time[1:]) * 60)
        else:
            raise UnconvertibleError(f"the shout when {when} {time}".strip())
        if job.keys.setdefault("late", {}).setdefault(key, value) != value:
            job.note(f"of its {when} shouts, only the first is kept")
        self._alert(job, item, variables)

    def _alert(self, job: DraftJob, item: Item, variables: Variables) -> Keys:
        if item.word("DEST") not in _CONSOLES:
            self._draft.notify(item["DEST"], job.stream)
        texts = (item[key] for key in ("SUBJECT", "SUMMARY", "MESSAGE", "DESCRIPTION"))
        return {"alert": prose(variables.message(": ".join(filter(None, texts)))) or job.name}

    def finish(self, targets: dict[tuple[str, str], str]) -> None:
        """`targets` has our names for each folder, and for each job with its folder."""
        for job, do, folder, name in self._orders:
            if target := targets.get((folder, "" if name == "*" else name)):
                do.append({"order": target})
            else:
                job.gap(f"it orders {folder} {name}".strip() + ", which is not in the import")
        for job in self._owners:
            job.keys["rules"] = [rule for rule in job.keys["rules"] if rule["do"]]


def _whens(item: Item) -> list[Keys]:
    code = item.word("CODE")
    if item["STMT"].strip("* ") or item["PGMS"] or item["PROCS"] or item["AND_OR"] == "O":
        raise UnconvertibleError(f"On for the statement or step {item['STMT'] or item['PGMS']}")
    if code in _STATES:
        return [{"state": _STATES[code]}]
    if code in ("ANY", "*"):
        return [{"state": state} for state in _STATES.values()]
    if code.startswith("COMPSTAT"):
        return [{"exit": list(exit_codes(code))}]
    if not code or _COUNTS.fullmatch(code) or "%%" in code:
        raise UnconvertibleError(f"On {item['CODE'] or 'with no code'}")
    wildcards = {"*": ".*", "?": "."}
    pattern = re.sub(
        r"[][\\.^$|(){}+*?]", lambda m: wildcards.get(m[0], f"\\{m[0]}"), item["CODE"].strip("*")
    )
    return [{"output": pattern}]
