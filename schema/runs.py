"""A run: the order that the master wrote, and the status that its owner keeps.

Days are ISO dates as text, which sort correctly. Instants are seconds since the epoch.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from .definitions import Job, Outcome

type State = Literal["waiting", "held", "running", "ok", "failed", "skipped"]
type Reason = Literal[
    "exit", "timeout", "killed", "lost", "start", "branch", "window", "cancelled", "expired"
]
type Stop = Literal["killed", "timeout", "cancelled", "held"]  # the last two only for transfers

# A claim is a number of units of something scarce, named "<kind>:<name>".
SLOT = "slot:"
NEED = "need:"  # a counted resource
LOCK = "lock:"
LIMIT = "limit:"  # a stream's `limit`
ACTION = "action:"  # its `concurrency`
JOB = "job:"  # `overlap: false`
# A shared lock takes one unit and an exclusive lock takes them all.
LOCK_UNITS = 2**31

FOREVER = "9999-12-31"
REQUESTS = "transfer."  # and an action's name: the stream of its requests


class RunId(NamedTuple):
    """`stream/job@day`, then `:N` from the second instance. Job `*` is a whole instance."""

    stream: str
    job: str
    day: str
    instance: int = 1

    def __str__(self) -> str:
        suffix = f":{self.instance}" if self.instance > 1 else ""
        return f"{self.stream}/{self.job}@{self.day}{suffix}"

    @classmethod
    def parse(cls, text: str) -> RunId:
        name, _, when = text.partition("@")
        stream, _, job = name.partition("/")
        day, _, instance = when.partition(":")
        return cls(stream, job, day, int(instance or 1))


def group_of(target: str) -> str:
    """The id of the instance that a run belongs to."""
    return f"{target[: target.find('/')]}/*{target[target.rfind('@') :]}"


def condition_key(name: str, day: str) -> str:
    """`day` is a date, "none" for a dateless condition, or "any"."""
    return f"{name}@{day}"


class Predecessor(Struct, frozen=True, array_like=True, gc=False):
    target: str  # a RunId as text, whose job may be `*`
    state: Outcome = "ok"


class Manual(Struct, frozen=True, omit_defaults=True, gc=False):
    """How a run was ordered by hand, so that a later version can order it the same way."""

    job: str | None = None  # only this job, not its whole stream
    vars: dict[str, str] = {}
    now: bool = False


class Order(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One job resolved for one day, with all that its owner needs to run it alone."""

    id: str
    stream: str
    job: str
    day: str
    instance: int = 1
    version: int
    workstation: str  # "" while a pool's run is not assigned
    # Templates are filled in. The keys that the fields below resolve are cleared: schedule, except,
    # after, after_any, wait_for, wait_for_any, sets and clears.
    spec: Job
    vars: dict[str, str] | None = None
    manual: Manual | None = None
    catch_up: bool = False

    at: float | None = None  # for a job that repeats, its first start
    until: float | None = None
    repeats_end: float | None = None  # set if it repeats; no repeat starts at or after it
    timezone: str | None = None  # set for `cron`
    late_start: float | None = None
    late_end: float | None = None

    after: tuple[Predecessor, ...] = ()
    after_any: tuple[tuple[Predecessor, ...], ...] = ()  # one of each group
    never: bool = False  # it follows the failure of a job that is not due: a branch not taken

    # Condition keys.
    wait_for: tuple[str, ...] = ()
    wait_for_any: tuple[str, ...] = ()
    sets: tuple[str, ...] = ()
    clears: tuple[str, ...] = ()
    previous_day: str | None = None  # set if a rule names a condition of the previous day

    # Units by claim. The slot and a local `overlap` are implied.
    local: dict[str, int] | None = None  # granted by its own agent
    shared: dict[str, int] | None = None  # granted by the master
    held: dict[str, int] | None = None  # likewise, to its whole instance

    @property
    def name(self) -> str:
        return f"{self.stream}/{self.job}"

    @property
    def is_request(self) -> bool:
        return self.stream.startswith(REQUESTS)

    @property
    def group(self) -> str:
        """The id of its stream's instance."""
        return f"{self.stream}/*{self.id[self.id.rindex('@') :]}"

    @property
    def predecessors(self) -> tuple[Predecessor, ...]:
        return sum(self.after_any, self.after)


