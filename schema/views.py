"""The answers to requests, as `--json` and the HTTP API show them.

Times are ISO 8601 text with offset and milliseconds, in the site's zone.
"""

from datetime import datetime, tzinfo
from typing import Literal

from msgspec import Struct, field

from .runs import Reason, State, Wait

TLS_PORT = 8443  # the gateway's, unless `gateway_port` is set


def timestamp(instant: float, zone: tzinfo | None) -> str:
    return datetime.fromtimestamp(instant, zone).astimezone(zone).isoformat(timespec="milliseconds")


class RunView(Struct):
    id: str
    stream: str
    job: str
    day: str
    state: State
    reason: Reason | None
    workstation: str | None
    attempts: int
    exit_code: int | None
    started: str | None
    ended: str | None
    priority: int
    note: str | None


class RunPage(Struct):
    runs: list[RunView]
    next: str | None  # null on the last page
    more: int | None = None  # how many follow, up to 100,000


class TransferView(Struct):
    id: str
    action: str
    path: str
    state: Literal["queued", "active", "done", "failed", "cancelled"]
    held: bool
    mover: str | None
    priority: int
    attempts: int
    size: int | None
    bytes: int
    files: int | None
    sha256: str | None  # of a single file; `log` lists every file's
    rate: float | None  # bytes a second
    seconds_left: float | None
    starts_at: str | None  # the end of the countdown, or the next try
    started: str | None
    ended: str | None
    error: str | None


class Progress(Struct):
    verdict: Literal["ok", "stuck", "pending"]
    counts: dict[str, int]  # by state
    running: list[str]  # the first few
    problem: str | None  # what needs an operator


class Blocker(Struct):
    text: str  # reads after the run's id: "waits for eod/close@2027-01-05"
    fix: str | None = None  # the command that an operator could give
    cause: Explanation | None = None  # the run that it waits for


class Explanation(Struct):
    run: str
    state: State
    summary: str  # one line, down to the root cause
    blockers: list[Blocker]
    waited: tuple[Wait, ...]
    as_of: str | None  # when its workstation was last heard, if that link is down


class Output(Struct):
    run: str
    attempt: int  # 0 if it has not started
    data: bytes  # base64 in JSON
    offset: int  # where the next read starts
    more: bool  # there is more to read now
    ended: bool  # this attempt will write no more, or the run ended with no attempt
    start: int = 0  # where this read started


class Previewed(Struct):
    runs: list[RunView]  # those that the command applies to
    unfit: dict[str, str]  # those that match but that it does not apply to, and why


class Steered(Struct):
    done: list[str] = []
    refused: dict[str, str] = {}
    queued: dict[str, str] = {}  # run id to its workstation, which has not answered


class Ordered(Struct):
    day: str
    pattern: str  # matches exactly these runs
    runs: list[str]
    not_due: list[str]  # jobs left out by their own schedule


class Difference(Struct):
    kind: Literal["added", "changed", "removed"]
    what: str  # "job nightly/load"
    details: list[str] = []  # "at: 02:00 -> 03:00"


class Applied(Struct):
    version: int
    applied: bool  # false for a dry run, or when `yes` is needed
    differences: list[Difference]
    first_day: str  # the first day that it affects
    missed: list[str] = []  # held, because their start time had passed
    advice: list[str] = []


class VersionView(Struct):
    version: int
    time: str
    user: str
    reason: str | None
    summary: str


class ConditionView(Struct):
    name: str
    day: str | None
    time: str
    by: str


class AlertView(Struct):
    id: int
    time: str
    level: str
    event: str
    message: str
    workstation: str
    run: str | None
    acknowledged_by: str | None
    acknowledged: str | None


class EventPage(Struct):
    events: list[dict[str, str | int | float | bool | None]]  # as in the log
    next: int  # the `after` that goes on from here
    earlier: int | None = None  # without `after`: the `before` that goes back, if there may be more


class RejectedView(Struct):
    id: int
    time: str
    publisher: str
    reason: str
    message_id: str | None
    body: str  # its beginning


class Settled(Struct):
    done: list[int]
    refused: dict[int, str]


class TokenView(Struct):
    id: str
    note: str | None
    made: str
    expires: str | None


class UserView(Struct):
    name: str
    roles: list[str]
    password: bool
    tokens: list[TokenView]


class NewToken(Struct):
    id: str
    token: str


class PublisherView(Struct):
    name: str
    exchange: str
    allow: list[str]


class Credentials(Struct):
    url: str
    exchange: str
    ca: str | None  # PEM, if the broker's certificate is daybreak's own
    token: str = ""
    urls: list[str] = []  # one for each of the broker's hosts
    needs_loading: bool = False  # the broker's administrator has yet to make the user


class Counts(Struct):
    runs: dict[str, int]  # in the plan, by state
    transfers: dict[str, int]  # likewise
    alerts: int  # not acknowledged
    rejected: int


class Failure(Struct):
    ok: bool
    error: str


class Done(Struct):
    message: str
    day: str


class ProcessView(Struct):
    role: str
    workstation: str
    pid: int | None
    state: str  # starting, running, suspended, blocked or down
    name: str = ""  # tells apart several of one role
    restarts: int = 0


class WorkstationView(Struct):
    name: str
    domain: str
    link: Literal["up", "down"]
    plan_day: str | None  # the last day that it has confirmed holding
    version: int | None = None  # the definitions that it has confirmed
    state: Literal["new", "active", "drained", "dead"] = "active"  # new: has not joined
    backlog: int = 0  # messages sent to it and not yet applied
    last_heard: str | None = None  # only while the link is down
    round_trip_ms: float | None = None
    clock_skew: float = 0.0
    disk_full: bool = False  # so it starts nothing


class DomainView(Struct):
    name: str
    parent: str | None
    manager: str
    backup: str | None


class Duties(Struct):
    """The processes that the definitions ask of this workstation, beyond the fixed ones."""

    gateway: bool = False
    services: int = 0
    mailmen: dict[str, dict[str, int]] = {}  # by name: the consumer priority on each queue


class SiteView(Struct):
    """What this home's leading node knows of the site. It keeps this in `run/site.json`."""

    day: str | None = None
    version: int | None = None
    timezone: str | None = None
    next_new_day: float | None = None
    link_stopped: bool = False  # New Day is in progress
    clock_in_doubt: bool = False
    active: bool = False  # the site's master is this home's
    subscribers: bool = False  # some publisher is allowed events
    queues: dict[str, int] = {}  # messages that wait for the master, by queue
    domains: list[DomainView] = []
    workstations: list[WorkstationView] = []
    processes: list[ProcessView] = []  # of other workstations
    duties: Duties = field(default_factory=Duties)


class StatusView(Struct):
    day: str | None
    console_url: str | None
    processes: list[ProcessView]
    workstations: list[WorkstationView]
    domains: list[DomainView]
    version: int | None
    clock_in_doubt: bool
