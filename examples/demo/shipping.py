"""Five films and three movers: the queue of a transfer action, as it drains."""

import os
import time
from collections.abc import Iterator

import yaml
from board import PATIENCE_SECONDS
from stage import DemoError, Stage

# In tenths of a second, at the action's rate. The first outlasts a slow launch of the other movers.
FILMS = {"news.mxf": 60, "sport.mxf": 25, "weather.mxf": 25, "drama.mxf": 25, "advert.mxf": 5}
RATE = 2**20


def add_the_action(stage: Stage, site: str) -> str:
    """Returns its definition. Its folders are known only now."""
    source = stage.files / "studio"
    source.mkdir()
    for name, tenths in FILMS.items():
        (source / name).write_bytes(os.urandom(RATE * tenths // 10))
    folders = {"from": str(source), "to": str(stage.files / "playout")}
    action = folders | {"concurrency": 3, "countdown": "2s", "rate": "1MiB/s"}
    text = yaml.safe_dump({"actions": {"upload": action}}, sort_keys=False)
    (path := stage.folder / "site.yaml").write_text(f"{site}\n{text}")
    stage.daybreak("apply", path)
    return text


def news(stage: Stage) -> Iterator[str]:
    """A line for each start and end, until all have arrived."""
    told, left, deadline = 0, len(FILMS), time.monotonic() + PATIENCE_SECONDS
    while left:
        events = stage.events()
        for event in events[told:]:
            if event["event"] == "transfer.started":
                yield f"{event['mover']:<8} takes     {event['path']}"
            elif event["event"] == "transfer.done":
                left -= 1
                yield f"{event['mover']:<8} delivered {event['path']:<12} {event['sha256'][:16]}"
            elif event["event"] == "transfer.failed":
                raise DemoError(f"{event['path']} {event['message']}")
        told = len(events)
        if time.monotonic() > deadline:
            raise DemoError(f"the transfers have stalled:\n{stage.daybreak('transfers')}")
        time.sleep(0.08)
