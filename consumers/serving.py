"""The pulse of a role whose work is to serve a queue."""

import asyncio
from typing import NoReturn

from ..broker.post import Post
from ..host.pulse import Pulse

_STARTING_SECONDS = 0.05  # `up` waits on it
_PULSE_SECONDS = 1.0


async def keep_pulse(pulse: Pulse, post: Post) -> NoReturn:
    loop = asyncio.get_running_loop()
    hurry_until = loop.time() + 30
    while True:
        session = post.session
        # A workstation that is cut off has started all the same.
        cut_off = session.trouble is not None and not post.identity.master
        state = "running" if cut_off else session.state
        pulse.beat(state)
        hurry = state == "starting" and loop.time() < hurry_until
        await asyncio.sleep(_STARTING_SECONDS if hurry else _PULSE_SECONDS)
