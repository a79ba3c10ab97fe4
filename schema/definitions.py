"""A site's definitions, after reading: defaults merged, short forms expanded, names checked."""

from datetime import date
from typing import Literal

from msgspec import Struct

ROOT_DOMAIN = "root"
MAIN = "main"

type Outcome = Literal["ok", "failed", "ended"]


class Definition(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    description: str = ""


class TimeOfDay(Struct, frozen=True, array_like=True, gc=False):
    seconds: int  # since midnight on the wall clock
    days: int = 0  # the N of "02:00+N"


class Weekday(Struct, frozen=True, array_like=True, gc=False):
    day: int  # 0 is Monday
    nth: int = 0  # of the month, negative from its end; 0 is every one


class Site(Definition, kw_only=True):
    timezone: str | None = None
    new_day: TimeOfDay = TimeOfDay(0)
    days_ahead: int = 2
    history_days: int = 90
    services: int = 2


class Domain(Definition, kw_only=True):
    manager: str
    parent: str | None = None
    backup: str | None = None


class Workstation(Definition, kw_only=True):
    domain: str = ROOT_DOMAIN
    slots: int = 32
    kind: Literal["fault-tolerant", "standard"] = "fault-tolerant"
    critical: bool = False
    gateway: bool = False
    mailman: str = MAIN
    pools: tuple[str, ...] = ()


class Calendar(Definition, kw_only=True):
    holidays: str | None = None
    weekend: tuple[int, ...] = (5, 6)
    closed: tuple[date, ...] = ()
    open: tuple[date, ...] = ()


class Resource(Definition, kw_only=True):
    count: int
    workstation: str | None = None


class DayRule(Definition, kw_only=True, rename={"first": "from", "last": "to"}):
    """All of its keys must hold. A rule with none is `daily`."""

    weekdays: tuple[Weekday, ...] = ()
    days: tuple[int, ...] = ()
    workdays: Literal["all"] | tuple[int, ...] = ()
    months: tuple[int, ...] = ()
    dates: tuple[date, ...] = ()
    first: date | None = None
    last: date | None = None
    rrule: str | None = None
    calendar: str | None = None
    shift: Literal["next", "previous", "skip"] | None = None


class After(Definition, kw_only=True):
    job: str  # always "stream/job" or "stream/*"
    state: Outcome = "ok"
    day: Literal["same", "previous"] = "same"


class Condition(Definition, kw_only=True):
    name: str
    day: Literal["same", "previous", "any", "none"] = "same"


class Late(Definition, kw_only=True):
    start: TimeOfDay | None = None
    end: TimeOfDay | None = None
    duration: float | None = None


class When(Definition, kw_only=True):
    """All of its keys must hold."""

    exit: tuple[int, ...] = ()
    output: str | None = None
    state: Literal["ok", "failed"] | None = None


class Do(Definition, kw_only=True):
    verb: Literal["set_ok", "set_failed", "rerun", "alert", "set", "clear", "order"]
    text: str = ""  # the alert's message, or the "stream" or "stream/job" to order
    condition: Condition | None = None


class Rule(Definition, kw_only=True):
    when: When
    do: tuple[Do, ...]


class Job(Definition, kw_only=True, rename={"except_": "except"}):
    """Durations are in seconds."""

    run: str | tuple[str, ...] | None = None
    workstation: str | None = None
    pool: str | None = None
    schedule: tuple[DayRule, ...] = ()  # empty: whenever its stream is due
    except_: tuple[DayRule, ...] = ()
    at: TimeOfDay | None = None
    until: TimeOfDay | None = None
    every: float | None = None
    cron: str | None = None
    after: tuple[After, ...] = ()
    after_any: tuple[After, ...] = ()
    wait_for: tuple[Condition, ...] = ()
    wait_for_any: tuple[Condition, ...] = ()
    sets: tuple[Condition, ...] = ()
    clears: tuple[Condition, ...] = ()
    wait_for_file: str | None = None
    settle: float = 30.0
    needs: dict[str, int] | None = None
    locks: dict[str, Literal["exclusive", "shared"]] | None = None
    priority: int = 50
    confirm: bool = False
    timeout: float | None = None
    retries: int = 0
    retry_delay: float = 0.0
    ok_codes: tuple[int, ...] = (0,)
    late: Late | None = None
    rules: tuple[Rule, ...] = ()
    env: dict[str, str] | None = None
    secrets: tuple[str, ...] = ()
    dir: str | None = None
    user: str | None = None
    carry_days: int = 3
    overlap: bool = False


class Starts(Definition, kw_only=True, rename={"first": "from", "last": "to"}):
    """Either `times`, or `every` with its bounds."""

    times: tuple[TimeOfDay, ...] = ()
    every: float | None = None
    first: TimeOfDay | None = None
    last: TimeOfDay | None = None


class Stream(Definition, kw_only=True, rename={"except_": "except"}):
    schedule: tuple[DayRule, ...]  # empty: manual
    jobs: dict[str, Job]
    except_: tuple[DayRule, ...] = ()
    starts: Starts | None = None
    timezone: str | None = None
    vars: dict[str, str] = {}
    catch_up: bool = False
    limit: int | None = None


class Definitions(Struct, frozen=True, kw_only=True):
    """`domains` and `workstations` are never empty: reading supplies `root` and `main`."""

    site: Site = Site()
    domains: dict[str, Domain]
    workstations: dict[str, Workstation]
    calendars: dict[str, Calendar] = {}
    resources: dict[str, Resource] = {}
    streams: dict[str, Stream] = {}
