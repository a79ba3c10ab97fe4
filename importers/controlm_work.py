"""What a Control-M job does: a command, a script, a file watch or file transfers."""

import posixpath
import re
import shlex
from urllib.parse import quote

from ..schema.locations import parse_location
from ..schema.scalars import show_duration
from .controlm_items import Item, whole_number
from .controlm_variables import Variables
from .draft import NOTE, Draft, DraftJob
from .parts import Keys, UnconvertibleError
from .shell import ON_WINDOWS, is_windows, set_command

_UTILITY = re.compile(r"(?:^|[\s;&|(/])(_?(?:ctm(?:[a-z]{2,12})?|ecaqrtab|ecactltb))(?=\s|$)")
_UTILITIES = re.compile(
    r"ctm(?:order|contb|create|shout|var|stvar|psm|udly|killjob|fw|why|define|loadset|log)?|eca.*"
)
_INTERPRETERS = {r"(?:ba|k|z|da|c|tc)?sh": "-c", r"python[0-9.]*": "-c", "perl|ruby|node": "-e"}
_SCHEMES = {"SFTP": "sftp", "FTP": "ftp", "FTPS": "ftps"}
_LOCAL = ("LOCAL", "FILE SYSTEM")
# Whether the left side is the source, and whether the job first waits for the file.
_DIRECTIONS = {
    **dict.fromkeys(("", "1", "SRCTODEST"), (True, False)),
    **dict.fromkeys(("0", "DESTTOSRC"), (False, False)),
    **dict.fromkeys(("3", "SRCTODESTFILEWATCHER"), (True, True)),
    **dict.fromkeys(("2", "DESTTOSRCFILEWATCHER"), (False, True)),
}
_CHANGES_A_TRANSFER = (
    r"FTP-(?:(?:PRE|POST)COMM.*|PGP.*ENABLED.*|(?:DSTOPT|UNIQUE|RECURSIVE|EXCLUDE_WILDCARD"
    r"|MINSIZE|TIMELIMIT|ABSTIME|CONT_EXE|IF_EXIST|VERNUM)[0-9]+)"
)


def run_command(job: DraftJob, item: Item, variables: Variables) -> None:
    job.is_command = True
    exports = variables.export()
    if item["OVERRIDE_PATH"] or item["OVERLIB"]:
        job.gap("a script in its override path may take the place of its own")
    interpreter: list[str] = []
    if item.flag("USE_INSTREAM_JCL") and item["INSTREAM_JCL"]:
        interpreter, command = _embedded(item, variables)
    elif item["CMDLINE"] and item.word("TASKTYPE") != "JOB":
        command = variables.command(item["CMDLINE"])
    elif item["MEMNAME"] and item.word("TASKTYPE") != "COMMAND":
        path = posixpath.join(item["MEMLIB"], item["MEMNAME"])
        path = f'"{path}"' if " " in path else path
        command = _with_arguments(variables.command(path), variables)
    elif item["CMDLINE"]:
        command = variables.command(item["CMDLINE"])
    else:
        job.is_blank = True
        raise UnconvertibleError("the export gives it no command or script")
    if utility := next(filter(_UTILITIES.fullmatch, _UTILITY.findall(command)), None):
        job.gap(f"it calls {utility}, a utility of Control-M")
    windows = is_windows(command) or is_windows(item["MEMNAME"] if item["INSTREAM_JCL"] else "")
    before, after = (
        variables.spliced("", variables.value(name)) if name in variables else ""
        for name in ("PRECMD", "POSTCMD")
    )
    if interpreter and not (before or after) and (not exports or interpreter[-2].endswith("sh")):
        set_command(job, command, windows)
        job.keys["run"] = [*interpreter, exports + command]
        return
    if interpreter:
        command = shlex.join([*interpreter, command])
    if after:
        command = f"(\n{command}\n)\nstatus=$?\n{after}\nexit $status"
    set_command(job, exports + (f"{before}\n" if before else "") + command, windows)


def _with_arguments(command: str, variables: Variables) -> str:
    for name in sorted(variables.names(r"PARM[0-9]{1,3}"), key=lambda name: int(name[4:])):
        command = variables.spliced(f"{command} ", variables.value(name))
    return command


def _embedded(item: Item, variables: Variables) -> tuple[list[str], str]:
    script = item["INSTREAM_JCL"].replace("\r\n", "\n")
    first = script.partition("\n")[0]
    words = first[2:].split() if first.startswith("#!") else []
    program = words[-1 if words[0].endswith("/env") else 0].rpartition("/")[2] if words else "sh"
    option = next((o for kind, o in _INTERPRETERS.items() if re.fullmatch(kind, program)), None)
    arguments = _with_arguments("", variables)
    if option is None or (not program.endswith("sh") and (arguments or "%%" in script)):
        raise UnconvertibleError(f"its embedded {program} script must become a file")
    if program.endswith("sh"):
        script = (f"set --{arguments}\n" if arguments else "") + variables.command(
            script, script=True
        )
    return [] if words in ([], ["/bin/sh"]) else [*words, option], script