class Wait(Struct, frozen=True, array_like=True, gc=False):
    """Something that a run waited for before its latest attempt."""

    what: str
    seconds: float


class Moved(Struct, omit_defaults=True, gc=False):
    """How far a transfer's attempt has come."""

    position: int  # its mover's
    size: int | None = None
    bytes: int = 0
    files: int | None = None
    files_done: int = 0
    resumed: int = 0  # bytes of unfinished files that earlier attempts had sent
    rate: float = 0.0  # bytes a second, lately
    sha256: str | None = None  # of a request for one file


class Status(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Only the run's owner changes this. Others hold copies, and the highest `revision` wins."""

    revision: int = 0
    state: State = "waiting"
    reason: Reason | None = None
    note: str | None = None  # why it is held, or more about the reason
    attempts: int = 0
    exit_code: int | None = None
    started: float | None = None
    ended: float | None = None

    entered: str | None = None  # the day that `carry_days` counts from, if later than its own
    last_day: str = FOREVER  # in the plan through this day

    due: float | None = None  # a retry or repeat does not start before this
    beat: float | None = None  # the planned start of the current repeat
    retried: int = 0
    failing: Reason | None = None  # how the last attempt failed, while more are to come
    was_ok: bool = False  # a repeat has released the successors
    alarmed: bool = False  # a repeat's failure has been alerted, and none was ok since
    again: bool = False  # rerun by an operator, so its window no longer applies
    hold_next: bool = False  # held while a repeat was running
    stopping: Stop | None = None
    clock_shift: float = 0.0  # how far the wall clock has jumped during this attempt

    priority: int | None = None  # an operator's, in place of the job's
    confirmed: bool = False
    file_seen: bool = False
    ask: int = 0  # the revision at which it asked for the master's grant, while it wants it
    firm: bool = False  # it holds its local claims while it asks
    late: tuple[str, ...] = ()  # the late alerts raised
    since: float | None = None  # when its current wait began
    waits: tuple[Wait, ...] = ()

    source_seen: bool = False  # what a transfer waits for has settled
    queued: float | None = None  # when it joined its action's queue, which is its place there
    starts_at: float | None = None  # the end of the countdown
    moved: Moved | None = None  # once a mover has claimed the attempt

    @property
    def finished(self) -> bool:
        return self.state in ("ok", "failed", "skipped")

    @property
    def begun(self) -> bool:
        """Whether a new version of its job comes too late for it."""
        return self.attempts > 0 or self.state == "ok"


class Claimant(Struct, frozen=True, array_like=True, gc=False):
    """The mover that has a transfer's attempt."""

    workstation: str
    token: str
    pid: int


class Custody(Struct, kw_only=True, omit_defaults=True, gc=False):
    """What one node notes about a run beside its status. It never leaves that node."""

    mine: bool = False
    granted: int = 0  # the `ask` that the master has granted
    boot: str | None = None  # the machine's boot in which the running attempt was committed
    mover: Claimant | None = None
    littered: bool = False  # a transfer's attempt may have left partial files
    offered: tuple[Order, ...] = ()  # revisions that the owner has not answered
    recalled: bool = False  # the owner has been asked to give it up
    successor: Order | None = None  # what it becomes once given up
    alerted: tuple[str, ...] = ()  # the late alerts that the master raised


class Run(Struct, array_like=True, gc=False):
    order: Order
    status: Status
    custody: Custody

    @property
    def priority(self) -> int:
        priority = self.status.priority
        return self.order.spec.priority if priority is None else priority

    @property
    def is_late(self) -> bool:
        alerted = self.status.late or self.custody.alerted
        return bool(alerted) and self.status.state not in ("ok", "skipped")


class AttemptEnd(Struct, gc=False):
    """How an attempt's process ended, before `ok_codes` and `rules` judge it."""

    run: str
    attempt: int
    time: float
    exit_code: int | None  # 128 + N after signal N; None if it is unknown or it never started
    trouble: Literal["lost", "start"] | None = None
    note: str | None = None
    matched: tuple[int, ...] = ()  # the rules whose `output` pattern was found, by position
    passing: Literal["error", "mover"] | None = None  # a transfer's trouble that may pass
    tidy: bool = False  # a transfer failed, but left no partial file
