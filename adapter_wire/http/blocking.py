"""Blocking HTTP. http.client reads the replies, from a socket that holds every read to a deadline."""

from __future__ import annotations

import http.client
import io
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from email.errors import MissingHeaderBodySeparatorDefect
from ssl import SSLEOFError, SSLZeroReturnError
from time import monotonic
from typing import Any

from ..faults import Fault
from ..transport import Address, HttpRequest, Response
from .inflate import Inflater, inflater_for
from .pool import Pool, readability
from .reader import BAD_CHUNK, BAD_HEADER, OVERHEAD_LIMIT, TOO_MUCH_OVERHEAD, Head, read_head
from .route import CONNECT_SECONDS, EXCHANGE_ERRORS, READ_SIZE, Route, check_tunnel, ips_of, read_fault

_ERRORS = (*EXCHANGE_ERRORS, http.client.HTTPException)
_HUNG_UP = suppress(BrokenPipeError, ConnectionResetError, SSLEOFError, SSLZeroReturnError)


class _TimedSocket(io.RawIOBase):
    """A socket's own timeout starts again with every byte, so a trickle would never time out."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.deadline: float | None = None
        self._timeout = -1.0
        self.ended = False
        self.in_line = False
        #: Bytes received since http.client last gave anything back. It would skip some without end.
        self.overhead = 0

    def until(self, deadline: float) -> socket.socket:
        self.deadline = deadline
        remaining = deadline - monotonic()
        if remaining <= 0:
            raise TimeoutError
        if (
            not -0.002 < remaining - self._timeout < 0.002
        ):  # it is a system call, and rarely moves in a stream
            self.sock.settimeout(remaining)
            self._timeout = remaining
        return self.sock

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if self.deadline is None:
            return None
        if self.overhead > OVERHEAD_LIMIT:
            raise http.client.HTTPException(TOO_MUCH_OVERHEAD)
        count = self.until(self.deadline).recv_into(buffer)
        self.overhead += count
        self.ended = not count
        if count:
            self.in_line = buffer[count - 1] != 10
        return count


class _SharedReader(io.BufferedReader):
    def close(self) -> None:
        """http.client closes its file after each reply, but the next reply needs the same buffer."""

    flush = close


class _Connection:
    def __init__(self, sock: socket.socket) -> None:
        self.timed = _TimedSocket(sock)
        self._reader = _SharedReader(self.timed, READ_SIZE)
        self._is_readable = readability(sock.fileno())

    def makefile(self, mode: str) -> _SharedReader:
        return self._reader

    def exchange(self, parts: list[bytes], deadline: float) -> tuple[http.client.HTTPResponse, Head]:
        self.timed.overhead = 0
        # A server may refuse a large request before it has read it all; its answer says why.
        with _HUNG_UP:
            for part in parts:
                unsent = memoryview(part)
                while unsent:  # over TLS, sendall() starts its timeout again with every record
                    unsent = unsent[self.timed.until(deadline).send(unsent) :]
        while True:
            reply = http.client.HTTPResponse(self)  # type: ignore[arg-type]
            reply.begin()
            if self.timed.ended:  # http.client takes the end of the input for the end of the head
                raise EOFError
            if (defects := reply.headers.defects) and MissingHeaderBodySeparatorDefect in map(type, defects):
                raise ValueError(BAD_HEADER)  # it has dropped every header after that line
            if reply.status >= 200:
                head = read_head(reply.status, reply.headers.raw_items(), reply.version == 10)
                reply.chunked, reply.chunk_left, reply.length = head.chunked, None, head.length
                return reply, head

    def is_quiet(self) -> bool:
        self.timed.deadline = None
        return not self._reader.peek(1) and not self._is_readable()

    def fault(self, error: Exception) -> Fault:
        is_garbage = isinstance(error, http.client.HTTPException) and not self.timed.ended
        return read_fault(ValueError(repr(error)) if is_garbage else error)

    def close(self) -> None:
        self.timed.sock.close()

    def abort(self) -> None:
        """Unlike close(), this wakes a waiting thread, and holds while a forked child has the socket too."""
        with suppress(OSError):
            socket.socket.shutdown(self.timed.sock, socket.SHUT_RDWR)  # SSLSocket's own would drop its TLS
        self.close()


class _Response:
    def __init__(
        self,
        connection: _Connection,
        reply: http.client.HTTPResponse,
        head: Head,
        pool: Pool[_Connection] | None,
    ) -> None:
        self._connection = connection
        # Popped by whichever comes first: the body's end, or a close() from any thread.
        self._held = {"connection": connection}
        self._reply = reply
        self._pool = pool if head.reusable else None
        self.status = head.status
        self.headers: Mapping[str, str] = head.headers

    def read(self, deadline: float) -> bytes:
        if not self._held:
            return b""
        connection, reply = self._connection, self._reply
        connection.timed.deadline, connection.timed.overhead = deadline, 0
        try:
            piece = reply.read1(READ_SIZE) if reply.length != 0 else b""
        except _ERRORS as error:
            raise connection.fault(error) from None
        if reply.chunk_left and reply.chunk_left < 0:  # http.client would read on to the close
            raise read_fault(ValueError(BAD_CHUNK))
        if piece and reply.length != 0:
            return piece
        # http.client ends a short body quietly, and takes a chunk size that is cut after a 0 for the last.
        if reply.length or (reply.chunked and connection.timed.ended and connection.timed.in_line):
            raise read_fault(EOFError())
        if self._held.pop("connection", None):
            if self._pool is None:
                connection.close()
            else:
                self._pool.give(connection, self.status, self.headers)
        return piece

    def close(self) -> None:
        if connection := self._held.pop("connection", None):
            connection.abort()


class _InflatedResponse:
    def __init__(self, response: _Response, inflater: Inflater) -> None:
        self.status, self.headers, self.close = response.status, response.headers, response.close
        self._read = response.read
        self._inflater = inflater

    def read(self, deadline: float) -> bytes:
        while not (piece := self._inflater.take()) and self._inflater.feed(self._read(deadline)):
            pass
        return piece


class SyncClient:
    def __init__(self) -> None:
        self._servers: dict[tuple[int, Address], tuple[Route, Pool[_Connection]]] = {}

    def open(self, request: HttpRequest, deadline: float) -> Response:
        key = (os.getpid(), request.address)  # a forked child must not talk over its parent's sockets
        route, pool = self._servers.get(key) or self._servers.setdefault(key, (Route(key[1]), Pool()))
        connection = (route.may_reuse(request) and pool.take()) or _connect(route, request, deadline)
        try:
            reply, head = connection.exchange(route.render(request), deadline)
            response = _Response(connection, reply, head, pool if request.reuse else None)
            inflater = inflater_for(head.status, head.headers)
            return response if inflater is None else _InflatedResponse(response, inflater)
        except BaseException as error:
            connection.abort()
            if isinstance(error, _ERRORS):
                raise connection.fault(error) from None
            raise

    def close(self) -> None:
        servers, self._servers = self._servers, {}
        for _, pool in list(servers.values()):
            pool.close()

    __del__ = close


def _connect(route: Route, request: HttpRequest, deadline: float) -> _Connection:
    limit = min(deadline, monotonic() + CONNECT_SECONDS)
    host, port = route.first_hop
    try:
        ips = route.known_ips() or ips_of(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        connection = _Connection(_dial(route.allowed_ips(ips, request), port, limit))
        try:
            connection.timed.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tunnel := route.tunnel_request():
                check_tunnel(connection.exchange([tunnel], limit)[1].status)
            if route.secure:
                plain = connection.timed.until(limit)
                return _Connection(route.tls.wrap_socket(plain, server_hostname=route.address.host))
        except BaseException:
            connection.close()
            raise
    except _ERRORS as error:
        raise route.connect_fault(error, limit == deadline) from None
    return connection


def _dial(ips: list[str], port: int, limit: float) -> socket.socket:
    errors = []
    for tried, ip in enumerate(ips):
        share = max(limit - monotonic(), 0.001) / (len(ips) - tried)
        try:
            return socket.create_connection((ip, port), share)
        except OSError as error:
            errors.append(error)
    raise errors[0]
