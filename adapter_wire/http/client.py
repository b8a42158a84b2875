"""The default transport: it finds a request's route and pool, and begins the exchange."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from ..late import LOADING, running_loop
from ..transport import Address, AsyncResponse, HttpRequest, Response
from . import blocking
from .connection import Network
from .exchange import Exchange, read_fault
from .pool import Pool
from .route import Route, local_fault

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from ssl import SSLContext


class HttpTransport:
    """Real HTTP. `ssl_context` is for a private CA or a client certificate.

    A pickled or deep copy opens connections of its own.
    """

    def __init__(self, ssl_context: SSLContext | None = None) -> None:
        if ssl_context is not None:
            with LOADING:
                from .tls import check_context
            check_context(ssl_context)
        self._servers = _Servers(ssl_context)

    def open(self, request: HttpRequest, deadline: float) -> Response:
        server = self._servers.at(request.address)
        return blocking.run(_begin(server.route, blocking, server.pool, request, deadline))

    async def aopen(self, request: HttpRequest, deadline: float) -> AsyncResponse:
        loop, (network, new_pool) = running_loop(), _asyncio_parts()
        server = self._servers.at(request.address)
        pool = server.loop_pools.get(id(loop))
        if pool is None or pool.closed:
            pool = server.loop_pools[id(loop)] = new_pool(loop)
        return await _begin(server.route, network, pool, request, deadline)

    def close(self) -> None:
        self._servers.close()

    async def aclose(self) -> None:
        self.close()
        with LOADING:
            import asyncio
        if asyncio._get_running_loop():  # under trio, this must not hide the error that says what is needed
            await asyncio.sleep(0)  # asyncio closes a socket on the next turn of the loop


async def _begin(
    route: Route, network: Network, pool: Pool, request: HttpRequest, deadline: float
) -> Exchange:
    parts = route.render(request)
    connection = (route.may_reuse(request) and pool.take()) or await route.connect(network, request, deadline)
    is_recorded = request.feedback is not None and request.feedback.replayable  # it keeps chunk boundaries
    exchange = Exchange(connection, pool if request.reuse else None, by_chunk=is_recorded)
    try:
        await exchange.begin(parts, deadline)
    except OSError as error:
        raise read_fault(error) from None
    return exchange


@cache
def _asyncio_parts() -> tuple[Network, Callable[[AbstractEventLoop], Pool]]:
    try:
        with LOADING:
            from . import aio
    except OSError as error:
        raise local_fault(error) from None
    return aio, aio.LoopPool


class _Server:
    def __init__(self, route: Route) -> None:
        self.route = route
        self.pool = Pool()
        #: By the id of the loop, since a connection belongs to the loop that opened it.
        self.loop_pools: WeakValueDictionary[int, Pool] = WeakValueDictionary()

    def close(self) -> None:
        self.pool.close()
        for reference in self.loop_pools.valuerefs():
            if pool := reference():
                pool.close()


class _Servers:
    """All of a transport that cannot be copied."""

    def __init__(self, ssl_context: SSLContext | None) -> None:
        self._ssl_context = ssl_context
        self._known: dict[tuple[int, Address], _Server] = {}

    def at(self, address: Address) -> _Server:
        key = (os.getpid(), address)  # a forked child must not talk over its parent's sockets
        try:
            return self._known.get(key) or self._known.setdefault(
                key, _Server(Route(address, self._ssl_context))
            )
        except OSError as error:  # the proxy code could not be loaded
            raise local_fault(error) from None

    def close(self) -> None:
        known, self._known = self._known, {}
        for server in list(known.values()):
            server.close()

    __del__ = close

    def __deepcopy__(self, memo: object) -> _Servers:
        return _Servers(self._ssl_context)

    def __reduce__(self) -> tuple[object, ...]:
        if self._ssl_context is not None:
            raise TypeError(
                "an adapter or transport with an ssl_context cannot be pickled, since the context cannot; "
                "make it in the process that uses it"
            )
        return _Servers, (None,)
