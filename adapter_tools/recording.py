"""Record real traffic to a file, and replay it. Pass either one to an adapter as `transport=`."""

from __future__ import annotations

import difflib
import json
import platform
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from time import monotonic
from typing import Any, Self

from adapter_wire import __version__
from adapter_wire.faults import Fault
from adapter_wire.text import DISTINCTIVE_SECRET, dump_json, load_json, redact, secrets_in
from adapter_wire.transport import HttpRequest, HttpTransport, Transport
from adapters import AdapterError

from . import wire_file
from .canned import CannedResponse, CannedTransport
from .files import StrPath, check_writable, write_json
from .wire_file import Entry, Recording

_KEPT_HEADERS = ("content-type", "server", "retry-after", "retry-after-ms")
# Parts of a look-up that no adapter reads, and that are bulky or show the server's own folders.
_DROPPED_FROM_LOOKUPS = ("modelfile", "license", "tensors")
_CLOCK_FIELDS = r'"(?:created|created_at|expires_at|\w+_duration)": ?[^,}]*'


class Recorder:
    """Passes traffic on, and writes it to `path` when its `with` ends. A crash writes nothing."""

    replayable = True

    def __init__(self, path: StrPath, transport: Transport | None = None) -> None:
        check_writable(path)
        self.path = path
        #: Keys for the rows recorded from now on, such as {"case": "checkout"}.
        self.labels: dict[str, Any] = {}
        self.environment: dict[str, Any] = {}
        self.unsent: list[Entry] = []
        self._transport = transport or HttpTransport()
        self._tapes: list[_Tape] = []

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
        tape = _Tape(request, dict(self.labels))
        self._tapes.append(tape)  # atomic, and each tape is then written by its own caller alone
        try:
            yield tape
        except Fault as fault:
            tape.fail(fault)
            raise

    def rows_so_far(self) -> int:
        return sum(1 for tape in self._tapes if tape.request.api)

    def save(self) -> None:
        tapes = list(self._tapes)
        chats = [tape for tape in tapes if tape.request.api]
        environment = {"python": platform.python_version(), "platform": platform.system()}
        document = {
            "format_version": wire_file.FORMAT_VERSION,
            "recorded_on": date.today().isoformat(),
            "environment": environment | {"adapter_version": __version__} | self.environment,
            "rows": [tape.row(number) for number, tape in enumerate(chats, 1)],
            "unsent": self.unsent,
            "lookups": _without_repeats(tape.lookup() for tape in tapes if not tape.request.api),
        }
        write_json(self.path, document)

    def close(self) -> None:
        self._transport.close()

    async def aclose(self) -> None:
        await self._transport.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        # A call that failed is often the point of recording.
        if error is None or (isinstance(error, AdapterError) and error.reason not in ("unreachable", "tls")):
            self.save()


class _Tape:
    """A response that keeps what is read from it."""

    def __init__(self, request: HttpRequest, labels: dict[str, Any]) -> None:
        self.request = request
        self.status = 0
        self.headers: Any = {}
        self._labels = labels
        self._source: Any = None
        self._pieces: list[bytes] = []
        self._started = self._last_heard = monotonic()
        # Stands until the body ends, so that replay never passes off a part as the whole.
        self._failure: dict[str, str] | None = {"reason": "cut", "message": "the caller left the reply here"}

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

    def row(self, number: int) -> Entry:
        sent = _sent(self.request)
        labels = {"model": str(sent.get("model", "")), "adapter": self.request.api, "case": f"call-{number}"}
        entry = labels | self._labels | {"path": self.request.path, "request": sent} | self._reply()
        if len(self._pieces) > 1:
            entry["chunks"] = " ".join(str(len(piece)) for piece in self._pieces)
        return entry | {"client_ms": round((self._last_heard - self._started) * 1000)}

    def lookup(self) -> Entry:
        entry = {"path": self.request.path, "subject": self.request.subject, "request": _sent(self.request)}
        entry = {key: value for key, value in entry.items() if value} | self._reply()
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
            "body": redact(body, _distinctive(self.request) if self.status == 200 else secrets),
        }
        return entry | {"failure": self._failure} if self._failure else entry