def watch_file(job: DraftJob, variables: Variables) -> tuple[str, str, int]:
    """Returns when the watch starts and stops, and the minutes that it lasts."""

    def setting(name: str, default: str = "") -> str:
        value = variables.setting(f"FileWatch-{name}")
        return default if value.upper() in ("", "NO_MIN_AGE", "NO_MAX_AGE", "NOW") else value

    def number(name: str, default: int) -> int:
        return whole_number(setting(name, str(default)), name)

    path = job.keys["wait_for_file"] = setting("FILE_PATH")
    if not path or setting("MODE", "CREATE").upper() != "CREATE":
        raise UnconvertibleError("it watches for a file to be deleted, or names none")
    if is_windows(path):
        job.gap(ON_WINDOWS)
    for name in ("MIN_DET_SIZE", "MIN_AGE", "MAX_AGE"):
        if not re.fullmatch(r"0*[A-Za-z]*", setting(name)):
            job.gap(f"its file watch has a {name} of {setting(name)}")
    settle = number("INT_FILESIZE_COMPARISON", 10) * number("NUM_OF_ITERATIONS", 3)
    if settle != 30:
        job.keys["settle"] = show_duration(settle)
    return (
        setting("START_TIME"),
        setting("STOP_TIME").lstrip("0") and setting("STOP_TIME"),
        number("TIME_LIMIT", 0),
    )


class Transfers:
    def __init__(self, draft: Draft, items: list[Item]) -> None:
        self._draft = draft
        self._profiles = {item["NAME"]: item for item in items if item.tag == "PROFILE"}

    def convert(self, job: DraftJob, variables: Variables) -> DraftJob:
        """Each transfer after the first is a job of its own. Returns the last."""
        for name in variables.names(_CHANGES_A_TRANSFER):
            if variables.setting(name) not in ("", "0"):
                job.gap(f"the transfer's setting {name}")
        count = whole_number(variables.setting("FTP-TRANSFER_NUM") or "1", "FTP-TRANSFER_NUM")
        last = job
        for n in range(1, min(count, 100) + 1):
            if n > 1:
                last, before = job.helper(str(n), f"Transfer {n} of {job.name}."), last
                last.follow(before)
            with last.trying():
                self._one(last, variables, n)
        return last

    def _one(self, job: DraftJob, variables: Variables, n: int) -> None:
        def setting(name: str) -> str:
            return variables.setting(f"FTP-{name}{n}")

        left, right = setting("LPATH"), setting("RPATH")
        job.describe(f"Transferred between {left} and {right}.")
        if (direction := _DIRECTIONS.get(setting("UPLOAD").upper())) is None:
            raise UnconvertibleError(f"the kind of transfer {setting('UPLOAD')}")
        if setting("TYPE").upper() not in ("", "I", "BINARY"):
            job.gap("it converts text as it transfers; here the bytes are kept")
        if setting("SRCOPT") not in ("", "0", "1"):
            job.gap("it renames or moves its source afterwards")
        if is_windows(left) or is_windows(right):
            raise UnconvertibleError("it transfers to or from a Windows path")
        sides = [("L", left), ("R", right)][:: 1 if direction[0] else -1]
        (source_side, source), (target_side, target) = sides
        folder, name = posixpath.split(source)
        if posixpath.basename(target) == name:
            target = posixpath.dirname(target)
        elif not target.endswith("/") and not re.search(r"[*?]", name):
            raise UnconvertibleError(
                f"{target} may be a new name for the file; transfers keep names"
            )
        if not name or re.search(r"\{\{|[*?]", folder + target):
            raise UnconvertibleError("the folders of a transfer must be fixed, and its files named")
        action: Keys = {
            "from": self._endpoint(variables, source_side, folder),
            "to": self._endpoint(variables, target_side, target),
            "existing": "replace",
        }
        if setting("SRCOPT") == "1":
            action["mode"] = "move"
        if "workstation" in job.keys:
            action["workstations"] = [job.keys["workstation"]]
        action_name, entry = self._draft.entry("actions", job.name, repr(action))
        entry |= action
        if secrets := [each["secret"] for each in action.values() if isinstance(each, dict)]:
            entry[NOTE] = f"needs `daybreak secret set` for {', '.join(secrets)}"
        job.keys["transfer"] = {"action": action_name, "path": name}
        job.keys["transfer"] |= {"wait": True} if direction[1] else {}

    def _endpoint(self, variables: Variables, side: str, folder: str) -> str | Keys:
        n = "1" if side == "L" else "2"
        name = variables.setting(f"FTP-{side}PROFILE") or variables.setting("FTP-ACCOUNT")
        keys = {"TYPE": f"CONNTYPE{n}", "HOME": f"HOMEDIR{n}"}
        keys |= {key: side + key for key in ("HOST", "USER", "PORT")}
        copied = {ours: variables.setting(f"FTP-{theirs}") for ours, theirs in keys.items()}
        profile = self._profiles.get(name) or Item("PROFILE", copied)
        kind, folder = profile.word("TYPE"), posixpath.join(profile["HOME"], folder)
        if not kind:
            raise UnconvertibleError(f"its connection profile {name} is not in the export")
        if kind not in (*_LOCAL, *_SCHEMES):
            raise UnconvertibleError(f"a connection of type {profile['TYPE']}")
        if not folder.startswith("/"):
            raise UnconvertibleError(f"{folder or 'its path'} is relative to an unknown folder")
        url = folder
        if kind in _SCHEMES:
            user = f"{quote(profile['USER'], safe='')}@" if profile["USER"] else ""
            port = f":{profile['PORT']}" if profile["PORT"] else ""
            url = f"{_SCHEMES[kind]}://{user}{profile['HOST']}{port}{quote(folder)}"
        try:
            parse_location(url)
        except ValueError as error:
            raise UnconvertibleError(f"connection profile {name}: {error}") from None
        if kind in _LOCAL:
            return url
        secret = re.sub(r"[^A-Z0-9]", "_", f"login {profile['USER']} {profile['HOST']}".upper())
        implicit = {"tls": "implicit"} if kind == "FTPS" and profile.flag("IMPLICIT") else {}
        return {"url": url, "secret": secret[:100], **implicit}
