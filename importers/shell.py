"""Editing shell commands without changing what they mean."""

import re

from .draft import DraftJob

_QUOTING = re.compile(
    r"""\\.|(?<!\S)#.*|'[^']*+(?:'|(?P<single>\Z))|"(?:[^"\\]|\\[\s\S]?)*+(?:"|(?P<double>\Z))"""
)
_WINDOWS = re.compile(
    r"""\s*+(?:cd\s++(?:/d\s++)?)?"?(?:[a-z]:\\|\\\\\w|cmd(?:\.exe)?\s++/[ck]|powershell\b"""
    r"""|[^\s"]*\.(?:bat|cmd|exe|ps1|vbs)\b(?![./-]))""",
    re.IGNORECASE,
)
# A value that means the same to the shell in a variable as in the command's text.
PLAIN = re.compile(r"[\w@%+=:,./-]*")
ON_WINDOWS = "it is a Windows command, and agents run on Unix"


def open_quote(before: str) -> str:
    """The quote that is still open after this much of a command, if any."""
    last = None
    for last in _QUOTING.finditer(before):  # noqa: B007
        pass
    return {"single": "'", "double": '"'}.get((last and last.lastgroup) or "", "")


def expansion(before: str, expression: str, *, one_word: bool = False) -> str:
    """`expression`, such as ${NAME}, written so that the shell expands it after `before`."""
    quote = open_quote(before)
    if quote == "'":
        return f"'\"{expression}\"'"
    return f'"{expression}"' if one_word and not quote else expression


def is_windows(command: str) -> bool:
    return bool(_WINDOWS.match(command))


def set_command(job: DraftJob, command: str, windows: bool = False) -> None:
    job.keys["run"], job.is_command = command, True
    if windows or is_windows(command):
        job.gap(ON_WINDOWS)
