"""Runs plans. A plan is a generator that yields requests and is sent their answers.

All logic that needs a server is written once, as a plan; only the moving of bytes is sync or async.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from .faults import ERROR_BODY_LIMIT, REPLY_LIMIT, Fault, too_large
from .transport import AsyncResponse, HttpRequest, Response, Transport

T = TypeVar("T")


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


Plan = Generator[HttpRequest, Answer, T]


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
            return len(self._data) < ERROR_BODY_LIMIT
        if len(self._data) > REPLY_LIMIT:
            raise too_large("the reply", REPLY_LIMIT)
        return True

    def fail(self, fault: Fault) -> None:
        if self._response.status == 200:  # any other status says more than the loss of its body does
            fault.details.update(status=200, raw=bytes(self._data[:ERROR_BODY_LIMIT]))
            raise fault

    def answer(self) -> Answer:
        return Answer(self._response.status, self._response.headers, bytes(self._data))


def read_all(response: Response, deadline: float) -> Answer:
    body = _Body(response)
    try:
        while body.add(response.read(deadline)):
            pass
    except Fault as fault:
        body.fail(fault)
    finally:
        response.close()
    return body.answer()


async def aread_all(response: AsyncResponse, deadline: float) -> Answer:
    body = _Body(response)
    try:
        while body.add(await response.aread(deadline)):
            pass
    except Fault as fault:
        body.fail(fault)
    finally:
        response.close()
    return body.answer()


class _Flight:
    """A look-up under way. Callers that want the same one wait for it, and ask alone only if it fails."""

    def __init__(self, landed: Any) -> None:
        self.landed = landed
        self.answer: Answer | None = None


class Courier:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._flights: dict[object, _Flight] = {}

    def run(self, plan: Plan[T], deadline: float) -> T:
        try:
            request = next(plan)
            while True:
                try:
                    answer = (self._share if _is_lookup(request) else self._fetch)(request, deadline)
                except Fault as fault:
                    request = plan.throw(fault)
                else:
                    request = plan.send(answer)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]

    async def arun(self, plan: Plan[T], deadline: float) -> T:
        try:
            request = next(plan)
            while True:
                try:
                    answer = await (self._ashare if _is_lookup(request) else self._afetch)(request, deadline)
                except Fault as fault:
                    request = plan.throw(fault)
                else:
                    request = plan.send(answer)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]

    def _fetch(self, request: HttpRequest, deadline: float) -> Answer:
        return read_all(self.transport.open(request, deadline), deadline)

    async def _afetch(self, request: HttpRequest, deadline: float) -> Answer:
        return await aread_all(await self.transport.aopen(request, deadline), deadline)

    def _share(self, request: HttpRequest, deadline: float) -> Answer:
        from threading import Event

        key, mine = (os.getpid(), request), _Flight(Event())
        if (flight := self._flights.setdefault(key, mine)) is not mine:
            flight.landed.wait(deadline - monotonic())
            return flight.answer or self._fetch(request, deadline)
        try:
            mine.answer = self._fetch(request, deadline)
            return mine.answer
        finally:
            del self._flights[key]
            mine.landed.set()

    async def _ashare(self, request: HttpRequest, deadline: float) -> Answer:
        import asyncio

        key, mine = (asyncio.get_running_loop(), request), _Flight(asyncio.Event())
        if (flight := self._flights.setdefault(key, mine)) is not mine:
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline - monotonic()):
                    await flight.landed.wait()
            return flight.answer or await self._afetch(request, deadline)
        try:
            mine.answer = await self._afetch(request, deadline)
            return mine.answer
        finally:
            del self._flights[key]
            mine.landed.set()


def _is_lookup(request: HttpRequest) -> bool:
    return not request.api and not request.subject
