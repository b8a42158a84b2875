"""The proxy that the environment names for a remote host."""

from __future__ import annotations

from base64 import b64encode
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from ..faults import Fault
from ..late import LOADING
from ..transport import Address


class Proxy(NamedTuple):
    host: str
    port: int
    authorization: str  # a whole header line, or nothing


def proxy_fault(message: str) -> Fault:
    return Fault("unreachable", message, advice="check the proxy variables, or name this host in NO_PROXY")


def proxy_for(address: Address) -> Proxy | None:
    with LOADING:  # it loads TLS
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
        raise proxy_fault(f"the proxy variable for {address.scheme} is not a valid URL")
    if parts.scheme != "http":
        raise proxy_fault(f"a {parts.scheme} proxy cannot be used, only http")
    if parts.username is None:
        return Proxy(host, port, "")
    login = b64encode(f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()).decode()
    return Proxy(host, port, f"Proxy-Authorization: Basic {login}\r\n")
