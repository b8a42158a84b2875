"""Replay a recording through the adapters, and compare how each case ends across formats."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from adapter_wire.faults import kind_of
from adapter_wire.text import dump_json
from adapter_wire.transport import HttpRequest
from adapters import ADAPTERS, PROFILES, Adapter, AdapterError

from .canned import CannedResponse, CannedTransport
from .cases import CASES, Case, Ending, ask
from .recording import Replay, ReplayMiss, response_of
from .terminal import table
from .wire_file import Entry, Recording, body_bytes, is_stream

Report = dict[str, dict[str, dict[str, Any]]]
_ORIGIN = "http://127.0.0.1:11434"  # never dialled, but it shows in messages, which must not vary


class Player:
    """Runs a recording's entries again. `formats` are the adapter classes beyond the built-in ones."""

    def __init__(self, recording: Recording, formats: Iterable[type[Adapter]] = ()) -> None:
        self.recording = recording
        self.formats = ADAPTERS | {format.name: format for format in formats}
        self._lookups = Replay(recording._replace(rows=[]))
        self._paths = {row["adapter"]: row.get("path", "") for row in recording.rows}
        server = str(recording.environment.get("server"))
        self._server = "auto" if recording.lookups else server if server in PROFILES else "generic"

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

        url = _ORIGIN + self._paths.get(entry["adapter"], "")
        return self.format_of(entry["adapter"])(url, server=self._server, transport=CannedTransport(answer))

    def format_of(self, name: str) -> type[Adapter]:
        if name not in self.formats:
            raise ValueError(f"the recording uses {name!r}; the adapters here are {', '.join(self.formats)}")
        return self.formats[name]

    def ending(self, entry: Entry) -> Ending:
        """How an entry ends: the whole call again where its case is known, else its reply alone."""
        adapter, case = self.adapter(entry), self.case_of(entry)
        if case is not None:
            with suppress(ReplayMiss):  # this release asks something that the recording's did not
                return ask(adapter, entry["model"], case)
        if "status" not in entry:
            return AdapterError(entry["error"], entry["message"], reason=entry["reason"])
        return _reply_ending(adapter, entry, case)


def _reply_ending(adapter: Adapter, row: Entry, case: Case | None) -> Ending:
    status, failure = row["status"], row.get("failure")
    try:
        return adapter.parse(
            status or 200, body_bytes(row), case.request if case else None, stream=is_stream(row)
        )
    except AdapterError as error:
        if failure is None or error.reason not in ("incomplete", "malformed"):
            return error
        reason, details = failure["reason"], {"status": status, "raw": error.raw, "partial": error.partial}
        return AdapterError(kind_of(reason, status), failure["message"], reason=reason, **details)


def outcome_of(ending: Ending) -> dict[str, Any]:
    if isinstance(ending, AdapterError):
        return {"error": ending.kind, "reason": ending.reason, "message": ending.message}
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
