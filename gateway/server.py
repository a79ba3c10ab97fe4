"""The gateway's process."""

import asyncio
import socket
from contextlib import nullcontext, suppress
from typing import Any
from urllib.parse import urlsplit

import uvicorn

from ..broker.access import LOOPBACK
from ..broker.post import Post
from ..consumers.role import run_role
from ..consumers.serving import keep_pulse
from ..host.home import Home, write_private
from ..host.pulse import Pulse
from ..host.settings import load_settings
from ..schema.errors import RefusedError
from .api import application
from .calling import Caller


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # like every role, it may simply be ended

    async def main_loop(self) -> None:
        # uvicorn's own wakes ten times a second, only to keep the Date header fresh.
        while not await self.on_tick(0):
            await asyncio.sleep(1)


def _listen(home: Home) -> socket.socket:
    if port := load_settings(home).gateway_port:
        try:
            return socket.create_server((LOOPBACK, port))
        except OSError as error:
            raise RefusedError(
                f"the gateway cannot listen on port {port}: {error.strerror}; "
                f"stop the program that has it, or change gateway_port in {home.settings}"
            ) from None
    with suppress(OSError, ValueError):  # the last start's port, so that bookmarks keep working
        last = urlsplit(home.gateway_url.read_text("ascii")).port
        return socket.create_server((LOOPBACK, last or 0))
    return socket.create_server((LOOPBACK, 0))


async def main(home: Home, pulse: Pulse, name: str) -> None:
    post = Post(home)
    caller = Caller(home, post)
    session = post.connect("gateway", [caller.consumer])
    listener = _listen(home)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    write_private(home.gateway_url, url.encode(), durable=False)
    app = application(home, caller, lambda: session.ready)
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
    await asyncio.gather(session.run(), _Server(config).serve([listener]), keep_pulse(pulse, post))


if __name__ == "__main__":
    run_role("gateway", main)
