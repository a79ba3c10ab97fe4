"""The broker as nodes see it: it may lose, repeat, delay and reorder, and it can be cut."""

from functools import partial

import msgspec

from daybreak.schema.envelopes import Envelope, Parts

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Envelope).decode
_LATENCY = 0.001


class Network:
    def __init__(self, world):
        self._world, self._random = world, world.random
        self.loss = self.repetition = self.slowness = 0.0  # chances, for each envelope
        self.calm_until = 0.0
        self.islands = []  # sets of names; each is cut off from all that is outside it
        self._queued = []

    def joins(self, one, other):
        return all((one in island) == (other in island) for island in self.islands)

    def send(self, envelope, key):
        data, chance = _encode(envelope), self._random.random
        if self._world.now < self.calm_until:
            delays = [_LATENCY]
        else:
            copies = (chance() >= self.loss) + (chance() < self.repetition)
            delays = [chance() * 5 if chance() < self.slowness else _LATENCY for _ in range(copies)]
        for delay in delays:
            self._world.later(delay, partial(self._arrive, data, key))

    def flush(self):
        """Deliver what has waited in queues, where it can be delivered now."""
        queued, self._queued = self._queued, []
        for data, key in queued:
            self._arrive(data, key)

    def wipe(self):
        self._queued.clear()

    def _arrive(self, data, key):
        envelope = _decode(data)
        host = self._world.hosts.get(envelope.receiver)
        if host and host.node and self.joins(envelope.sender, envelope.receiver):
            host.deliver(envelope, key)
        elif isinstance(envelope.body, Parts):  # heartbeats expire
            self._queued.append((data, key))
