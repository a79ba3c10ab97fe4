"""A crontab as a stream, or as one for each CRON_TZ."""

import os
import pwd
import re
import shutil
from functools import cache
from pathlib import PurePath

from ..schema.cron import NICKNAMES, cron_problem
from ..schema.problems import DefinitionsError, Problem, quote
from ..schema.scalars import MONTHS, WEEKDAYS, parse_zone
from .days import DAILY, NEVER
from .draft import Draft, DraftJob, DraftStream
from .names import tidy
from .passwords import holds_password

SETTING = re.compile(r"""(["']?)([^\s="'#*@]+)\1[ \t]*=[ \t]*(.*)""")
_ENTRY = re.compile(r"-?(@\w+|(?:[^ \t]+[ \t]+){4}[^ \t]+)[ \t]+(.+)")
_LONG_NAME = re.compile("|".join((*MONTHS, *WEEKDAYS)))
_RANDOM = re.compile(r"([0-9]*)~[0-9]*")
_LOWEST = ("0", "0", "1", "1", "0")
# These steer cron itself, and are no part of a job's environment here.
_FOR_CRON = ("CRON_TZ", "MAILTO", "MAILFROM", "RANDOM_DELAY", "CONTENT_TYPE", "SHELL")
_SETS_THE_SCENE = {"cd", "sleep", "test", "[", "[[", ".", "source", "export", "umask", "command"}
_NO_USERS = {*_SETS_THE_SCENE, "echo", "find", "rm", "curl", "wget", "nice", "flock", "sh", "bash"}
_ALSO_COMMANDS = ("mail", "lp", "man", "sync", "halt", "shutdown")  # and accounts, on most systems
# As for cron itself, a crontab's place says which form it has, and whose it is.
_SYSTEM_PLACE = re.compile(r"/(?:etc/crontab|cron\.d/([^/]+))$")
_USER_PLACE = re.compile(r"/spool/cron/(?:crontabs/|tabs/)?([^/]+)$")
_WRAPPER = re.compile(
    r"sudo|env|nice|ionice|nohup|timeout|flock|chronic|time|exec|run|bundle|(?:ba|k|z|da)?sh"
    r"|python[0-9.]*|php[0-9.]*|perl|ruby|node|java|.*\.lock|[0-9]+[smh]?"
)


def read_crontab(file: str, text: str, draft: Draft) -> None:
    reader = _Reader(file, draft)
    problems = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            reader.read(line.removesuffix("\r").lstrip(" \t"), f"{file}:{number}")
        except ValueError as error:
            problems.append(Problem(file, number, str(error)))
    if problems:
        raise DefinitionsError(problems[:20])
    draft.note(
        "cron is still running these jobs; remove them there when you apply these, "
        "or they will run twice"
    )


class _Reader:
    def __init__(self, file: str, draft: Draft) -> None:
        self._file, self._draft = file, draft
        path = os.path.abspath(file)
        system, spool = _SYSTEM_PLACE.search(path), _USER_PLACE.search(path)
        self._system = bool(system or (draft.options.system and not spool))
        self._owner = draft.options.user or (spool[1] if spool else None)
        self._is_leftover = bool(system and re.search(r"[^\w-]", system[1] or ""))
        self._settings: dict[str, str] = {}
        self._comments: list[str] = []
        self._streams: dict[tuple[str, bool], DraftStream] = {}

    def read(self, line: str, place: str) -> None:
        if line.startswith("#"):
            comment = line.strip("# \t")
            # What stands above a line that was commented out is about that line.
            entry = _ENTRY.fullmatch(comment)
            if SETTING.fullmatch(comment) or (entry and re.match(r"[-0-9*,/ \t]{9}|@", entry[1])):
                self._comments.clear()
            elif comment and not re.match(r"m\s+h\s+dom", comment):
                self._comments.append(comment)
            return
        if setting := SETTING.fullmatch(line):
            value = setting[3].rstrip(" \t")
            quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
            value = value[1:-1] if quoted else value
            if setting[2] == "CRON_TZ" and value:
                parse_zone(value)
            self._settings[setting[2]] = value
        elif line.strip():
            self._entry(line, place)
        self._comments.clear()

    def _entry(self, line: str, place: str) -> None:
        if not (entry := _ENTRY.fullmatch(line)):
            if "\xa0" in line:
                raise ValueError("cron takes a no-break space for text; type a plain space instead")
            raise ValueError("expected five time fields and a command, or NAME=value")
        user, rest = self._user(entry[2])
        command, given = _split_input(re.sub(r"^(?:-[nq][ \t]+)+", "", rest))
        if not command.strip():
            raise ValueError("the command is missing")
        times = " ".join(entry[1].lower().split())
        at_boot = times == "@reboot"
        job = self._stream(at_boot).source_job(_name(command), place)
        job.describe(*self._comments)
        if at_boot:
            job.gap("@reboot: nothing here runs at boot; order it from a boot script")
        else:
            _schedule(job, times)
        self._command(job, command, given)
        if user:
            job.keys["user"] = user
        else:
            job.stream.note("the crontab names no user, so the agent's runs it; --user names one")
        if self._is_leftover:
            job.stream.gap("cron may not have run it: Debian's passes over a file with such a name")
        self._draft.place(job)

    def _user(self, rest: str) -> tuple[str | None, str]:
        first, *others = rest.split(None, 1) or [""]
        if self._system:
            if first in _NO_USERS or not re.fullmatch(r"[\w.][\w.@-]*\$?", first):
                raise ValueError(
                    f"{quote(first)} is no user; import a user's crontab without --system, "
                    "and from outside cron.d"
                )
            return first, "".join(others)
        if others and _is_user(first):
            raise ValueError(
                f"{first} is a user, not a command; for a system crontab, add --system "
                "(or give the command's full path)"
            )
        return self._owner, rest

    def _stream(self, at_boot: bool) -> DraftStream:
        zone = "" if at_boot else self._settings.get("CRON_TZ", "")
        if (zone, at_boot) not in self._streams:
            suffix = "reboot" if at_boot else zone.rpartition("/")[2] if self._streams else ""
            name = PurePath(self._file).name.lstrip(".").partition(".")[0] or "cron"
            stream = self._draft.stream(f"{name}-{suffix}" if suffix else name, self._file)
            stream.keys = (NEVER if at_boot else DAILY).keys() | {"timezone": zone}
            self._streams[zone, at_boot] = stream
        return self._streams[zone, at_boot]

    def _command(self, job: DraftJob, command: str, given: str | None) -> None:
        settings = self._settings
        if given is not None:
            if re.search(r"\bdate\b.*\+\S*$", command):
                job.note("a % with no backslash cuts this command short, as it did under cron")
            end = "END"
            while end in given:
                end += "_"
            command = f"{{ {command}\n}} <<'{end}'\n{given.removesuffix('\n')}\n{end}\n"
        shell = settings.get("SHELL") or "/bin/sh"
        job.keys["run"] = command if shell == "/bin/sh" else [shell, "-c", command]
        job.is_command = True
        job.keys["env"] = {key: value for key, value in settings.items() if key not in _FOR_CRON}
        if shell != "/bin/sh":
            job.keys["env"]["SHELL"] = shell
        if settings.get("HOME"):
            job.keys["dir"] = settings["HOME"]
        if settings.get("MAILTO"):
            self._draft.notify(settings["MAILTO"], job.stream)
            job.stream.note("MAILTO: failures raise alerts; output is kept for `log`, not mailed")
        if settings.get("RANDOM_DELAY"):
            job.stream.note("RANDOM_DELAY: jobs start on time, with no delay")


