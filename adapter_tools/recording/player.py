"""Run a recording's entries through the adapters again, to see how each one ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from adapter_wire.decoder import StreamDecoder
from adapter_wire.faults import kind_of
from adapter_wire.json_text import dig
from adapter_wire.reply import Reply
from adapter_wire.transport import HttpRequest
from adapters import ADAPTERS, PROFILES, Adapter, AdapterError, ChatResult, Partial

from ..canned import CannedResponse, CannedTransport
from ..cases import CASES, Case, Ending, ask
from ..measures import Measured, is_measure, measure
from ..wire_file import Entry, Recording, body_bytes, error_of, is_stream
from .replay import ORIGIN, Replay, ReplayMiss, response_of

_LABELS = ("model", "adapter", "case")


class Player:
    """Runs a recording's entries again. `formats` are the adapter classes beyond the built-in ones."""

    def __init__(self, recording: Recording, formats: Iterable[type[Adapter]] = ()) -> None:
        self.recording = recording
        self.formats = ADAPTERS | {format.name: format for format in formats}
        lookups = [entry for entry in recording.lookups if "measure" not in entry]
        self._lookups = Replay(recording._replace(rows=[], lookups=lookups))
        self._paths = {row["adapter"]: row.get("path", "") for row in recording.rows}
        server = str(recording.environment.get("server"))
        named = server if server in PROFILES else "generic"
        self._server = self._lookups.server if recording.lookups else named

    def entries(self) -> list[Entry]:
        """The chat calls."""
        return [*self.recording.rows, *(each for each in self.recording.unsent if not is_measure(each))]

    def measures(self) -> list[Entry]:
        """The count and embedding cases, each with its labels, its `exchanges`, and any recorded error."""
        found: dict[tuple[str, str, str], Entry] = {}
        for entry in (*self.recording.lookups, *self.recording.unsent):
            labels = entry.get("measure", entry)
            if "measure" in entry and not all(type(dig(labels, name)) is str for name in _LABELS):
                raise ValueError("the recording is damaged: a measure needs a model, an adapter and a case")
            if is_measure(labels):
                key = labels["model"], labels["adapter"], labels["case"]
                case = found.setdefault(key, labels | {"exchanges": []})
                case |= {name: entry[name] for name in ("error", "reason", "message") if "error" in entry}
                case["exchanges"] += [entry] if "status" in entry else []
        return list(found.values())

    def measuring_adapter(self, entry: Entry, sent: list[HttpRequest] | None = None) -> Adapter:
        """An adapter that sees the server as one of `measures` did. Its requests are added to `sent`."""
        replay = Replay(Recording(self.recording.environment, [], [], entry["exchanges"]))

        def answer(request: HttpRequest) -> CannedResponse:
            if sent is not None:
                sent.append(request)
            return replay.respond(request)

        url = ORIGIN + path if (path := self._paths.get(entry["adapter"])) else replay.base_url
        return self.format_of(entry["adapter"])(url, server=replay.server, transport=CannedTransport(answer))

    def measured(self, entry: Entry) -> Measured:
        """How one of `measures` ends now. One that failed when it was recorded never becomes a result."""
        ending = measure(self.measuring_adapter(entry), entry["model"], entry["case"])
        return error_of(entry) if "error" in entry and not isinstance(ending, AdapterError) else ending

    def case_of(self, entry: Entry) -> Case | None:
        """The case behind an entry, if `record_wire.py record` made it."""
        return CASES.get(entry["case"]) if "mapping_version" in entry else None

    def adapter(self, entry: Entry, chat: Callable[[HttpRequest], CannedResponse] | None = None) -> Adapter:
        """An adapter that sees the recorded server. Its chat request gets `chat`, or the entry's reply."""

        def answer(request: HttpRequest) -> CannedResponse:
            if request.purpose != "call":
                return self._lookups.respond(request)
            if chat is None and "status" not in entry:
                raise ReplayMiss(f"{entry['case']} was stopped before sending when it was recorded")
            return chat(request) if chat else response_of(entry)

        path = entry.get("path") or self._paths.get(entry["adapter"])
        url = ORIGIN + path if path else self._lookups.base_url
        return self.format_of(entry["adapter"])(url, server=self._server, transport=CannedTransport(answer))

    def format_of(self, name: str) -> type[Adapter]:
        if name not in self.formats:
            raise ValueError(f"the recording uses {name!r}; the adapters here are {', '.join(self.formats)}")
        return self.formats[name]

    def ending(self, entry: Entry) -> Ending:
        """How an entry ends now. A call that failed when it was recorded never becomes a result."""
        adapter, case = self.adapter(entry), self.case_of(entry)
        if case is not None:
            with suppress(ReplayMiss):  # this release asks something that the recording's did not
                ending = ask(adapter, entry["model"], case)
                if isinstance(ending, AdapterError) or "error" not in entry:
                    return ending
        if "status" not in entry:
            return error_of(entry)
        return _reply_ending(adapter, entry, case or _case_asked(type(adapter), entry))


def _case_asked(format: type[Adapter], row: Entry) -> Case | None:
    """The case that a row is named after, if its request really is that case's."""
    case, request = CASES.get(row["case"]), row["request"]
    if case is None or bool(request.get("tools")) != bool(case.request.tools):
        return None
    with suppress(AdapterError):
        # The switch is left out, as servers spell it differently.
        plain, model = replace(case.request, think=None), case.model or row["model"]
        if _is_within(format(ORIGIN, server="generic").body(model, plain, stream=case.stream), request):
            return case
    return None


def _is_within(part: Any, whole: Any) -> bool:
    """Whether `whole` is `part`, and perhaps what a server's profile adds to that."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(_is_within(value, whole.get(key, False)) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) <= len(whole) and all(map(_is_within, part, whole))
    return bool(part == whole)


def _reply_ending(adapter: Adapter, row: Entry, case: Case | None) -> Ending:
    status, request = row["status"], case.request if case else None
    try:
        ending: Ending = adapter.parse(status or 200, body_bytes(row), request, stream=is_stream(row))
    except AdapterError as error:
        ending = error
    if "error" not in row:
        if not _broke_off(adapter, row):
            return ending
        row = row | row["failure"] | {"error": kind_of(row["failure"]["reason"], status)}
    if isinstance(ending, ChatResult):
        said = Partial(ending.text, ending.thinking, ending.tool_calls)
        return error_of(row, status=status, raw=row["body"], partial=said)
    return error_of(row, status=status, raw=ending.raw, partial=ending.partial, feature=ending.feature)


def _broke_off(adapter: Adapter, row: Entry) -> bool:
    """Whether a row's `failure` ended its call. It does not after an error status, or a stream's end."""
    if "failure" not in row or row["status"] not in (None, 200):
        return False
    if not (is_stream(row) and row["body"]):
        return True
    decoder = StreamDecoder(adapter, Reply())
    decoder.feed(body_bytes(row))
    return not decoder.done