def _distinctive(request: HttpRequest) -> list[str]:
    """Keys that cannot be ordinary words, so that removing them from prompts and answers loses nothing."""
    return [secret for secret in secrets_in(request.headers) if len(secret) >= DISTINCTIVE_SECRET]


def _sent(request: HttpRequest) -> Any:
    return json.loads(redact(request.body.decode(), _distinctive(request)) or "{}")


def _key(entry: Entry) -> tuple[str, str, str]:
    return (
        entry.get("path", ""),
        entry.get("subject", ""),
        json.dumps(entry.get("request") or {}, sort_keys=True),
    )


def _without_repeats(lookups: Iterable[Entry]) -> list[Entry]:
    """Count an answer that is the same as the last one to that question, instead of storing it again."""
    kept: list[Entry] = []
    latest: dict[object, Entry] = {}
    for entry in lookups:
        before = latest.get(key := _key(entry))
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


class ReplayMiss(AssertionError):
    """A request that the recording does not have. It is no AdapterError, so that nothing swallows it."""


class Replay(CannedTransport):
    """Answers from a recording and never goes live. Equal requests get their replies in recorded order."""

    def __init__(self, source: StrPath | Recording) -> None:
        super().__init__(self.respond)
        self._name = "the recording" if isinstance(source, Recording) else str(source)
        self.recording = source if isinstance(source, Recording) else wire_file.load(source)
        self._entries: dict[object, list[Entry]] = {}
        self._asked: Counter[object] = Counter()
        self._lock = threading.Lock()
        for entry in (*self.recording.rows, *self.recording.lookups):
            self._entries.setdefault(_key(entry), []).extend(
                [entry] * min(max(entry.get("times", 1), 1), 10**5)
            )

    def respond(self, request: HttpRequest) -> CannedResponse:
        asked = {"path": request.path, "subject": request.subject, "request": _sent(request)}
        key = _key(asked)
        entries = self._entries.get(key) or self._entries.get(("", *key[1:]))  # a row need not have a path
        if entries is None:
            if not (request.api or self.recording.lookups):
                return CannedResponse(404, [])
            raise ReplayMiss(self._explain_miss(request, asked))
        with self._lock:
            turn = self._asked[key]
            self._asked[key] += 1
        return response_of(entries[min(turn, len(entries) - 1)])

    def _explain_miss(self, request: HttpRequest, asked: Entry) -> str:
        wanted = _outline(asked)
        entries = self.recording.rows if request.api else self.recording.lookups
        lines = set(wanted)
        nearest = min(map(_outline, entries), key=lambda outline: len(lines ^ set(outline)), default=None)
        what = (
            "request" if request.api else request.subject if request.body and request.subject else "look-up"
        )
        missing = f"{self._name} has no such {what}: {request.path} {dump_json(asked['request'])[:1000]}"
        if nearest is None:
            return f"{missing}\nIt has no requests at all. Record it again."
        changes = list(difflib.unified_diff(nearest, wanted, "nearest recorded", "sent", n=2, lineterm=""))
        return "\n".join(
            [missing, *(line[:300] for line in changes[:60]), "If that is intended, record again."]
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def _outline(entry: Entry) -> list[str]:
    request = json.dumps(entry.get("request") or {}, indent=1, sort_keys=True)
    return [f"path: {entry.get('path', '')} {entry.get('subject', '')}".rstrip(), *request.split("\n")]


def response_of(entry: Entry) -> CannedResponse:
    """A recorded reply, to be read as it first was."""
    failure = entry.get("failure")
    fault = failure and Fault(failure["reason"], failure["message"])
    if fault and entry["status"] is None:
        raise fault
    return CannedResponse(entry["status"], wire_file.chunks_of(entry), entry.get("headers"), fault)
