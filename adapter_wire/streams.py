"""Streams as the caller holds them: one state machine, and a sync and an async way to move its bytes.

A stream runs its plan as far as the streamed request, feeds the reply to the decoder, and runs the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from inspect import GEN_SUSPENDED, getgeneratorstate
from time import monotonic
from typing import Generic, Self, TypeVar, cast

from .decoder import StreamDecoder
from .driver import Driver, Plan, aread_all, read_all
from .faults import Fault, LeftEarly
from .reply import Delta
from .transport import AsyncResponse, HttpRequest, HttpResponse, Response

R = TypeVar("R", covariant=True)
# After the last event, the end of the body is worth this short a wait: it makes the connection reusable.
_GRACE_SECONDS = 0.05


class _Stream(Generic[R]):
    def __init__(self, plan: Plan[R], decoder: StreamDecoder, driver: Driver, timeout: float) -> None:
        self._plan = plan
        self._decoder = decoder
        self._ready = decoder.reply.deltas
        self._driver = driver
        self._timeout = timeout
        #: None after a real event, so that the wait for the next begins only when the caller asks for it.
        self._deadline: float | None = None
        self._entered = False
        self._response: Response | AsyncResponse | None = None
        self._result: R | None = None
        self._error: Exception | None = None

    @property
    def result(self) -> R:
        """What `complete` would have returned. It raises unless the stream was read to its end."""
        if self._result is None:
            raise self._error or RuntimeError("the stream has not ended; read it before its result")
        return self._result

    def close(self) -> None:
        """Stop generation, by closing the connection."""
        if self._entered:
            self._fail(LeftEarly())
        else:
            self._error = RuntimeError("the stream was closed before it was entered, so nothing was sent")

    async def aclose(self) -> None:
        self.close()

    def _begin(self) -> float:
        if self._entered or self._error:
            raise RuntimeError("a stream is used once; ask the adapter for another")
        self._entered = True
        return monotonic() + self._timeout

    def _is_running(self) -> bool:
        """False once there is a result. It raises what the stream failed with."""
        if self._error is not None:
            self.close()  # another thread may have closed it just as its reply began
            raise self._error
        if self._response is None:
            raise RuntimeError("the request is sent by `with` or `async with`; enter the stream first")
        return self._result is None

    def _next_deadline(self) -> float:
        if self._deadline is None:
            self._deadline = monotonic() + self._timeout
        return self._deadline

    def _grace(self) -> float:
        return monotonic() + (_GRACE_SECONDS if self._decoder.fault is None else 0)

    def _fail(self, error: BaseException) -> None:
        """End the plan with `error`, and keep what it makes of that. An interruption goes on up."""
        if not isinstance(error, Exception):
            self.close()
            raise error
        try:  # the error comes first: a thread that the close wakes would report a lost connection
            if self._result is None and self._error is None:
                self._error = self._error_for(error)
                self._ready.clear()
                self._decoder.discard()
        finally:
            if self._response is not None:
                self._response.close()

    def _error_for(self, error: Exception) -> Exception | None:
        if isinstance(error, LeftEarly) and getgeneratorstate(self._plan) != GEN_SUSPENDED:
            return None  # another thread is running the plan, and has the last word
        if isinstance(error, Fault) and self._response is not None and self._response.status == 200:
            error.status = 200
        try:
            self._plan.throw(error)
        except Exception as told:
            if told is not error:
                told.__context__ = None  # it holds the server's own bytes, not yet cleared of the key
            return told
        raise RuntimeError("the plan of a stream went on after it failed")


class Stream(_Stream[R]):
    def __enter__(self) -> Self:
        deadline = self._begin()
        try:
            request = cast(HttpRequest, self._driver.advance(self._plan, deadline))
            self._response = self._source = self._driver.transport.open(request, deadline)
            if self._source.status != 200:
                self._driver.advance(self._plan, deadline, read_all(self._source, deadline))
        except BaseException as error:
            self._fail(error)
        self._is_running()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Delta]:
        while self._ready or self._wait_for_delta():
            yield self._ready.popleft()

    def __next__(self) -> Delta:
        return next(iter(self))

    def _wait_for_delta(self) -> bool:
        while not self._ready:
            if not self._is_running():
                return False
            try:
                if self._decoder.done:
                    self._finish()
                elif self._decoder.feed(self._source.read(self._next_deadline())):
                    self._deadline = None
            except BaseException as error:
                self._fail(error)
        return True

    def _finish(self) -> None:
        grace = self._grace()
        with suppress(Fault):
            while monotonic() < grace and self._source.read(grace):
                pass
        self._source.close()
        ended = HttpResponse(200, self._source.headers, b"")
        self._result = cast(R, self._driver.advance(self._plan, monotonic() + self._timeout, ended))


class AsyncStream(_Stream[R]):
    async def __aenter__(self) -> Self:
        deadline = self._begin()
        try:
            request = cast(HttpRequest, await self._driver.aadvance(self._plan, deadline))
            self._response = self._source = await self._driver.transport.aopen(request, deadline)
            if self._source.status != 200:
                await self._driver.aadvance(self._plan, deadline, await aread_all(self._source, deadline))
        except BaseException as error:
            self._fail(error)
        self._is_running()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        if not self._ready:
            self._is_running()
        return self

    async def __anext__(self) -> Delta:
        while not self._ready:
            if not self._is_running():
                raise StopAsyncIteration
            try:
                if self._decoder.done:
                    await self._finish()
                elif self._decoder.feed(await self._source.aread(self._next_deadline())):
                    self._deadline = None
            except BaseException as error:
                self._fail(error)
        return self._ready.popleft()

    async def _finish(self) -> None:
        grace = self._grace()
        with suppress(Fault):
            while monotonic() < grace and await self._source.aread(grace):
                pass
        self._source.close()
        ended = HttpResponse(200, self._source.headers, b"")
        self._result = cast(R, await self._driver.aadvance(self._plan, monotonic() + self._timeout, ended))
