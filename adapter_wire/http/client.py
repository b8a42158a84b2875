"""The default transport."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from ..transport import AsyncResponse, HttpRequest, Response

if TYPE_CHECKING:
    from .aio import AsyncClient
    from .blocking import SyncClient


class HttpTransport:
    """Real HTTP. Each half is imported on first use, so a sync program never loads asyncio."""

    def __init__(self, ssl_context: object = None) -> None:
        self._clients: dict[str, Any] = {}

    def open(self, request: HttpRequest, deadline: float) -> Response:
        client: SyncClient | None = self._clients.get("sync")
        if client is None:
            from .blocking import SyncClient

            client = self._clients.setdefault("sync", SyncClient())
        return client.open(request, deadline)

    def aopen(self, request: HttpRequest, deadline: float) -> Coroutine[Any, Any, AsyncResponse]:
        client: AsyncClient | None = self._clients.get("async")
        if client is None:
            from .aio import AsyncClient

            client = self._clients.setdefault("async", AsyncClient())
        return client.open(request, deadline)

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()

    async def aclose(self) -> None:
        from asyncio import sleep

        self.close()
        await sleep(0)  # asyncio closes a socket on the next turn of the loop
