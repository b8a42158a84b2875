"""The HTTP/1.1 response reader: bytes in, head and inflated body out, no I/O. It fails with a Fault."""

from __future__ import annotations

import re
from collections import deque

from ..faults import Fault
from .inflate import Inflater, inflater_for

#: The most that may arrive in a row and not be body: heads, interim replies, chunk sizes and trailers.
_MOST_OVERHEAD = 2**18
_MOST_HEADERS = 99
_MOST_LENGTH_DIGITS = 32
_BLANK_LINE = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(r"HTTP/1\.([0-9]) +([1-9][0-9][0-9])(?:[ \t][^\r]*)?\r?")
_FIELD = re.compile(r"\n([!-9;-~]+):([^\r\n]*)\r?$", re.MULTILINE)
_FOLD = re.compile(r"\r?\n[ \t]+")
_SIZE = rb"([0-9A-Fa-f]{1,32})[ \t]{0,32}(?:;[^\r\n]{0,4096})?"
#: All that lies between the data of two chunks, and then every start of that.
_BOUNDARY = re.compile(rb"\r\n%b\r\n" % _SIZE).match
_PART_OF_BOUNDARY = re.compile(rb"(?:\r(?:\n(?:%b\r?)?)?)?" % _SIZE).fullmatch


def lost_connection(advice: str | None = None) -> Fault:
    return Fault("cut", "the connection was lost before the reply ended", advice=advice)


def _not_http(why: str) -> Fault:
    return Fault("malformed", f"the reply is not valid HTTP: {why}")


