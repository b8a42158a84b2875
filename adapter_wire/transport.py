"""The Transport protocol, which all I/O goes through."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, Protocol

Headers = tuple[tuple[str, str], ...]


#: The request that an operation is made for, a question about the server, a request that carries the
#: prompt or loads the model on the way to a call, or the caller's own through `Adapter.send`.
Purpose = Literal["call", "look-up", "check", "raw"]


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    local: bool
    #: The base URL's query. It goes on the wire with every request, and is shown nowhere.
    query: str = ""

    def __repr__(self) -> str:
        return f"<Address {self.url()}>"

    @property
    def bracketed_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    @property
    def authority(self) -> str:
        is_default = self.port == (443 if self.scheme == "https" else 80)
        return self.bracketed_host if is_default else f"{self.bracketed_host}:{self.port}"

    def url(self, path: str = "") -> str:
        return f"{self.scheme}://{self.authority}{path}"


class Feedback:
    """What the transports under one adapter want from it, besides requests.

    It travels on every request, so a transport can reach it from inside any wrapper.
    """

    def __init__(self) -> None:
        self.replayable = False
        self._listeners: dict[Callable[[str, str, HttpRequest | None, Exception], None], None] = {}

    def heed(self, transport: object) -> None:
        """Honour this transport's `replayable` and `call_failed` from now on."""
        self.replayable |= bool(getattr(transport, "replayable", False))
        if listener := getattr(transport, "call_failed", None):
            self._listeners[listener] = None

    def call_failed(self, api: str, model: str, request: HttpRequest | None, error: Exception) -> None:
        for listener in list(self._listeners):
            listener(api, model, request, error)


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
    purpose: Purpose = "look-up"
    feedback: Feedback | None = None
    #: Equal look-ups are shared only if this is equal too, such as the digest that the answer is about.
    edition: str | None = None

    def __deepcopy__(self, memo: object) -> HttpRequest:
        return self  # it is frozen, and a copy of its feedback would reach no adapter

    def __repr__(self) -> str:
        return f"<HttpRequest {self.method} {self.address.url(self.path)}>"


class HttpResponse(NamedTuple):
    """A whole reply."""

    status: int
    headers: Mapping[str, str]
    body: bytes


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
