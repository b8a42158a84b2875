"""Transports that answer from memory, sync and async alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from adapter_wire.transport import HttpRequest


class CannedResponse:
    """Gives `pieces` one read at a time, then raises `failure` if there is one."""

    def __init__(
        self,
        status: int,
        pieces: Iterable[bytes],
        headers: Mapping[str, str] | None = None,
        failure: BaseException | None = None,
    ) -> None:
        self.status = status
        self.headers: Mapping[str, str] = headers or {}
        self.closed = False
        self._pieces = filter(None, pieces)
        self._failure = failure

    def read(self, deadline: float) -> bytes:
        piece = next(self._pieces, b"")
        if not piece and self._failure is not None:
            raise self._failure
        return piece

    async def aread(self, deadline: float) -> bytes:
        return self.read(deadline)

    def close(self) -> None:
        self.closed = True


class CannedTransport:
    """Answers each request with `answer(request)`, and opens no connection."""

    replayable = True

    def __init__(self, answer: Callable[[HttpRequest], CannedResponse]) -> None:
        self._answer = answer

    def open(self, request: HttpRequest, deadline: float) -> CannedResponse:
        if request.feedback is not None:  # the adapter may know only a wrapper around this one
            request.feedback.heed(self)
        return self._answer(request)

    async def aopen(self, request: HttpRequest, deadline: float) -> CannedResponse:
        return CannedTransport.open(self, request, deadline)

    def close(self) -> None:
        pass

    async def aclose(self) -> None:
        pass
