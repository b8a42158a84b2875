"""The Transport protocol, which all I/O goes through, and the default one."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from .http_async import AsyncClient
    from .http_sync import SyncClient

Headers = tuple[tuple[str, str], ...]


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    local: bool

    @property
    def bracketed_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    @property
    def authority(self) -> str:
        is_default = self.port == (443 if self.scheme == "https" else 80)
        return self.bracketed_host if is_default else f"{self.bracketed_host}:{self.port}"

    def url(self, path: str = "") -> str:
        return f"{self.scheme}://{self.authority}{path}"


class HttpRequest(NamedTuple):
    method: str
    address: Address
    path: str
    headers: Headers
    body: bytes = b""
    #: The adapter's name on a chat request. It is empty on a look-up or a prompt check.
    api: str = ""
    #: Tells apart look-ups that are spelled alike but whose answers depend on the call they serve.
    subject: str = ""
    stream: bool = False
    #: False where the server is known to close the connection afterwards without saying so.
    reuse: bool = True

    def __repr__(self) -> str:
        return f"<HttpRequest {self.method} {self.address.url(self.path)}>"


class Response(Protocol):
    """A reply whose head has arrived. Header names are in lower case."""

    status: int
    headers: Mapping[str, str]

    def read(self, deadline: float) -> bytes:
        """The next piece of the body, inflated, as soon as there is one; b"" at its clean end."""

    def close(self) -> None:
        """Give the reply up. If its body has not ended, that closes the connection."""


class AsyncResponse(Protocol):
    status: int
    headers: Mapping[str, str]

    async def aread(self, deadline: float) -> bytes: ...

    def close(self) -> None: ...


class Transport(Protocol):
    """Sends a request once. Deadlines are `time.monotonic()` values, and failures are `Fault`s.

    A transport with a true `replayable` attribute is sent every look-up on every call, so that a
    recorded call does not depend on the clock or on the calls before it. One with a
    `call_failed(api, model, request, error)` method is told of each AdapterError, which the bytes alone
    do not show; `request` is None if the call was stopped before it was sent.
    """

    def open(self, request: HttpRequest, deadline: float) -> Response: ...

    async def aopen(self, request: HttpRequest, deadline: float) -> AsyncResponse: ...

    def close(self) -> None: ...

    async def aclose(self) -> None: ...


class HttpTransport:
    """Real HTTP. Each half is imported on first use, so a sync program never loads asyncio."""

    def __init__(self) -> None:
        self._clients: dict[str, Any] = {}

    def open(self, request: HttpRequest, deadline: float) -> Response:
        client: SyncClient | None = self._clients.get("sync")
        if client is None:
            from .http_sync import SyncClient

            client = self._clients.setdefault("sync", SyncClient())
        return client.open(request, deadline)

    def aopen(self, request: HttpRequest, deadline: float) -> Coroutine[Any, Any, AsyncResponse]:
        client: AsyncClient | None = self._clients.get("async")
        if client is None:
            from .http_async import AsyncClient

            client = self._clients.setdefault("async", AsyncClient())
        return client.open(request, deadline)

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()

    async def aclose(self) -> None:
        from asyncio import sleep

        self.close()
        await sleep(0)  # asyncio closes a socket on the next turn of the loop
