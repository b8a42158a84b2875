"""The HTTP/1.1 response reader that asyncio lacks: bytes in, head and body out, no I/O.

It agrees with http.client on what a reply means. Bad framing is a ValueError, an early end an EOFError.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

#: The most that may arrive in a row and not be body: heads, interim replies, chunk sizes and trailers.
OVERHEAD_LIMIT = 2**18
TOO_MUCH_OVERHEAD = "its headers do not end"
BAD_HEADER = "a line of its head is not a header"
BAD_CHUNK = "a chunk has no valid size"
_MOST_HEADERS = 99  # as in http.client
_HEAD_END = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(r"HTTP/1\.([0-9]) +([1-9][0-9][0-9])(?:\s|$)")
_FIELD = re.compile(r"^([!-9;-~]*):([^\r\n]*)\r?$", re.MULTILINE)
_FOLD = re.compile(r"\r?\n[ \t]+")


class Head(NamedTuple):
    status: int
    headers: dict[str, str]
    chunked: bool
    #: None for a chunked body, and for one that lasts until the connection closes.
    length: int | None
    reusable: bool


def read_head(status: int, fields: Iterable[tuple[str, str]], is_http_1_0: bool) -> Head:
    """What a head says about its body. The sync client asks here too, so that the two cannot differ."""
    headers: dict[str, str] = {}
    for name, value in fields:
        name, value = name.lower(), (_FOLD.sub(" ", value) if "\n" in value else value).strip()
        if headers.setdefault(name, value) != value:  # proxies repeat headers, which changes nothing
            headers[name] += f", {value}"
    coding, length = headers.get("transfer-encoding", "").lower(), None
    if status in (204, 304):
        coding, length = "", 0
    elif coding not in ("", "identity", "chunked"):
        raise ValueError(f"its transfer coding is {headers['transfer-encoding']!r}")
    elif coding != "chunked":
        length = _length(headers.get("content-length", ""))
    chunked = coding == "chunked"
    connection = headers.get("connection", "").lower()
    stays_open = "keep-alive" in connection if is_http_1_0 else "close" not in connection
    return Head(status, headers, chunked, length, stays_open and (chunked or length is not None))


def _length(header: str) -> int | None:
    if header.isdecimal():
        return int(header)
    length, *others = {each.strip() for each in header.split(",")}
    if others:
        raise ValueError("it gives more than one length")
    return int(length) if length.isdecimal() else None


class ResponseReader:
    def __init__(self) -> None:
        self.status = 0  # until the head is whole
        self.headers: dict[str, str] = {}
        self.done = False
        self.reusable = False
        #: Set instead of raised where the body breaks, so that what came before it still goes out.
        self.failure: ValueError | None = None
        self._pending = b""
        self._overhead = 0
        self._chunked = False
        self._in_trailer = False
        self._after_chunk = False
        self._left: int | None = None  # of the body or the current chunk; None reads to the close

    def feed(self, data: bytes) -> bytes:
        """Take what the socket gave, b"" at its end, and return the body bytes in it."""
        if not data:
            if self._pending or not (self._in_trailer or (self.status and self._left is None)):
                raise EOFError
            self.done, self.reusable = True, False
            return b""
        self._overhead += len(data)
        searched = len(self._pending) - 2
        data, self._pending = self._pending + data, b""
        if not self.status:
            data = self._read_heads(data, searched)
        if self._left is None:
            body = data
        elif self._chunked:
            body = self._read_chunks(data, self._left)
        else:
            body = data[: self._left]
            self._left -= len(body)
            if not self._left:
                self._end(len(data) - len(body))
        if body:
            self._overhead = 0
        elif self._overhead > OVERHEAD_LIMIT:
            raise ValueError(TOO_MUCH_OVERHEAD)
        return body

    def _read_heads(self, data: bytes, searched: int) -> bytes:
        """Read past interim replies and the head, and return what follows."""
        while end := _HEAD_END.search(data, searched):
            self._read_head(data[: end.start()].decode("latin-1"))
            data, searched = data[end.end() :], 0
            if self.status:
                return data
        if not b"HTTP/1.".startswith(data[:7]):
            raise ValueError(f"it begins with {data!r}")
        self._pending = data
        return b""

    def _read_head(self, text: str) -> None:
        first, _, rest = (_FOLD.sub(" ", text) if "\n " in text or "\n\t" in text else text).partition("\n")
        start = _STATUS_LINE.match(first)
        if start is None:
            raise ValueError(f"it begins with {first!r}")
        fields = _FIELD.findall(rest)
        if rest and len(fields) <= rest.count("\n"):
            raise ValueError(BAD_HEADER)
        if len(fields) > _MOST_HEADERS:
            raise ValueError(TOO_MUCH_OVERHEAD)
        if int(start[2]) >= 200:
            head = read_head(int(start[2]), fields, start[1] == "0")
            self.status, self.headers, self._chunked, length, self.reusable = head
            self._left = 0 if head.chunked else length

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
                self._pending = data[at:]
                break
            line, at, self._after_chunk = data[start:end], end + 1, False
            if not self._in_trailer:
                try:
                    left = int(line.partition(b";")[0], 16)
                except ValueError:
                    left = -1
                if left < 0:
                    self.failure = ValueError(BAD_CHUNK)
                    break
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
