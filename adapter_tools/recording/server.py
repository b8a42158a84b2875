"""A transport behind HTTP on loopback, so that any client can record or replay."""

from __future__ import annotations

import re
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler
from time import monotonic
from typing import Any

from adapter_wire import limits
from adapter_wire.faults import Fault
from adapter_wire.http.address import request_headers
from adapter_wire.json_text import dump_json
from adapter_wire.transport import Address, HttpRequest, Response, Transport

from ..canned import CannedResponse
from ..progress import silent
from ..wire_file import ANY_CLIENT
from .matching import asked_in, chat_api
from .replay import ReplayMiss
from .tape import KEPT_HEADERS, NOT_REACHED

_NOWHERE = Address("http", "127.0.0.1", 0, local=True)
_OWN_TO_A_CONNECTION = re.compile(
    "host|connection|keep-alive|content-length|transfer-encoding|te|trailer|upgrade|expect|accept-encoding"
    "|proxy-.*|http2-settings",
    re.IGNORECASE,
)
# A web page can point a name of its own at loopback, and must not get at the recording or the server.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|\[::1\]|([\w.-]+\.)?localhost|[\w.-]+\.internal)(:\d+)?", re.I)
_FINISHING_SECONDS = 2.0


class WireServer(socketserver.ThreadingTCPServer):
    """Answers each request through `transport`, as a request to `address` under the prefix `root`.

    It serves inside its `with`. `tell` gets a line for each request.
    """

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port
    request_queue_size = 1024

    def __init__(
        self,
        transport: Transport,
        port: int = 0,
        *,
        address: Address = _NOWHERE,
        root: str = "",
        timeout: float = 300,
        tell: Callable[[str], None] = silent,
    ) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.transport, self.address, self.root, self.tell = transport, address, root, tell
        self.reply_seconds = timeout
        #: How many requests were passed to the transport, and how many of them a recording lacked.
        self.requests = self.misses = 0
        self._under_way = 0
        self._changed = threading.Condition()

    def __enter__(self) -> WireServer:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()
        with self._changed:  # a client has its answer a moment before the reply's end is on the record
            self._changed.wait_for(lambda: not self._under_way, _FINISHING_SECONDS)

    @contextmanager
    def exchange(self) -> Iterator[None]:
        with self._changed:
            self.requests += 1
            self._under_way += 1
        try:
            yield
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def note_miss(self) -> None:
        with self._changed:
            self.misses += 1

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a client may leave at any time
            super().handle_error(request, client_address)


class _BadRequest(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Handler(BaseHTTPRequestHandler):
    server: WireServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _handle(self) -> None:
        try:
            request = self._request()
        except _BadRequest as bad:
            self.close_connection = True
            self.server.tell(f"refused a request: {bad}")
            self._relay(self._error(bad.status, "invalid_request_error", str(bad)), 0)
            return
        with self.server.exchange():
            self._answer(request, monotonic() + self.server.reply_seconds)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _handle

    def log_message(self, format: str, *args: Any) -> None:
        """The usual line has the query, which may hold a key."""

    def _request(self) -> HttpRequest:
        body = self._body()
        if not _LOCAL_HOST.fullmatch(self.headers.get("host", "localhost")):
            raise _BadRequest(403, f"this server answers only as {self.server.url}")
        if not re.fullmatch("/[!-~]*", self.path):
            raise _BadRequest(400, f"this is no proxy; make {self.server.url} the client's base URL")
        given = {
            name: value for name, value in self.headers.items() if not _OWN_TO_A_CONNECTION.fullmatch(name)
        }
        try:
            headers = request_headers({}, given)
        except ValueError as error:
            raise _BadRequest(400, str(error)) from None
        root = self.server.root
        path = self.path if self.path.startswith(f"{root}/") else root + self.path
        api = chat_api(path) if self.command == "POST" else None
        return HttpRequest(
            "GET" if self.command == "HEAD" else self.command,  # a transport expects every reply's body
            self.server.address,
            path,
            headers,
            body,
            api or ANY_CLIENT,
            reuse=False,  # some servers close after a stream without saying so, and nothing is sent twice
            purpose="call" if api else "raw",
        )

    def _body(self) -> bytes:
        if "transfer-encoding" not in self.headers:
            return self._read(self.headers.get("content-length", "0"), 10, limits.REPLY)
        body = bytearray()
        while piece := self._read(self._line().partition(";")[0], 16, limits.REPLY - len(body)):
            body += piece
            self._line()
        while self._line():  # trailers
            pass
        return bytes(body)

    def _line(self) -> str:
        return self.rfile.readline(2**16).decode("latin-1").strip()

    def _read(self, size: str, base: int, most: int) -> bytes:
        if not re.fullmatch("[0-9]{1,18}" if base == 10 else "[0-9a-fA-F]{1,15}", size.strip()):
            raise _BadRequest(400, "the size of the request's body is not a number")
        if (length := int(size, base)) > most:
            raise _BadRequest(413, f"the request is over the limit of {limits.REPLY // 2**20} MiB")
        if len(data := self.rfile.read(length)) < length:
            raise _BadRequest(400, "the request's body ended early")
        return data

    def _answer(self, request: HttpRequest, deadline: float) -> None:
        server, what = self.server, f"{self.command} {asked_in(request._replace(body=b''))['path']}"
        response: Response
        try:
            response = server.transport.open(request, deadline)
            server.tell(f"{what} {response.status}")
        except ReplayMiss as miss:
            server.note_miss()
            server.tell(str(miss))
            # Not a status that clients retry, nor, for a call, the one that means a missing model.
            response = self._error(400 if request.body else 404, "replay_miss", str(miss))
        except Fault as fault:
            server.tell(f"{what} failed: {fault.message}")
            if fault.reason not in NOT_REACHED:
                self.close_connection = True
                return
            response = self._error(502, "api_error", f"the real server was not reached: {fault.message}")
        try:
            self._relay(response, deadline)
        except Fault as fault:  # the client gets no last chunk, so it knows that the reply broke off
            server.tell(f"{what} broke off: {fault.message}")
            self.close_connection = True

    def _relay(self, response: Response, deadline: float) -> None:
        has_body = self.command != "HEAD" and response.status not in (204, 304)
        is_chunked = has_body and self.request_version == "HTTP/1.1"
        with closing(response):
            self.send_response_only(response.status)
            for name, value in _kept(response.headers):
                self.send_header(name, value)
            if is_chunked:
                self.send_header("transfer-encoding", "chunked")
            if self.close_connection or self.request_version != "HTTP/1.1":
                self.send_header("connection", "close")
            self.end_headers()
            while piece := response.read(deadline):
                if has_body:
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _error(self, status: int, kind: str, message: str) -> CannedResponse:
        """In the shape that the endpoint's own clients read."""
        is_native = re.search(r"/api/\w+$", self.path)
        error = (
            {"error": message}
            if is_native
            else {"type": "error", "error": {"type": kind, "message": message}}
        )
        return CannedResponse(status, [dump_json(error).encode()], {"content-type": "application/json"})


def _kept(headers: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Only what a recording keeps: a client sees the same live as in replay, and follows no redirect."""
    for name in KEPT_HEADERS:
        if (value := headers.get(name)) and value.isascii() and value.isprintable():
            yield name, value
