"""Replay a recording through the adapters, and compare how each case ends across formats."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from adapter_wire.decoder import StreamDecoder
from adapter_wire.faults import kind_of
from adapter_wire.json_text import dump_json
from adapter_wire.reply import Reply
from adapter_wire.transport import HttpRequest
from adapters import ADAPTERS, PROFILES, Adapter, AdapterError, ChatResult, Partial

from .canned import CannedResponse, CannedTransport
from .cases import CASES, Case, Ending, ask
from .recording import ORIGIN, Replay, ReplayMiss, response_of
from .terminal import table
from .wire_file import Entry, Recording, body_bytes, error_keys, error_of, is_stream

Report = dict[str, dict[str, dict[str, Any]]]


class Player:
    """Runs a recording's entries again. `formats` are the adapter classes beyond the built-in ones."""

    def __init__(self, recording: Recording, formats: Iterable[type[Adapter]] = ()) -> None:
        self.recording = recording
        self.formats = ADAPTERS | {format.name: format for format in formats}
        self._lookups = Replay(recording._replace(rows=[]))
        self._paths = {row["adapter"]: row.get("path", "") for row in recording.rows}
        server = str(recording.environment.get("server"))
        named = server if server in PROFILES else "generic"
        self._server = self._lookups.server if recording.lookups else named

    def entries(self) -> list[Entry]:
        return [*self.recording.rows, *self.recording.unsent]

    def case_of(self, entry: Entry) -> Case | None:
        """The case behind an entry, if `record_wire.py record` made it."""
        return CASES.get(entry["case"]) if "mapping_version" in entry else None

    def adapter(self, entry: Entry, chat: Callable[[HttpRequest], CannedResponse] | None = None) -> Adapter:
        """An adapter that sees the recorded server. Its chat request gets `chat`, or the entry's reply."""

        def answer(request: HttpRequest) -> CannedResponse:
            if not request.api:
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


def outcome_of(ending: Ending) -> dict[str, Any]:
    if isinstance(ending, AdapterError):
        return error_keys(ending)
    outcome: dict[str, Any] = {
        "text": ending.text,
        "finish": ending.finish,
        "input_tokens": ending.input_tokens,
        "output_tokens": ending.output_tokens,
    }
    if ending.thinking:
        outcome["thinking"] = ending.thinking
    if ending.tool_calls:
        outcome["tool_calls"] = [
            {"name": call.name, "arguments": call.arguments} for call in ending.tool_calls
        ]
    if ending.data is not None:
        outcome["data"] = ending.data
    return outcome


def make_report(recording: Recording, formats: Iterable[type[Adapter]] = ()) -> Report:
    player = Player(recording, formats)
    report: Report = {}
    for entry, name in named_entries(player.entries()):
        outcome = outcome_of(player.ending(entry))
        if "status" not in entry and outcome.get("error") == "unsupported":
            outcome["refused"] = True
        report.setdefault(entry["model"], {}).setdefault(name, {})[entry["adapter"]] = outcome
    for cases in report.values():
        for outcomes in cases.values():
            compared = [each.get("error", each) for each in outcomes.values() if "refused" not in each]
            outcomes["agree"] = all(each == compared[0] for each in compared)
    return report


def named_entries(entries: Iterable[Entry]) -> Iterator[tuple[Entry, str]]:
    """Each entry with its case's name, numbered where a case was recorded more than once."""
    seen: dict[object, int] = {}
    for entry in entries:
        key = entry["model"], entry["adapter"], entry["case"]
        seen[key] = seen.get(key, 0) + 1
        yield entry, entry["case"] if seen[key] == 1 else f"{entry['case']} #{seen[key]}"


def disagreements(report: Report) -> list[tuple[str, str]]:
    return [(model, case) for model, cases in report.items() for case in cases if not cases[case]["agree"]]


def render(report: Report) -> str:
    every = [outcomes for cases in report.values() for outcomes in cases.values()]
    apis = list(dict.fromkeys(api for outcomes in every for api in outcomes if api != "agree"))
    parts = []
    for model, cases in report.items():
        rows = [
            [
                case,
                *(_summary(outcomes.get(api)) for api in apis),
                "agree" if outcomes["agree"] else "DISAGREE",
            ]
            for case, outcomes in cases.items()
        ]
        parts.append(
            table([[model, *apis, ""], *rows], {"agree": "green", "DISAGREE": "red", "refused": "dim"})
        )
    differing = disagreements(report)
    for model, case in differing:
        shown = [[api, dump_json(outcome)] for api, outcome in report[model][case].items() if api != "agree"]
        parts.append(table([[model, case], *shown]))
    return "\n\n".join([*parts, f"{len(every) - len(differing)} of {len(every)} cases agree"])


def _summary(outcome: dict[str, Any] | None) -> str:
    if outcome is None:
        return "-"
    if "error" in outcome:
        return "refused" if "refused" in outcome else outcome["reason"]
    counts = ("?" if outcome[key] is None else outcome[key] for key in ("input_tokens", "output_tokens"))
    return "{}, {} in, {} out".format(outcome["finish"], *counts)
