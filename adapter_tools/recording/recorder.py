"""Pass real traffic on, and write it to a file."""

from __future__ import annotations

import platform
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from time import monotonic
from typing import Any, Self
from weakref import WeakSet

from adapter_wire import __version__
from adapter_wire.faults import Fault
from adapter_wire.http.client import HttpTransport
from adapter_wire.json_text import dig, dump_json, load_json
from adapter_wire.profiles import HOSTS
from adapter_wire.redaction import distinctive_keys, redact, secrets_in
from adapter_wire.server_errors import error_in
from adapter_wire.transport import Headers, HttpRequest, Transport
from adapters import AdapterError

from .. import wire_file
from ..files import StrPath, check_writable, write_json
from ..wire_file import Entry, Recording
from .matching import key_of, request_in

_KEPT_HEADERS = ("content-type", "server", "retry-after", "retry-after-ms")
# Parts of a look-up that no adapter reads, and that are bulky or show the server's own folders.
_DROPPED_FROM_LOOKUPS = ("modelfile", "license", "tensors")
_CLOCK_FIELDS = r'"(?:created|created_at|expires_at|\w+_duration)": ?[^,}]*'
_NOT_REACHED = ("unreachable", "tls")


class Recorder:
    """Passes traffic on, and writes it to `path` when its `with` ends. A crash writes nothing."""

    replayable = True

    def __init__(self, path: StrPath, transport: Transport | None = None) -> None:
        check_writable(path)
        self.path = path
        #: Keys for the rows recorded from now on, such as {"case": "checkout"}.
        self.labels: dict[str, Any] = {}
        self.environment: dict[str, Any] = {}
        self._transport = transport or HttpTransport()
        # Appending is atomic, and each tape is then written by its own caller alone.
        self._tapes: list[_Tape] = []
        #: In order, the tape of each call that was sent and the entry of each that was not.
        self._calls: list[_Tape | Entry] = []
        self._told: WeakSet[AdapterError] = WeakSet()

    def open(self, request: HttpRequest, deadline: float) -> _Tape:
        with self._new_tape(request) as tape:
            tape.begin(self._transport.open(request, deadline))
        return tape

    async def aopen(self, request: HttpRequest, deadline: float) -> _Tape:
        with self._new_tape(request) as tape:
            tape.begin(await self._transport.aopen(request, deadline))
        return tape

    @contextmanager
    def _new_tape(self, request: HttpRequest) -> Iterator[_Tape]:
        if request.feedback is not None:  # the adapter may know only a wrapper around this one
            request.feedback.heed(self)
            request.feedback.heed(self._transport)
        tape = _Tape(request, dict(self.labels))
        self._tapes.append(tape)
        if request.purpose == "call":
            self._calls.append(tape)
        try:
            yield tape
        except Fault as fault:
            tape.fail(fault)
            raise

    def call_failed(self, api: str, model: str, request: HttpRequest | None, error: AdapterError) -> None:
        """Keep how a call ended. Its reply may look sound to anyone who does not know what was asked."""
        if error in self._told:  # by the adapter, and again by a wrapper
            return
        self._told.add(error)
        ending = wire_file.error_keys(error)
        if request is None:
            self._calls.append({"model": model, "adapter": api} | self.labels | ending)
        # A wrapper may have passed on a copy of the request, with other headers.
        elif tape := next(
            (tape for tape in reversed(self._tapes) if tape.request.body is request.body), None
        ):
            tape.ending = ending

    def save(self) -> Recording:
        tapes = list(self._tapes)
        addresses = {tape.request.address for tape in tapes}
        entries = []
        for number, call in enumerate(list(self._calls), 1):
            entry = call.row() if isinstance(call, _Tape) else call
            entry = {"model": "", "adapter": "", "case": f"call-{number}"} | entry
            for address in addresses if "message" in entry else ():  # the file does not name the host
                entry["message"] = entry["message"].replace(f"({address.url()}/", "(/")
            entries.append(entry)
        environment = {"python": platform.python_version(), "platform": platform.system()}
        # No look-up shows a server that is known by its host, and a replay has another host.
        if hosted := {HOSTS[each.host].name for each in addresses if each.host in HOSTS}:
            environment["server"] = min(hosted)
        recording = Recording(
            environment | {"adapter_version": __version__} | self.environment,
            [entry for entry in entries if "status" in entry],
            [entry for entry in entries if "status" not in entry],
            _without_repeats(tape.lookup() for tape in tapes if tape.request.purpose != "call"),
        )
        head = {"format_version": wire_file.FORMAT_VERSION, "recorded_on": date.today().isoformat()}
        write_json(self.path, head | recording._asdict())
        return recording

    def close(self) -> None:
        self._transport.close()

    async def aclose(self) -> None:
        await self._transport.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        # A call that failed is often the point of recording.
        if error is not None and (not isinstance(error, AdapterError) or error.reason in _NOT_REACHED):
            return
        if self._tapes and not any(tape.reached_server for tape in self._tapes):
            # The application caught the error, so nothing else will say so.
            warnings.warn(f"no server was reached, so {self.path} was not written", stacklevel=2)
        else:
            self.save()


