"""Connect, send and receive on a blocking socket."""

from __future__ import annotations

import socket
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from .connection import READ_SIZE, Connection, readability

T = TypeVar("T")
# Setting a socket's timeout is a system call, and the time left hardly differs from one wait to the next.
_CLOSE_ENOUGH = 0.002


def run(steps: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that waits only on this module, and so never suspends."""
    try:
        steps.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("a blocking call was suspended")


async def wait(lookup: Future[list[str]], seconds: float) -> list[str]:
    return lookup.result(seconds)


async def dial(ip: str, port: int, seconds: float) -> Connection:
    return _Socket(socket.create_connection((ip, port), seconds))


class _Socket(Connection):
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._timeout = -1.0
        self._is_readable = readability(sock.fileno())
        with suppress(OSError):  # macOS refuses this once the server has hung up
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _until(self, deadline: float) -> socket.socket:
        """A socket's own timeout starts again with every read, so a trickle would never time out."""
        seconds = deadline - monotonic()
        if seconds <= 0:
            raise TimeoutError
        if abs(seconds - self._timeout) > _CLOSE_ENOUGH:
            self._socket.settimeout(seconds)
            self._timeout = seconds
        return self._socket

    def send(self, data: bytes, deadline: float) -> None:
        try:
            self._until(deadline).sendall(data)
        except ConnectionError:
            return

    def receive(self, deadline: float) -> bytes:
        return self._until(deadline).recv(READ_SIZE)

    async def areceive(self, deadline: float) -> bytes:
        return self._until(deadline).recv(READ_SIZE)

    def is_quiet(self) -> bool:
        return not self._is_readable()

    def close(self) -> None:
        self._socket.close()

    def abort(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self.close()
