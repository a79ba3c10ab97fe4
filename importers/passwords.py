"""Keeping the source's passwords out of what is written: they become secrets."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from .draft import DraftJob
from .shell import expansion

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|private)[_-]?key|credentials?"
    r"|(?<![a-z])(?:pass|pw)|pwd)"
)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}(?![a-z])", re.IGNORECASE)
_POINTS_ELSEWHERE = re.compile(
    r"(?:file|path|dir|name|user|days|ttl)$|^(?:old)?pwd$", re.IGNORECASE
)
_VALUE = r"""(?:'([^']+)'|"([^"]+)"|([^\s'";&|<>()`]+))"""
_SAME_COMMAND = r"[^;&|\n]{0,300}?"
_HINT = re.compile(
    r"pass|pw|secret|token|key|credential|@|mysql|maria|curl|sql|bearer|basic|rman|[ei][xm]pdp"
)
_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""{_SECRET_WORD}(?:_?[0-9]+)?(?:=|["']\s?:\s?){_VALUE}""",
        rf"(?<!\S)--?[a-z-]{{0,20}}{_SECRET_WORD} +(?!-){_VALUE}",
        r"://[^\s/:@]{0,200}:([^\s@'\"]{1,200})@",
        rf"\b(?:mysql|mariadb)[a-z-]*\b{_SAME_COMMAND} (?-i:-p){_VALUE}",
        rf"\bsshpass +-p *{_VALUE}",
        rf"\b(?:sqlcmd|isql|bcp)\b{_SAME_COMMAND} (?-i:-P) *{_VALUE}",
        rf"""\bcurl\b{_SAME_COMMAND} (?:-u|--user)[ =]*["']?[^\s:]+:([^\s'"]+)""",
        rf"""\b(?:sqlplus|sqlldr|rman|expdp|impdp)\b{_SAME_COMMAND}"""
        r"""[ ="']\w+/([^\s@/'"]+)(?=[@\s'"]|$)""",
        r"""\b(?:authorization: *(?:bearer|basic|token)|x-api-key:) *([^\s'"]+)""",
    )
]
_IN_PROSE = re.compile(rf"(\b{_SECRET_WORD}(?: *[:=]| is) *)\S+", re.IGNORECASE)
_REFERENCE = re.compile(r"\$[({A-Za-z_]|\$$|`|\{\{")


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _POINTS_ELSEWHERE.search(name)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where passwords stand, from the last to the first."""
    if not _HINT.search(text.lower()):
        return
    found = {m.span(m.lastindex or 0) for place in _PLACES for m in place.finditer(text)}
    limit = len(text)
    for start, end in sorted(found, reverse=True):
        quoted = text[start - 1] == "'"
        if end <= limit and (quoted or not _REFERENCE.match(text[start:end])):
            limit = start
            yield start, end


def holds_password(text: str) -> bool:
    return any(_spans(text))


@lru_cache(maxsize=4096)
def masked(prose: str) -> str:
    if not _HINT.search(prose.lower()):
        return prose
    for start, end in _spans(prose):
        prose = f"{prose[:start]}***{prose[end:]}"
    return _IN_PROSE.sub(r"\1***", prose)


class Secrets:
    """Gives each password a secret's name, which no other password has."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}
        self._counts: Counter[str] = Counter()

    def _use(self, job: DraftJob, wanted: str, password: str) -> str:
        if (wanted, password) not in self._names:
            self._counts[wanted] += 1
            n = self._counts[wanted]
            self._names[wanted, password] = wanted if n == 1 else f"{wanted}_{n}"
        job.add("secrets", name := self._names[wanted, password])
        job.note(f"a password was left out; on its workstation, run `daybreak secret set {name}`")
        return name

    def hide(self, job: DraftJob) -> None:
        env, exports = job.keys.get("env", {}), ""
        for variable, value in list(env.items()):
            if value and (is_secret_name(variable) or holds_password(value)):
                del env[variable]
                if (name := self._use(job, variable, value)) != variable:
                    exports += f'export {variable}="${name}"\n'
        run = job.keys.get("run")
        if isinstance(run, str):
            job.keys["run"] = exports + self._without(job, run, shell=True)
        elif run:
            shell = run[0].endswith("sh") or run[1].endswith("sh")
            job.keys["run"] = [*run[:-1], self._without(job, run[-1], shell)]
            if exports:
                job.keys["run"] = f"{exports}exec {shlex.join(job.keys['run'])}"

    def _without(self, job: DraftJob, command: str, shell: bool) -> str:
        for start, end in _spans(command):
            name = self._use(job, "COMMAND_PASSWORD", command[start:end])
            reference = expansion(command[:start], f"${{{name}}}", one_word=True)
            if not shell or "<<" in command:
                job.gap(f"make the script read its password from the variable {name}")
            command = command[:start] + reference + command[end:]
        return command
