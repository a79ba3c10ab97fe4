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

    def duties() -> dict[str, int] | None:
        view = read_site_view(home)
        return view.duties.mailmen.get(name, {}) if view else None

    while True:
        queues = duties() or {}
        consumers = [Consumer(queue, relay, _PREFETCH, rank) for queue, rank in queues.items()]
        # The broker hands a silent manager's mail to its backup after three heartbeats at most.
        session = post.connect(
            f"mailman {name}", consumers, heartbeat=10 if post.identity.master else 1
        )
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in (session.run(), keep_pulse(pulse, post))]
            while duties() in (queues, None):
                await asyncio.sleep(_DUTIES_SECONDS if queues else 0.1)
            for task in tasks:
                task.cancel()


if __name__ == "__main__":
    run_role("mailman", main)
