"""Idle connections. A request is never sent twice, so only one that is sure to be open is reused."""

from __future__ import annotations

import select
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Generic, Protocol, TypeVar

# llama-server, uvicorn and Node close after five idle seconds. Staying under that avoids the race.
_IDLE_SECONDS = 4.0
_MOST_IDLE = 128


class Connection(Protocol):
    def is_quiet(self) -> bool: ...

    def close(self) -> None: ...


C = TypeVar("C", bound=Connection)


class Pool(Generic[C]):
    """One server's idle connections. Single deque operations are atomic, so threads need no lock."""

    def __init__(self) -> None:
        self._idle: deque[tuple[C, float]] = deque()
        self._closed = False

    def take(self) -> C | None:
        while True:
            try:
                connection, expires = self._idle.pop()
            except IndexError:
                return None
            if monotonic() < expires and connection.is_quiet():
                return connection
            connection.close()

    def give(self, connection: C, status: int, headers: Mapping[str, str]) -> None:
        # Servers close after an error without saying so. A 404 is how they answer a look-up.
        if status not in (200, 404) or len(self._idle) >= _MOST_IDLE:
            connection.close()
            return
        self._idle.append((connection, monotonic() + _idle_seconds(headers.get("keep-alive"))))
        if self._closed:
            self.close()

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()


def _idle_seconds(keep_alive: str | None) -> float:
    if keep_alive is not None:
        with suppress(ValueError):
            return min(_IDLE_SECONDS, 0.8 * float(keep_alive.partition("timeout=")[2].partition(",")[0]))
    return _IDLE_SECONDS


def readability(descriptor: int) -> Callable[[], object]:
    """Gives a test of whether an idle socket has something to say, which can only be that it is closing."""
    if not hasattr(select, "poll"):  # Windows; elsewhere select() fails on high descriptors
        return lambda: select.select([descriptor], [], [], 0)[0]
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return partial(poller.poll, 0)
