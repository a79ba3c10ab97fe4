"""Connections that serve one thread at a time, and outlive a request."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from .errors import (
    CancelledError,
    ConnectError,
    FileError,
    TakenError,
    TransferError,
    explain_system_error,
)


class Connection(Protocol):
    def alive(self) -> bool: ...

    def close(self) -> None: ...


class Pool[C: Connection]:
    def __init__(self, connect: Callable[[], C]) -> None:
        self._connect = connect
        self._idle: list[C] = []
        self._doubtful: list[C] = []
        self._busy = self._connecting = 0
        self._crowded = self._closed = False
        self._changed = threading.Condition()

    def doubt(self) -> None:
        """Test each idle connection before its next use: servers drop those that rest."""
        with self._changed:
            self._doubtful += self._idle
            self._idle, self._crowded = [], False

    def take(self) -> C:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._idle or not (self._crowded and self._busy))
                if self._closed:
                    raise CancelledError
                if self._idle:
                    self._busy += 1
                    return self._idle.pop()
                old = self._doubtful.pop() if self._doubtful else None
                self._busy += old is not None
                self._connecting += old is None
            if old:
                if old.alive():
                    return old
                self.give(old, sound=False)
                continue
            try:
                connection = self._connect()
            except Exception as error:
                with self._changed:
                    self._connecting -= 1
                    self._changed.notify_all()
                    # One that is still logging in may be why this one was turned away.
                    self._changed.wait_for(lambda: self._busy or self._idle or not self._connecting)
                    if not (self._busy or self._idle):
                        why = (
                            error
                            if isinstance(error, TransferError)
                            else explain_system_error(error)
                        )
                        raise ConnectError(str(why), permanent=why.permanent) from None
                    # Many servers limit a user's connections. Make do with those that are open.
                    self._crowded = True
                continue
            with self._changed:
                self._connecting -= 1
                self._busy += 1
                self._changed.notify_all()
            return connection

    def give(self, connection: C, *, sound: bool) -> None:
        with self._changed:
            self._busy -= 1
            if keep := sound and not self._closed:
                self._idle.append(connection)
            self._changed.notify_all()
        if not keep:
            connection.close()

    @contextmanager
    def lend(self) -> Iterator[C]:
        connection, sound = self.take(), False
        try:
            yield connection
            sound = True
        except FileError, TakenError:
            sound = True
            raise
        finally:
            self.give(connection, sound=sound)

    def close(self) -> None:
        with self._changed:
            resting = self._idle + self._doubtful
            self._idle, self._doubtful, self._closed = [], [], True
        for connection in resting:
            connection.close()
