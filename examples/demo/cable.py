"""A TCP relay on loopback that stands for a network cable, and can be pulled."""

import asyncio
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"


class Cable:
    """Leads from a port of its own to the broker's. It runs in a thread, until `close`."""

    def __init__(self) -> None:
        self.delay = 0.0  # seconds, each way
        self._target = 0
        self._refusing = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._ends: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        listening = asyncio.start_server(self._serve, LOOPBACK, 0)
        self._server = self._loop.run_until_complete(listening)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def reroute(self, ticket: str) -> str:
        """The same ticket, for a workstation that reaches the broker through this cable."""
        fields = json.loads(ticket)
        url = urlsplit(fields["broker_url"])
        self._target = url.port or 0
        login, port = url.netloc.rpartition("@")[0], self._server.sockets[0].getsockname()[1]
        rerouted = url._replace(netloc=f"{login}@{LOOPBACK}:{port}").geturl()
        return json.dumps(fields | {"broker_url": rerouted})

    def reset(self) -> None:
        """Break each connection, and each new one, so that both ends know at once."""
        self._refusing = True
        self._do(self._abort)

    def black_hole(self) -> None:
        """Let nothing through, not even a close, and tell neither end."""
        self._do(self._flowing.clear)

    def mend(self) -> None:
        self._refusing = False
        self._do(self._flowing.set)

    def close(self) -> None:
        self.reset()
        asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _do(self, action: Callable[[], None]) -> None:
        async def act() -> None:
            action()

        asyncio.run_coroutine_threadsafe(act(), self._loop).result()

    def _abort(self) -> None:
        for end in self._ends:
            end.transport.abort()

    async def _finish(self) -> None:
        self._server.close()
        self._flowing.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    async def _serve(self, near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            await self._flowing.wait()
            far_in, far_out = await asyncio.open_connection(LOOPBACK, self._target)
            self._ends |= {near_out, far_out}
            if self._refusing:
                self._abort()
            await asyncio.gather(self._carry(near_in, far_out), self._carry(far_in, near_out))
            self._ends -= {near_out, far_out}
        near_out.close()

    async def _carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(2**18):
                await asyncio.sleep(self.delay)
                await self._flowing.wait()
                sink.write(data)
                await sink.drain()
        await self._flowing.wait()
        sink.close()
