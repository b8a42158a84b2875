"""Answer from a recording, and never go live."""

from __future__ import annotations

import difflib
import json
import re
import threading
from collections import Counter
from typing import Any, Self

from adapter_wire.faults import Fault
from adapter_wire.json_text import dump_json
from adapter_wire.profiles import PROFILES
from adapter_wire.redaction import DISTINCTIVE_SECRET, REDACTED
from adapter_wire.servers.identify import BACKENDS
from adapter_wire.transport import HttpRequest, HttpResponse

from .. import wire_file
from ..canned import CannedResponse, CannedTransport
from ..files import StrPath
from ..wire_file import Entry, Recording
from .matching import key_of, request_in

_LOOKUP_PATH = r"([^@?#]*)(?:/api/(?:version|tags|show|ps|chat)|/v1/models|/props)(?:\?.*)?"
#: Never dialled, but it shows in messages, which must not vary.
ORIGIN = "http://127.0.0.1:11434"
#: What a replayed Ollama calls itself if nobody asked the real one. It gets the newest profile.
UNRECORDED_VERSION = "0.0.0-unrecorded"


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
            self._entries.setdefault(key_of(entry), []).extend(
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
        self._signs = _signs(environment, own)

    def respond(self, request: HttpRequest) -> CannedResponse:
        asked = {"path": request.path, "subject": request.subject, "request": request_in(request)}
        key = self._recorded_key(key_of(asked))
        if key is None:
            # The release that made the recording may not have had this guard. The call itself must match.
            if request.subject and not any(
                each[:2] == (request.path, request.subject) for each in self._entries
            ):
                return CannedResponse(404, [])
            if not (request.api or self._was_identified):
                for path, (status, headers, body) in self._signs.items():
                    if request.path.endswith(path):
                        return CannedResponse(status, [body], headers)
                if request.path.endswith(("/api/version", "/v1/models")) or not self.recording.lookups:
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


def _signs(environment: dict[str, Any], lookup_paths: list[str]) -> dict[str, HttpResponse]:
    """The answers that name the server, for a recording that has none, from what else it shows."""
    endpoints = {path.partition("?")[0].rpartition("/")[2] for path in lookup_paths}
    for name, backend in BACKENDS.items():
        if environment.get("server") == name or environment.get(name) or backend.own_look_up in endpoints:
            return backend.sign_replies(str(environment.get(name) or UNRECORDED_VERSION))
    return {}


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
