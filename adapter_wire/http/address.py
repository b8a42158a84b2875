"""Where requests may go: base URLs as people type them, and the headers that go along."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, quote, urlsplit

from .. import __version__
from ..redaction import secrets_in
from ..transport import Address, Headers

_OLLAMA_PORT = 11434
# What an env file or a paste leaves around a value.
_PADDING = " \t\r\n\"'\N{NO-BREAK SPACE}\N{BYTE ORDER MARK}"
_WILDCARDS = {"": "127.0.0.1", "0": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_LOCAL_SUFFIXES = (".local", ".internal", ".localhost")
_ENDPOINTS = ("/v1/chat/completions", "/chat/completions", "/v1/messages", "/api/chat", "/v1", "/api")
# A base such as /api/paas/v4 or /v1beta/openai already has what stands in the place of /v1.
_OWN_VERSION = r"/v[0-9][0-9a-z]*(/openai)?$"
# Names that a key goes by in a query, besides those that it has as a header.
_KEY_NAMES = r"(?i)^(sig|code|pass|pwd|jwt)$|signature|credential|passwd"
# No version or name runs this long.
_KEY_SHAPE = r"[0-9A-Za-z]{20}|.{32}"
_BAD_HOST = "the host is neither a name nor an IP address; write host:port"
_FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding", "connection", "host"})


def locate(base_url: str | None, endpoint: str, allow_remote: bool) -> tuple[Address, str, str]:
    """The server's address, the prefix that it is mounted under, and the full path of `endpoint`."""
    source = "base_url"
    if base_url is None:
        source, base_url = "OLLAMA_HOST", os.environ.get("OLLAMA_HOST", "").strip(_PADDING) or "127.0.0.1"
    try:
        address, path = _split(base_url)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    if not (address.local or allow_remote):
        raise ValueError(
            f"{source}: {address.host} is not a local host; to send prompts there, "
            "pass allow_remote=True (--allow-remote, or ADAPTER_ALLOW_REMOTE=1)"
        )
    tail = endpoint.removeprefix("/v1")
    root = next((path.removesuffix(end) for end in (endpoint, *_ENDPOINTS, tail) if path.endswith(end)), path)
    if path.endswith(tail):  # a full endpoint stays as typed: some gateways serve a format without its /v1
        return address, root, path
    return address, root, root + (tail if root == path and re.search(_OWN_VERSION, path) else endpoint)


def _split(url: object) -> tuple[Address, str]:
    # No message here quotes the URL, which may hold a password or a key.
    if not isinstance(url, str) or not url.strip():
        raise ValueError("expected a URL such as http://127.0.0.1:11434")
    url = url.strip(_PADDING)
    if "@" in url:
        raise ValueError("credentials do not belong in the URL; pass api_key= or headers=")
    if "#" in url:
        raise ValueError("the URL cannot have a fragment")
    if not url.isprintable() or " " in url:
        raise ValueError("the URL has a space or a control character in it")
    url, _, query = url.partition("?")
    with suppress(ValueError):
        url = f"[{ipaddress.IPv6Address(url)}]"
    try:
        parts = urlsplit(url if "://" in url else "//" + url)
    except ValueError:
        raise ValueError(_BAD_HOST) from None
    if parts.scheme not in ("", "http", "https"):
        raise ValueError("the scheme must be http or https")
    try:
        port = parts.port
    except ValueError:
        port = 0
    if port == 0:
        raise ValueError("the port must be a number from 1 to 65535")
    host = parts.hostname or ""
    if not host and port is None:
        raise ValueError("the URL has no host")
    host = _WILDCARDS.get(host, host).encode("idna").decode()
    default_port = {"": _OLLAMA_PORT, "http": 80, "https": 443}[parts.scheme]
    address = Address(parts.scheme or "http", host, port or default_port, _is_local(host), _keyless(query))
    return address, quote(re.sub("/+", "/", parts.path).rstrip("/"), safe="/%:+=,")


def _keyless(query: str) -> str:
    """Servers and proxies log a query and quote it in their errors, so a key in one cannot be kept secret."""
    for name, value in parse_qsl(query.replace(";", "&"), keep_blank_values=True):
        is_named_as_one = secrets_in([(name, value)]) or re.search(_KEY_NAMES, name)
        if is_named_as_one or re.search(_KEY_SHAPE, name) or re.search(_KEY_SHAPE, value):
            raise ValueError("the URL's query seems to hold a key; pass it as api_key= or in headers=")
    return quote(query, safe="%&=+,;:/?")


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return not is_global(host)
    name = host.removesuffix(".")
    # The resolver reads 134744072 and 0x8080808 as addresses, so they must not pass as one-word names.
    if not re.fullmatch(r"[\w.-]+", name) or re.fullmatch(r"[0-9]+|0x[0-9a-f]*", name.rpartition(".")[2]):
        raise ValueError(_BAD_HOST)
    return "." not in name or name.endswith(_LOCAL_SUFFIXES)


def is_global(ip: str) -> bool:
    address = ipaddress.ip_address(ip)
    embedded = getattr(address, "ipv4_mapped", None) or getattr(address, "sixtofour", None)
    return (embedded or address).is_global


def request_headers(own: Mapping[str, str], extra: Mapping[str, str] | None) -> Headers:
    """Every request's headers: the library's, then the format's `own`, then the caller's."""
    if not isinstance(extra, Mapping | None):
        raise ValueError("headers: expected a mapping of names to values")
    standard = {
        "User-Agent": f"model-adapters/{__version__}",
        "Content-Type": "application/json",
        "Accept-Encoding": "identity",
    }
    merged = {}
    for name, value in (*standard.items(), *own.items(), *(extra or {}).items()):
        if not isinstance(name, str) or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("headers: a name has characters that HTTP does not allow")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"headers: {name} is set by the connection")
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise ValueError(f"headers: the value of {name} must be printable ASCII text")
        merged[name.lower()] = (name, value.strip())
    return tuple(merged.values())
