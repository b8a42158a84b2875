"""Answer from a recording, and never go live."""

from __future__ import annotations

import re
from typing import Any, Self

from adapter_wire.faults import Fault
from adapter_wire.profiles import PROFILES
from adapter_wire.servers.identify import BACKENDS
from adapter_wire.transport import HttpRequest, HttpResponse

from .. import wire_file
from ..canned import CannedResponse, CannedTransport
from ..files import StrPath
from ..wire_file import Entry, Recording
from .matching import Index, asked_in, explain_miss

_LOOKUP_PATH = r"([^@?#]*)(?:/api/(?:version|tags|show|ps|chat)|/v1/models|/props)(?:\?.*)?"
# A 404 to one of these would pass for the server's word on a model, which an application might swallow.
_ASKED_FOR_THE_CALLER = r"(?:/api/(?:show|ps)|/v1/models)(?:\?|$)"
_NOT_FOUND: Entry = {"status": 404, "body": ""}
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
        self._index = Index([*self.recording.rows, *self.recording.lookups])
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
        asked = asked_in(request)
        entry = self._index.next_reply(asked) or self._stand_in(request)
        if entry is None:
            raise ReplayMiss(explain_miss(self._name, self.recording, asked))
        return response_of(entry)

    def _stand_in(self, request: HttpRequest) -> Entry | None:
        """An answer to a question of the library's own, which the release that recorded may not have asked.

        The call itself must always match, so a changed prompt is still a miss.
        """
        if request.api or request.subject == "token count":
            return None
        if request.subject or request.purpose == "check":  # its guard then reports what it could not check
            return _NOT_FOUND
        if not self._was_identified:
            for path, (status, headers, body) in self._signs.items():
                if request.path.endswith(path):
                    return {"status": status, "headers": headers, "body": body.decode()}
            if request.path.endswith("/v1/models") or not self.recording.lookups:
                return _NOT_FOUND
        is_new = not (re.search(_ASKED_FOR_THE_CALLER, request.path) or self._index.has_path(request.path))
        return _NOT_FOUND if is_new else None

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


def response_of(entry: Entry) -> CannedResponse:
    """A recorded reply, to be read as it first was."""
    failure = entry.get("failure")
    fault = failure and Fault(failure["reason"], failure["message"])
    if fault and entry["status"] is None:
        raise fault
    return CannedResponse(entry["status"], wire_file.chunks_of(entry), entry.get("headers"), fault)
