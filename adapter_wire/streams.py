"""Streams as the caller holds them. They move bytes, and leave every decision to the call."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from time import monotonic
from typing import Generic, NoReturn, Self, TypeVar

from .call import Call
from .courier import Courier, aread_all, read_all
from .decoder import StreamDecoder
from .faults import Fault, LeftEarly, read_error
from .reply import Delta
from .transport import AsyncResponse, Response

R = TypeVar("R", covariant=True)
# After the last event, the end of the body is worth this short a wait: it makes the connection reusable.
_GRACE_SECONDS = 0.05


class _Stream(Generic[R]):
    def __init__(self, call: Call, courier: Courier, timeout: float) -> None:
        self._call = call
        self._courier = courier
        self._timeout = timeout
        self._entered = False
        self._response: Response | AsyncResponse | None = None
        self._result: R | None = None
        self._error: BaseException | None = None

    @property
    def result(self) -> R:
        """What `complete` would have returned. It raises unless the stream was read to its end."""
        if self._result is None:
            raise self._error or RuntimeError("the stream has not ended; read it before its result")
        return self._result

    def close(self) -> None:
        """Stop generation, by closing the connection."""
        try:  # the error comes first: a thread that the close wakes would report a lost connection
            if self._result is None and self._error is None:
                self._error = self._call.failure(
                    LeftEarly("incomplete", "the stream was closed before its end")
                )
        finally:
            if self._response is not None:
                self._response.close()

    async def aclose(self) -> None:
        self.close()

    def _begin(self) -> float:
        if self._entered or self._error:
            raise RuntimeError("a stream is used once; ask the adapter for another")
        self._entered = True
        return monotonic() + self._timeout

    def _check_open(self) -> None:
        if self._error is not None:
            raise self._error
        if self._response is None:
            raise RuntimeError("the request is sent by `with` or `async with`; enter the stream first")

    def _fail(self, error: BaseException) -> NoReturn:
        if self._error is not None and isinstance(error, Exception):
            raise self._error from None  # it was closed meanwhile, which is what broke the read
        if isinstance(error, Exception):
            error = self._error = self._call.failure(error)
        self.close()
        raise error from None


class Stream(_Stream[R]):
    def __enter__(self) -> Self:
        deadline = self._begin()
        try:
            request = self._courier.run(self._call.prepare(), deadline)
            self._response = response = self._courier.transport.open(request, deadline)
            if response.status != 200:
                raise read_error(response.status, read_all(response, deadline).body, response.headers)
        except BaseException as error:
            self._fail(error)
        self._deltas = self._read(response, self._call.decoder())
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Delta]:
        self._check_open()
        return self._deltas

    def __next__(self) -> Delta:
        return next(iter(self))

    def _read(self, response: Response, decoder: StreamDecoder) -> Iterator[Delta]:
        deltas, timeout = self._call.reply.deltas, self._timeout
        try:
            deadline = monotonic() + timeout
            while not decoder.done:
                if decoder.feed(response.read(deadline)) or decoder.done:
                    for delta in deltas:
                        yield delta
                        if self._error is not None:
                            raise self._error
                    deltas.clear()
                    deadline = monotonic() + timeout
            if decoder.fault is not None:
                raise decoder.fault
            grace = monotonic() + _GRACE_SECONDS
            with suppress(Fault):
                while response.read(grace):
                    pass
            response.close()
            self._result = self._courier.run(self._call.conclude(decoder.last_event), deadline)
        except BaseException as error:
            self._fail(error)


class AsyncStream(_Stream[R]):
    async def __aenter__(self) -> Self:
        deadline = self._begin()
        try:
            request = await self._courier.arun(self._call.prepare(), deadline)
            self._response = self._source = response = await self._courier.transport.aopen(request, deadline)
            if response.status != 200:
                answer = await aread_all(response, deadline)
                raise read_error(response.status, answer.body, response.headers)
        except BaseException as error:
            self._fail(error)
        self._decoder = self._call.decoder()
        self._ready: list[Delta] = []  # last first
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        self._check_open()
        return self

    async def __anext__(self) -> Delta:
        if self._error is not None:
            raise self._error
        if self._ready:
            return self._ready.pop()
        if self._result is not None:
            raise StopAsyncIteration
        response, decoder, deltas = self._source, self._decoder, self._call.reply.deltas
        try:
            deadline = monotonic() + self._timeout
            while not decoder.done:
                real = decoder.feed(await response.aread(deadline))
                if deltas:
                    self._ready = deltas[::-1]
                    deltas.clear()
                    return self._ready.pop()
                if real:
                    deadline = monotonic() + self._timeout
            if decoder.fault is not None:
                raise decoder.fault
            grace = monotonic() + _GRACE_SECONDS
            with suppress(Fault):
                while await response.aread(grace):
                    pass
            response.close()
            self._result = await self._courier.arun(self._call.conclude(decoder.last_event), deadline)
        except BaseException as error:
            self._fail(error)
        raise StopAsyncIteration
