"""A mailman: passes slices on to the workstations that it serves.

It keeps nothing. What it drops is sent again by the link, so any manager above can stand in.
"""

import asyncio

from ..broker.post import Post
from ..broker.session import Consumer, Delivery
from ..host.home import Home
from ..host.pulse import Pulse
from ..host.status import read_site_view
from .role import run_role
from .serving import keep_pulse

_PREFETCH = 8
_DUTIES_SECONDS = 1.0


async def main(home: Home, pulse: Pulse, name: str) -> None:
    post = Post(home)

    def relay(delivery: Delivery) -> None:
        if isinstance(key := (delivery.properties.headers or {}).get("to"), str) and key.endswith(
            ".link"
        ):
            post.session.publish(key, delivery.body, durable=True)
        delivery.ack()

    def duties() -> tuple[dict[str, int], bool] | None:
        """Its queues, and whether another workstation could serve them in its place."""
        if not (view := read_site_view(home)):
            return None
        has_backup = any(each.backup for each in view.domains if each.parent is None)
        return view.duties.mailmen.get(name, {}), has_backup or not post.identity.master

    while True:
        queues, has_stand_in = known = duties() or ({}, False)
        consumers = [Consumer(queue, relay, _PREFETCH, rank) for queue, rank in queues.items()]
        # The broker hands a silent manager's mail to its backup after three heartbeats at most.
        session = post.connect(f"mailman {name}", consumers, heartbeat=1 if has_stand_in else 10)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in (session.run(), keep_pulse(pulse, post))]
            while duties() in (known, None):
                await asyncio.sleep(_DUTIES_SECONDS if queues else 0.1)
            for task in tasks:
                task.cancel()


if __name__ == "__main__":
    run_role("mailman", main)
