"""Idle connections. A request is never sent twice, so only one that is sure to be open is reused."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from time import monotonic

from .connection import Connection

# llama-server, uvicorn and Node close after five idle seconds. Staying under that avoids the race.
_IDLE_SECONDS = 4.0
_MOST_IDLE = 128


class Pool:
    """One server's idle connections. Single deque operations are atomic, so threads need no lock."""

    def __init__(self) -> None:
        self.closed = False
        self._idle: deque[tuple[Connection, float]] = deque()

    def take(self) -> Connection | None:
        idle, now = self._idle, monotonic()
        try:
            while idle[0][1] <= now:  # light traffic after a burst would never get down to these
                idle.popleft()[0].close()
            while True:
                connection, expires = idle.pop()
                if now < expires and connection.is_quiet():
                    return connection
                connection.close()
        except IndexError:
            return None

    def give(self, connection: Connection, idle_since: float, keep_alive: str | None) -> None:
        if len(self._idle) >= _MOST_IDLE:
            connection.close()
            return
        self._idle.append((connection, idle_since + _idle_seconds(keep_alive)))
        if self.closed:
            self.close()

    def close(self) -> None:
        self.closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()


def _idle_seconds(keep_alive: str | None) -> float:
    if keep_alive is not None:
        with suppress(ValueError):
            return min(_IDLE_SECONDS, 0.8 * float(keep_alive.partition("timeout=")[2].partition(",")[0]))
    return _IDLE_SECONDS