class ResponseReader:
    """Reads one reply. Until `done`, the next piece comes from `take()` if it `holds`, else from `feed()`.

    Chunks that arrive together are one piece, which is cheaper, unless they are wanted `by_chunk`.
    """

    def __init__(self, by_chunk: bool = False) -> None:
        self.status = 0  # until the head is whole
        self.headers: dict[str, str] = {}
        self.holds = False
        self.done = False
        self.reusable = False
        self._pending = b""
        self._overhead = 0
        self._chunked = False
        self._chunks: deque[bytes] | None = deque() if by_chunk else None
        self._in_trailer = False
        self._left: int | None = None  # of the body or the current chunk; None reads to the close
        self._inflater: Inflater | None = None
        self._ended = False
        #: A broken body fails only after its status, and what came before the break, have gone out.
        self._failure: Fault | None = None

    def feed(self, data: bytes) -> bytes:
        """Take what the socket gave, b"" at its end, and return a piece of the body, which may be empty."""
        if not data:
            self._read_close()
            return b""
        self._overhead += len(data)
        searched = len(self._pending) - 2
        data = self._pending + data
        if not self.status:
            data = self._read_heads(data, searched)
        if self._chunked:
            pieces = self._read_chunks(data, self._left or 0)
            if self._chunks is not None and len(pieces) > 1 and self._inflater is None:
                self._chunks += pieces[1:]
                pieces, self.holds, self.done = pieces[:1], True, False
            body = b"".join(pieces)
        elif self._in_trailer:
            body = b""
            self._read_trailer(data, searched)
        elif self._left is None:
            body = data
        else:
            body = data[: self._left]
            self._left -= len(body)
            if not self._left:
                self._end(len(data) - len(body))
        if not body:
            if self._overhead > _MOST_OVERHEAD:
                raise _not_http("its headers do not end")
            return b""
        self._overhead = 0
        if self._inflater is None:
            return body
        self._inflater.feed(body)
        self.holds = True
        return b""

    def take(self) -> bytes:
        """A piece of the body, which may be empty, from what has been fed already."""
        if self._chunks:
            return self._chunks.popleft()
        if self._inflater and (piece := self._inflater.take()):
            return piece
        if self._failure:
            raise self._failure
        if self._inflater and self._ended:
            self._inflater.finish()
        self.holds, self.done = False, self._ended
        return b""

    def _read_heads(self, data: bytes, searched: int) -> bytes:
        """Read past interim replies and the head, and return what follows."""
        self._pending = b""
        while end := _BLANK_LINE.search(data, searched):
            self._read_head(data[: end.start()].decode("latin-1"))
            data, searched = data[end.end() :], 0
            if self.status:
                return b"\r\n" + data if self._chunked else data  # so the first chunk begins like the rest
        if not b"HTTP/1.".startswith(data[:7]):
            raise _not_http(f"it begins with {data!r}")
        self._pending = data
        return b""

    def _read_head(self, text: str) -> None:
        first = text.partition("\n")[0]
        start = _STATUS_LINE.fullmatch(first)
        if start is None:
            raise _not_http(f"it begins with {first!r}")
        status, headers = int(start[2]), _headers_in(text)
        if status < 200:
            return
        chunked, length = (False, 0) if status in (204, 304) else _framing(headers)
        if "content-encoding" in headers:
            self._inflater = inflater_for(status, headers["content-encoding"])
        connection = headers.get("connection", "").lower()
        self.reusable = "keep-alive" in connection if start[1] == "0" else "close" not in connection
        self.reusable &= length is not None
        self.status, self.headers, self._chunked, self._left = status, headers, chunked, length

    def _read_chunks(self, data: bytes, left: int) -> list[bytes]:
        pieces = [data[:left]] if left else []
        at, size = left, len(data)
        while at + 2 < size and (boundary := _BOUNDARY(data, at)):
            start = boundary.end()
            at = start + int(boundary[1], 16)
            if at == start:
                self._chunked, self._in_trailer = False, True
                self._read_trailer(data[start - 1 :], 0)
                return pieces
            pieces.append(data[start:at])
        self._pending = rest = data[at:]
        self._left = 0 if rest else at - size
        if rest != b"\r\n" and not _PART_OF_BOUNDARY(rest):
            self._fail(_not_http("a chunk has no valid size, or is not as long as its size says"))
        return pieces

    def _read_trailer(self, data: bytes, searched: int) -> None:
        """`data` begins with the line end of the last chunk."""
        end = _BLANK_LINE.search(data, searched)
        if end is None:
            self._pending = data
            return
        try:
            if end.start():  # more chunks here would be a part of the body, lost
                _headers_in(data[: end.start()].decode("latin-1"))
        except Fault as fault:
            self._fail(fault)
        else:
            self._end(len(data) - end.end())

    def _read_close(self) -> None:
        self.reusable = False
        if self._in_trailer and self._pending.endswith(b"\n"):  # only the last blank line is missing
            self._read_trailer(self._pending + b"\n", 0)
        elif self.status and self._left is None:
            self._end(0)
        else:
            raise lost_connection()

    def _end(self, surplus: int) -> None:
        self._ended = True
        self.holds = self._inflater is not None
        self.done = not self.holds
        if surplus:  # it would be taken for the next reply
            self.reusable = False

    def _fail(self, fault: Fault) -> None:
        self._failure, self.holds, self.reusable = fault, True, False


def _headers_in(text: str) -> dict[str, str]:
    """The headers on the lines after the first."""
    fields = _FIELD.findall(text)
    if len(fields) != text.count("\n"):
        first, _, rest = text.partition("\n")
        text = f"{first}\n{_FOLD.sub(' ', rest)}"
        fields = _FIELD.findall(text)
        if len(fields) != text.count("\n"):
            raise _not_http("a line of its head or trailer is not a header")
    if len(fields) > _MOST_HEADERS:
        raise _not_http("its headers do not end")
    headers: dict[str, str] = {}
    for name, value in fields:
        name, value = name.lower(), value.strip(" \t")
        if headers.setdefault(name, value) != value:  # proxies repeat headers, which changes nothing
            headers[name] += f", {value}"
    return headers


def _framing(headers: dict[str, str]) -> tuple[bool, int | None]:
    """Whether the body is chunked, and how much of it comes first. None lasts until the connection closes."""
    coding = headers.get("transfer-encoding", "").lower()
    if coding == "chunked":
        return True, 0
    if coding not in ("", "identity"):
        raise _not_http(f"its transfer coding is {headers['transfer-encoding']!r}")
    length = headers.get("content-length", "")
    if "," in length:
        length, *others = {each.strip() for each in length.split(",")}
        if others:
            raise _not_http("it gives more than one length")
    if len(length) > _MOST_LENGTH_DIGITS:
        raise _not_http("its length is out of range")
    return False, int(length) if length.isdecimal() else None
