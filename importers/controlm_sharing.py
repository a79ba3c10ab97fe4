"""What Control-M says of each job, and a stream says once for all: its days and catching up."""

from .controlm_conditions import Owner
from .days import DAILY, NEVER, DaySet
from .draft import DraftJob, DraftStream
from .parts import Part


def share_days(
    stream: DraftStream, owners: list[Owner], folder: DaySet | None, by_hand: bool
) -> None:
    """The days that all the jobs have are the stream's."""
    distinct = {owner.days for owner in owners}
    outer = folder or DAILY
    days = distinct.pop() if len(distinct) == 1 and outer == DAILY else outer
    never = not days.rules or not any(owner.days.rules for owner in owners)
    stream.keys |= (NEVER if by_hand else days).keys()
    if never and not by_hand:
        stream.keys |= NEVER.keys()
        stream.note("it has no days on which Control-M would order it, so it is manual")
    for owner in owners:
        job, own = owner.job, owner.days
        keys = {"schedule": (), "except": ()}
        if not own.rules and not never:
            keys["except"] = DAILY.rules  # type: ignore[assignment]
            job.note("Control-M never orders it by itself; `daybreak order` can")
        elif not never and own != DAILY and (by_hand or own != days):
            keys = own.keys() | ({"schedule": ()} if own.rules == DAILY.rules else {})
        for each in (job, *job.helpers):
            each.keys |= keys
        owner.by_hand = by_hand or never
        with Part().trying():
            owner.days = own.intersection(days)


def share_catch_up(stream: DraftStream, retro: list[DraftJob]) -> None:
    if not retro or stream.keys.get("catch_up"):
        return
    if len(retro) == sum(job.origin is job for job in stream.jobs.values()):
        stream.keys["catch_up"] = True
        return
    for job in retro:
        job.gap("it was ordered for missed days; `catch_up` would do that for its whole stream")
