"""Host names. The system's resolver cannot be timed out, so it runs in a thread that callers can leave."""

from __future__ import annotations

import socket
from concurrent.futures import Future
from ipaddress import ip_address
from threading import Thread


class Resolver:
    """Finds one host's addresses. Callers share a look-up that is under way; no answer is kept."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._lookup: Future[list[str]] | None = None
        #: The addresses, where no resolver is needed to know them.
        self.known = _known_ips(host)

    def look_up(self) -> Future[list[str]]:
        lookup = self._lookup
        if lookup is None or lookup.done():
            lookup = Future()
            lookup.set_running_or_notify_cancel()  # so a caller who gives up cannot cancel it for the rest
            try:
                Thread(target=self._resolve, args=(lookup,), name="adapters-resolver", daemon=True).start()
            except RuntimeError:  # the program is exiting, or may have no more threads
                self._resolve(lookup)
            self._lookup = lookup
        return lookup

    def _resolve(self, lookup: Future[list[str]]) -> None:
        try:
            socket.socket().close()  # with no descriptor left, a resolver may say that there is no such name
            found = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            lookup.set_result(list(dict.fromkeys(str(entry[4][0]) for entry in found)))
        except Exception as error:
            lookup.set_exception(error)


def _known_ips(host: str) -> list[str] | None:
    if host == "localhost" or host.endswith(".localhost"):
        return ["127.0.0.1", "::1"]
    try:
        ip_address(host)
    except ValueError:
        return None
    return [host]
