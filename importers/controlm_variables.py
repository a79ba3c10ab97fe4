"""Control-M's %% variables, as templates, environment variables and shell expansions."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from ..schema.scalars import VARIABLE
from .controlm_items import Item
from .draft import DraftJob
from .parts import UnconvertibleError
from .passwords import is_secret_name
from .shell import PLAIN, expansion

LONGEST = 100_000


class Day(NamedTuple):
    format: str
    offset: int = 0

    def __str__(self) -> str:
        return f"{{{{day{f'{self.offset:+}' if self.offset else ''}:{self.format}}}}}"


class Shell(NamedTuple):
    """What is known only when the job runs."""

    expression: str


type Value = list[str | Day | Shell]

_FORMATS = {
    "DATE": "%y%m%d",
    "$DATE": "%Y%m%d",
    "YEAR": "%y",
    "$YEAR": "%Y",
    "CENT": "%C",
    "MONTH": "%m",
    "DAY": "%d",
    "WDAY": "%w",
    "JULDAY": "%j",
}
_BUILT_IN: dict[str, Value] = {
    **{name: [Shell(f"$(date +{format_})")] for name, format_ in _FORMATS.items()},
    **{
        re.sub(r"^\$?", rf"\g<0>{letter}", name): [Day(format_)]
        for name, format_ in _FORMATS.items()
        for letter in "OR"
    },
    "TIME": [Shell("$(date +%H%M%S)")],
    "RUNCOUNT": [Shell("${DAYBREAK_ATTEMPT}")],
    # Scripts put it in file names, which a run's id would not suit.
    "ORDERID": [Shell("$(echo $DAYBREAK_RUN | cksum | tr -cd 0-9)")],
}
_DATE_NAMES = {"%y%m%d": "ODATE", "%Y%m%d": "ODATE_LONG", "%y": "OYEAR", "%Y": "OYEAR_LONG"} | {
    format_: f"O{name}" for name, format_ in _FORMATS.items() if not re.search("DATE|YEAR", name)
}
_FROM_THE_JOB = {
    "JOBNAME": "JOBNAME",
    "APPLIC": "APPLICATION",
    "APPLGROUP": "SUB_APPLICATION",
    "OWNER": "RUN_AS",
    "RUN_AS": "RUN_AS",
    "NODEID": "NODEID",
    "MEMNAME": "MEMNAME",
    "MEMLIB": "MEMLIB",
    "SCHEDTAB": "FOLDER_NAME",
    "DATACENTER": "DATACENTER",
}
# A full stop between two variables only joins them.
_REFERENCE = re.compile(
    r"%%(?:(?P<calculate>\$?CALCDATE) +(?P<date>\S+) +(?P<days>[+-][0-9]{1,3})\b"
    r"|\$?SUBSTR +(?P<text>\S+) +(?P<start>[0-9]{1,4}) +(?P<length>[0-9]{1,4})\b"
    r"|\.|(?P<name>[\\$@#]*\w[\w\\]*)(?:\.(?=\.?%%[^.]))?)",
    re.ASCII,
)
_SETTING = re.compile(r"PARM[0-9]+|PRECMD|POSTCMD|.*-.*")


class Variables:
    """One job's. Each is worked out where it is set, so it sees only those before it."""

    def __init__(self, job: DraftJob, attributes: dict[str, str], items: Iterable[Item]) -> None:
        self._job, self._attributes = job, attributes
        self._values: dict[str, Value | UnconvertibleError] = {}
        for item in items:
            name = item["NAME"].strip().removeprefix("%%")
            if "\\" in name or name in ("LIBMEMSYM", "GLOBAL"):
                job.gap(f"%%{name} shares variables with other jobs")
            try:
                self._values[name] = self.resolve(item["VALUE"])
            except UnconvertibleError as error:
                hidden = UnconvertibleError(f"%%{name} refers to another variable")
                self._values[name] = hidden if is_secret_name(name) else error

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def names(self, pattern: str) -> list[str]:
        return [name for name in self._values if re.fullmatch(pattern, name)]

    def value(self, name: str) -> Value:
        value = self._values.get(name)
        if isinstance(value, UnconvertibleError):
            raise value
        if value is not None:
            if is_secret_name(name) and not _is_exported(name):
                raise UnconvertibleError(f"%%{name} is a password, and was left out")
            return [Shell(f"${{{name}}}")] if is_secret_name(name) else value
        upper = name.upper()
        if upper in _BUILT_IN:
            return _BUILT_IN[upper]
        if text := self._attributes.get(_FROM_THE_JOB.get(upper, "")):
            return [text]
        if blank := re.fullmatch(r"BLANK([0-9]{0,2})", upper):
            return [" " * int(blank[1] or 1)]
        raise UnconvertibleError(f"%%{name} has no value in the export")

    def resolve(self, text: str) -> Value:
        if "%%" not in text:
            return [text]
        parts: Value = []
        end = 0
        for match in _REFERENCE.finditer(text):
            parts += [text[end : match.start()], *self._referred(match)]
            end = match.end()
            if sum(len(part) + 1 for part in parts) > LONGEST:
                raise UnconvertibleError("a variable's value is too long")
        joined: Value = []
        for is_text, run in groupby(
            filter(None, (*parts, text[end:])), lambda p: isinstance(p, str)
        ):
            alike = list(run)
            joined += ["".join(map(str, alike))] if is_text else alike
        return joined

    def _referred(self, match: re.Match[str]) -> Value:
        if match["name"]:
            return self.value(match["name"])
        if not (argument := match["date"] or match["text"]):
            return []
        match self.resolve(argument):
            case [Day(format_, offset)] if match["calculate"] and format_.endswith("%m%d"):
                format_ = _FORMATS[match["calculate"].replace("CALC", "")]
                return [Day(format_, offset + int(match["days"]))]
            case [Day(format_, offset)] if match["text"] and "j" not in format_:
                # Each of these directives is as long as the two digits that it stands for.
                whole = format_.replace("%Y", "%C%y")
                part = whole[int(match["start"]) - 1 :][: int(match["length"])]
                if re.fullmatch(r"(?:%[Cymd])+", part):
                    return [Day(part.replace("%C%y", "%Y"), offset)]
            case [str(whole)] if match["text"]:
                return [whole[int(match["start"]) - 1 :][: int(match["length"])]]
        raise UnconvertibleError(f"the function {match[0]}")

    def template(self, text: str) -> str:
        return _template(self.resolve(text), text)

    def setting(self, name: str) -> str:
        """A plug-in's setting, as a template."""
        return _template(self.value(name), f"%%{name}").strip().strip('"') if name in self else ""

    def message(self, text: str) -> str:
        """For an alert, which names its run anyway: what has no fixed value keeps its name."""

        def fill(match: re.Match[str]) -> str:
            try:
                parts = self._referred(match)
            except UnconvertibleError:
                return match[0]
            return "".join(map(str, parts)) if all(isinstance(p, str) for p in parts) else match[0]

        return _REFERENCE.sub(fill, text)

    def command(self, text: str, *, script: bool = False) -> str:
        """In a script, %% is also the shell's own, as in ${name%%.*}, so unknown names stay."""
        command, end = "", 0
        for match in _REFERENCE.finditer(text):
            if script and (
                match[0] == "%%." or re.search(r"\$\{\w+$", text[: match.start()][-99:])
            ):
                continue
            command += text[end : match.start()]
            end, name = match.end(), match["name"]
            try:
                value = self._referred(match)
            except UnconvertibleError as error:
                self._job.gap(str(error))
                value = [match[0]]
            else:
                if name in self and _is_exported(name) and _is_plain(value):
                    value = [Shell(f"${{{name}}}")]
            command = self.spliced(command, value)
            if len(command) > LONGEST:
                raise UnconvertibleError("its command is too long")
        return command + text[end:]

    def spliced(self, command: str, value: Value) -> str:
        """Control-M puts a value into the command's text, where the shell then reads it."""
        for part in value:
            command += part if isinstance(part, str) else expansion(command, self._shell(part))
        return command

    def _shell(self, part: Day | Shell) -> str:
        if isinstance(part, Shell):
            return part.expression
        name = _DATE_NAMES.get(part.format, "ODATE_" + part.format.replace("%", ""))
        if part.offset:
            name += f"_{'PLUS' if part.offset > 0 else 'MINUS'}_{abs(part.offset)}"
        while name in self:
            name += "_"
        self._job.keys.setdefault("env", {})[name] = str(part)
        return f"${{{name}}}"

    def export(self) -> str:
        """Fills the job's `env`, and returns the lines that set what is known only later."""
        lines = ""
        for name, value in self._values.items():
            if _SETTING.fullmatch(name):
                continue
            if isinstance(value, UnconvertibleError):
                self._job.gap(str(value))
            elif not _is_exported(name):
                self._job.note(f"%%{name} cannot be an environment variable")
            elif not any(isinstance(part, Shell) for part in value):
                self._job.keys.setdefault("env", {})[name] = "".join(map(str, value))
            else:
                quoted = (
                    re.sub(r'[\\"$`]', r"\\\g<0>", p) if isinstance(p, str) else self._shell(p)
                    for p in value
                )
                lines += f'export {name}="{"".join(quoted)}"\n'
        return lines


def _is_exported(name: str) -> bool:
    return bool(re.fullmatch(VARIABLE, name)) and not _SETTING.fullmatch(name)


def _is_plain(value: Value) -> bool:
    return all(PLAIN.fullmatch(part) for part in value if isinstance(part, str))


def _template(value: Value, what: str) -> str:
    if any(isinstance(part, Shell) for part in value):
        raise UnconvertibleError(f"{what} depends on the moment at which the job runs")
    return "".join(map(str, value))
