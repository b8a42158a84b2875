"""How a request reaches its server, sync or async: the bytes to send, and a connection to send them on."""

from __future__ import annotations

import errno
import socket
from time import monotonic
from typing import TYPE_CHECKING

from ..faults import Fault
from ..late import LOADING
from ..redaction import secrets_in
from ..transport import Address, HttpRequest
from .address import is_global
from .connection import READ_SIZE, Connection, Network
from .exchange import Exchange
from .proxy import Proxy, proxy_fault, proxy_for
from .resolver import Resolver

if TYPE_CHECKING:
    from ssl import SSLContext

_CONNECT_SECONDS = 10.0
_HAVE_BODIES = ("POST", "PUT", "PATCH")  # without a length, even of 0, a server may answer 411
_NO_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)


class Route:
    """The way to one address. Proxy variables are read once, and only for a remote host."""

    def __init__(self, address: Address, ssl_context: SSLContext | None) -> None:
        self._address = address
        self._proxy = proxy = None if address.local else proxy_for(address)
        self._secure = address.scheme == "https"
        self._given_context = self._context = ssl_context
        host, self._port = proxy[:2] if proxy else (address.host, address.port)
        self._resolver = Resolver(host, self._port)
        self._has_exposed_connections = False
        forwarded = None if self._secure else proxy
        self._target_prefix = address.url() if forwarded else ""
        self._head = f"Host: {address.authority}\r\n{forwarded.authorization if forwarded else ''}"

    def render(self, request: HttpRequest) -> list[bytes]:
        """One write for a small request; two for a large one, whose body is not worth copying."""
        headers = "".join([f"{name}: {value}\r\n" for name, value in request.headers])
        path, body = request.path, request.body
        if query := self._address.query:
            path += ("&" if "?" in path else "?") + query
        length = f"Content-Length: {len(body)}\r\n" if body or request.method in _HAVE_BODIES else ""
        start = f"{request.method} {self._target_prefix}{path} HTTP/1.1\r\n"
        head = f"{start}{self._head}{headers}{length}\r\n".encode()
        return [head, body] if len(body) > READ_SIZE else [head + body]

    def may_reuse(self, request: HttpRequest) -> bool:
        """Adapters can share a transport, and one without a key connects where a key may not go."""
        return not (self._has_exposed_connections and secrets_in(request.headers))

    async def connect(self, network: Network, request: HttpRequest, deadline: float) -> Connection:
        try:
            ips = self._resolver.known or await network.wait(self._resolver.look_up(), deadline - monotonic())
        except TimeoutError:
            message = "timed out while resolving the host"
            raise Fault("timeout", message, advice="check the host's name, and DNS") from None
        except OSError as error:
            raise self._fault(error) from None
        ips, limit = self._allowed(ips, request), min(deadline, monotonic() + _CONNECT_SECONDS)
        try:
            return await (self._dial_tls if self._secure else self._dial)(network, ips, limit)
        except OSError as error:
            if isinstance(error, TimeoutError) and limit == deadline:
                raise Fault("timeout", "timed out while connecting") from None
            raise self._fault(error) from None

    def _allowed(self, ips: list[str], request: HttpRequest) -> list[str]:
        """Those of `ips` that this request may be sent to: a key never crosses the internet in clear."""
        if self._secure:
            return ips
        # Behind a proxy, the address that the key would end up at cannot be known.
        private = [] if self._proxy else [ip for ip in ips if not is_global(ip)]
        if not secrets_in(request.headers):
            self._has_exposed_connections |= private != ips
            return ips
        if not private:
            raise Fault("tls", f"a key is not sent to {self._address.host} over plain HTTP; use https")
        return private

    async def _dial(self, network: Network, ips: list[str], limit: float) -> Connection:
        errors = []
        for tried, ip in enumerate(ips):
            share = max(limit - monotonic(), 0.001) / (len(ips) - tried)
            try:
                return await network.dial(ip, self._port, share)
            except OSError as error:
                errors.append(error)
        raise errors[0]

    async def _dial_tls(self, network: Network, ips: list[str], limit: float) -> Connection:
        with LOADING:  # a fork must wait for OpenSSL's locks as well as for the import
            from . import tls

            context = self._context = self._context or tls.default_context()
        plain = await self._dial(network, ips, limit)
        try:
            if self._proxy:
                await self._open_tunnel(self._proxy, plain, limit)
            connection = tls.TlsConnection(plain, context, self._address.host)
            await connection.shake_hands(limit)
        except BaseException:
            plain.close()
            raise
        return connection

    async def _open_tunnel(self, proxy: Proxy, plain: Connection, limit: float) -> None:
        target = f"{self._address.bracketed_host}:{self._address.port}"
        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{proxy.authorization}\r\n"
        exchange = Exchange(plain, None)
        try:
            await exchange.begin([request.encode()], limit)
        except Fault as fault:
            raise ConnectionError(fault.message) from None
        if exchange.status != 200:
            raise proxy_fault(f"the proxy refused the connection with HTTP {exchange.status}")

    def _fault(self, error: OSError) -> Fault:
        if error.errno in _NO_DESCRIPTORS:
            self._context = self._given_context  # OpenSSL says nothing when it cannot open its CA file
            return local_fault(error)
        cause = error.strerror or str(error) or "no answer"
        if self._proxy:
            return proxy_fault(f"cannot connect through {self._proxy.host}:{self._proxy.port}: {cause}")
        action = "resolve the host" if isinstance(error, socket.gaierror) else "connect"
        return Fault("unreachable", f"cannot {action}: {cause}")


def local_fault(error: OSError) -> Fault:
    """A failure of this process, which says nothing about the server."""
    advice = "make fewer calls at once, close what is no longer used, or raise the limit (ulimit -n)"
    message = f"cannot open a connection: {error.strerror}"
    return Fault("unreachable", message, advice=advice if error.errno in _NO_DESCRIPTORS else "")
