"""All that differs between sync and async calls: how to connect, send and receive.

The logic above this is written once, as coroutines. Over a blocking network they never suspend.
"""

from __future__ import annotations

import select
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Protocol

READ_SIZE = 2**16


class Connection(ABC):
    """Deadlines are `time.monotonic()` values. A failure is an OSError, such as TimeoutError, or a Fault."""

    @abstractmethod
    def send(self, data: bytes, deadline: float) -> None:
        """A server that hangs up is no failure yet: it may have said why, and receiving will tell."""

    @abstractmethod
    async def areceive(self, deadline: float) -> bytes:
        """The next bytes, or b"" at their end."""

    def receive(self, deadline: float) -> bytes:
        """The same without a coroutine, which a blocking stream would pay for with every chunk."""
        raise RuntimeError("a reply that was opened with aopen() is read with aread()")

    @abstractmethod
    def is_quiet(self) -> bool:
        """Whether it is open with nothing unread. Such bytes would be taken for the next reply."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """Unlike close(), this wakes whoever waits, and holds while a forked child has the socket too."""


class Network(Protocol):
    """The modules `blocking` and `aio`."""

    async def wait(self, lookup: Future[list[str]], seconds: float) -> list[str]: ...

    async def dial(self, ip: str, port: int, seconds: float) -> Connection: ...


def readability(descriptor: int) -> Callable[[], object]:
    """Gives a test of whether an idle socket has something to say, which can only be that it is closing."""
    if not hasattr(select, "poll"):  # Windows; elsewhere select() fails on high descriptors
        return lambda: select.select([descriptor], [], [], 0)[0]
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return partial(poller.poll, 0)
