"""HTTP on asyncio streams, with the same behaviour as the blocking client."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, SupportsIndex

from ..transport import Address, AsyncResponse, HttpRequest
from .inflate import Inflater, inflater_for
from .pool import Pool, readability
from .reader import ResponseReader
from .route import CONNECT_SECONDS, EXCHANGE_ERRORS, READ_SIZE, Route, check_tunnel, ips_of, read_fault


class _Reader(asyncio.StreamReader):
    #: Any bytes that arrive while idle would be taken for the next reply.
    unread = 0
    failure: BaseException | None = None
    plain_socket: Any = None

    def set_exception(self, exc: Any) -> None:
        """Fail after the bytes that have arrived. StreamReader would drop them, even a whole reply."""
        if self.plain_socket and self.failure is None and isinstance(exc, ConnectionError):
            # A failed write ends reading too, though the server may have said why it refused the request.
            with suppress(OSError, TypeError), self.plain_socket.dup() as same:
                self.feed_data(same.recv(READ_SIZE))
        self.failure = self.failure or exc
        self.feed_eof()

    def feed_data(self, data: Iterable[SupportsIndex]) -> None:
        if self.failure is None:
            self.unread += len(data)  # type: ignore[arg-type]
            super().feed_data(data)


class _Connection:
    def __init__(self, reader: _Reader, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self.reader = reader
        self._socket = reader.plain_socket = writer.get_extra_info("socket")
        self._is_readable = readability(self._socket.fileno())
        self._loop = asyncio.get_running_loop()
        self._deadline: float | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0.0

    async def receive(self, deadline: float) -> bytes:
        # A timer per read would cost more than the read. One alarm is kept, and moved when it rings early.
        if monotonic() >= deadline:
            raise TimeoutError
        self._deadline = deadline
        if self._alarm is None or deadline < self._alarm_at:
            self._set_alarm(deadline)
        data = await self.reader.read(READ_SIZE)
        self._deadline = None
        self.reader.unread -= len(data)
        if not data and self.reader.failure:
            raise self.reader.failure
        return data

    def _set_alarm(self, deadline: float) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm, self._alarm_at = self._loop.call_later(deadline - monotonic(), self._ring), deadline

    def _ring(self) -> None:
        self._alarm = None
        if self._deadline is None:
            return
        if monotonic() < self._deadline:
            self._set_alarm(self._deadline)
        else:
            self.reader.set_exception(TimeoutError())

    async def exchange(self, parts: list[bytes], deadline: float) -> tuple[ResponseReader, bytes]:
        """Send a request. Returns its reply once the head is whole, and the body that came with it."""
        if monotonic() >= deadline:  # the server would work on a request that nobody waits for
            raise TimeoutError
        for part in parts:
            self.writer.transport.write(part)
        reply, body = ResponseReader(), b""
        while not reply.status:
            body = reply.feed(await self.receive(deadline))
        return reply, body

    def is_quiet(self) -> bool:
        reader, transport = self.reader, self.writer.transport
        if reader.unread or reader.failure or transport.is_closing() or transport.get_write_buffer_size():
            return False
        return not self._is_readable()  # the loop may not have run since the server closed it

    def close(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        with suppress(RuntimeError):  # its loop is closed, and the socket goes with the last reference
            self.writer.transport.abort()

    def abort(self) -> None:
        """Unlike close(), this holds while a forked child has the socket too."""
        with suppress(OSError, TypeError):  # uvloop's stand-in for a socket raises TypeError
            self._socket.shutdown(socket.SHUT_RDWR)
        self.close()


class _Response:
    def __init__(
        self, connection: _Connection, reply: ResponseReader, body: bytes, pool: Pool[_Connection] | None
    ) -> None:
        self._connection: _Connection | None = connection
        self._reply = reply
        self._early = body
        self._pool = pool
        self.status = reply.status
        self.headers: Mapping[str, str] = reply.headers

    async def aread(self, deadline: float) -> bytes:
        connection, reply = self._connection, self._reply
        if connection is None:
            return b""
        piece, self._early = self._early, b""
        try:
            while not (piece or reply.done):
                if reply.failure:
                    raise reply.failure
                piece = reply.feed(await connection.receive(deadline))
        except EXCHANGE_ERRORS as error:
            raise read_fault(error) from None
        if reply.done:
            self._connection = None
            if self._pool is None or not reply.reusable:
                connection.close()
            else:
                self._pool.give(connection, self.status, self.headers)
        return piece

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.abort()


class _InflatedResponse:
    def __init__(self, response: _Response, inflater: Inflater) -> None:
        self.status, self.headers, self.close = response.status, response.headers, response.close
        self._read = response.aread
        self._inflater = inflater

    async def aread(self, deadline: float) -> bytes:
        while not (piece := self._inflater.take()) and self._inflater.feed(await self._read(deadline)):
            pass
        return piece


_Pools = dict[tuple[asyncio.AbstractEventLoop, Address], tuple[Pool[_Connection], AsyncGenerator[None, None]]]


class AsyncClient:
    def __init__(self) -> None:
        self._routes: dict[Address, Route] = {}
        self._pools: _Pools = {}

    async def open(self, request: HttpRequest, deadline: float) -> AsyncResponse:
        address = request.address
        route = self._routes.get(address) or self._routes.setdefault(address, Route(address))
        key = (asyncio.get_running_loop(), address)  # a stream belongs to the loop that opened it
        pool = self._pools[key][0] if key in self._pools else await self._new_pool(key)
        connection = (route.may_reuse(request) and pool.take()) or await _connect(route, request, deadline)
        try:
            reply, body = await connection.exchange(route.render(request), deadline)
            response = _Response(connection, reply, body, pool if request.reuse else None)
            inflater = inflater_for(reply.status, reply.headers)
            return response if inflater is None else _InflatedResponse(response, inflater)
        except BaseException as error:
            connection.abort()
            if isinstance(error, EXCHANGE_ERRORS):
                raise read_fault(error) from None
            raise

    async def _new_pool(self, key: tuple[asyncio.AbstractEventLoop, Address]) -> Pool[_Connection]:
        for old in list(self._pools):
            if old[0].is_closed():
                self._pools.pop(old, None)
        pool: Pool[_Connection] = Pool()
        keeper = _close_with_loop(pool)
        self._pools[key] = pool, keeper
        await anext(keeper)
        return pool

    def close(self) -> None:
        pools, self._pools = self._pools, {}
        here = asyncio._get_running_loop()
        for (loop, _), (pool, _) in list(pools.items()):
            if loop is here:  # the others are closed on their own loops, as their keepers are dropped
                pool.close()


async def _close_with_loop(pool: Pool[_Connection]) -> AsyncGenerator[None, None]:
    """A loop closes its async generators when they are dropped or it shuts down. It has no other hook."""
    try:
        yield
    finally:
        pool.close()


async def _connect(route: Route, request: HttpRequest, deadline: float) -> _Connection:
    limit = min(deadline, monotonic() + CONNECT_SECONDS)
    host, port = route.first_hop
    resolve = asyncio.get_running_loop().getaddrinfo
    try:
        async with asyncio.timeout(limit - monotonic()):
            ips = route.known_ips() or ips_of(await resolve(host, port, type=socket.SOCK_STREAM))
            connection = await _dial(route.allowed_ips(ips, request), port, limit)
            try:
                if tunnel := route.tunnel_request():
                    check_tunnel((await connection.exchange([tunnel], limit))[0].status)
                    if not connection.is_quiet():  # bytes left from before TLS would pass for the server's
                        raise ConnectionError("the tunnel did not open cleanly")
                if route.secure:
                    connection.reader.plain_socket = None
                    await connection.writer.start_tls(route.tls, server_hostname=route.address.host)
            except BaseException:
                connection.close()
                raise
    except EXCHANGE_ERRORS as error:
        raise route.connect_fault(error, limit == deadline) from None
    return connection


async def _dial(ips: list[str], port: int, limit: float) -> _Connection:
    loop = asyncio.get_running_loop()
    reader = _Reader()
    errors = []
    for tried, ip in enumerate(ips):
        try:
            async with asyncio.timeout((limit - monotonic()) / (len(ips) - tried)):
                transport, protocol = await loop.create_connection(
                    lambda: asyncio.StreamReaderProtocol(reader), ip, port
                )
        except OSError as error:
            errors.append(error)
        else:
            if hasattr(transport, "max_size"):  # asyncio's 256 KiB is mapped and unmapped for every read
                transport.max_size = READ_SIZE
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)
            return _Connection(reader, writer)
    raise errors[0]
