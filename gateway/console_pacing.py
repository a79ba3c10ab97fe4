"""When open consoles may look again. It reads no clock.

Looking takes time from scheduling. So while events come in a torrent, consoles get only a small
share of the time, and must save up for each look. Otherwise each change shows at once.
"""

import math

_TORRENT = 100  # events a second
_SHARE, _SHARE_IN_A_TORRENT = 0.6, 0.05
_SAVED_SECONDS = 1.5  # the share of so long may be spent at once
_HIGHEST_PRICE = 0.5  # bounds the pause between looks
_LONGEST_DOUBT = 0.3
_PRICE_HALF_LIFE = 15.0


class Pace:
    def __init__(self, now: float, position: int) -> None:
        self._time, self._position = now, position
        self._rate = 0.0
        self._credit = _SHARE * _SAVED_SECONDS
        self._price = self._spent = 0.0  # of a round of looks: lately, and this one so far
        self._changed_at: float | None = None

    def spend(self, seconds: float) -> None:
        self._credit = max(0.0, self._credit - seconds)
        self._spent += seconds
        self._price = min(_HIGHEST_PRICE, max(self._price, self._spent))

    def begin_round(self) -> None:
        self._spent, self._changed_at = 0.0, None

    def allows(self, now: float, position: int) -> bool:
        """`position` is the number of the last event."""
        passed, new = now - self._time, max(0, position - self._position)
        was_torrent = self._rate > _TORRENT
        self._time, self._position = now, position
        self._rate = self._rate * math.exp(-passed) + new
        self._price *= 0.5 ** (passed / _PRICE_HALF_LIFE)
        share = _SHARE_IN_A_TORRENT if self._rate > _TORRENT else _SHARE
        most = max(share * _SAVED_SECONDS, self._price if was_torrent else 0)
        self._credit = min(most, self._credit + passed * share)
        if new and self._changed_at is None:
            self._changed_at = now
        # Before a costly round, see whether the change is the start of a torrent.
        waited = math.inf if self._changed_at is None else now - self._changed_at
        return self._credit >= self._price and waited >= min(self._price, _LONGEST_DOUBT)
