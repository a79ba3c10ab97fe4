"""Notices a message with no id that was applied just before a crash, and is delivered again.

Only its bytes tell it from a new one, so each publisher's latest are remembered by digest.
"""

import hashlib
from collections import Counter

from ..schema.errors import RefusedError
from ..schema.memory import Ledger

_ACK_SECONDS = 30.0  # by then the broker has surely stored an acknowledgement
_UNSURE = (
    "after a crash the broker delivered it again, and one just like it had been applied; "
    "replay it if it was a second message, and have the publisher set message_id"
)


class Repeats:
    def __init__(self, latest: Ledger[list[bytes]], most_unacknowledged: int) -> None:
        self._latest, self._most = latest, most_unacknowledged
        self._doubtful: dict[str, Counter[bytes]] = {}
        self._quiet_since: float | None = None

    def reconnected(self, publisher: str) -> None:
        """Its next delivery is the first on a new channel."""
        self._doubtful[publisher] = Counter(self._latest.get(publisher, ()))

    def refuse_if_unsure(self, publisher: str, body: bytes, *, redelivered: bool) -> None:
        digest, self._quiet_since = _digest(body), None
        if not redelivered:  # the broker sends all that it had sent before, first
            self._doubtful.pop(publisher, None)
        elif (doubtful := self._doubtful.get(publisher)) and doubtful[digest] > 0:
            doubtful[digest] -= 1
            raise RefusedError(_UNSURE)

    def applied(self, publisher: str, body: bytes) -> None:
        latest = self._latest.get(publisher, [])
        latest.append(_digest(body))
        del latest[: -self._most]
        self._latest.put(publisher, latest)

    def forget(self, publisher: str) -> None:
        self._latest.drop(publisher)
        self._doubtful.pop(publisher, None)

    def tick(self, now: float, *, consuming: bool) -> None:
        if not consuming or self._quiet_since is None:
            self._quiet_since = now
        elif now > self._quiet_since + _ACK_SECONDS:
            for publisher in list(self._latest):
                self.forget(publisher)


def _digest(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:12]
