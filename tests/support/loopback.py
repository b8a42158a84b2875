"""A scripted server on a raw loopback socket, and one call made in all four ways.

    with Loopback(scripted_chat("Hello")) as server, OllamaChatAdapter(server.url) as adapter:
        endings = four_ways(adapter, "model", ChatRequest("Hi"))

Every byte here is scripted. Traffic from real servers is in wire-record.json and evidence/.
"""

from __future__ import annotations

import asyncio
import json
import socket
import ssl
import struct
import threading
import unittest
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from itertools import chain, repeat
from typing import Any, NamedTuple

from adapters import Adapter, AdapterError, ChatRequest, ChatResult

#: An upper bound for what should happen at once. Only a failing test waits this long.
PATIENCE = 20.0


class Step(Enum):
    CLOSE = "end the connection"
    RESET = "abort the connection"
    HOLD = "say no more until the client hangs up"


CLOSE, RESET, HOLD = Step


class Request(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]  # by lower-case name
    body: bytes
    connection: int  # counted from 1
    socket: socket.socket

    @property
    def json(self) -> Any:
        return json.loads(self.body)


Script = bytes | Iterable[bytes | Step]


class Loopback:
    """Plays `script` for each request: bytes, a list of bytes and Steps, or a function that gives either.

    A generator function can wait between its steps. `hung_up` is set when a client ends a connection.
    """

    def __init__(
        self, script: Script | Callable[[Request], Script], *, tls: ssl.SSLContext | None = None
    ) -> None:
        self.script = script
        self.requests: list[Request] = []
        self.connections = 0
        self.hung_up = threading.Event()
        self._tls = tls
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._open: dict[socket.socket, threading.Thread] = {}
        self._changed = threading.Condition()
        self._closing = False
        self._failures: list[Exception] = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def wait_until_idle(self, but: int = 0) -> bool:
        """Whether every connection ends soon, or all `but` so many."""
        with self._changed:
            return self._changed.wait_for(lambda: len(self._open) <= but, PATIENCE)

    def close(self) -> None:
        self._closing = True
        with socket.socket() as waker:  # closing the listener does not wake accept() everywhere
            waker.connect(("127.0.0.1", self.port))
            self._acceptor.join(PATIENCE)
        self._listener.close()
        with self._changed:
            threads = list(self._open.values())
            for sock in self._open:
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
        for thread in threads:
            thread.join(PATIENCE)
        if self._failures:
            raise self._failures[0]

    def __enter__(self) -> Loopback:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _accept(self) -> None:
        while True:
            sock, _ = self._listener.accept()
            if self._closing:
                sock.close()
                return
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
            with self._changed:
                self.connections += 1
                thread = threading.Thread(target=self._serve, args=(sock, self.connections), daemon=True)
                self._open[sock] = thread
                thread.start()

    def _serve(self, sock: socket.socket, number: int) -> None:
        try:
            with sock.makefile("rb") as reader:
                while request := _read_request(reader, sock, number):
                    self.requests.append(request)
                    if not self._play(request):
                        return
            self.hung_up.set()
        except OSError:
            self.hung_up.set()
        except Exception as error:
            self._failures.append(error)
        finally:
            with self._changed:
                sock.close()
                del self._open[sock]
                self._changed.notify_all()

    def _play(self, request: Request) -> bool:
        """False if the script ends the connection."""
        script = self.script(request) if callable(self.script) else self.script
        for step in [script] if isinstance(script, bytes) else script:
            if isinstance(step, bytes):
                request.socket.sendall(step)
            elif step is HOLD:
                while request.socket.recv(2**16):
                    pass
            else:
                if step is RESET:
                    request.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return False
        return True


def _read_request(reader: Any, sock: socket.socket, number: int) -> Request | None:
    start = reader.readline().decode("latin-1").split()
    if len(start) != 3:
        return None
    headers = {}
    while line := reader.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    body = reader.read(int(headers.get("content-length", 0)))
    return Request(start[0], start[1], headers, body, number, sock)


# Scripted HTTP


def head(status: int = 200, *headers: str) -> bytes:
    return "\r\n".join([f"HTTP/1.1 {status} Scripted", *headers, "", ""]).encode()


def http(body: Any, status: int = 200, *headers: str) -> bytes:
    """A whole response. A body that is not bytes is sent as JSON."""
    data = as_bytes(body)
    return head(status, f"Content-Length: {len(data)}", *headers) + data


CHUNKED = head(200, "Transfer-Encoding: chunked")
LAST_CHUNK = b"0\r\n\r\n"


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def chunked(pieces: Iterable[bytes]) -> list[bytes]:
    return [CHUNKED, *map(chunk, pieces), LAST_CHUNK]


def as_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False).encode()


def sse(*events: Any) -> list[bytes]:
    return [b"data: %s\n\n" % as_bytes(event) for event in events]


# A scripted reply in each format, with 7 tokens in and 2 out


def scripted_whole(path: str, text: str) -> dict[str, Any]:
    message = {"role": "assistant", "content": text}
    if path.endswith("/api/chat"):
        return {
            "message": message,
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": 7,
            "eval_count": 2,
        }
    if path.endswith("/messages"):
        usage = {"input_tokens": 7, "output_tokens": 2}
        return {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "usage": usage}
    usage = {"prompt_tokens": 7, "completion_tokens": 2}
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


