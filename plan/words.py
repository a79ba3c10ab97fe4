"""Phrases that events and explanations share."""

from collections.abc import Collection
from itertools import islice

from ..schema.runs import ACTION, JOB, LIMIT, LOCK, NEED, Reason, Status

MISSED = "its day was missed"
ACTION_GONE = "its action was removed or has moved; request it again"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m"), (0 if hours else rest, "s"))
    return "".join(f"{count}{unit}" for count, unit in parts if count)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Collection[str], most: int = 3) -> str:
    shown = ", ".join(islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def claim(name: str) -> str:
    kind, _, subject = name.partition(":")
    return {
        NEED: f"resource {subject}",
        LOCK: f"lock {subject}",
        LIMIT: f"the limit of stream {subject}",
        ACTION: f"a free mover of {subject}",
        JOB: f"another run of {subject}",
    }.get(f"{kind}:", "a slot")


def condition(key: str) -> str:
    name, _, day = key.partition("@")
    return {"none": name, "any": f"{name} of any day"}.get(day, f"{name} of {day}")


def failure(reason: Reason | None, status: Status) -> str:
    """Reads after a run's id."""
    if reason == "exit" and status.note and (status.moved or status.note == ACTION_GONE):
        return f"failed: {status.note}"
    text = {
        "exit": f"failed with exit code {status.exit_code}",
        "timeout": "timed out",
        "killed": "was killed",
        "lost": "was lost: its outcome is unknown",
        "start": "could not start",
        "branch": "is on a branch that was not taken",
        "window": "did not start within its window",
        "cancelled": "was cancelled",
        "expired": "expired",
    }[reason or "exit"]
    return f"{text} ({status.note})" if status.note else text


def size(amount: float) -> str:
    power = min(4, max(0, int(amount).bit_length() - 1) // 10)
    return f"{amount / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{amount:.0f} B"
