"""Replay a recording through the adapters, and compare how each case ends across formats."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from adapters import Adapter, AdapterError

from .cases import Ending
from .recording.player import Player
from .wire_file import Entry, Recording, error_keys

Report = dict[str, dict[str, dict[str, Any]]]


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
