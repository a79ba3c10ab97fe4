"""Feeds damaged input to the decoders of outside messages, envelopes and links' batches.

Each must give a value or its own error: no other exception, no hang, and bounded memory.
"""

import argparse
import faulthandler
import json
import random
import signal
import sys
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from compression import zstd
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import msgpack
import msgspec

from daybreak.broker.sealing import FORMAT, SealError, unseal
from daybreak.host.keys import Key
from daybreak.schema import envelopes as e
from daybreak.schema import messages as m
from daybreak.schema import requests as r
from daybreak.schema.definitions import Job
from daybreak.schema.errors import InvalidError
from daybreak.schema.events import Event
from daybreak.schema.outside import MSGPACK, read_message
from daybreak.schema.packing import decoder, expand, unpack
from daybreak.schema.runs import Order, Status

HANG_SECONDS = 20
FIXED_BYTES, BYTES_FOR_EACH = 2**20, 300  # of memory; the second for each byte of input

KEY = Key(bytes(32))
MESSAGES = [
    {"type": "order", "stream": "a", "job": "b", "vars": {"A": "\u00e9", "B": 4}, "hold": True},
    {"day": "2027-01-05", "message_id": "1", "name": "feed", "type": "condition"},
    {"type": "transfer", "action": "up", "path": "news/*.mxf", "priority": 80, "reason": None},
]
_ORDER = Order(
    id="a/b@2027-01-05",
    stream="a",
    job="b",
    day="2027-01-05",
    version=1,
    workstation="w",
    spec=Job(),
)
BATCHES = [
    [m.Slice(own=[m.Copy(_ORDER, Status())], watchers={"a": ["w"]}), m.Day("2027-01-05")],
    [m.Report({_ORDER.id: Status()}), m.Events([Event(1.0, "run.ok", "w", {"run": "a"})])],
    [m.Command("1", "hold", [_ORDER.id]), m.Keys({"w": b"key", "x": None})],
]
ENVELOPES = [
    e.Envelope("site", "main", "lon1", body, 1, 2, 3)
    for body in (
        e.Parts(1, [e.Part(b"batch"), e.Part(b"", True)]),
        e.Heartbeat(1, 2, 3, time=4.0),
        e.Call("id", "main", "user", r.OrderStream(target="a", vars={"A": "b"}), "key"),
        e.Call("id", "main", "user", r.Publish(body=b"{}")),
        e.Answer("id", e.Reply(200, b"{}")),
        e.Knock("token", bytes(32), "hash"),
    )
]
# The openings of the longest and the deepest values, and what no text or number may hold.
_TOKENS = [
    *(bytes([kind]) + b"\x7f\xff\xff\xff" for kind in b"\xdd\xdf\xdb\xc6\xc9"),
    *(bytes([kind]) + b"\x00\x10\x00\x00" for kind in b"\xdd\xdf"),
    *(b"\x91", b"\x81\xa1x", b"\xc1", b"\xc0", b"\xcf" + b"\xff" * 8, b"\xd7\xff" + b"\xff" * 8),
    *(b"[", b'{"x":', b'"\\ud800"', b"\\u0000", b"\xff", b"\xed\xa0\x80", b"1e999", b"9", b"null"),
]
_VALUES = [None, True, -1, 2**63, 1.5, "", "9999-99-99", "x" * 300, [], [[]], {}, {"type": 1}]
_BATCH = decoder(list[m.Message])


def sealed(signed: bytes) -> bytes:
    return msgpack.packb([FORMAT, KEY.sign(signed), signed])


def read_envelope(data: bytes) -> e.Envelope:
    return unseal(data, lambda _: KEY.public)


class Target(NamedTuple):
    seeds: list[object]
    encode: Callable[[object], bytes]
    decode: Callable[[bytes], object]
    error: type[Exception]
    expands: bool = False


def _plain(values: list) -> list[object]:
    return [msgpack.unpackb(msgspec.msgpack.encode(value)) for value in values]


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


_pack = msgpack.packb
_SEALED = [msgpack.unpackb(sealed(msgspec.msgpack.encode(each))) for each in ENVELOPES]
TARGETS = {
    "json": Target(MESSAGES, _json, lambda it: read_message(it, None), InvalidError),
    "msgpack": Target(MESSAGES, _pack, lambda it: read_message(it, MSGPACK[0]), InvalidError),
    "seal": Target(_SEALED, _pack, read_envelope, SealError),
    "envelope": Target(
        _plain(ENVELOPES), _pack, lambda it: read_envelope(sealed(it)), SealError, True
    ),
    "batch": Target(
        _plain(BATCHES), _pack, lambda it: unpack(it, _BATCH), msgspec.DecodeError, True
    ),
}


def _reshape(value: object, chance: random.Random) -> object:
    """With one part, at any depth, replaced or taken out."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice(_VALUES)
    value = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.2:
        del value[key]
    else:
        value[key] = _reshape(value[key], chance)
    return value


def _damage(data: bytes, chance: random.Random) -> bytes:
    start = chance.randint(0, len(data))
    end = start + chance.choice((0, 0, 1, 1, 2, 8, len(data)))
    piece = chance.choice((chance.randbytes(1), b"", data[start:end] * 2, chance.choice(_TOKENS)))
    return data[:start] + piece[:20] * chance.choice((1, 1, 1, 1, 1, 300, 50_000)) + data[end:]


def make_case(seed: int, number: int) -> tuple[str, bytes]:
    chance = random.Random(f"{seed} {number}")
    name = chance.choice(list(TARGETS))
    target = TARGETS[name]
    value = chance.choice(target.seeds)
    for _ in range(chance.choice((0, 0, 1, 2))):
        value = _reshape(value, chance)
    data = target.encode(value)
    for _ in range(chance.choice((0, 1, 1, 3))):
        data = _damage(data, chance)
    if target.expands and chance.random() < 0.2:
        data = zstd.compress(data)
        data = _damage(data, chance) if chance.random() < 0.5 else data
    return name, data


def check(name: str, data: bytes) -> bool:
    """Whether the decoder took it."""
    target, size, taken = TARGETS[name], len(data), False
    if target.expands:
        try:
            size = max(size, len(expand(data)))
        except msgspec.DecodeError:
            size += 50_000  # for what it had expanded when it met the damage
    tracemalloc.start()
    try:
        with suppress(target.error):
            target.decode(data)
            taken = True
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < FIXED_BYTES + BYTES_FOR_EACH * size, f"{peak:,} bytes of memory for {size:,}"
    return taken


def main() -> None:
    parser = argparse.ArgumentParser("./run fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--case", type=int, help="only the case of this number")
    options, outcomes = parser.parse_args(), Counter()
    print(f"seed {options.seed}", flush=True)
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # shows where it hangs, and ends it
    until = time.monotonic() + options.seconds
    for number in count() if options.case is None else [options.case]:
        name, data = make_case(options.seed, number)
        signal.alarm(HANG_SECONDS)
        try:
            outcomes[name, check(name, data)] += 1
        except Exception:
            again = f"./run fuzz --seed {options.seed} --case {number}"
            print(f"{name} failed on {data!r:.200}\nto repeat it: {again}", file=sys.stderr)
            raise
        if time.monotonic() > until:
            break
    for name in TARGETS:
        print(f"{name}: {outcomes[name, True]:,} read, {outcomes[name, False]:,} refused")


if __name__ == "__main__":
    main()
