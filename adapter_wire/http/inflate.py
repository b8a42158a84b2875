"""Compressed bodies, which some servers send although identity was asked for."""

from __future__ import annotations

import zlib

from .. import limits
from ..faults import Fault, too_large

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE = 2**18


class Inflater:
    """Inflates a piece at a time, so that a small bomb never becomes a large allocation."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._waiting = b""
        self._received = 0

    def feed(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > limits.REPLY:
            raise too_large("the reply", limits.REPLY)
        self._waiting = data

    def finish(self) -> None:
        if self._received and not self._stream.eof:
            raise Fault("cut", "the compressed reply ended early")

    def take(self) -> bytes:
        """The next inflated piece, or b"" when more must be fed."""
        while self._waiting or not self._stream.eof:
            if self._stream.eof:  # gzip allows one member after another
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._stream.decompress(self._waiting, _PIECE)
            except zlib.error as error:
                raise Fault("malformed", f"the reply cannot be inflated: {error}") from None
            self._waiting = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if piece or not self._waiting:
                return piece
        return b""


def inflater_for(status: int, header: str) -> Inflater | None:
    encoding = header.lower()
    if encoding in ("gzip", "x-gzip", "deflate"):
        return Inflater()
    if encoding in ("", "identity", "none", "utf-8") or status != 200:
        return None
    message = f"the reply is encoded as {header!r}, which was not asked for"
    raise Fault("malformed", message, status=status)
