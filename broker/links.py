"""Links: ordered, durable, end-to-end delivery between nodes, whatever the broker loses.

The sender keeps each numbered part in its store until a heartbeat says that it was applied. The
receiver applies parts in order, and asks again for any that stay missing. No I/O happens here, and
`now` is a monotonic clock.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ..schema.envelopes import Envelope, Heartbeat, Part, Parts
from ..schema.memory import ONLY, LinkState, Memory
from ..schema.messages import Message, Slice
from ..schema.packing import decoder, pack, unpack
from ..schema.tree import MASTER

BEAT_SECONDS = 2.0
_HELLO_SECONDS = 0.25  # at first; doubles while there is no answer
_LINGER_SECONDS = 0.02  # how long parts that nobody waits for may gather
_PACE_SECONDS = 0.1  # and how often they go in a steady flow, which they would otherwise slow
_STALL_SECONDS = 3.0
_LONGEST_STALL_SECONDS = 12.0
_CHUNK_BYTES = 512 * 1024
_MOST_EARLY_PARTS = 10_000

_batch = decoder(list[Message])


class Turned(Enum):
    MET = auto()  # the peer's store is new to this node
    RENEWED = auto()  # this node's own store is an old copy


class Outgoing(NamedTuple):
    envelope: Envelope
    by_mailman: bool = False


@dataclass(slots=True)
class OutboxChanges:
    cleared: set[str] = field(default_factory=set)
    trimmed: dict[str, int] = field(default_factory=dict)
    added: list[tuple[str, int, Part]] = field(default_factory=list)


@dataclass(slots=True)
class Link:
    peer: str
    state: LinkState
    sent: int = 0
    # Nothing is published until a heartbeat has shown that the two stores agree.
    open: bool = False
    published: int = 0  # no part above this has ever left
    unpublished: list[Part] = field(default_factory=list)  # the newest parts
    publish_at: float = float("inf")
    published_at: float = float("-inf")
    bulky: bool = False
    resend_from: int = 0

    received: int = 0
    chunks: list[bytes] = field(default_factory=list)
    early: dict[int, Part] = field(default_factory=dict)
    peer_sent: int = 0
    stalled_since: float | None = None
    patience: float = _STALL_SECONDS

    wanted: bool = False
    beat_at: float = 0.0
    hello_gap: float = _HELLO_SECONDS
    answer: bool = False
    heard: float | None = None
    ping: float = 0.0
    round_trip: float | None = None

    @property
    def backlog(self) -> int:
        return self.sent - self.state.trimmed

    @property
    def caught_up(self) -> bool:
        return self.open and self.state.applied >= self.peer_sent


class Links:
    def __init__(
        self,
        site: str,
        me: str,
        memory: Memory,
        last_sent: dict[str, int],
        read_outbox: Callable[[str, int], list[Part]],
        wall: float,
    ) -> None:
        self._site, self._me, self._memory = site, me, memory
        self._read_outbox = read_outbox
        self._links: dict[str, Link] = {}
        self._busy: set[str] = set()  # peers that something is due to
        self._changes = OutboxChanges()
        self.epoch = 1  # a master's rises each time that it takes the lease
        self.listening = True  # while it is not, silence on a link means nothing
        self.disk_full = False  # which its heartbeats tell
        if ONLY not in memory.incarnation:
            memory.incarnation.put(ONLY, int(wall * 1000))
        for peer, state in memory.links.items():
            sent = max(state.trimmed, last_sent.get(peer, 0))
            self._links[peer] = Link(peer, state, sent, published=sent, received=state.applied)

    @property
    def incarnation(self) -> int:
        return self._memory.incarnation[ONLY]

    def link(self, peer: str) -> Link:
        return self._links.get(peer) or self._links.setdefault(peer, Link(peer, LinkState()))

    def drop(self, peer: str) -> None:
        """Forget a peer and all that waits for it."""
        self._links.pop(peer, None)
        self._busy.discard(peer)
        self._memory.links.drop(peer)
        self._changes.cleared.add(peer)
        self._changes.trimmed.pop(peer, None)
        self._changes.added = [row for row in self._changes.added if row[0] != peer]

    def reconnected(self) -> None:
        """What was in flight may be lost, so every link starts with a heartbeat."""
        for link in self._links.values():
            link.open, link.beat_at, link.hello_gap = False, 0.0, _HELLO_SECONDS
            self._busy.add(link.peer)

    # Receiving. The caller commits before it asks for `outgoing`.

    def receive(self, envelope: Envelope, now: float, wall: float) -> Iterator[Turned | bytes]:
        """Yields what the engine must know: a turn of events, or a batch to `read`."""
        body, link = envelope.body, self.link(envelope.sender)
        assert isinstance(body, Parts | Heartbeat)
        if envelope.epoch < link.state.epoch and envelope.incarnation == link.state.incarnation:
            return
        if envelope.incarnation < link.state.incarnation:
            self._answer(link)  # which tells it that it is an old copy
            return
        if self._is_old_copy(link, envelope):
            self._renew(max(int(wall * 1000), self.incarnation + 1, body.to_incarnation + 1))
            yield Turned.RENEWED
            link = self.link(envelope.sender)
        if envelope.incarnation > link.state.incarnation:
            self.drop(link.peer)
            link = self.link(link.peer)
            link.state.incarnation = envelope.incarnation
            self._save(link)
            yield Turned.MET
        if envelope.epoch > link.state.epoch:
            link.state.epoch = envelope.epoch
            link.open = False  # a deposed master may be sitting on what was in flight
            self._save(link)
        link.heard = now
        if body.to_incarnation != self.incarnation:
            self._answer(link)
        elif isinstance(body, Heartbeat):
            self._take_heartbeat(link, body, envelope.sequence, now)
        else:
            yield from self._take_parts(link, body.parts, envelope.sequence)

    def _is_old_copy(self, link: Link, envelope: Envelope) -> bool:
        body = envelope.body
        assert isinstance(body, Parts | Heartbeat)
        if body.to_incarnation != self.incarnation:
            return body.to_incarnation > self.incarnation
        if not isinstance(body, Heartbeat):
            return False
        if envelope.incarnation != link.state.incarnation:
            return body.applied > 0 or body.trimmed > 0  # it has talked with a later self
        return body.applied > link.published or body.trimmed > link.state.applied

    def _renew(self, incarnation: int) -> None:
        self._memory.incarnation.put(ONLY, incarnation)
        for peer in list(self._links):
            self.drop(peer)
            self.link(peer).wanted = True
            self._busy.add(peer)

    def _take_heartbeat(self, link: Link, beat: Heartbeat, peer_sent: int, now: float) -> None:
        link.peer_sent, link.ping = max(link.peer_sent, peer_sent), beat.ping - now
        if beat.pong:
            link.round_trip = max(0.0, now - beat.pong)
        if beat.applied > link.state.trimmed:
            link.state.trimmed = self._changes.trimmed[link.peer] = beat.applied
            self._save(link)
        if not link.open:
            link.open, link.wanted = True, False
            link.resend_from = link.state.trimmed + 1
        elif beat.want:
            link.resend_from = max(beat.want, link.state.trimmed + 1)
        if beat.hello:
            link.answer = True
        self._busy.add(link.peer)

    def _take_parts(self, link: Link, parts: list[Part], first: int) -> Iterator[bytes]:
        for number, part in enumerate(parts, first):
            if link.received < number <= link.received + _MOST_EARLY_PARTS + len(parts):
                link.early[number] = part
        link.peer_sent = max(link.peer_sent, first + len(parts) - 1)
        while following := link.early.pop(link.received + 1, None):
            link.received += 1
            link.stalled_since, link.patience = None, _STALL_SECONDS
            link.chunks.append(following.data)
            if not following.more:
                data, link.chunks = b"".join(link.chunks), []
                link.state.applied = link.received
                self._save(link)
                yield data

    @staticmethod
    def read(data: bytes) -> list[Message]:
        messages: list[Message] = unpack(data, _batch)
        return messages

    def _answer(self, link: Link) -> None:
        link.answer = True
        self._busy.add(link.peer)

    def _save(self, link: Link) -> None:
        self._memory.links.put(link.peer, link.state)

    # Sending.

    def send(self, peer: str, messages: list[Message], now: float, *, urgent: bool) -> None:
        link = self.link(peer)
        self._busy.add(peer)
        if not link.state.incarnation:
            link.wanted = True  # the snapshot that follows the meeting says it all
            return
        data = pack(messages)
        for at in range(0, len(data), _CHUNK_BYTES):
            part = Part(data[at : at + _CHUNK_BYTES], at + _CHUNK_BYTES < len(data))
            link.sent += 1
            self._changes.added.append((peer, link.sent, part))
            if link.open:
                link.unpublished.append(part)
        at_leisure = max(now + _LINGER_SECONDS, link.published_at + _PACE_SECONDS)
        link.publish_at = min(link.publish_at, now if urgent else at_leisure)
        # A day's plan goes by mailman. A few runs ordered by hand are not worth the extra step.
        first = messages[0]
        link.bulky |= isinstance(first, Slice) and bool(first.staged or first.through)

    def take_changes(self) -> OutboxChanges:
        changes, self._changes = self._changes, OutboxChanges()
        return changes

    def tick(self) -> None:
        """Call about once a second, so that heartbeats go out."""
        if self._me != MASTER:
            self.link(MASTER)
        self._busy.update(self._links)

    @property
    def next_publish(self) -> float:
        return min((self._links[peer].publish_at for peer in self._busy), default=float("inf"))

    def outgoing(self, now: float) -> list[Outgoing]:
        out: list[Outgoing] = []
        for peer in sorted(self._busy):
            link = self._links[peer]
            out += self._parts_due(link, now)
            if beat := self._heartbeat_due(link, now):
                out.append(Outgoing(self._envelope(link, beat, link.sent if link.open else 0)))
            if not link.unpublished:
                self._busy.remove(peer)
        return out

    def _parts_due(self, link: Link, now: float) -> Iterator[Outgoing]:
        # A later heartbeat of the same turn may have trimmed the first of them.
        first = max(link.resend_from, link.state.trimmed + 1)
        if link.open and link.resend_from and first <= link.sent:
            # Straight to the peer: the mailman may be why they went missing.
            parts = self._read_outbox(link.peer, first)
            yield from self._wrap(link, parts, first, by_mailman=False)
        link.resend_from = 0
        if now >= link.publish_at or not link.open:
            parts, link.unpublished, link.publish_at = link.unpublished, [], float("inf")
            if link.open:
                yield from self._wrap(link, parts, link.sent - len(parts) + 1, link.bulky)
            link.bulky, link.published_at = False, now

    def _wrap(
        self, link: Link, parts: list[Part], first: int, by_mailman: bool
    ) -> Iterator[Outgoing]:
        start = size = 0
        for end, part in enumerate(parts, 1):
            size += len(part.data)
            if size >= _CHUNK_BYTES or end == len(parts):
                body = Parts(link.state.incarnation, parts[start:end])
                yield Outgoing(self._envelope(link, body, first + start), by_mailman)
                start, size = end, 0
        link.published = max(link.published, first + len(parts) - 1)

    def _heartbeat_due(self, link: Link, now: float) -> Heartbeat | None:
        want = self._missing(link, now)
        # Links to the master always beat. Others beat while they have something to settle.
        constant = MASTER in (self._me, link.peer)
        asks = link.wanted or link.backlog > 0
        due = now >= link.beat_at and (constant or asks)
        if not (due or want or link.answer):
            return None
        hello = not link.open or (due and not constant)
        link.answer = False
        if link.open:
            link.beat_at = now + BEAT_SECONDS - 0.1  # ticks may come a little early
        else:
            link.beat_at = now + link.hello_gap
            link.hello_gap = min(link.hello_gap * 2, BEAT_SECONDS)
        state = link.state
        pong = now + link.ping if link.ping else 0.0
        numbers = state.incarnation, state.applied, state.trimmed, want
        return Heartbeat(*numbers, hello, ping=now, pong=pong, disk_full=self.disk_full)

    def _missing(self, link: Link, now: float) -> int:
        if link.received >= link.peer_sent or not self.listening:
            link.stalled_since = None
        elif link.stalled_since is None:
            link.stalled_since = now
        elif now - link.stalled_since >= link.patience:
            link.stalled_since = now
            link.patience = min(link.patience * 2, _LONGEST_STALL_SECONDS)
            return link.received + 1
        return 0

    def _envelope(self, link: Link, body: Parts | Heartbeat, sequence: int) -> Envelope:
        return Envelope(
            self._site, self._me, link.peer, body, self.incarnation, self.epoch, sequence
        )
