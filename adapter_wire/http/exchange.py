"""One request and its reply on one connection, which then goes back to its pool or is closed."""

from __future__ import annotations

from collections.abc import Mapping
from time import monotonic

from ..faults import Fault
from .connection import Connection
from .pool import Pool
from .reader import ResponseReader, lost_connection


class Exchange:
    """Once begun, it is the transport's Response or AsyncResponse."""

    status: int
    headers: Mapping[str, str]

    def __init__(self, connection: Connection, pool: Pool | None, by_chunk: bool = False) -> None:
        self._connection = connection
        # Popped by whichever comes first: the body's end, or a close() from any thread.
        self._held = {"connection": connection}
        self._pool = pool
        self._reader = ResponseReader(by_chunk)
        self._early = b""
        #: The earliest that the server can have ended its reply and begun to count idle time. Only waiting
        #: moves it on: while the caller is busy, the end may already lie in the socket.
        self._idle_since = 0.0

    async def begin(self, request: list[bytes], deadline: float) -> None:
        """Send the request, and read until the head of its reply is whole."""
        connection, reader = self._connection, self._reader
        try:
            for part in request:
                connection.send(part, deadline)
            while not reader.status:
                self._early = reader.feed(await connection.areceive(deadline))
        except BaseException:
            self.close()
            raise
        self.status, self.headers, self._idle_since = reader.status, reader.headers, monotonic()

    def read(self, deadline: float) -> bytes:
        if not self._held:
            return b""
        reader, piece, self._early, began = self._reader, self._early, b"", monotonic()
        try:
            while not (piece or reader.done):
                piece = reader.take() if reader.holds else reader.feed(self._connection.receive(deadline))
        except OSError as error:
            raise read_fault(error) from None
        self._idle_since += monotonic() - began
        if reader.done:
            self._release()
        return piece

    async def aread(self, deadline: float) -> bytes:
        if not self._held:
            return b""
        reader, piece, self._early, began = self._reader, self._early, b"", monotonic()
        try:
            while not (piece or reader.done):
                piece = (
                    reader.take() if reader.holds else reader.feed(await self._connection.areceive(deadline))
                )
        except OSError as error:
            raise read_fault(error) from None
        self._idle_since += monotonic() - began
        if reader.done:
            self._release()
        return piece

    def _release(self) -> None:
        if connection := self._held.pop("connection", None):
            # Servers close after an error without saying so. A 404 is how they answer a look-up.
            if self._pool and self._reader.reusable and self.status in (200, 404):
                self._pool.give(connection, self._idle_since, self.headers.get("keep-alive"))
            else:
                connection.close()

    def close(self) -> None:
        if connection := self._held.pop("connection", None):
            connection.abort()


def read_fault(error: OSError) -> Fault:
    if isinstance(error, TimeoutError):
        return Fault("timeout", "timed out waiting for the server")
    return lost_connection()
