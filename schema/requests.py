"""What people and programs ask of a site. Views only read; changes are audited."""

from datetime import date, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .access import Allowance, Grant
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


MOST_IN_A_PAGE = 10_000
MOST_COUNTED = 100_000  # to count on would take longer than the page


class GetRunPage(ListRuns, kw_only=True):
    after: Annotated[str, Meta(max_length=300)] | None = None  # the page before's `next`
    limit: Annotated[int, Meta(ge=1, le=MOST_IN_A_PAGE)] = 1000
    count: bool = False  # whether to fill in `more`


class GetProgress(Request, kw_only=True):
    pattern: str


class Why(Request, kw_only=True):
    run: str


class ReadOutput(Request, kw_only=True):
    run: str
    attempt: Count | None = None
    offset: Count = 0
    tail: bool = False  # in place of `offset`: from near the end


class Preview(Request, kw_only=True):
    """The runs that a command would touch."""

    verb: Verb
    pattern: str
    downstream: bool = False
    failed: bool = False  # only the matches that failed


MOST_PATHS = 100_000


class ListTransfers(Request, kw_only=True):
    action: str | None = None
    first: str | None = None  # a request's id: only it and the next numbers, `limit` in all
    limit: Count = 1000  # of those that have ended


class ListVersions(Request, kw_only=True):
    pass


class ListConditions(Request, kw_only=True):
    name: str = "*"
    day: str | None = None


class ListAlerts(Request, kw_only=True):
    all: bool = False
    limit: Count = 200


class ListEvents(Request, kw_only=True):
    after: Count | None = None  # an event's `seq`; without it, the newest
    before: Count | None = None  # likewise
    since: datetime | None = None  # with no offset, in the site's zone
    until: datetime | None = None
    event: Annotated[str, Meta(max_length=100)] = "*"
    run: str | None = None  # a pattern
    workstation: str | None = None
    user: str | None = None
    level: Literal["info", "warning", "error"] = "info"  # and above
    audit: bool = False  # only what users did
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 200


class ListRejected(Request, kw_only=True):
    limit: Count = 1000


class ListUsers(Request, kw_only=True):
    pass


class ListPublishers(Request, kw_only=True):
    pass


class GetCounts(Request, kw_only=True):
    pass


class LogIn(Request, kw_only=True):
    name: str
    password: str


class GetStatistics(Request, kw_only=True):
    pass


class ListNames(Request, kw_only=True):
    kind: Literal["jobs", "actions", "workstations"] = "jobs"  # streams, and `stream/job`
    prefix: str = ""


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
    paths: Annotated[list[str], Meta(min_length=1, max_length=MOST_PATHS)]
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


class Switchover(Change, kw_only=True):
    pass


class Publish(Change, kw_only=True):
    """An outside message, as it came."""

    body: bytes
    content_type: str | None = None
    message_id: str | None = None
    more: list[Publish] = []  # the same sender's next ones, which share its call


class SettleRejected(Change, kw_only=True):
    verb: Literal["replay", "drop"]
    ids: Annotated[list[Count], Meta(min_length=1, max_length=10_000)]


class SetUser(Change, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.@-]*\Z", max_length=100)]
    verb: Literal["add", "set", "remove"]
    roles: list[Grant] = []
    password: Annotated[str, Meta(max_length=1000)] | None = None
    password_hash: str | None = None  # the gateway puts this in place of the password


class ChangePassword(Change, kw_only=True):
    """The caller's own. The gateway checks the old one, and passes on a `SetUser`."""

    password: str
    new_password: Annotated[str, Meta(max_length=1000)]


class MakeToken(Change, kw_only=True):
    user: str
    days: Annotated[int, Meta(ge=1, le=36_500)] | None = None


class RevokeToken(Change, kw_only=True):
    id: str


class SetPublisher(Change, kw_only=True):
    name: Name
    verb: Literal["add", "set", "remove"]
    allow: list[Allowance] = []


class Enroll(Change, kw_only=True):
    name: Name