class _Tape:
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
        return dig(self._failure, "reason") not in _NOT_REACHED

    def begin(self, source: Any) -> None:
        self._source, self.status, self.headers = source, source.status, source.headers

    def fail(self, fault: Fault) -> None:
        self._failure = {
            "reason": fault.reason,
            "message": redact(str(fault), secrets_in(self.request.headers)),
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

    def row(self) -> Entry:
        sent = request_in(self.request)
        labels = {"model": str(sent.get("model") or "unnamed"), "adapter": self.request.api}
        entry = labels | self._labels | {"path": self.request.path, "request": sent} | self._reply()
        if len(self._pieces) > 1:
            entry["chunks"] = " ".join(str(len(piece)) for piece in self._pieces)
        return entry | self.ending | {"client_ms": round((self._last_heard - self._started) * 1000)}

    def lookup(self) -> Entry:
        entry = {
            "path": self.request.path,
            "subject": self.request.subject,
            "request": request_in(self.request),
        }
        entry = {key: value for key, value in entry.items() if value} | self._reply()
        if self.request.api:  # a raw send, of which the caller may read any part
            return entry | {"adapter": self.request.api}
        with suppress(ValueError, AttributeError):
            document = load_json(entry["body"])
            if dropped := [key for key in _DROPPED_FROM_LOOKUPS if document.pop(key, None) is not None]:
                entry.update(body=dump_json(document), dropped=dropped)
        return entry

    def _reply(self) -> Entry:
        secrets = secrets_in(self.request.headers)
        body = b"".join(self._pieces).decode("utf-8", "surrogateescape")
        entry = {
            "status": self.status or None,
            "headers": {
                name: redact(self.headers[name], secrets) for name in _KEPT_HEADERS if name in self.headers
            },
            "body": _without_keys(body, self.request.headers)
            if self.status == 200
            else redact(body, secrets),
        }
        return entry | {"failure": self._failure} if self._failure else entry


def _without_keys(body: str, headers: Headers) -> str:
    """A 200's body without distinctive keys, and any error in it, or in one of its events, without any."""
    secrets = secrets_in(headers)
    parts = [body] if _is_error(body) else body.split("\n")
    cleared = (redact(part, secrets) if _is_error(part.removeprefix("data:")) else part for part in parts)
    return redact("\n".join(cleared), distinctive_keys(headers))


def _is_error(text: str) -> bool:
    try:
        document = load_json(text.removeprefix("\N{BYTE ORDER MARK}")) if "error" in text else None
    except ValueError:
        return False
    return any(map(error_in, (document, dig(document, "choices", 0), dig(document, "response"))))


def _without_repeats(lookups: Iterable[Entry]) -> list[Entry]:
    """Count an answer that is the same as the last one to that question, instead of storing it again."""
    kept: list[Entry] = []
    latest: dict[object, Entry] = {}
    for entry in lookups:
        before = latest.get(key := key_of(entry))
        if before is not None and _gist(before) == _gist(entry):
            before["times"] = before.get("times", 1) + 1
        else:
            kept.append(entry)
            latest[key] = entry
    return kept


def _gist(lookup: Entry) -> object:
    """An answer without its clock readings, and without the order of a model list, which Ollama varies."""
    body = re.sub(_CLOCK_FIELDS, "", lookup["body"])
    return lookup["status"], lookup.get("failure"), sorted(re.split(r"\[{|},{|}\]", body))
