"""What a composer job runs, and what happens when it fails."""

import re
import shlex
from html import unescape

from ..schema.scalars import show_duration
from .composer_syntax import Database, Entry
from .composer_tree import place
from .draft import Draft, DraftJob, Link
from .logic import exit_codes
from .parts import UnconvertibleError
from .passwords import is_secret_name
from .shell import PLAIN, expansion, set_command
from .writing import prose

COMMANDS = ("SCRIPTNAME", "DOCOMMAND", "TASK")
_VARIABLE = re.compile(r"\\\^|\^([\w.-]+)\^|\$\{([\w.-]+)\}")
_UTILITY = re.compile(r"(?:^|[\s;&|(/`])(conman|composer|datecalc|parms|jobinfo)(?=\s|$)")
_WORK = ("run", "workstation", "pool", "user", "dir", "env", "ok_codes", "needs", "timeout")


def split_name(name: str, workstation: str = "") -> tuple[str, str]:
    """The workstation and the name in `ws#name`."""
    given, _, name = name.rpartition("#")
    return given or workstation, name


class Work:
    """The jobs of one stream."""

    def __init__(self, database: Database, draft: Draft, table: str | None) -> None:
        self._database, self._draft = database, draft
        self.used: set[str] = set()
        tables = database.blocks["VARTABLE"]
        chosen = [each for each in tables.values() if each["ISDEFAULT"]]
        chosen += filter(None, [tables.get((table or "").upper())])
        self._variables = dict(database.variables)
        for each in chosen:
            members = each.all("MEMBERS")
            self._variables |= zip(map(str.upper, members[::2]), members[1::2], strict=False)

    def defined(self, entry: Entry, workstation: str) -> Entry:
        """With its definition under $JOBS."""
        workstation, name = split_name(entry.name, workstation)
        keys = (f"{workstation}#{name}".upper(), name.upper())
        key = next((key for key in keys if key in self._database.jobs), "")
        self.used.add(key)
        if not key or any(map(entry.values.get, COMMANDS)):
            return entry
        known = self._database.jobs[key]
        return Entry(
            entry.name, entry.place, known.values | entry.values, known.unknown + entry.unknown
        )

    def text(self, text: str, job: DraftJob, *, command: bool = False) -> str:
        """With its variables filled in; in a command, as the shell's where that is the same."""
        done, end = "", 0
        for match in _VARIABLE.finditer(text):
            name = match[1] or match[2] or ""
            value = self._variables.get(name.upper())
            done += text[end : match.start()]
            end = match.end()
            if value is None:
                if match[1]:
                    job.gap(f"the variable {name} has no value in the export")
                done += match[0] if name else "^"
            elif command and (PLAIN.fullmatch(value) or is_secret_name(name)):
                name = re.sub(r"\W|^(?=[0-9]|(?:PATH|HOME|USER|SHELL|TZ)$)", "_", name.upper())
                job.keys.setdefault("env", {})[name] = value
                done += expansion(done, f"${{{name}}}")
            elif is_secret_name(name):
                job.gap(f"the variable {name} is a password, and was left out")
                done += match[0]
            else:
                done += value
        return done + text[end:]

    def run(self, job: DraftJob, entry: Entry, workstation: str) -> None:
        job.describe(entry["DESCRIPTION"] or "")
        job.gap(*(f"the keyword {key}" for key in entry.unknown))
        place(job, split_name(entry.name, workstation)[0], self._database, self._draft)
        if entry["NOP"]:
            return
        with job.trying():
            command, user = entry["DOCOMMAND"] or entry["SCRIPTNAME"], entry["STREAMLOGON"]
            if entry["TASK"]:
                command, user = _executable(entry["TASK"], job)
            if not command:
                job.is_command = job.is_blank = True
                raise UnconvertibleError("its definition, under $JOBS, is not in the export")
            kind = (entry["TASKTYPE"] or "UNIX").upper()
            set_command(job, self.text(command, job, command=True), kind == "WINDOWS")
            if kind not in ("UNIX", "WINDOWS", "OTHER", "BROKER"):
                job.gap(f"its task type, {kind}, has no counterpart")
            if utility := _UTILITY.search(command):
                job.gap(f"it calls {utility[1]}, a utility of the old scheduler")
            if user:
                job.keys["user"] = self.text(user, job)
            if tests := [*entry.all("SUCCOUTPUTCOND"), *filter(None, [entry["RCCONDSUCC"]])]:
                job.keys["ok_codes"] = sorted({code for test in tests for code in exit_codes(test)})

    def recover(self, job: DraftJob, entry: Entry, workstation: str) -> Link:
        """Returns what the job's successors wait for."""
        option, prompt = entry["RECOVERY"] or "STOP", entry["ABENDPROMPT"]
        done = Link(job.stream, job.name, "ended" if option == "CONTINUE" else "ok")
        if prompt:
            job.add("rules", {"when": {"state": "failed"}, "do": [{"alert": prose(prompt)}]})
        asks = prompt and not prompt.startswith(":")
        if entry["AFTER"] or (asks and option != "STOP"):
            last = job.helper("recovery", f"Recovers from a failure of {job.name}.")
            last.follow(job, state="failed")
            last.keys |= {"confirm": True} if asks else {}
            if entry["AFTER"]:
                home = split_name(entry.name, workstation)[0]
                last.keys.pop("workstation", None)
                last.describe(f"(was {entry['AFTER']})")
                self.run(last, self.defined(Entry(entry["AFTER"], entry.place), home), home)
            if option == "RERUN":
                last, before = job.helper("rerun", f"{job.name} again, after its recovery."), last
                last.keys |= {key: job.keys[key] for key in _WORK if key in job.keys}
                last.keys["env"] = dict(job.keys.get("env", {}))
                last.gap(*job.gaps)
                last.follow(before)
            end = job.helper("done", f"{job.name} is ok, or has been recovered from.")
            end.follow(job, "after_any")
            end.follow(last, "after_any", state=done.state)
            done = Link(job.stream, end.name)
        elif option == "RERUN":
            job.keys["retries"] = entry["ATTEMPTS"] or 1
            job.keys |= (
                {"retry_delay": show_duration(delay)} if (delay := entry["REPEATEVERY"]) else {}
            )
        if entry["CONFIRMED"]:
            end = job.helper("confirmed", f"An operator confirms the outcome of {job.name}.")
            end.keys["confirm"] = True
            end.add("after", Link(done.stream, done.job, "ended"))
            done = Link(job.stream, end.name)
        return done


