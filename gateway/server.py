"""The gateway's process."""

import asyncio
import gc
import socket
from contextlib import nullcontext, suppress
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette

from ..broker.access import LOOPBACK, tls_interface
from ..broker.post import Post
from ..broker.private import certificate_for
from ..consumers.role import run_role
from ..consumers.serving import keep_pulse
from ..host.home import Home, write_private
from ..host.pulse import Pulse
from ..host.settings import Settings, load_settings
from ..schema.errors import RefusedError
from ..schema.views import TLS_PORT
from .app import application
from .calling import Caller
from .protocol import BoundedProtocol


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # like every role, it may simply be ended

    async def main_loop(self) -> None:
        # uvicorn's own wakes ten times a second, only to keep the Date header fresh.
        while not await self.on_tick(0):
            await asyncio.sleep(1)


def _bind(home: Home, host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise RefusedError(
            f"the gateway cannot listen on port {port}: {error.strerror}; "
            f"stop the program that has it, or change gateway_port in {home.settings}"
        ) from None


def _listen(home: Home, settings: Settings) -> socket.socket:
    if settings.gateway_port and not settings.gateway_listen:
        return _bind(home, LOOPBACK, settings.gateway_port)
    with suppress(OSError, ValueError):  # the last start's port, so that bookmarks keep working
        last = urlsplit(home.gateway_url.read_text("ascii")).port
        return socket.create_server((LOOPBACK, last or 0))
    return socket.create_server((LOOPBACK, 0))


async def main(home: Home, pulse: Pulse, name: str) -> None:
    post = Post(home)
    caller = Caller(home, post)
    session = post.connect("gateway", [caller.consumer])
    settings, app = load_settings(home), application(home, caller)
    listener = _listen(home, settings)
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    write_private(home.gateway_url, url.encode(), durable=False)
    servers = [_serve(app, listener)]
    if host := settings.gateway_listen:
        pem = home.run / "gateway.pem"
        write_private(pem, b"".join(certificate_for(home, settings, host)), durable=False)
        public = _bind(home, tls_interface(host), settings.gateway_port or TLS_PORT)
        servers.append(_serve(app, public, ssl_certfile=pem))
    gc.freeze()  # or a flood of requests makes the collector walk all the modules again and again
    gc.set_threshold(20_000)
    await asyncio.gather(session.run(), keep_pulse(pulse, post), *servers)


async def _serve(app: Starlette, listener: socket.socket, **tls: Any) -> None:
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    plain: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False}
    config = uvicorn.Config(app, lifespan="off", http=BoundedProtocol, ws="none", **plain, **tls)
    await _Server(config).serve([listener])


if __name__ == "__main__":
    run_role("gateway", main)
