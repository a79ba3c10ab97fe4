"""The API's routes: what each takes and what it answers. Views are GET, changes are POST."""

from typing import Any

from ..schema import console as c
from ..schema import requests as r
from ..schema import views as v
from ..schema.envelopes import Ticket

type Table = dict[str, tuple[type[r.Request], Any]]

VIEWS: Table = {
    "runs": (r.ListRuns, list[v.RunView]),
    "runs/page": (r.GetRunPage, v.RunPage),
    "progress": (r.GetProgress, v.Progress),
    "why": (r.Why, v.Explanation),
    "output": (r.ReadOutput, v.Output),
    "preview": (r.Preview, v.Previewed),
    "transfers": (r.ListTransfers, list[v.TransferView]),
    "versions": (r.ListVersions, list[v.VersionView]),
    "conditions": (r.ListConditions, list[v.ConditionView]),
    "alerts": (r.ListAlerts, list[v.AlertView]),
    "events": (r.ListEvents, v.EventPage),
    "rejected": (r.ListRejected, list[v.RejectedView]),
    "route": (r.GetRoute, list[str]),
    "statistics": (r.GetStatistics, dict[str, float]),
    "counts": (r.GetCounts, v.Counts),
    "advice": (r.GetAdvice, list[str]),
    "users": (r.ListUsers, list[v.UserView]),
    "publishers": (r.ListPublishers, list[v.PublisherView]),
    "names": (r.ListNames, list[str]),
    "headline": (c.GetHeadline, c.Headline),
    "board": (c.GetBoard, c.Board),
    "run": (c.GetRun, c.RunDetail),
    "effect": (c.GetEffect, c.Effect),
    "graph": (c.GetGraph, c.Graph),
    "timeline": (c.GetTimeline, c.Timeline),
    "queues": (c.GetQueues, c.Queues),
    "resources": (c.GetResources, c.Resources),
    "forecast": (c.GetForecast, c.Forecast),
    "streams": (c.GetStreams, c.Streams),
    "differences": (c.GetDifferences, list[v.Difference]),
    "workstations": (c.GetWorkstations, list[c.WorkstationLoad]),
}
CHANGES: Table = {
    "apply": (r.Apply, v.Applied),
    "order": (r.OrderStream, v.Ordered),
    "transfers": (r.RequestTransfer, list[str]),
    "steer": (r.Steer, v.Steered),
    "conditions": (r.SetCondition, v.Done),
    "newday": (r.StartNewDay, v.Done),
    "clock": (r.ConfirmClock, v.Done),
    "alerts": (r.Acknowledge, v.Done),
    "workstations": (r.SetWorkstation, v.Done),
    "enroll": (r.Enroll, Ticket),
    "switchover": (r.Switchover, v.Done),
    "rejected": (r.SettleRejected, v.Settled),
    "users": (r.SetUser, v.Done),
    "tokens": (r.MakeToken, v.NewToken),
    "revoke": (r.RevokeToken, v.Done),
    "publishers": (r.SetPublisher, v.Credentials),
}
