"""How a request reaches its server, sync or async: proxy, addresses, TLS, and the bytes to send."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from ..faults import Fault
from ..redaction import secrets_in
from ..transport import Address, Headers, HttpRequest
from .address import is_global

CONNECT_SECONDS = 10.0
READ_SIZE = 2**16
EXCHANGE_ERRORS = (OSError, EOFError, ValueError)


class Proxy(NamedTuple):
    host: str
    port: int
    authorization: str  # a whole header line, or nothing


class Route:
    """The way to one address. Proxy variables are read once, and only for a remote host."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.proxy = None if address.local else _proxy_for(address)
        self.secure = address.scheme == "https"
        self.first_hop = self.proxy[:2] if self.proxy else (address.host, address.port)
        self._has_exposed_connections = False
        self._last_headers: tuple[Headers, str] = (), ""
        forwarded = self.proxy if not self.secure else None
        self._target_prefix = address.url() if forwarded else ""
        self._head = f"Host: {address.authority}\r\n{forwarded.authorization if forwarded else ''}"

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def tunnel_request(self) -> bytes | None:
        if not (self.proxy and self.secure):
            return None
        target = f"{self.address.bracketed_host}:{self.address.port}"
        return f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{self.proxy.authorization}\r\n".encode()

    def render(self, request: HttpRequest) -> list[bytes]:
        """One write for a small request; two for a large one, whose body is not worth copying."""
        given, headers = self._last_headers
        if given is not request.headers:  # an adapter passes the same ones every time
            headers = "".join([f"{name}: {value}\r\n" for name, value in request.headers])
            self._last_headers = request.headers, headers
        length = f"Content-Length: {len(request.body)}\r\n" if request.body else ""
        start = f"{request.method} {self._target_prefix}{request.path} HTTP/1.1\r\n"
        head = f"{start}{self._head}{headers}{length}\r\n".encode()
        return [head, request.body] if len(request.body) > READ_SIZE else [head + request.body]

    def known_ips(self) -> list[str] | None:
        """The first hop's addresses, where no resolver is needed to know them."""
        host = self.first_hop[0]
        if host == "localhost" or host.endswith(".localhost"):
            return ["127.0.0.1", "::1"]
        try:
            is_global(host)
        except ValueError:
            return None
        return [host]

    def allowed_ips(self, ips: list[str], request: HttpRequest) -> list[str]:
        """Those of `ips` that this request may be sent to: a key never crosses the internet in clear."""
        if self.secure:
            return ips
        # Behind a proxy, the address that the key would end up at cannot be known.
        private = [] if self.proxy else [ip for ip in ips if not is_global(ip)]
        if not secrets_in(request.headers):
            self._has_exposed_connections |= private != ips
            return ips
        if not private:
            raise Fault("tls", f"a key is not sent to {self.address.host} over plain HTTP; use https")
        return private

    def may_reuse(self, request: HttpRequest) -> bool:
        """Adapters can share a transport, and one without a key connects where a key may not go."""
        return not (self._has_exposed_connections and secrets_in(request.headers))

    def connect_fault(self, error: Exception, out_of_time: bool) -> Fault:
        if isinstance(error, TimeoutError) and out_of_time:
            return Fault("timeout", "timed out while connecting")
        if isinstance(error, ssl.SSLError):
            return Fault("tls", f"TLS failed: {error}")
        cause = getattr(error, "strerror", None) or str(error) or "no answer"
        if self.proxy:
            return _proxy_fault(f"cannot connect through {self.proxy.host}:{self.proxy.port}: {cause}")
        action = "resolve the host" if isinstance(error, socket.gaierror) else "connect"
        return Fault("unreachable", f"cannot {action}: {cause}")


def ips_of(resolved: Iterable[tuple[Any, ...]]) -> list[str]:
    return list(dict.fromkeys(entry[4][0] for entry in resolved))


def check_tunnel(status: int) -> None:
    if status != 200:
        raise _proxy_fault(f"the proxy refused the connection with HTTP {status}")


def _proxy_fault(message: str) -> Fault:
    return Fault("unreachable", message, advice="check the proxy variables, or name this host in NO_PROXY")


def read_fault(error: Exception) -> Fault:
    if isinstance(error, TimeoutError):
        return Fault("timeout", "timed out waiting for the server")
    if type(error) is ValueError:
        return Fault("malformed", f"the reply is not valid HTTP: {error}")
    return Fault("cut", "the connection was lost before the reply ended")


def _proxy_for(address: Address) -> Proxy | None:
    from base64 import b64encode
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    url = proxies.get(address.scheme) or proxies.get("all")
    if not url or proxy_bypass(address.authority):
        return None
    try:
        parts = urlsplit(url if "://" in url else "http://" + url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port or 80
    except ValueError:
        host = ""
    if not host:
        raise _proxy_fault(f"the proxy variable for {address.scheme} is not a valid URL")
    if parts.scheme != "http":
        raise _proxy_fault(f"a {parts.scheme} proxy cannot be used, only http")
    if parts.username is None:
        return Proxy(host, port, "")
    login = b64encode(f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()).decode()
    return Proxy(host, port, f"Proxy-Authorization: Basic {login}\r\n")
