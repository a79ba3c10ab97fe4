"""What people and programs ask of a site. Views only read; changes are audited."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .runs import State

type Verb = Literal["hold", "release", "confirm", "kill", "cancel", "priority", "rerun", "set-ok"]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+\Z", max_length=100)]
Priority = Annotated[int, Meta(ge=0, le=100)]
Count = Annotated[int, Meta(ge=0, le=2**53)]


class Request(Struct, kw_only=True, tag=True, forbid_unknown_fields=True):
    pass


class ListRuns(Request, kw_only=True):
    pattern: str = "*"
    day: date | None = None
    state: State | None = None
    domain: str | None = None


class GetProgress(Request, kw_only=True):
    pattern: str


class Why(Request, kw_only=True):
    run: str


class ReadOutput(Request, kw_only=True):
    run: str
    attempt: Count | None = None
    offset: Count = 0


class Preview(Request, kw_only=True):
    """The runs that a command would touch."""

    verb: Verb
    pattern: str
    downstream: bool = False


class ListTransfers(Request, kw_only=True):
    action: str | None = None
    first: str | None = None  # a request's id: only it and those made with it, `limit` in all
    limit: Count = 1000  # of those that have ended


class ListVersions(Request, kw_only=True):
    pass


class ListConditions(Request, kw_only=True):
    name: str = "*"
    day: str | None = None


class ListAlerts(Request, kw_only=True):
    all: bool = False
    limit: Count = 200


class GetStatistics(Request, kw_only=True):
    pass


class GetAdvice(Request, kw_only=True):
    pass


class GetRoute(Request, kw_only=True):
    source: str
    target: str


class Change(Request, kw_only=True):
    reason: Annotated[str, Meta(max_length=2000)] | None = None


class Apply(Change, kw_only=True):
    files: dict[str, str] | None = None  # YAML text by file name
    version: Count | None = None  # in place of `files`, to roll back
    today: bool = False
    run_missed: bool = False
    dry_run: bool = False
    yes: bool = False  # without it, an apply that removes definitions only reports


class OrderStream(Change, kw_only=True):
    target: str  # "stream" or "stream/job"
    day: date | None = None
    vars: dict[str, str] = {}
    hold: bool = False
    now: bool = False
    again: bool = False


class RequestTransfer(Change, kw_only=True):
    action: Name
    paths: Annotated[list[str], Meta(min_length=1, max_length=100_000)]
    priority: Priority = 50


class Steer(Change, kw_only=True):
    verb: Verb
    runs: Annotated[list[str], Meta(min_length=1)]  # run ids, from a Preview
    priority: Priority | None = None


class SetCondition(Change, kw_only=True):
    name: Name
    present: bool = True
    day: str | None = None  # a date, "none", or to remove, "any"; default today


class StartNewDay(Change, kw_only=True):
    after: date | None = None  # the day to end; default today. Two requests for one day act once


class ConfirmClock(Change, kw_only=True):
    pass


class Acknowledge(Change, kw_only=True):
    alerts: list[Count] = []
    all: bool = False


class SetWorkstation(Change, kw_only=True):
    name: Name
    verb: Literal["drain", "resume", "dead"]


class Enroll(Change, kw_only=True):
    name: Name