@cache
def _is_user(word: str) -> bool:
    if word in ("root", "www-data", "nobody"):
        return True
    if "/" in word or word in _ALSO_COMMANDS:
        return False
    try:
        return bool(pwd.getpwnam(word)) and not shutil.which(word)
    except KeyError:
        return False


def _schedule(job: DraftJob, times: str) -> None:
    if times not in NICKNAMES:
        fields = _LONG_NAME.sub(lambda name: name[0][:3], times).split()
        if "~" in times:
            job.note(f"cron chose at random in `{times}`; the lowest value is used")
            fields = [
                _RANDOM.sub(lambda found, lowest=lowest: found[1] or lowest, field)  # type: ignore[misc]
                for field, lowest in zip(fields, _LOWEST, strict=False)
            ]
        # As the end of a range, Sunday is 7.
        fields[-1] = re.sub(r"\b(mon|tue|wed|thu|fri|sat|[1-6])-(?:sun|0)\b", r"\1-7", fields[-1])
        times = " ".join(fields)
    problem = cron_problem(times)
    if problem is None:
        job.keys["cron"] = times
    elif "never fire" in problem:
        job.keys["except"] = DAILY.rules
        job.note(f"{problem}, so it runs only by `daybreak order`")
    else:
        raise ValueError(problem)


def _split_input(text: str) -> tuple[str, str | None]:
    """The command, and its standard input: what follows the first % that has no backslash."""
    if "%" not in text:
        return text.rstrip(" \t") if not text.endswith("\\ ") else text, None
    lines = re.sub(r"\\.|%", lambda found: {"\\%": "%", "%": "\n"}.get(found[0], found[0]), text)
    command, _, given = lines.partition("\n")
    return command, given or None


def _name(command: str) -> str:
    """The program that does the work, and its first argument if that is a plain word."""
    for step in re.split(r"&&|\|\||[;|]", command[:1000]):
        words = [word.strip("\"'(){}") for word in re.split(r"[0-9]?[<>]", step)[0].split()]
        if not words or words[0] in _SETS_THE_SCENE:
            continue
        for place, word in enumerate(words):
            program = word.rpartition("/")[2]
            if not program or program[0] in "-$" or "=" in word or _WRAPPER.fullmatch(program):
                continue
            if program == "sshpass" or holds_password(step):  # the next word may be one
                return tidy(program)[:60]
            name = program.rpartition(".")[0] or program
            argument = "".join(words[place + 1 : place + 2])
            if script := re.fullmatch(r"(?:.*/)?([\w-]+)\.(?:sh|py|pl|php|rb|js)", argument):
                return tidy(script[1])[:60]
            plain = re.fullmatch(r"[A-Za-z][A-Za-z_:-]{1,39}", argument) and program != "echo"
            return tidy(f"{name}-{argument}" if plain else name)[:60]
    return "job"
