"""The role that each request needs. What a view shows is narrowed by `StoredFacts.visible`."""

from ..schema import console as c
from ..schema import requests as r
from ..schema.access import EVERY, Access
from ..schema.envelopes import AnyRequest
from ..schema.errors import ForbiddenError
from ..schema.events import Event
from ..schema.runs import REQUESTS, RunId
from ..schema.views import Difference
from ..store.reading import Reader


def check(access: Access, request: AnyRequest, store: Reader) -> None:
    """What is not named here is for admins of the whole site."""
    match request:
        case r.ListRuns() | r.GetProgress() | r.Why() | r.ReadOutput() | r.Preview():
            pass
        case (
            r.ListTransfers() | r.ListAlerts() | r.ListEvents() | r.ListConditions() | r.GetRoute()
        ):
            pass
        case (
            r.ListVersions() | r.GetStatistics() | r.GetAdvice() | r.ListRejected() | r.GetCounts()
        ):
            access.require("viewer")
        case c.Filter() | c.Scope() | c.GetHeadline() | c.GetRun() | c.GetQueues():
            pass
        case c.GetResources() | c.GetForecast() | c.GetStreams() | c.GetWorkstations():
            pass
        case r.ListNames():
            pass
        case c.GetDifferences():
            access.require("viewer")
        case r.OrderStream():
            access.require("operator", request.target.partition("/")[0])
        case r.RequestTransfer():
            access.require("operator", REQUESTS + request.action)
        case r.Steer():
            for stream in {run_id.partition("/")[0] for run_id in request.runs}:
                access.require("operator", stream)
        case r.Acknowledge() if request.alerts and not request.all:
            for event in store.events_numbered(request.alerts):
                access.require("operator", stream_of(event))
        case r.Acknowledge(all=True) if access.patterns("operator") and not access.may("operator"):
            raise ForbiddenError(
                "only an operator of all streams acknowledges all; "
                "name the ids that `daybreak alerts` lists"
            )
        case r.Publish():
            pass  # the master reads it, and knows what it asks
        case r.Acknowledge() | r.SetCondition() | r.StartNewDay() | r.ConfirmClock():
            access.require("operator")
        case r.SetWorkstation(verb="drain" | "resume") | r.SettleRejected():
            access.require("operator")
        case r.Apply() if access.patterns("admin"):
            pass  # see `check_differences`
        case _:
            access.require("admin")


def check_differences(access: Access, differences: list[Difference], *, today: bool) -> None:
    """An admin of some streams may change those, and only for the coming days."""
    if today:
        access.require("admin")
    for difference in differences:
        kind, _, name = difference.what.partition(" ")
        access.require("admin", name.partition("/")[0] if kind in ("stream", "job") else EVERY)


def stream_of(event: Event) -> str:
    """EVERY for an event of the site as a whole."""
    run = event.details.get("run")
    return (
        RunId.parse(run).stream if isinstance(run, str) else str(event.details.get("stream", EVERY))
    )
