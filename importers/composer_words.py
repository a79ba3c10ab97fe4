"""Composer text as a row of words, each with its line."""

import re
from datetime import date
from typing import NamedTuple

from ..schema.problems import DefinitionsError, quote
from .draft import broken

_TOKEN = re.compile(
    r"""^\*[ \t]*(?P<manager>MANAGER[ \t]+\S+)[ \t\r]*$|^[ \t]*[#*].*|<<[^<]*?>>|(?P<end>\n)"""
    r"""|(?P<xml><\?xml(?s:.*?)(?:</(?:\w+:)?jobDefinition>|\Z))"""
    r"""|"(?P<text>(?:[^"\\\n]|\\.)*+)"|(?P<word>[(),:]|[^\s"(),:]+(?:(?<=[0-9]):[0-9]{2}\b|(?<=::)\S+|::\S+|:[\\/]\S*)?)|(?P<open>")""",
    re.MULTILINE | re.IGNORECASE,
)
_DATE = re.compile(r"([0-9]{1,4})/([0-9]{1,2})/([0-9]{1,4})|([0-9]{4})([0-9]{2})([0-9]{2})")


class Word(NamedTuple):
    text: str
    key: str  # in capitals; empty for quoted text
    line: int


class Words:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self._words: list[Word] = []
        self._next = 0
        line = 1
        for match in _TOKEN.finditer(text):
            kind, found = match.lastgroup, match[0]
            if kind == "word":
                self._words.append(Word(found, found.upper(), line))
            elif kind == "text":
                self._words.append(Word(match[kind].replace('\\"', '"'), "", line))
            elif kind == "manager":  # composer writes a domain's manager as a comment
                self._words.append(Word(match[kind].split()[1], "*MANAGER", line))
            elif kind == "open":
                raise broken(file, line, "a quote is not closed on its line")
            else:
                if kind == "xml":
                    self._words.append(Word(found, "", line))
                line += found.count("\n")
        self._end = Word("", "<END OF FILE>", self._words[-1].line if self._words else 1)

    def __bool__(self) -> bool:
        return self._next < len(self._words)

    def peek(self, ahead: int = 0) -> Word:
        place = self._next + ahead
        return self._words[place] if place < len(self._words) else self._end

    @property
    def place(self) -> str:
        return f"{self.file}:{self.peek().line}"

    @property
    def on_same_line(self) -> bool:
        return bool(self) and self.peek().line == self._words[self._next - 1].line

    def expected(self, what: str) -> DefinitionsError:
        word = self.peek()
        found = (
            "the end of the file" if not self else quote(word.text) if word.key else "quoted text"
        )
        return broken(self.file, word.line, f"expected {what}, not {found}")

    def take(self, what: str = "more") -> Word:
        if not self:
            raise self.expected(what)
        self._next += 1
        return self._words[self._next - 1]

    def accept(self, *keys: str) -> str:
        return self.take().key if self.peek().key in keys else ""

    def matching(self, pattern: str, what: str) -> str:
        if not re.fullmatch(pattern, self.peek().key):
            raise self.expected(what)
        return self.take().key

    def name(self, what: str) -> str:
        if self.peek().key in ("(", ")", ",", ":"):
            raise self.expected(what)
        return self.take(what).text

    def number(self, what: str) -> int:
        return int(self.matching(r"[0-9]{1,6}", what))

    def at_date(self) -> bool:
        return bool(_DATE.fullmatch(self.peek().key))

    def date(self) -> date:
        match = _DATE.fullmatch(self.peek().key)
        parts = [part for part in match.groups() if part] if match else ["0", "0", "0"]
        year, month, day = map(int, parts if len(parts[0]) == 4 else (parts[2], *parts[:2]))
        year += 0 if year > 99 else 2000 if year < 70 else 1900
        try:
            found = date(year if 1900 < year < 9999 else 0, month, day)
        except ValueError:
            raise self.expected(
                "a date as mm/dd/yyyy (composer's option `date format = 1`)"
            ) from None
        self.take()
        return found
