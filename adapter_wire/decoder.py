"""From a reply's bytes to its accumulator, through a format's two readers."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import Any, ClassVar, Protocol

from . import limits
from .faults import Fault, too_large
from .framing import BOM, ERROR_MARK, JsonLines, ServerSentEvents, document_start
from .json_text import load_json
from .reply import Reply
from .server_errors import error_in, read_error
from .transport import HttpResponse

Reader = Callable[[Any, Reply], None]
FRAMINGS: dict[str, type[JsonLines | ServerSentEvents]] = {"ndjson": JsonLines, "sse": ServerSentEvents}
_OPEN_BRACE = ord("{")
# Readers index a document as if it had the right shape. These are what a wrong one raises.
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


class Readers(Protocol):
    """The part of a format that reads."""

    framing: ClassVar[str]

    def read_whole(self, document: Any, reply: Reply) -> None: ...

    def read_event(self, event: Any, reply: Reply) -> None: ...


def decode_response(response: HttpResponse, format: Readers, reply: Reply, stream: bool = False) -> None:
    """Fill `reply` from a response that has all arrived, or raise what it reports."""
    if response.status != 200:
        raise read_error(response.status, response.body, response.headers)
    if not stream:
        reply.raw = response.body
        decode_whole(response.body, format.read_whole, reply)
        return
    decoder = StreamDecoder(format, reply)
    decoder.feed(response.body)
    if not decoder.done:
        decoder.feed(b"")
    if decoder.fault is not None:
        raise decoder.fault


def decode_document(payload: bytes, read: Reader, reply: Reply) -> bool:
    """Read one JSON document, a whole reply or an event, into `reply`. False if it was only a ping."""
    try:
        document = load_json(payload.decode(), True)
    except ValueError as error:
        raise Fault("malformed", f"the reply is not JSON ({error})", raw=payload) from None
    except MemoryError:  # as text, a reply within the limit can take eight times its size
        raise Fault("too_large", "the reply does not fit in memory", raw=payload) from None
    try:
        if type(document) is dict and "error" not in document:
            kind = document.get("type") or document.get("object")
            if kind == "ping":
                return False
            failed = kind == "error"
        else:
            failed = error_in(document) is not None
        if not failed:
            read(document, reply)
            return True
    except _WRONG_SHAPE as error:
        cause = f"{type(error).__name__}: {error}"
        raise Fault("malformed", f"the reply does not have this API's shape ({cause})", raw=payload) from None
    except Fault as fault:
        fault.raw = fault.raw or payload
        raise
    raise read_error(200, payload)


def decode_whole(body: bytes, read: Reader, reply: Reply) -> None:
    if len(body) > limits.REPLY:
        raise too_large("the reply", limits.REPLY)
    decode_document(body.removeprefix(BOM), read, reply)


class StreamDecoder:
    """Takes a stream's bytes as they come. It keeps its failure, so that earlier deltas go out first."""

    def __init__(self, format: Readers, reply: Reply) -> None:
        self._frames = FRAMINGS[format.framing]().feed
        self._read_event = format.read_event
        self._read_whole = format.read_whole
        self.reply = reply
        self._size = 0
        # Some servers answer a request for events with one JSON document, mostly an error.
        self._is_whole = None if format.framing == "sse" else False
        self._whole = bytearray()
        self.done = False
        self.fault: Fault | None = None

    def feed(self, data: bytes) -> bool:
        """Take the next bytes, b"" at the body's end. True if they completed a real event."""
        reply, real = self.reply, False
        if reply.raw is None:
            reply.raw = b""
        try:
            self._size += len(data)
            if self._size > limits.REPLY:
                raise too_large("the reply", limits.REPLY)
            if self._is_whole is not False and self._take_whole(data):
                return False
            for payload in self._frames(data):
                if len(payload) > limits.EVENT:
                    raise too_large("one event", limits.EVENT)
                if payload[0] != _OPEN_BRACE and self._take_marker(payload):
                    break
                reply.raw = payload
                real |= decode_document(payload, self._read_event, reply)
                if reply.ended:
                    break
        except Fault as fault:
            if not data and not self._is_whole and fault.reason == "malformed":
                self.fault = Fault(
                    "incomplete", "the stream ended inside an event", status=fault.status, raw=fault.raw
                )
            else:
                self.fault = fault
            self.done = True
        else:
            self.done = reply.ended or not data
        if reply.first_token_at is None and (reply.deltas or reply.calls):
            reply.first_token_at = monotonic()
        return real

    def discard(self) -> None:
        """Let go of what was unfinished when the stream failed, which may be large."""
        self._frames, self._whole = JsonLines().feed, bytearray()

    def _take_marker(self, payload: bytes) -> bool:
        if payload.startswith(ERROR_MARK):
            raise read_error(200, payload.removeprefix(ERROR_MARK))
        self.reply.ended = payload == b"[DONE]"
        return self.reply.ended

    def _take_whole(self, data: bytes) -> bool:
        if self._is_whole is None and (start := document_start(data)) is not None:
            self._is_whole, data = bool(start), start
        if not self._is_whole:
            return False
        self._whole += data
        if not data:
            self.done = True
            decode_whole(bytes(self._whole), self._read_whole, self.reply)
        return True
