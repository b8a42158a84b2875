"""One exchange as it is recorded, and the entry that it becomes."""

from __future__ import annotations

import re
from contextlib import suppress
from time import monotonic
from typing import Any

from adapter_wire.faults import Fault
from adapter_wire.json_text import dig, dump_json, load_json, text_of
from adapter_wire.redaction import redact
from adapter_wire.transport import HttpRequest
from adapters import ADAPTERS

from ..measures import is_measure
from ..wire_file import Entry
from .keys import body_without_keys, keys_of
from .matching import asked_in, chat_api

KEPT_HEADERS = ("content-type", "server", "retry-after", "retry-after-ms")
NOT_REACHED = ("unreachable", "tls")
# Parts of a look-up that no adapter reads, and that are bulky or show the server's own folders.
_DROPPED_FROM_LOOKUPS = ("modelfile", "license", "tensors")


class Tape:
    """A response that keeps what is read from it."""

    def __init__(self, request: HttpRequest, labels: dict[str, Any]) -> None:
        self.request = request
        self.status = 0
        self.headers: Any = {}
        #: The error that the call ended in, if it did.
        self.ending: dict[str, str] = {}
        self._labels = labels
        self._source: Any = None
        self._pieces: list[bytes] = []
        self._started = self._last_heard = monotonic()
        # Stands until the body ends, so that replay never passes off a part as the whole.
        self._failure: dict[str, str] | None = {"reason": "cut", "message": "the caller left the reply here"}

    @property
    def reached_server(self) -> bool:
        return dig(self._failure, "reason") not in NOT_REACHED

    def begin(self, source: Any) -> None:
        self._source, self.status, self.headers = source, source.status, source.headers

    def fail(self, fault: Fault) -> None:
        self._failure = {
            "reason": fault.reason,
            "message": redact(str(fault), keys_of(self.request).every),
        }

    def read(self, deadline: float) -> bytes:
        try:
            return self._keep(self._source.read(deadline))
        except Fault as fault:
            self.fail(fault)
            raise

    async def aread(self, deadline: float) -> bytes:
        try:
            return self._keep(await self._source.aread(deadline))
        except Fault as fault:
            self.fail(fault)
            raise

    def _keep(self, piece: bytes) -> bytes:
        self._last_heard = monotonic()
        if piece:
            self._pieces.append(piece)
        else:
            self._failure = None
        return piece

    def close(self) -> None:
        self._source.close()

    def entry(self) -> tuple[Entry, bool]:
        """What is stored, and whether it is a row."""
        asked, reply = asked_in(self.request), self._reply()
        # A count or an embedding has no one row, so each of its exchanges says which case it served.
        part_of = {"measure": self._labels} if is_measure(self._labels) else {}
        if not self.request.api:
            return asked | _without_bulk(reply) | part_of, False
        if len(self._pieces) > 1:
            reply["chunks"] = " ".join(str(len(piece)) for piece in self._pieces)
        if not self._is_chat(asked):  # its caller may read any part
            return asked | reply | {"adapter": self.request.api} | self.ending | part_of, False
        model = text_of(asked["request"].get("model")) or ""
        labels = {"model": model if model.strip() and model.isprintable() else "unnamed"}
        asked["path"], mark, query = asked["path"].partition("?")
        row = (
            labels | {"adapter": self.request.api} | self._labels | asked | ({"query": query} if mark else {})
        )
        milliseconds = round((self._last_heard - self._started) * 1000)
        return row | reply | self.ending | {"client_ms": milliseconds}, True

    def _is_chat(self, asked: Entry) -> bool:
        path, sent = asked["path"].partition("?")[0], asked.get("request")
        if self.request.purpose != "call" or type(sent) is not dict or re.search("[@#]", path):
            return False
        if "stream" in sent or chat_api(path):
            return True
        # A format of the user's own may ask for a stream in another way.
        return self.request.api not in ADAPTERS and not re.search(r"(embed|token|template)\w*$", path)

    def _reply(self) -> Entry:
        keys = keys_of(self.request)
        body = b"".join(self._pieces).decode("utf-8", "surrogateescape")
        entry = {
            "status": self.status or None,
            "headers": {
                name: redact(self.headers[name], keys.every) for name in KEPT_HEADERS if name in self.headers
            },
            "body": body_without_keys(body, self.status, keys),
        }
        return entry | {"failure": self._failure} if self._failure else entry


def _without_bulk(reply: Entry) -> Entry:
    with suppress(ValueError, AttributeError, TypeError):
        document = load_json(reply["body"])
        if dropped := [key for key in _DROPPED_FROM_LOOKUPS if document.pop(key, None) is not None]:
            return reply | {"body": dump_json(document), "dropped": dropped}
    return reply
