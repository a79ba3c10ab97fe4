"""Outside messages, by AMQP and by HTTP: how many are applied a second, and how soon a job starts.

A rate runs from the first publish to the master's reply to the last, which follows its commit.
Every message has an id. The publisher shares the machine.
"""

import asyncio
import json
import re
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from figures import report, seconds
from outsiders import Wire, add_publisher
from sites import Station, new_day_in

CONDITIONS = 25_000
ORDERS = 5000
CONNECTIONS = 64
SAMPLES = 60
IDLE_SECONDS = 0.15

_ids = count()
type Message = dict[str, object]


def conditions(many: int) -> list[Message]:
    return [{"type": "condition", "name": f"c{next(_ids)}"} for _ in range(many)]


def orders(many: int) -> list[Message]:
    return [{"type": "order", "stream": "one"}] * many


def by_amqp(wire: Wire, messages: list[Message]) -> dict:
    for message in messages[:-1]:
        wire.publish(message, message_id=str(next(_ids)))
    return wire.ask(messages[-1], message_id=str(next(_ids)))


def by_http(site: Station, token: str, messages: list[Message]) -> dict:
    """Over several connections. It is written bare, so as to leave the cores to daybreak."""
    port, waiting = urlsplit(site.home.gateway_url.read_text()).port, iter(messages)
    head = f"POST /api/messages HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"

    async def send() -> bytes:
        (reader, writer), reply = await asyncio.open_connection("127.0.0.1", port), b""
        for body in map(json.dumps, waiting):
            rest = f"Idempotency-Key: {next(_ids)}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
            writer.write((head + rest).encode())
            answer = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", answer)[1]))
            assert answer.startswith(b"HTTP/1.1 200"), reply
        writer.close()
        return reply

    async def send_all() -> list[bytes]:
        return await asyncio.gather(*(send() for _ in messages[:CONNECTIONS]))

    return json.loads(asyncio.run(send_all())[0])


def start_delay(site: Station, send: Callable[[list[Message]], dict]) -> float:
    """Milliseconds from the publish to the job's own reading of the clock."""
    delays = []
    for _ in range(SAMPLES):
        time.sleep(IDLE_SECONDS)
        published = time.time()
        [run] = send([{"type": "order", "stream": "clock"}])["runs"]
        time.sleep(IDLE_SECONDS / 3)  # asking sooner would compete with the start
        site.await_state(run, "ok")
        began = datetime.fromisoformat((site.folder / "clock").read_text().strip())
        delays.append(1000 * (began.timestamp() - published))
    return median(delays)


def main() -> None:
    with TemporaryDirectory() as folder, Station(folder) as site:
        runs = {"one": ["true"], "clock": f"date -Ins > '{folder}/clock'"}
        streams = {
            name: {"schedule": "manual", "jobs": {"job": {"run": run, "overlap": True}}}
            for name, run in runs.items()
        }
        site.up({"site": new_day_in(), "streams": streams})
        shop = add_publisher(site, "shop", "order:*", "condition:*")
        with Wire(shop) as wire:
            ways = {"AMQP": partial(by_amqp, wire), "HTTP": partial(by_http, site, shop.token)}
            for way, send in ways.items():
                report(f"{way}, from publish to start", start_delay(site, send), "ms", 15)
            for way, send in ways.items():
                for what, messages, target in (
                    ("conditions", conditions(CONDITIONS), 5000),
                    ("one-job orders, while they run", orders(ORDERS), 1000),
                ):
                    rate = len(messages) / seconds(partial(send, messages))
                    assert not site.json("rejected")
                    report(f"{way}, {what}", rate, "a second", target, at_least=True)
                    site.cli("wait", "*")
