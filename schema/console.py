"""The views that the console is made of. Each answer is bounded, however large the plan is."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .requests import Count, GetRunPage, Request, Verb
from .runs import Reason, State
from .views import ConditionView, Explanation, RunView, TransferView

PAGE_ROWS = 50
MOST_AT_ONCE = 10_000  # runs in one command

Text = Annotated[str, Meta(max_length=500, pattern=r"^[^\x00]*\Z")]
Page = Annotated[int, Meta(ge=1, le=10**7)]


class Filter(Request, kw_only=True):
    day: date | None = None  # without it, the plan
    state: Literal["failed", "late", "held", "running", "waiting", "skipped", "ok"] | None = None
    search: Text = ""  # words that the run's id holds
    stream: Text = ""  # a name or a pattern
    domain: Text = ""
    workstation: Text = ""


class GetBoard(Filter, kw_only=True):
    page: Page = 1


class GetEffect(Filter, kw_only=True):
    """What a command would do to `runs`, or without them to all that pass the filter."""

    verb: Verb
    runs: str = ""  # ids, with commas between
    downstream: bool = False


class GetHeadline(Request, kw_only=True):
    pass


class GetRun(Request, kw_only=True):
    run: Text


class Scope(Request, kw_only=True):
    """The runs around one, or those of a stream and their neighbours, or the whole day's."""

    around: Text = ""
    depth: Annotated[int, Meta(ge=1, le=50)] = 2
    stream: Text = ""
    day: date | None = None


class GetGraph(Scope, kw_only=True):
    pass


class GetTimeline(Scope, kw_only=True):
    pass


class GetQueues(Request, kw_only=True):
    action: Text = ""


class GetResources(Request, kw_only=True):
    search: Text = ""


class GetForecast(Request, kw_only=True):
    day: date | None = None  # default: tomorrow
    stream: Text = ""
    page: Page = 1


class GetStreams(Request, kw_only=True):
    search: Text = ""
    page: Page = 1


class GetDifferences(Request, kw_only=True):
    version: Count
    base: Count | None = None  # default: the version before


class GetWorkstations(Request, kw_only=True):
    pass


type ConsoleRequest = (
    GetBoard
    | GetEffect
    | GetHeadline
    | GetRun
    | GetRunPage
    | GetGraph
    | GetTimeline
    | GetQueues
    | GetResources
    | GetForecast
    | GetStreams
    | GetDifferences
    | GetWorkstations
)


class Headline(Struct):
    day: str
    alerts: int  # not acknowledged
    rejected: int


class Row(Struct):
    run: RunView
    late: bool
    why: str


class Board(Struct):
    day: str
    counts: dict[str, int]  # by state, whichever state is asked for; `late` overlaps the others
    total: int
    page: int
    rows: list[Row]
    streams: list[str]  # the first few, to choose from


class Effect(Struct):
    runs: list[str]  # all that the command applies to
    shown: list[RunView]  # the first of them
    left_out: int
    unfit: dict[str, str]  # the first of those, and why
    followers: list[RunView]  # the nearest runs that come after them
    more_followers: bool


class Attempt(Struct):
    number: int
    outcome: str  # running, ok or failed
    started: str | None
    seconds: float | None
    exit_code: int | None
    message: str | None


class Happening(Struct):
    time: str
    event: str
    message: str
    user: str | None
    reason: str | None


class PastRun(Struct):
    id: str
    day: str
    state: State
    seconds: float


class RunDetail(Struct):
    run: RunView
    late: bool
    description: str
    explanation: Explanation
    verbs: list[Verb]  # that apply now, and that the caller may give
    attempts: list[Attempt]  # the newest first
    happenings: list[Happening]  # likewise
    history: list[PastRun]  # of its job, the oldest first
    usual_seconds: float | None
    definition: dict[str, str]


class Node(Struct):
    id: str
    stream: str
    job: str  # `*` stands for the end of a whole stream
    day: str
    state: State | None  # None if it is not ordered
    reason: Reason | None = None
    late: bool = False


class Edge(Struct, frozen=True):
    source: str
    target: str
    label: str = ""  # an outcome other than ok, or a condition
    optional: bool = False  # one of several will do


class Graph(Struct):
    nodes: list[Node]  # each after its predecessors
    edges: list[Edge]
    cut: bool  # there are more runs than one picture can hold
    stream: str  # chosen for the caller, if the whole day is too much
    streams: list[str]


class Span(Struct):
    start: str
    end: str


class Lane(Struct):
    node: Node
    planned: Span  # by `at`, predecessors and usual durations
    actual: Span | None  # up to now, if it is running
    expected: Span | None  # what is still to come, if nothing is scarce and operators act now
    deadline: str | None
    slack: float | None  # seconds to spare before this run or a later one misses its deadline
    critical: bool


class Timeline(Struct):
    now: str
    lanes: list[Lane]
    cut: bool
    stream: str
    streams: list[str]


class Queue(Struct):
    action: str
    description: str
    source: str
    destination: str
    concurrency: int
    waiting: int
    active: list[TransferView]
    queued: list[TransferView]  # the first, in the order in which they will start


class Queues(Struct):
    queues: list[Queue]
    ended: list[TransferView]  # the newest first


class Holder(Struct):
    run: str
    units: int
    since: str | None


class Scarce(Struct):
    kind: Literal["resource", "lock", "limit"]
    name: str
    capacity: int | None  # None for a lock
    used: int  # of a lock: 0 if it is shared, 1 if exclusive
    holders: list[Holder]  # the first few that the caller may see
    others: int


class Resources(Struct):
    scarce: list[Scarce]
    conditions: list[ConditionView]  # the newest first
    more_conditions: int


class CalendarDay(Struct):
    day: str
    streams: int
    names: list[str]  # the first few, those that are not due every day first


class Due(Struct):
    name: str  # a stream, or with one stream chosen, a job
    start: str | None  # the first
    count: int  # a stream's runs
    absence: str | None  # why it is not ordered


class Forecast(Struct):
    day: str
    calendar: list[CalendarDay]  # whole weeks around the day's month
    due: list[Due]
    total: int


class StreamView(Struct):
    name: str
    description: str
    manual: bool
    jobs: list[str]  # the first few
    job_count: int
    vars: dict[str, str]


class Streams(Struct):
    streams: list[StreamView]
    total: int


class WorkstationLoad(Struct):
    name: str
    description: str
    kind: str
    critical: bool
    mailman: str
    served_in: str  # the domain of that mailman
    pools: list[str]
    slots: int
    running: int
