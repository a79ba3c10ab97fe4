"""A site's definitions, after reading: defaults merged, short forms expanded, names checked.

The reader, the differences and the JSON Schema all follow from these types, so a new key or
section is a new field. A string in `Annotated` is the help that editors show.
"""

from datetime import date
from typing import Annotated, Literal

from msgspec import Struct

from .marks import Between, Form, NameIn, NotEmpty

ROOT_DOMAIN = "root"
MAIN = "main"
DAY_SECONDS = 86_400

type Outcome = Literal["ok", "failed", "ended"]
type Name = Annotated[str, Form("name")]
type DomainName = Annotated[str, NameIn("domains")]
type WorkstationName = Annotated[str, NameIn("workstations")]
type Variable = Annotated[str, Form("variable")]
type AnyText = Annotated[str, Form("any text")]
type Template = Annotated[str, Form("template")]
type Zone = Annotated[str, Form("time zone")]
type Duration = Annotated[float, Form("duration")]
type Span = Annotated[Duration, Between(0.001)]
type Interval = Annotated[Duration, Between(1)]
type Count = Annotated[int, Between(1)]
type ExitCodes = Annotated[tuple[Annotated[int, Between(0, 255)], ...], NotEmpty()]
type DaysOfMonth = tuple[Annotated[int, Form("day of the month")], ...]


