"""Record real traffic to a file, and replay it. Pass either one to an adapter as `transport=`."""

from __future__ import annotations

import difflib
import json
import platform
import re
import threading
import warnings
from collections import Counter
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
from adapter_wire.profiles import HOSTS, PROFILES
from adapter_wire.redaction import DISTINCTIVE_SECRET, REDACTED, distinctive_keys, redact, secrets_in
from adapter_wire.server_errors import error_in
from adapter_wire.servers.identify import BACKENDS
from adapter_wire.transport import Headers, HttpRequest, Transport
from adapters import AdapterError

from . import wire_file
from .canned import CannedResponse, CannedTransport
from .files import StrPath, check_writable, write_json
from .wire_file import Entry, Recording

_KEPT_HEADERS = ("content-type", "server", "retry-after", "retry-after-ms")
# Parts of a look-up that no adapter reads, and that are bulky or show the server's own folders.
_DROPPED_FROM_LOOKUPS = ("modelfile", "license", "tensors")
_CLOCK_FIELDS = r'"(?:created|created_at|expires_at|\w+_duration)": ?[^,}]*'
_NOT_REACHED = ("unreachable", "tls")
_LOOKUP_PATH = r"([^@?#]*)(?:/api/(?:version|tags|show|ps|chat)|/v1/models|/props)(?:\?.*)?"
#: Never dialled, but it shows in messages, which must not vary.
ORIGIN = "http://127.0.0.1:11434"
#: What a replayed Ollama calls itself if nobody asked the real one. It gets the newest profile.
UNRECORDED_VERSION = "0.0.0-unrecorded"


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
        sent = _sent(self.request)
        labels = {"model": str(sent.get("model") or "unnamed"), "adapter": self.request.api}
        entry = labels | self._labels | {"path": self.request.path, "request": sent} | self._reply()
        if len(self._pieces) > 1:
            entry["chunks"] = " ".join(str(len(piece)) for piece in self._pieces)
        return entry | self.ending | {"client_ms": round((self._last_heard - self._started) * 1000)}

    def lookup(self) -> Entry:
        entry = {"path": self.request.path, "subject": self.request.subject, "request": _sent(self.request)}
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


def _sent(request: HttpRequest) -> Any:
    return json.loads(redact(request.body.decode(), distinctive_keys(request.headers)) or "{}")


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
        self._entries: dict[tuple[str, str, str], list[Entry]] = {}
        self._asked: Counter[object] = Counter()
        self._lock = threading.Lock()
        for entry in (*self.recording.rows, *self.recording.lookups):
            self._entries.setdefault(_key(entry), []).extend(
                [entry] * min(max(entry.get("times", 1), 1), 10**5)
            )
        self._redacted = [key for key in self._entries if REDACTED in key[2]]
        own = [entry["path"] for entry in self.recording.lookups if "adapter" not in entry]
        self._was_identified = any(path.endswith("/api/version") for path in own)
        environment = self.recording.environment
        named = str(environment.get("server"))
        #: For an adapter's `base_url`: on loopback, and under the prefix that was recorded.
        self.base_url = ORIGIN + _base_path(self.recording.rows, own)
        #: For its `server`: "auto", unless the recording names a profile and has nothing to show it by.
        self.server = "auto"
        if named in PROFILES and not (self._was_identified or environment.get(named)):
            self.server = named
        self._identity = _identity(environment, own)

    def respond(self, request: HttpRequest) -> CannedResponse:
        asked = {"path": request.path, "subject": request.subject, "request": _sent(request)}
        key = self._recorded_key(_key(asked))
        if key is None:
            # The release that made the recording may not have had this guard. The call itself must match.
            if request.subject and not any(
                each[:2] == (request.path, request.subject) for each in self._entries
            ):
                return CannedResponse(404, [])
            if not (request.api or self._was_identified):
                if request.path.endswith("/api/version"):
                    return response_of(self._identity)
                if request.path.endswith("/v1/models") or not self.recording.lookups:
                    return CannedResponse(404, [])
            raise ReplayMiss(self._explain_miss(request, asked))
        entries = self._entries[key]
        with self._lock:
            turn = self._asked[key]
            self._asked[key] += 1
        return response_of(entries[min(turn, len(entries) - 1)])

    def _recorded_key(self, asked: tuple[str, str, str]) -> tuple[str, str, str] | None:
        spellings = asked, ("", *asked[1:])  # a row need not have a path
        if exact := next((key for key in spellings if key in self._entries), None):
            return exact
        # Whoever replays need not have the key, and then nothing removes it from the prompt.
        for key in self._redacted:
            pattern = rf'[^\s"]{{{DISTINCTIVE_SECRET},}}'.join(map(re.escape, key[2].split(REDACTED)))
            if key[:2] == asked[:2] and re.fullmatch(pattern, asked[2]):
                return key
        return None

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


def _base_path(rows: list[Entry], lookup_paths: list[str]) -> str:
    """A whole endpoint, since a bare prefix such as /api would be read as a part of one."""
    if path := next((row["path"] for row in rows if row.get("path")), None):
        return str(path)
    roots = (found[1] for path in lookup_paths if (found := re.fullmatch(_LOOKUP_PATH, path)))
    root = max(roots, key=len, default="")
    return root and f"{root}/v1"


def _identity(environment: dict[str, Any], lookup_paths: list[str]) -> Entry:
    """An answer to /api/version for a recording that has none, from what else it shows of its server."""
    endpoints = {path.partition("?")[0].rpartition("/")[2] for path in lookup_paths}
    for name, backend in BACKENDS.items():
        if environment.get("server") == name or environment.get(name) or backend.own_look_up in endpoints:
            status, headers, body = backend.version_reply(str(environment.get(name) or UNRECORDED_VERSION))
            return {"status": status, "headers": headers, "body": body.decode()}
    return {"status": 404, "body": ""}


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
