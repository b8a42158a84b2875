"""The least that a correct program does: keep the connection, parse every event, take the text.

It has no timeout and checks nothing.
"""

import asyncio
import http.client
import json
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from bench.clients import ANTHROPIC, NATIVE, OPENAI, PATHS
from bench.drivers import Ask, BaseDriver, Seen, Target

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
_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Driver(BaseDriver):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.host, self.path = urlsplit(target.url).netloc, PATHS[target.api]
        self.connection = http.client.HTTPConnection(self.host)
        self.idle: list[_Connection] = []
        self.prefix = b"" if target.api == NATIVE else b"data: "
        self.marker = self.prefix + b"{"
        self.event_text = _EVENT_TEXT[target.api]

    def body(self, ask: Ask, stream: bool) -> bytes:
        body = {"model": ask.model, "messages": ask.messages, "stream": stream}
        if self.target.api == NATIVE:
            body["options"] = {"num_predict": ask.max_tokens, "temperature": 0}
        else:
            body |= {"max_tokens": ask.max_tokens, "temperature": 0}
        return json.dumps(body).encode()

    def read_whole(self, reply: bytes) -> Seen:
        return Seen([_WHOLE_TEXT[self.target.api](json.loads(reply.decode()))])

    def read_lines(self, data: bytes, parts: list[str]) -> bytes:
        """Add the text of each whole line to `parts`, and return what is left."""
        *lines, rest = data.split(b"\n")
        for line in lines:
            if line.startswith(self.marker):
                parts.append(self.event_text(json.loads(line.removeprefix(self.prefix).decode())))
        return rest

    def send(self, ask: Ask, stream: bool) -> http.client.HTTPResponse:
        self.connection.request(
            "POST", self.path, self.body(ask, stream), {"Content-Type": "application/json"}
        )
        return self.connection.getresponse()

    def call(self, ask: Ask) -> Seen:
        return self.read_whole(self.send(ask, False).read())

    def stream(self, ask: Ask) -> Seen:
        response, seen, rest = self.send(ask, True), Seen(), b""
        while data := response.read1(_READ_SIZE):
            rest = self.read_lines(rest + data, seen.parts)
        return seen

    async def asend(self, ask: Ask, stream: bool) -> tuple[_Connection, bytes]:
        """The connection, and the head of its response."""
        host, port = self.connection.host, self.connection.port
        reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection(host, port)
        body = self.body(ask, stream)
        head = f"POST {self.path} HTTP/1.1\r\nHost: {self.host}\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        await writer.drain()
        return (reader, writer), await reader.readuntil(b"\r\n\r\n")

    async def acall(self, ask: Ask) -> Seen:
        connection, head = await self.asend(ask, False)
        size = int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0])
        reply = await connection[0].readexactly(size)
        self.idle.append(connection)
        return self.read_whole(reply)

    async def astream(self, ask: Ask) -> Seen:
        connection, _ = await self.asend(ask, True)
        reader, seen, rest = connection[0], Seen(), b""
        while size := int(await reader.readline(), 16):
            rest = self.read_lines(rest + (await reader.readexactly(size + 2))[:-2], seen.parts)
        await reader.readline()
        self.idle.append(connection)
        return seen
