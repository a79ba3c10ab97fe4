"""Which of a node's links are up, judging by when each peer was last heard."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ..broker.links import BEAT_SECONDS, Links
from ..schema.envelopes import Envelope, Heartbeat
from ..schema.views import ProcessView

SILENCE_SECONDS = 6.5  # three heartbeats
_FIRST_SILENCE_SECONDS = 15.0  # the peer may be starting too
_BROKER_START_SECONDS = 120.0
_LONGEST_TICK_SECONDS = 2.5
_TRIPS = 3


@dataclass(slots=True)
class Peer:
    up: bool | None = None  # unknown at first
    heard_at: float | None = None  # on the wall clock
    clock_skew: float = 0.0
    processes: list[ProcessView] = field(default_factory=list)
    disk_full: bool = False
    patience_ends: float = 0.0
    trips: deque[float] = field(default_factory=lambda: deque(maxlen=_TRIPS))
    next_trip_at: float = 0.0

    @property
    def round_trip(self) -> float | None:
        """The best of the last few: a heartbeat that waited out an outage is no slow link."""
        return min(self.trips) if len(self.trips) == _TRIPS else None


class Hearing:
    def __init__(self, links: Links, on_change: Callable[[str, bool], None]) -> None:
        self._links, self._on_change = links, on_change
        self._checked: float | None = None
        self._first_silence = _FIRST_SILENCE_SECONDS
        self.peers: dict[str, Peer] = {}

    def allow_for_broker(self) -> None:
        """It is starting along with this node, and until it is up no peer can be heard."""
        self._first_silence = _BROKER_START_SECONDS

    def connected(self, now: float) -> None:
        if self._first_silence != _FIRST_SILENCE_SECONDS:
            self._first_silence = _FIRST_SILENCE_SECONDS
            for peer in self.peers.values():
                if peer.up is None:
                    peer.patience_ends = now + _FIRST_SILENCE_SECONDS

    def is_up(self, name: str) -> bool:
        return name in self.peers and self.peers[name].up is True

    def is_down(self, name: str) -> bool:
        return name in self.peers and self.peers[name].up is False

    def heard_since(self, name: str, wall: float) -> bool:
        return name in self.peers and (self.peers[name].heard_at or 0) > wall

    def expect(self, name: str, now: float) -> Peer:
        if name not in self.peers:
            self.peers[name] = Peer(patience_ends=now + self._first_silence)
        return self.peers[name]

    def heard(self, envelope: Envelope, wall: float) -> None:
        name, beat = envelope.sender, envelope.body
        peer, link = self.peers.get(name), self._links.link(name)
        if peer is None or link.heard is None:
            return
        peer.heard_at, peer.patience_ends = wall, link.heard + SILENCE_SECONDS
        if isinstance(beat, Heartbeat):
            peer.processes, peer.disk_full = beat.processes, beat.disk_full
            if beat.pong and link.round_trip is not None:
                if link.heard >= peer.next_trip_at:  # those that come in a burst count once
                    peer.trips.append(link.round_trip)
                    peer.next_trip_at = link.heard + BEAT_SECONDS / 2
                if link.round_trip < 1:  # one that lay in a queue says nothing about the clock
                    peer.clock_skew = round(beat.time - wall + link.round_trip / 2, 1)
        self._set(name, peer, True)

    def check(self, names: Iterable[str], now: float) -> None:
        # If this node itself stood still, what the others said is still on its way in.
        deaf = self._checked is not None and now - self._checked > _LONGEST_TICK_SECONDS
        self._checked = now
        self.peers = {name: self.expect(name, now) for name in names}
        for name, peer in self.peers.items():
            if deaf:
                peer.patience_ends = max(peer.patience_ends, now + _LONGEST_TICK_SECONDS)
            elif now > peer.patience_ends:
                self._set(name, peer, False)

    def _set(self, name: str, peer: Peer, up: bool) -> None:
        if peer.up is not up:
            peer.up = up
            self._on_change(name, up)
