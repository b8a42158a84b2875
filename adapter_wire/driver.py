"""Runs plans. A plan is a generator that yields requests and is sent their answers.

All logic that needs a server is written once, as a plan; only the moving of bytes is sync or async.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from threading import Event
from time import monotonic
from typing import TypeVar, cast

from . import limits
from .faults import Fault, too_large
from .late import LOADING, running_loop
from .transport import AsyncResponse, HttpRequest, HttpResponse, Response, Transport

T = TypeVar("T")
Plan = Generator[HttpRequest, HttpResponse, T]
_Outcome = HttpResponse | BaseException | None


def ready(value: T) -> Plan[T]:
    """A plan that needs no request."""
    yield from ()
    return value


class _Body:
    """Gathers a whole body within the limits."""

    def __init__(self, response: Response | AsyncResponse) -> None:
        self._response = response
        self._data = bytearray()  # a list of tiny pieces would cost many times their size

    def add(self, piece: bytes) -> bool:
        """False once there is no more to read."""
        if not piece:
            return False
        self._data += piece
        if self._response.status != 200:
            return len(self._data) < limits.ERROR_BODY
        if len(self._data) > limits.REPLY:
            raise too_large("the reply", limits.REPLY)
        return True

    def fail(self, fault: Fault) -> None:
        if self._response.status == 200:  # any other status says more than the loss of its body does
            fault.status, fault.raw = 200, bytes(self._data[: limits.ERROR_BODY])
            raise fault

    def answer(self) -> HttpResponse:
        return HttpResponse(self._response.status, self._response.headers, bytes(self._data))


def read_all(response: Response, deadline: float) -> HttpResponse:
    body = _Body(response)
    try:
        while body.add(response.read(deadline)):
            pass
    except Fault as fault:
        body.fail(fault)
    finally:
        response.close()
    return body.answer()


async def aread_all(response: AsyncResponse, deadline: float) -> HttpResponse:
    body = _Body(response)
    try:
        while body.add(await response.aread(deadline)):
            pass
    except Fault as fault:
        body.fail(fault)
    finally:
        response.close()
    return body.answer()


class _SharedLookup:
    """A look-up under way. Callers that want the same one wait for it, and ask alone only if it fails."""

    def __init__(self, deadline: float) -> None:
        #: It is 0 from before the first waiter is woken, so one who comes too late for that does not wait.
        self.deadline = deadline
        self.response: HttpResponse | None = None
        #: Each waiter brings its own event, as there is mostly none.
        self.wakers: list[Callable[[], None]] = []

    def wait(self, deadline: float) -> None:
        done = Event()
        self.wakers.append(done.set)
        done.wait(min(deadline, self.deadline) - monotonic())

    async def await_end(self, deadline: float) -> None:
        with LOADING:
            import asyncio
        done = asyncio.Event()
        self.wakers.append(done.set)
        alarm = running_loop().call_later(min(deadline, self.deadline) - monotonic(), done.set)
        try:
            await done.wait()
        finally:
            alarm.cancel()


class Driver:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._lookups: dict[object, _SharedLookup] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Driver, (self.transport,)

    def run(self, plan: Plan[T], timeout: float) -> T:
        return cast(T, self.advance(plan, monotonic() + timeout, renewal=timeout))

    async def arun(self, plan: Plan[T], timeout: float) -> T:
        return cast(T, await self.aadvance(plan, monotonic() + timeout, renewal=timeout))

    def advance(
        self, plan: Plan[T], deadline: float, outcome: _Outcome = None, renewal: float = 0
    ) -> T | HttpRequest:
        """Run a plan to its end, or to a streamed request. `outcome` is for the request that it waits on.

        Each call after the first, as in a series of batches, gets `renewal` seconds of its own.
        """
        has_called = False
        try:
            while not (request := _resume(plan, outcome)).stream:
                if request.purpose == "call":
                    deadline, has_called = monotonic() + renewal if has_called else deadline, True
                try:
                    outcome = (self._share if request.purpose == "look-up" else self._fetch)(
                        request, deadline
                    )
                except BaseException as error:  # the plan hears of an interruption too
                    outcome = error
        except StopIteration as stop:
            return cast(T, stop.value)
        return request

    async def aadvance(
        self, plan: Plan[T], deadline: float, outcome: _Outcome = None, renewal: float = 0
    ) -> T | HttpRequest:
        has_called = False
        try:
            while not (request := _resume(plan, outcome)).stream:
                if request.purpose == "call":
                    deadline, has_called = monotonic() + renewal if has_called else deadline, True
                try:
                    outcome = await (self._ashare if request.purpose == "look-up" else self._afetch)(
                        request, deadline
                    )
                except BaseException as error:
                    outcome = error
        except StopIteration as stop:
            return cast(T, stop.value)
        return request

    def _fetch(self, request: HttpRequest, deadline: float) -> HttpResponse:
        return read_all(self.transport.open(request, deadline), deadline)

    async def _afetch(self, request: HttpRequest, deadline: float) -> HttpResponse:
        return await aread_all(await self.transport.aopen(request, deadline), deadline)

    def _share(self, request: HttpRequest, deadline: float) -> HttpResponse:
        key, mine = (os.getpid(), request), _SharedLookup(deadline)
        try:
            if (shared := self._join(key, mine)) is not mine:
                shared.wait(deadline)
            mine.response = shared.response or self._fetch(request, deadline)
            return mine.response
        finally:
            self._leave(key, mine)

    async def _ashare(self, request: HttpRequest, deadline: float) -> HttpResponse:
        key, mine = (running_loop(), request), _SharedLookup(deadline)
        try:
            if (shared := self._join(key, mine)) is not mine:
                await shared.await_end(deadline)
            mine.response = shared.response or await self._afetch(request, deadline)
            return mine.response
        finally:
            self._leave(key, mine)

    def _join(self, key: object, mine: _SharedLookup) -> _SharedLookup:
        shared = self._lookups.setdefault(key, mine)
        # Ctrl-C can land even in `_leave`. What it leaves behind is neither waited for nor believed.
        if shared is not mine and (shared.response is not None or shared.deadline <= monotonic()):
            shared = self._lookups[key] = mine
        return shared

    def _leave(self, key: object, mine: _SharedLookup) -> None:
        mine.deadline = 0.0
        if self._lookups.get(key) is mine:
            self._lookups.pop(key, None)
        for wake in mine.wakers:
            wake()


def _resume(plan: Plan[T], outcome: _Outcome) -> HttpRequest:
    if outcome is None:
        return next(plan)
    return plan.throw(outcome) if isinstance(outcome, BaseException) else plan.send(outcome)
