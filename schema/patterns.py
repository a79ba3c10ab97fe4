"""How operators name runs: `STREAM[/JOB][@DAY[:INSTANCE]]`, with `*` and `?` in the names."""

import re
from datetime import date
from fnmatch import fnmatchcase
from typing import NamedTuple

from .errors import InvalidError
from .runs import REQUESTS, Order, RunId

_NAME = r"[A-Za-z0-9_.*?-]{1,200}"
_PATTERN = re.compile(rf"({_NAME})(?:/({_NAME}))?(?:@(\d{{4}}-\d\d-\d\d)(?::([1-9]\d{{0,8}}))?)?")


def is_glob(name: str) -> bool:
    return "*" in name or "?" in name


class Pattern(NamedTuple):
    stream: str
    job: str = "*"
    day: str | None = None
    instance: int | None = None

    @classmethod
    def parse(cls, text: str) -> Pattern:
        found = _PATTERN.fullmatch(text)
        if not found:
            raise InvalidError(
                f"{text!r:.200} names no runs; write STREAM, STREAM/JOB or STREAM/JOB@2027-01-05, "
                "with * for any part of a name"
            )
        stream, job, day, instance = found.groups()
        pattern = cls(stream, job or "*", day and parse_day(day), int(instance or 0) or None)
        # Without `:N`, a whole run id means the first instance.
        return pattern._replace(instance=1) if day and not instance and pattern.is_job else pattern

    @property
    def is_job(self) -> bool:
        return not (is_glob(self.stream) or is_glob(self.job))

    @property
    def wants_requests(self) -> bool:
        """Transfer requests are no runs to those who ask for `*`."""
        return self.stream.startswith(REQUESTS)

    def matches(self, order: Order | RunId) -> bool:
        return (
            fnmatchcase(order.stream, self.stream)
            and fnmatchcase(order.job, self.job)
            and self.day in (None, order.day)
            and self.instance in (None, order.instance)
        )


def parse_day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise InvalidError(f"{text!r:.40} is not a date; write it as 2027-01-05") from None