def scripted_events(path: str, *texts: str) -> list[bytes]:
    """One framed event for each text, and then the whole ending as the last item."""
    whole = scripted_whole(path, "")
    if path.endswith("/api/chat"):
        events = [{"message": {"content": text}, "done": False} for text in texts]
        return [as_bytes(event) + b"\n" for event in (*events, whole)]
    if path.endswith("/messages"):
        events = [{"type": "content_block_delta", "delta": {"type": "text_delta", "text": t}} for t in texts]
        finish = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": whole["usage"]}
        return [*sse(*events), b"".join(sse(finish, {"type": "message_stop"}))]
    events = [{"choices": [{"delta": {"content": text}}]} for text in texts]
    finish = {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": whole["usage"]}
    return [*sse(*events), b"".join(sse(finish, b"[DONE]"))]


def scripted_chat(*texts: str) -> Callable[[Request], Script]:
    """A generic server: it says `texts` in any format, whole or streamed, and 404 to all else."""

    def script(request: Request) -> Script:
        path = request.path.partition("?")[0]
        if not path.endswith(("/api/chat", "/chat/completions", "/messages")):
            return http(b"404 page not found", 404)
        if request.json["stream"]:
            return chunked(scripted_events(path, *texts))
        return http(scripted_whole(path, "".join(texts)))

    return script


def echo(request: Request) -> Script:
    """A generic server that says the last turn back."""
    is_chat = request.method == "POST"
    return scripted_chat(request.json["messages"][-1]["content"] if is_chat else "")(request)


def endless(opening: bytes, filler: bytes) -> Callable[[Request], Script]:
    return lambda request: chain([opening], repeat(filler * (2**16 // len(filler) + 1)))


# The four ways to call

Ending = ChatResult[Any] | AdapterError
WHOLE_WAYS = ("complete", "acomplete")
STREAM_WAYS = ("stream", "astream")
WAYS = WHOLE_WAYS + STREAM_WAYS


def call(way: str, adapter: Adapter, model: str, request: ChatRequest[Any]) -> Ending:
    """The result of one call, or the AdapterError that it raised."""
    try:
        if way == "complete":
            return adapter.complete(model, request)
        if way == "stream":
            with adapter.stream(model, request) as stream:
                text = "".join(delta.text for delta in stream)
            assert text == stream.result.text, "the deltas do not add up to the result"
            return stream.result
    except AdapterError as error:
        return error
    return asyncio.run(acall(way, adapter, model, request), debug=False)


async def acall(way: str, adapter: Adapter, model: str, request: ChatRequest[Any]) -> Ending:
    try:
        if way == "acomplete":
            return await adapter.acomplete(model, request)
        async with adapter.astream(model, request) as stream:
            text = "".join([delta.text async for delta in stream])
        assert text == stream.result.text, "the deltas do not add up to the result"
        return stream.result
    except AdapterError as error:
        return error


def four_ways(
    adapter: Adapter, model: str, request: ChatRequest[Any], ways: Iterable[str] = WAYS
) -> dict[str, Ending]:
    return {way: call(way, adapter, model, request) for way in ways}


def outcome(ending: Ending) -> str:
    """A result's text, or an error's "kind/reason"."""
    return f"{ending.kind}/{ending.reason}" if isinstance(ending, AdapterError) else ending.text


ASK: ChatRequest[Any] = ChatRequest("Name a river.")


class LoopbackCase(unittest.TestCase):
    """Servers and adapters made here are closed when the test ends."""

    def serve(self, script: Any, tls: ssl.SSLContext | None = None) -> Loopback:
        return self.enterContext(Loopback(script, tls=tls))

    def connect(self, format: type[Adapter], url: str | None, **settings: Any) -> Adapter:
        return self.enterContext(format(url, **{"server": "generic", "timeout": PATIENCE} | settings))

    def agreed(self, adapter: Adapter, ways: Iterable[str] = WAYS, request: ChatRequest[Any] = ASK) -> Any:
        """How a call ends, which must be the same in each of `ways`."""
        endings = four_ways(adapter, "scripted", request, ways)
        first, *others = map(gist, endings.values())
        self.assertEqual(others, [first] * len(others), endings)
        return next(iter(endings.values()))

    def ending(
        self,
        format: type[Adapter],
        script: Any,
        ways: Iterable[str] = WAYS,
        request: ChatRequest[Any] = ASK,
        **settings: Any,
    ) -> Any:
        return self.agreed(self.connect(format, self.serve(script).url, **settings), ways, request)

    def assert_fails(self, ending: Any, expected: str, saying: str = "") -> None:
        self.assertIsInstance(ending, AdapterError)
        self.assertEqual(outcome(ending), expected, ending)
        self.assertIn(saying, str(ending))


def gist(ending: Ending) -> object:
    """What two endings must share to be the same one."""
    if isinstance(ending, AdapterError):
        return ending.kind, ending.reason, ending.status, ending.feature, ending.partial
    return ending
