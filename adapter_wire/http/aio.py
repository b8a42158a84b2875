"""Connect, send and receive on an asyncio loop. This module is loaded by the first async call."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import cast

from .connection import READ_SIZE, Connection, readability
from .pool import Pool

_POOL_SECONDS = 24 * 3600


async def wait(lookup: Future[list[str]], seconds: float) -> list[str]:
    async with asyncio.timeout(seconds):
        return await asyncio.wrap_future(lookup)


async def dial(ip: str, port: int, seconds: float) -> Connection:
    async with asyncio.timeout(seconds):
        return (await asyncio.get_running_loop().create_connection(_Socket, ip, port))[1]


class LoopPool(Pool):
    """Idle connections that their loop owns. Hold this weakly, or a dropped loop could never be freed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._loop = loop
        # A timer is how a loop comes to hold something. If it ever rings, the next call makes a new pool.
        self._tie = loop.call_later(_POOL_SECONDS, self.close)
        self._keeper = self._close_with_loop()
        with suppress(StopIteration):
            self._keeper.asend(None).send(None)

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """A loop closes its async generators when it shuts down. It has no other hook."""
        try:
            yield
        finally:
            self._tie.cancel()
            super().close()

    def close(self) -> None:
        if asyncio._get_running_loop() is not self._loop:
            with suppress(RuntimeError):  # the loop is closed, and the sockets go with the last reference
                self._loop.call_soon_threadsafe(self.close)
        elif self.closed:
            super().close()
        else:
            with suppress(StopIteration):
                self._keeper.aclose().send(None)


class _Socket(Connection, asyncio.Protocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._arrived = b""
        self._ended = False
        self._failure: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._deadline = 0.0
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self._is_readable = readability(self._socket.fileno())
        if hasattr(transport, "max_size"):  # asyncio's 256 KiB is mapped and unmapped for every read
            transport.max_size = READ_SIZE

    def data_received(self, data: bytes) -> None:
        self._arrived += data
        if len(self._arrived) > READ_SIZE:
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        if isinstance(exc, ConnectionError):
            # A failed write ends reading too, though the server may have said why it refused the request.
            with suppress(OSError), self._socket.dup() as same:
                same.setblocking(False)
                while data := same.recv(READ_SIZE):
                    self._arrived += data
        self._ended, self._failure = True, exc
        if self._alarm is not None:
            self._alarm.cancel()
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def send(self, data: bytes, deadline: float) -> None:
        if monotonic() >= deadline:  # the server would work on a request that nobody waits for
            raise TimeoutError
        if not self._transport.is_closing():
            self._transport.write(data)

    async def areceive(self, deadline: float) -> bytes:
        if monotonic() >= deadline:
            raise TimeoutError
        if not (self._arrived or self._ended):
            # A timer for each read would cost more than the read. One alarm is moved when it rings early.
            self._deadline = deadline
            if self._alarm is None or deadline < self._alarm_at:
                self._set_alarm()
            self._waiter = self._loop.create_future()
            await self._waiter
        data, self._arrived = self._arrived, b""
        if len(data) > READ_SIZE and not self._transport.is_closing():
            self._transport.resume_reading()
        elif not data and self._failure:
            raise self._failure
        return data

    def _set_alarm(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm_at = self._deadline
        self._alarm = self._loop.call_later(self._deadline - monotonic(), self._ring)

    def _ring(self) -> None:
        self._alarm = None
        if self._waiter is None or self._waiter.done():
            return
        if monotonic() < self._deadline:
            self._set_alarm()
        else:
            self._waiter.set_exception(TimeoutError())

    def is_quiet(self) -> bool:
        if self._arrived or self._transport.is_closing() or self._transport.get_write_buffer_size():
            return False
        return not self._is_readable()  # the loop may not have run since the server closed it

    def close(self) -> None:
        with suppress(RuntimeError):  # its loop is closed, and the socket goes with the last reference
            self._transport.abort()

    def abort(self) -> None:
        with suppress(OSError, TypeError):  # uvloop's stand-in for a socket raises TypeError
            self._socket.shutdown(socket.SHUT_RDWR)
        self.close()