def _executable(task: str, job: DraftJob) -> tuple[str, str | None]:
    """The command and user of a dynamic agent's job, if it is a plain one."""

    def texts(tag: str) -> list[str]:
        found = re.findall(rf"<\w+:{tag}\b[^<>]*(?<!/)>([^<]*)<", task)
        return [unescape(text).replace("\r\n", "\n") for text in found]

    kind = re.search(r'<\w+:application\s[^<>]*name="([^"]*)"', task)
    if not kind or kind[1] != "executable":
        raise UnconvertibleError(f"its type, {kind[1] if kind else 'TASK'}, has no counterpart")
    if extra := re.search(
        r"<\w+:(environment|variables|resources)\b|\b(input|output|error)=", task
    ):
        job.gap(f"the {extra[1] or extra[2]} in its TASK")
    if folder := re.search(r'\bworkingDirectory="([^"]+)"', task):
        job.keys["dir"] = unescape(folder[1])
    path = re.search(r'<\w+:executable\s[^<>]*\bpath="([^"]+)"', task)
    command = shlex.join([unescape(path[1]), *texts("value")]) if path else "".join(texts("script"))
    if not command.strip() or (command.startswith("#!") and not command.startswith("#!/bin/sh\n")):
        raise UnconvertibleError("the script in its TASK must become a file")
    return command, next(iter(texts("userName")), None)
