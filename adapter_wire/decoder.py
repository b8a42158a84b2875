"""From a reply's bytes to its accumulator, through a format's two readers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .faults import EVENT_LIMIT, REPLY_LIMIT, Fault, error_in, read_error, too_large
from .framing import BOM, ERROR_MARK, JsonLines, ServerSentEvents, document_start
from .reply import Reply
from .text import load_json

Reader = Callable[[Any, Reply], None]
FRAMINGS: dict[str, type[JsonLines | ServerSentEvents]] = {"ndjson": JsonLines, "sse": ServerSentEvents}
# Readers index a document as if it had the right shape. These are what a wrong one raises.
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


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
        fault.details.setdefault("raw", payload)
        raise
    raise read_error(200, payload)


def decode_whole(body: bytes, read: Reader, reply: Reply) -> None:
    if len(body) > REPLY_LIMIT:
        raise too_large("the reply", REPLY_LIMIT)
    decode_document(body.removeprefix(BOM), read, reply)


class StreamDecoder:
    """Takes a stream's bytes as they come. It keeps its failure, so that earlier deltas go out first."""

    def __init__(self, framing: str, read_event: Reader, read_whole: Reader, reply: Reply) -> None:
        self._frames = FRAMINGS[framing]().feed
        self._read_event = read_event
        self._read_whole = read_whole
        self._reply = reply
        self._size = 0
        # Some servers answer a request for events with one JSON document, mostly an error.
        self._is_whole = None if framing == "sse" else False
        self._whole = bytearray()
        self.last_event = b""
        self.done = False
        self.fault: Fault | None = None

    def feed(self, data: bytes) -> bool:
        """Take the next bytes, b"" at the body's end. True if they completed a real event."""
        reply, real = self._reply, False
        try:
            self._size += len(data)
            if self._size > REPLY_LIMIT:
                raise too_large("the reply", REPLY_LIMIT)
            if self._is_whole is not False and self._take_whole(data):
                return False
            for payload in self._frames(data):
                if len(payload) > EVENT_LIMIT:
                    raise too_large("one event", EVENT_LIMIT)
                if payload[0] != 123 and self._take_marker(payload):  # nearly all begin with "{"
                    break
                self.last_event = payload
                real |= decode_document(payload, self._read_event, reply)
                if reply.ended:
                    break
        except Fault as fault:
            if not data and not self._is_whole and fault.reason == "malformed":
                self.fault = Fault("incomplete", "the stream ended inside an event", **fault.details)
            else:
                self.fault = fault
            self.done = True
        else:
            self.done = reply.ended or not data
        return real

    def _take_marker(self, payload: bytes) -> bool:
        if payload.startswith(ERROR_MARK):
            raise read_error(200, payload.removeprefix(ERROR_MARK))
        self._reply.ended = payload == b"[DONE]"
        return self._reply.ended

    def _take_whole(self, data: bytes) -> bool:
        if self._is_whole is None and (start := document_start(data)) is not None:
            self._is_whole, data = bool(start), start
        if not self._is_whole:
            return False
        self._whole += data
        if not data:
            self.done = True
            decode_whole(bytes(self._whole), self._read_whole, self._reply)
        return True
