"""NDJSON and server-sent events: bytes in, whole payloads out.

Bytes are split before they are decoded, since U+2028 and U+0085 are legal inside a JSON string.
"""

from __future__ import annotations

from . import limits
from .faults import too_large

BOM = b"\xef\xbb\xbf"
_PINGS = (b"ping", b"heartbeat", b"keepalive", b"keep-alive")
#: Stands before the payload of an event that the framing itself marks as an error.
ERROR_MARK = b"\x00error\x00"


class Lines:
    """Splits on LF, CRLF and CR, however the bytes arrive."""

    def __init__(self) -> None:
        self._open = bytearray()
        self._after_cr = False
        self._at_start = True

    def split(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. b"" ends the input, and with it the last line."""
        if not data:
            data = b"\n"
        elif self._after_cr and data[0] == 10:
            data = data[1:]
        ending = data[-1:]
        self._after_cr = ending == b"\r"
        lines = data.splitlines()
        rest = lines.pop() if ending not in b"\r\n" else b""
        if self._open and lines:
            lines[0] = bytes(self._open) + lines[0]
            self._open.clear()
        if rest:
            self._open += rest
            if len(self._open) > limits.EVENT:
                raise too_large("one event", limits.EVENT)
        if self._at_start and lines:
            self._at_start = False
            lines[0] = lines[0].removeprefix(BOM)
        return lines


class JsonLines(Lines):
    def feed(self, data: bytes) -> list[bytes]:
        return list(filter(bytes.strip, self.split(data)))


class ServerSentEvents(Lines):
    """Gives the data of each event. Comments, pings and events without data give nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._name = b""
        self._data: bytes | bytearray = b""

    def feed(self, data: bytes) -> list[bytes]:
        lines = self.split(data)
        if len(lines) == 2 and not (lines[1] or self._data or self._name) and lines[0][:7] == b"data: {":
            return [lines[0][6:].rstrip()]  # nearly every read is one event of one line
        if not data:
            lines.append(b"")
        payloads = []
        name, payload = self._name, self._data
        for line in lines:
            if not line:
                if name == b"error":
                    payloads.append(ERROR_MARK + payload)
                elif payload and name not in _PINGS:
                    payloads.append(bytes(payload))
                name = payload = b""
                continue
            field, _, value = line.lstrip().partition(b":")  # spaces may have been sent to keep it alive
            if field == b"data":
                if not payload:
                    payload = value.strip()
                    continue
                # No JSON goes on like this, so the server has left out the blank line between two events.
                if payload.endswith(b"}") and value.lstrip().startswith((b"{", b"[DONE]")) and not name:
                    payloads.append(bytes(payload))
                    payload = value.strip()
                    continue
                payload = payload if type(payload) is bytearray else bytearray(payload)
                payload += b"\n" + value
                if len(payload) > limits.EVENT:
                    raise too_large("one event", limits.EVENT)
            elif field == b"event":
                name = value.strip()
            # The standard skips these two. They are how servers fail in mid-stream, often before a [DONE].
            elif field == b"error":
                payloads.append(ERROR_MARK + value)
            elif field.startswith((b"{", b"[")):
                payloads.append(line.strip())
        self._name, self._data = name, payload
        return payloads


def document_start(data: bytes) -> bytes | None:
    """`data` from where a JSON or HTML document begins. b"" if it holds events; None if it is all padding."""
    start = data.lstrip(BOM + b" \t\r\n")
    if not start:
        return None
    return start if start[0] in b"{[<" else b""
