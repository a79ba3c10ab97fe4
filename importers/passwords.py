"""Keeping the source's passwords out of what is written: they become secrets."""

import re
from collections.abc import Iterator
from functools import lru_cache

from .draft import DraftJob
from .shell import expansion

_SECRET_WORD = r"(?:pass(?:word|wd|phrase)|secret|token|api[_-]?key|(?:access|private)[_-]?key|credentials?|(?<![a-z])(?:pass|pw)|pwd)"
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
        rf"""\b(?:sqlplus|sqlldr|rman|expdp|impdp)\b{_SAME_COMMAND}[ ="']\w+/([^\s@/'"]+)(?=[@\s'"]|$)""",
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


def use_secret(job: DraftJob, name: str) -> None:
    job.add("secrets", name)
    job.note(f"a password was left out; on its workstation, run `daybreak secret set {name}`")


def hide_passwords(job: DraftJob, names: Iterator[str]) -> None:
    """`names` gives each password in a command a secret of its own."""
    env = job.keys.get("env", {})
    for name, value in list(env.items()):
        if value and (is_secret_name(name) or holds_password(value)):
            del env[name]
            use_secret(job, name)

    def without(command: str, shell: bool) -> str:
        for start, end in _spans(command):
            use_secret(job, name := next(names))
            reference = expansion(command[:start], f"${{{name}}}", one_word=True)
            if not shell or "<<" in command:
                job.gap(f"make the script read its password from the variable {name}")
            command = command[:start] + reference + command[end:]
        return command

    run = job.keys.get("run")
    if isinstance(run, str):
        job.keys["run"] = without(run, shell=True)
    elif run:
        job.keys["run"] = [without(each, shell=run[0].endswith("sh")) for each in run]
