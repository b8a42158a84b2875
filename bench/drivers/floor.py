"""The least that a program does on a bare socket: keep the connection, parse the JSON, take the text.

It has no timeout, checks nothing, and counts on the mock to put each event in one HTTP chunk.
"""

import asyncio
import json
import socket
from array import array
from binascii import a2b_base64
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast
from urllib.parse import urlsplit

from bench.clients import ANTHROPIC, EMBED_PATHS, NATIVE, OPENAI, PATHS
from bench.drivers import Ask, BaseDriver, Seen, Target, anthropic_tools, function_tools, seen_vectors

_WHOLE_TEXT: dict[str, Callable[[Any], str]] = {
    NATIVE: lambda reply: reply["message"]["content"],
    OPENAI: lambda reply: reply["choices"][0]["message"]["content"],
    ANTHROPIC: lambda reply: reply["content"][0]["text"],
}
_EVENT_TEXT: dict[str, Callable[[Any], str]] = {
    NATIVE: _WHOLE_TEXT[NATIVE],
    OPENAI: lambda event: event["choices"][0]["delta"]["content"] if event["choices"] else "",
    ANTHROPIC: lambda event: event["delta"]["text"] if event["type"] == "content_block_delta" else "",
}
_READ_SIZE = 65536
_LAST_CHUNK = b"\r\n0\r\n\r\n"
#: Takes the bytes as they come, and says whether the response has ended.
_Feed = Callable[[bytes], bool]


class _Whole:
    def __init__(self) -> None:
        self.body = bytearray()
        self.size = -1

    def feed(self, data: bytes) -> bool:
        if self.size < 0:
            head, _, data = data.partition(b"\r\n\r\n")
            self.size = int(head.rpartition(b" ")[2])  # the mock's last header is the length
        self.body += data
        return len(self.body) == self.size

    def document(self) -> Any:
        return json.loads(self.body.decode())


class _Events:
    def __init__(self, api: str) -> None:
        self.parts: list[str] = []
        self.prefix = b"" if api == NATIVE else b"data: "
        self.text_of = _EVENT_TEXT[api]
        self.rest = self.tail = b""

    def feed(self, data: bytes) -> bool:
        *lines, self.rest = (self.rest + data).split(b"\n")
        marker, start = self.prefix + b"{", len(self.prefix)
        self.parts += [
            self.text_of(_parse(line[start:].decode())[0]) for line in lines if line.startswith(marker)
        ]
        self.tail = (self.tail + data[-len(_LAST_CHUNK) :])[-len(_LAST_CHUNK) :]
        return self.tail == _LAST_CHUNK


_parse = json.JSONDecoder().raw_decode


class _Connection(asyncio.BufferedProtocol):
    feed: _Feed
    ended: asyncio.Future[None]
    buffer = memoryview(bytearray(_READ_SIZE))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self.feed(bytes(self.buffer[:nbytes])):
            self.ended.set_result(None)


class Driver(BaseDriver):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.api, self.address = target.api, ("127.0.0.1", urlsplit(target.url).port or 0)
        self.idle: list[_Connection] = []

    @cached_property
    def socket(self) -> socket.socket:
        opened = socket.create_connection(self.address)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return opened

    def chat(self, ask: Ask, stream: bool) -> bytes:
        body = {"model": ask.model, "messages": ask.messages, "stream": stream}
        if ask.tools:
            body["tools"] = anthropic_tools(ask) if self.api == ANTHROPIC else function_tools(ask)
        if self.api == NATIVE:
            body["options"] = {"num_predict": ask.max_tokens, "temperature": 0}
        else:
            body |= {"max_tokens": ask.max_tokens, "temperature": 0}
        return _request(PATHS[self.api], body)

    def exchange(self, request: bytes, feed: _Feed) -> None:
        self.socket.sendall(request)
        while (data := self.socket.recv(_READ_SIZE)) and not feed(data):
            pass

    async def aexchange(self, request: bytes, feed: _Feed) -> None:
        loop = asyncio.get_running_loop()
        used = self.idle.pop() if self.idle else (await loop.create_connection(_Connection, *self.address))[1]
        used.feed, used.ended = feed, loop.create_future()
        used.transport.write(request)
        await used.ended
        self.idle.append(used)

    def call(self, ask: Ask) -> Seen:
        self.exchange(self.chat(ask, False), (whole := _Whole()).feed)
        return Seen([_WHOLE_TEXT[self.api](whole.document())])

    async def acall(self, ask: Ask) -> Seen:
        await self.aexchange(self.chat(ask, False), (whole := _Whole()).feed)
        return Seen([_WHOLE_TEXT[self.api](whole.document())])

    def stream(self, ask: Ask) -> Seen:
        self.exchange(self.chat(ask, True), (events := _Events(self.api)).feed)
        return Seen(events.parts)

    async def astream(self, ask: Ask) -> Seen:
        await self.aexchange(self.chat(ask, True), (events := _Events(self.api)).feed)
        return Seen(events.parts)

    def embed(self, ask: Ask) -> Seen:
        body = {"model": ask.model, "input": ask.texts}
        if self.api == OPENAI:
            body["encoding_format"] = "base64"
        self.exchange(_request(EMBED_PATHS[self.api], body), (whole := _Whole()).feed)
        if self.api == NATIVE:
            return seen_vectors(whole.document()["embeddings"])
        return seen_vectors([array("f", a2b_base64(each["embedding"])) for each in whole.document()["data"]])


def _request(path: str, body: object) -> bytes:
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data
