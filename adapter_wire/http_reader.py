"""The HTTP/1.1 response reader that asyncio lacks: bytes in, head and body out, no I/O.

It agrees with http.client on what a reply means. Bad framing is a ValueError, an early end an EOFError.
"""

from __future__ import annotations

import re

_LINE_LIMIT = 2**16
_HEAD_LIMIT = 2**18
_HEAD_END = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(r"HTTP/1\.([0-9]) +([1-9][0-9][0-9])(?:\s|$)")


class ResponseReader:
    def __init__(self) -> None:
        self.status = 0  # until the head is whole
        self.headers: dict[str, str] = {}
        self.done = False
        self.reusable = False
        self._pending = b""
        self._chunked = False
        self._in_trailer = False
        self._after_chunk = False
        self._left: int | None = None  # of the body or the current chunk; None reads to the close

    def feed(self, data: bytes) -> bytes:
        """Take what the socket gave, b"" at its end, and return the body bytes in it."""
        if not data:
            if not (self._in_trailer or (self.status and self._left is None)):
                raise EOFError
            self.done, self.reusable = True, False
            return b""
        searched = max(len(self._pending) - 2, 0)
        data, self._pending = self._pending + data, b""
        while not self.status:
            end = _HEAD_END.search(data, searched)
            if end is None:
                if len(data) > _HEAD_LIMIT or not b"HTTP/1.".startswith(data[:7]):
                    raise ValueError(f"no response head in {data[:80]!r}")
                self._pending = data
                return b""
            self._read_head(data[: end.start()].decode("latin-1"))
            data, searched = data[end.end() :], 0
        if self._left is None:
            return data
        if self._chunked:
            return self._read_chunks(data, self._left)
        body = data[: self._left]
        self._left -= len(body)
        if not self._left:
            self._end(len(data) - len(body))
        return body

    def _read_head(self, head: str) -> None:
        first, *lines = head.split("\n")
        start = _STATUS_LINE.match(first)
        if start is None:
            raise ValueError(f"bad status line {first[:80]!r}")
        status = int(start[2])
        if status < 200:
            return
        self.status = status
        headers = self.headers
        for line in lines:
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        self._chunked = headers.get("transfer-encoding", "").lower() == "chunked"
        length = headers.get("content-length", "")
        if status in (204, 304):
            self._chunked, self._left = False, 0
        elif self._chunked:
            self._left = 0
        elif length.isdecimal():
            self._left = int(length)
        connection = headers.get("connection", "").lower()
        stays_open = "keep-alive" in connection if start[1] == "0" else "close" not in connection
        self.reusable = stays_open and self._left is not None

    def _read_chunks(self, data: bytes, left: int) -> bytes:
        pieces = []
        at, size = 0, len(data)
        while at < size:
            if left:
                pieces.append(piece := data[at : at + left])
                at += len(piece)
                left -= len(piece)
                self._after_chunk = True
                continue
            start = at + 2 if self._after_chunk else at  # past the CRLF that ends a chunk
            end = data.find(b"\n", start)
            if end < 0:
                if size - at > _LINE_LIMIT:
                    raise ValueError("a chunk header is too long")
                self._pending = data[at:]
                break
            line, at, self._after_chunk = data[start:end], end + 1, False
            if not self._in_trailer:
                left = int(line.partition(b";")[0], 16)
                if left < 0:
                    raise ValueError("a chunk has a negative size")
                self._in_trailer = not left
            elif line in (b"", b"\r"):
                self._end(size - at)
                break
        self._left = left
        return b"".join(pieces)

    def _end(self, surplus: int) -> None:
        self.done = True
        if surplus:  # it would be taken for the next reply
            self.reusable = False
