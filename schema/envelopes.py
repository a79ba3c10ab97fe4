"""What travels through the broker: parts of links, and calls, which expire and are not ordered."""

from typing import Literal

from msgspec import Struct, json

from . import requests as r
from .access import Access, MasterAccess
from .console import ConsoleRequest
from .errors import DaybreakError
from .packing import squeeze
from .runs import AttemptEnd, Moved
from .views import Applied, Failure, ProcessView


class Body(Struct, tag=True, omit_defaults=True):
    pass


class Part(Struct, array_like=True):
    """One number of a link: a batch of messages, or a chunk of one."""

    data: bytes
    more: bool = False  # the batch goes on in the next part


class Parts(Body):
    to_incarnation: int
    parts: list[Part]  # numbered from the envelope's `sequence`


class Heartbeat(Body):
    """The envelope's `sequence` is the last number sent."""

    to_incarnation: int
    applied: int
    trimmed: int
    want: int = 0  # send again from this number
    hello: bool = False  # answer at once
    time: float = 0.0  # the sender's wall clock
    ping: float = 0.0  # the sender's monotonic clock
    pong: float = 0.0  # the last `ping` heard, plus how long ago that was
    processes: list[ProcessView] = []
    disk_full: bool = False  # so the sender starts nothing


class Shadowed(Body):
    """The sender cannot have its workstation's queues, because another agent holds them."""


class Install(r.Change, kw_only=True):
    """An `Apply` that a service has read and compared."""

    definitions: bytes  # packed
    base: int  # the version that it was compared with
    today: bool
    run_missed: bool
    outcome: Applied  # for the master to complete


class ReadAttempt(r.Request, kw_only=True):
    """A `ReadOutput` that a service has resolved, for the run's workstation."""

    run: str
    attempt: int
    offset: int
    ended: bool
    tail: bool = False


type AnyRequest = (
    r.ListRuns
    | r.GetProgress
    | r.Why
    | r.ReadOutput
    | r.Preview
    | r.ListTransfers
    | r.RequestTransfer
    | r.ListVersions
    | r.ListConditions
    | r.ListAlerts
    | r.GetStatistics
    | r.ListNames
    | r.GetRoute
    | r.GetAdvice
    | r.Apply
    | r.OrderStream
    | r.Steer
    | r.SetCondition
    | r.StartNewDay
    | r.ConfirmClock
    | r.Acknowledge
    | r.SetWorkstation
    | r.Enroll
    | r.ListEvents
    | r.ListRejected
    | r.ListUsers
    | r.ListPublishers
    | r.GetCounts
    | r.Switchover
    | r.Publish
    | r.SettleRejected
    | r.SetUser
    | r.MakeToken
    | r.RevokeToken
    | r.SetPublisher
    | ConsoleRequest
    | Install
    | ReadAttempt
)


class Call(Body):
    id: str  # secret and random, so only those who saw the call can answer it
    reply_to: str  # the workstation whose gateway waits
    user: str
    request: AnyRequest
    key: str = ""  # a change is made once for each key
    access: Access = Access()


class Reply(Struct, array_like=True):
    status: int  # as in HTTP
    json: bytes  # squeezed
    logged: int = 0  # the gateway answers once the log holds the event of this number

    @classmethod
    def of(cls, outcome: object, logged: int = 0) -> Reply:
        if isinstance(outcome, DaybreakError):
            return cls(outcome.status, squeeze(json.encode(Failure(False, str(outcome)))))
        return cls(200, squeeze(json.encode(outcome)), logged)


class Answer(Body):
    id: str
    reply: Reply


class Knock(Body):
    """A new workstation presents its ticket. The envelope is signed with `key`."""

    token: str
    key: bytes
    password_hash: str  # replaces the ticket's password


class Offer(Body):
    """A request's attempt, on its action's queue, for the first mover that is free."""

    run: str
    attempt: int
    path: str
    literal: bool  # the path is a file's name, whatever it holds
    settled: tuple[int, int] | None = None  # the size and time at which a watch saw the file


class Carrying(Body):
    """A mover claims an attempt, says how far it is, and then how it ended, until answered."""

    action: str
    run: str
    attempt: int
    token: str  # new for each offer that a mover takes
    pid: int
    moved: Moved
    sent: float = 0.0  # by the mover's own clock
    end: AttemptEnd | None = None
    listing: bytes = b""  # squeezed text: each file's checksum and size, or the error


# stop: and report the end. recorded: its end is. over: the attempt is not this mover's.
type Verdict = Literal["go", "stop", "recorded", "over"]


class Ruling(Body):
    token: str
    verdict: Verdict
    asked: float  # when the report that it answers was sent


class Launch(Body):
    """An action's owner wants these movers to run on the receiver for a while longer."""

    action: str
    positions: list[int]


type AnyBody = (
    Parts | Heartbeat | Shadowed | Call | Answer | Knock | Offer | Carrying | Ruling | Launch
)


class Envelope(Struct, array_like=True):
    site: str
    sender: str  # a workstation, or the master
    receiver: str
    body: AnyBody
    incarnation: int = 0  # of the sender's store
    epoch: int = 0  # of the sender's lease
    sequence: int = 0


class Ticket(Struct, kw_only=True):
    """All that `up --join` needs."""

    site: str
    workstation: str
    timezone: str
    broker_url: str
    broker_ca: str | None
    master_key: bytes
    token: str
    backup: MasterAccess | None = None
    keeps_password: bool = False  # without the management API, the master cannot replace it