class Definition(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    description: Annotated[AnyText, "A note for people."] = ""


class TimeOfDay(Struct, frozen=True, array_like=True, gc=False):
    seconds: int  # since midnight on the wall clock
    days: int = 0  # the N of "02:00+N"


class Weekday(Struct, frozen=True, array_like=True, gc=False):
    day: int  # 0 is Monday
    nth: int = 0  # of the month, negative from its end; 0 is every one


class Site(Definition, frozen=True, kw_only=True):
    timezone: Annotated[Zone | None, "Default: the master's zone at its first start."] = None
    new_day: Annotated[TimeOfDay, "When the production day begins."] = TimeOfDay(0)
    days_ahead: Annotated[int, Between(1, 31), "Coming days that are staged on agents."] = 2
    history_days: Annotated[int, Between(1, 36_500), "Days that runs and output are kept."] = 90
    services: Annotated[int, Between(1, 64), "Processes that answer views and commands."] = 2


class Domain(Definition, frozen=True, kw_only=True):
    manager: Annotated[WorkstationName, "The workstation that serves this domain."]
    parent: Annotated[DomainName | None, "The domain above. Only the root has none."] = None
    backup: Annotated[WorkstationName | None, "Takes over when the manager is gone."] = None
    broker: Annotated[
        Variable | None, "The master's secret that holds the URLs of this domain's own broker."
    ] = None


class Workstation(Definition, frozen=True, kw_only=True):
    domain: Annotated[DomainName, "Default: the root domain."] = ROOT_DOMAIN
    slots: Annotated[Count, "Jobs at once."] = 32
    kind: Annotated[
        Literal["fault-tolerant", "standard"], "A standard agent asks the master before each job."
    ] = "fault-tolerant"
    critical: Annotated[bool, "Gets its slice of the plan first."] = False
    gateway: Annotated[bool, "Runs a gateway for operators on the spot."] = False
    mailman: Annotated[Name, "The mailman that serves its link."] = MAIN
    pools: Annotated[tuple[Name, ...], "The pools whose jobs it may run."] = ()


class Calendar(Definition, frozen=True, kw_only=True):
    holidays: Annotated[str | None, Form("holidays"), "A market or country: NYSE, GB-ENG."] = None
    weekend: Annotated[
        tuple[Annotated[int, Form("day of the week")], ...], "Days of the week that are closed."
    ] = (5, 6)
    closed: Annotated[tuple[date, ...], "Further dates that are no workdays."] = ()
    open: Annotated[tuple[date, ...], "Dates that are workdays regardless."] = ()


class Resource(Definition, frozen=True, kw_only=True):
    count: Annotated[Count, "How many units there are."]
    workstation: Annotated[WorkstationName | None, "Keeps it for that workstation's jobs."] = None


class DayRule(Definition, frozen=True, kw_only=True, rename={"first": "from", "last": "to"}):
    """All of its keys must hold. A rule with none is `daily`."""

    weekdays: Annotated[
        tuple[Weekday, ...], NotEmpty(), "mon; tue#2 is the month's second, fri#-1 its last."
    ] = ()
    days: Annotated[DaysOfMonth, NotEmpty(), "Days of the month; -1 is the last."] = ()
    workdays: Annotated[
        Literal["all"] | DaysOfMonth, NotEmpty(), "all, or workdays of the month; -1 is the last."
    ] = ()
    months: Annotated[tuple[Annotated[int, Form("month")], ...], NotEmpty(), "jan to dec."] = ()
    dates: Annotated[tuple[date, ...], NotEmpty(), "Only these dates."] = ()
    first: Annotated[date | None, "The first date that may match."] = None
    last: Annotated[date | None, "The last date that may match."] = None
    rrule: Annotated[str | None, Form("rrule"), "An iCalendar rule, counted from `from`."] = None
    calendar: Annotated[
        str | None, NameIn("calendars"), "Which days are workdays. Default: Monday to Friday."
    ] = None
    shift: Annotated[
        Literal["next", "previous", "skip"] | None, "What to do on a day that is no workday."
    ] = None


type DayRules = tuple[DayRule, ...]


class After(Definition, frozen=True, kw_only=True):
    # Once read, this is always "stream/job" or "stream/*".
    job: Annotated[str, Form("job"), "job, stream/job or stream/*."]
    state: Annotated[Outcome, "The outcome to wait for."] = "ok"
    day: Annotated[Literal["same", "previous"], "previous: its last due day before."] = "same"


class Condition(Definition, frozen=True, kw_only=True):
    name: Annotated[Name, "The condition's name."]
    day: Annotated[Literal["same", "previous", "any", "none"], "The day it is dated."] = "same"


class Late(Definition, frozen=True, kw_only=True):
    start: Annotated[TimeOfDay | None, "Alert if it has not started by then."] = None
    end: Annotated[TimeOfDay | None, "Alert if it has not, or will not have, ended by then."] = None
    duration: Annotated[Span | None, "Alert if it runs for longer."] = None


class When(Definition, frozen=True, kw_only=True):
    """All of its keys must hold."""

    exit: Annotated[ExitCodes, "The exit code is one of these."] = ()
    output: Annotated[str | None, Form("pattern"), "The output holds this RE2 pattern."] = None
    state: Annotated[Literal["ok", "failed"] | None, "The attempt ended so."] = None


class Do(Definition, frozen=True, kw_only=True):
    verb: Literal["set_ok", "set_failed", "rerun", "alert", "set", "clear", "order"]
    text: str = ""  # the alert's message, or the "stream" or "stream/job" to order
    condition: Condition | None = None


class Rule(Definition, frozen=True, kw_only=True):
    when: Annotated[When, "All of its keys must hold."]
    do: Annotated[tuple[Do, ...], NotEmpty(), "What to do then."]


class Endpoint(Definition, frozen=True, kw_only=True):
    url: Annotated[
        str, Form("location"), "An absolute folder, or sftp:// ftp:// ftps:// s3:// https://."
    ]
    secret: Annotated[
        Variable | None, "Names the secret with the password, private key, token or S3 keys."
    ] = None
    passphrase: Annotated[Variable | None, "Names the secret that unlocks the private key."] = None
    host_key: Annotated[
        tuple[Annotated[str, Form("host key")], ...],
        NotEmpty(),
        "The SFTP server's public key. Default: those in ~/.ssh/known_hosts.",
    ] = ()
    ca_file: Annotated[str | None, "A PEM file of the authorities to trust."] = None
    tls: Annotated[
        Literal["explicit", "implicit"], "implicit: the FTPS server speaks TLS from the start."
    ] = "explicit"
    server: Annotated[str | None, Form("server"), "An S3-compatible store. Default: AWS."] = None
    region: Annotated[Name | None, "The bucket's region."] = None


class Action(Definition, frozen=True, kw_only=True, rename={"source": "from", "destination": "to"}):
    """Durations are in seconds, and the rate is in bytes a second."""

    source: Annotated[Endpoint, "The folder that files come from."]
    destination: Annotated[Endpoint, "The folder that files go to."]
    concurrency: Annotated[int, Between(1, 64), "Requests at once."] = 1
    parallel: Annotated[int, Between(1, 8), "Files of one request at once."] = 4
    agents: Annotated[
        Literal["separate", "shared"], "shared: every request runs inside the main mover."
    ] = "separate"
    workstations: Annotated[
        tuple[WorkstationName, ...],
        NotEmpty(),
        "Where movers run, by priority. Default: the root domain's manager.",
    ] = ()
    countdown: Annotated[Duration, "How long a request waits that finds the action idle."] = 0.0
    rate: Annotated[
        int | None, Form("rate"), Between(1024, 2**40), "The limit for each request."
    ] = None
    mode: Annotated[
        Literal["copy", "move"], "move: delete each source once its copy is verified."
    ] = "copy"
    existing: Annotated[
        Literal["fail", "replace", "skip"], "What to do about a different file at the destination."
    ] = "fail"
    verify: Annotated[
        Literal["auto", "full"], "full: read every copy back, over SFTP and FTP too."
    ] = "auto"
    watch: Annotated[str | None, Form("path"), "Request each file that this glob matches."] = None
    settle: Annotated[Duration, "How long a watched or awaited file must be unchanged."] = 30.0
    retries: Annotated[int, Between(0), "Further attempts after a failure that may pass."] = 5
    retry_delay: Annotated[Duration, "The pause before the first retry; it then doubles."] = 5.0
    stall: Annotated[Interval, "End an attempt when a server is silent for this long."] = 60.0


class Transfer(Definition, frozen=True, kw_only=True):
    action: Annotated[str, NameIn("actions"), "The action to request."]
    path: Annotated[str, Form("path template"), "A file, folder or glob under the action's from."]
    wait: Annotated[bool, "Wait for the source to appear and settle."] = False


class Job(Definition, frozen=True, kw_only=True, rename={"except_": "except"}):
    """Durations are in seconds."""

    run: Annotated[
        str | tuple[str, ...] | None,
        Form("command"),
        "A shell command or a list of arguments. With no `transfer` either, it is a milestone.",
    ] = None
    transfer: Annotated[Transfer | None, "Request a transfer instead of running a command."] = None
    workstation: Annotated[WorkstationName | None, "Default: the root domain's manager."] = None
    pool: Annotated[str | None, NameIn("pools"), "Run on the least busy of this pool."] = None
    # Empty: whenever its stream is due.
    schedule: Annotated[DayRules, NotEmpty(), "Narrows the stream's days."] = ()
    except_: Annotated[DayRules, "Days left out."] = ()
    at: Annotated[TimeOfDay | None, "Not before this time. 02:00+1 is a day later."] = None
    until: Annotated[TimeOfDay | None, "Does not start after this time."] = None
    every: Annotated[Interval | None, "Repeat at this interval."] = None
    cron: Annotated[str | None, Form("cron"), "Repeat by a five-field cron line."] = None
    after: Annotated[tuple[After, ...], "Wait for all of these jobs."] = ()
    after_any: Annotated[tuple[After, ...], "Wait for one of these jobs."] = ()
    wait_for: Annotated[tuple[Condition, ...], "Wait for all of these conditions."] = ()
    wait_for_any: Annotated[tuple[Condition, ...], "Wait for one of these conditions."] = ()
    sets: Annotated[tuple[Condition, ...], "Conditions added when the run is ok."] = ()
    clears: Annotated[tuple[Condition, ...], "Conditions removed when the run is ok."] = ()
    wait_for_file: Annotated[Template | None, "Wait for a path or glob on the workstation."] = None
    settle: Annotated[Duration, "How long that file must be unchanged."] = 30.0
    needs: Annotated[
        dict[Annotated[str, NameIn("resources")], Count] | None, "Units of resources to take."
    ] = None
    locks: Annotated[dict[Name, Literal["exclusive", "shared"]] | None, "Locks to take."] = None
    priority: Annotated[int, Between(0, 100), "Higher starts first."] = 50
    confirm: Annotated[bool, "Wait for an operator."] = False
    unconverted: Annotated[
        str | None, "What an import could not convert. The job does not start while this is here."
    ] = None
    timeout: Annotated[Span | None, "End an attempt that runs for longer."] = None
    retries: Annotated[int, Between(0), "Further attempts after a failure."] = 0
    retry_delay: Annotated[Duration, "The pause before a retry."] = 0.0
    ok_codes: Annotated[ExitCodes, "Exit codes that count as ok."] = (0,)
    late: Annotated[Late | None, "When to alert that the run is late."] = None
    rules: Annotated[tuple[Rule, ...], "What to do when an attempt ends."] = ()
    env: Annotated[
        dict[Variable, Annotated[str, Form("any template")]] | None,
        "Environment variables. Templates such as {{day}} are filled in.",
    ] = None
    secrets: Annotated[tuple[Variable, ...], "Secrets to add to the environment."] = ()
    dir: Annotated[Template | None, "The working folder. Default: the user's home."] = None
    user: Annotated[str | None, "The user to run as."] = None
    carry_days: Annotated[
        int, Between(0, 36_500), "New Days that an unfinished or failed run stays in the plan."
    ] = 3
    overlap: Annotated[bool, "Let two runs of this job be running at once."] = False

    @property
    def is_milestone(self) -> bool:
        return self.run is None and self.transfer is None


class Starts(Definition, frozen=True, kw_only=True, rename={"first": "from", "last": "to"}):
    """Either `times`, or `every` with its bounds."""

    times: Annotated[tuple[TimeOfDay, ...], NotEmpty(), "One instance at each time."] = ()
    every: Annotated[Interval | None, "One instance at each interval."] = None
    first: Annotated[TimeOfDay | None, "The first start."] = None
    last: Annotated[TimeOfDay | None, "No start is later."] = None


class Stream(Definition, frozen=True, kw_only=True, rename={"except_": "except"}):
    # Empty: manual.
    schedule: Annotated[DayRules, Form("schedule"), "daily, manual, or rules; any may match."]
    jobs: Annotated[dict[Name, Job], "The stream's jobs, by name."]
    except_: Annotated[DayRules, "Days left out, applied last."] = ()
    starts: Annotated[Starts | None, "Several instances a day."] = None
    timezone: Annotated[Zone | None, "The zone of this stream's times."] = None
    vars: Annotated[dict[Variable, AnyText], "Variables that an order may set, with defaults."] = {}
    catch_up: Annotated[bool, "Order the days missed in an outage."] = False
    limit: Annotated[Count | None, "Jobs at once."] = None
    holds: Annotated[
        dict[Annotated[str, NameIn("resources")], Count] | None,
        "Units of resources that each instance keeps from its first job to its last.",
    ] = None


class Notify(Definition, frozen=True, kw_only=True):
    secret: Annotated[Variable, "Names the master's secret with one or more Apprise URLs."]
    events: Annotated[
        tuple[str, ...], NotEmpty(), "Only these events, such as run.failed or link.*."
    ] = ()
    streams: Annotated[tuple[str, ...], NotEmpty(), "Only these streams' runs; * is allowed."] = ()


class Definitions(Struct, frozen=True, kw_only=True):
    """`domains` and `workstations` are never empty: reading supplies `root` and `main`."""

    site: Annotated[Site, "What holds for the whole site."] = Site()
    domains: Annotated[dict[Name, Domain], "The branches of the tree of workstations."]
    workstations: Annotated[dict[Name, Workstation], "The machines that run jobs."]
    calendars: Annotated[dict[Name, Calendar], "Which days are workdays."] = {}
    resources: Annotated[dict[Name, Resource], "Counted things that jobs take."] = {}
    notify: Annotated[dict[Name, Notify], "Where alerts are sent."] = {}
    actions: Annotated[dict[Name, Action], "Kinds of file transfer."] = {}
    streams: Annotated[dict[Name, Stream], "Scheduled groups of jobs."] = {}
