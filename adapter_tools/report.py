"""Replay a recording through the adapters, and compare how each case ends across formats."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from adapters import Adapter, AdapterError, ChatResult, Embeddings, TokenCount

from .cases import Ending
from .exchanges import Answered, exchanges_in
from .measures import SAME_VECTOR, Measured, likeness
from .recording.player import Player
from .wire_file import Entry, Recording, error_keys

Report = dict[str, dict[str, dict[str, Any]]]


def outcome_of(ending: Ending | Measured | Answered) -> dict[str, Any]:
    if isinstance(ending, AdapterError):
        return error_keys(ending)
    if isinstance(ending, TokenCount | Answered):
        return ending._asdict()
    if isinstance(ending, Embeddings):
        size = {"vectors": len(ending.vectors), "dimensions": len(ending.vectors[0])}
        return size | {"input_tokens": ending.input_tokens}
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
    if ending.logprobs is not None:  # the numbers move with the server's cache, so they are not compared
        outcome["logprobs"] = [[each.token, len(each.alternatives)] for each in ending.logprobs]
    return outcome


def make_report(recording: Recording, formats: Iterable[type[Adapter]] = ()) -> Report:
    player = Player(recording, formats)
    report: Report = {}
    for entry, name in named_entries(player.entries()):
        outcome = outcome_of(player.ending(entry))
        if "status" not in entry and outcome.get("error") == "unsupported":
            outcome["refused"] = True
        report.setdefault(entry["model"], {}).setdefault(name, {})[entry["adapter"]] = outcome
    first_vectors: dict[tuple[str, str], Embeddings] = {}
    for entry in player.measures():
        outcome = outcome_of(ending := player.measured(entry))
        if outcome.get("error") == "unsupported":
            outcome["refused"] = True
        elif isinstance(ending, Embeddings):
            first = first_vectors.setdefault((entry["model"], entry["case"]), ending)
            if (cosine := likeness(first, ending)) < SAME_VECTOR:
                outcome["cosine_to_first"] = round(cosine, 4)
        report.setdefault(entry["model"], {}).setdefault(entry["case"], {})[entry["adapter"]] = outcome
    for asked in exchanges_in(recording).values():
        outcome = outcome_of(asked.worst.ending)
        report.setdefault(asked.model, {}).setdefault(asked.name, {})[asked.api] = outcome
    for cases in report.values():
        for outcomes in cases.values():
            compared = [each.get("error", each) for each in answers(outcomes)]
            outcomes["agree"] = all(each == compared[0] for each in compared)
    return report


def answers(outcomes: dict[str, Any]) -> list[dict[str, Any]]:
    """The outcomes of a case that count in the comparison, which takes two."""
    return [each for api, each in outcomes.items() if api != "agree" and "refused" not in each]


def timed_replies(recording: Recording) -> dict[str, dict[str, ChatResult[Any]]]:
    """By model and format, the reply to `complete`, where the server said how long it took."""
    player = Player(recording)
    timed: dict[str, dict[str, ChatResult[Any]]] = {}
    for row in recording.rows:
        reply = player.ending(row) if row["case"] == "complete" else None
        if isinstance(reply, ChatResult) and reply.evidence.generate_ms is not None:
            timed.setdefault(row["model"], {})[row["adapter"]] = reply
    return timed


def named_entries(entries: Iterable[Entry]) -> Iterator[tuple[Entry, str]]:
    """Each entry with its case's name, numbered where a case was recorded more than once."""
    seen: dict[object, int] = {}
    for entry in entries:
        key = entry["model"], entry["adapter"], entry["case"]
        seen[key] = seen.get(key, 0) + 1
        yield entry, entry["case"] if seen[key] == 1 else f"{entry['case']} #{seen[key]}"


def disagreements(report: Report) -> list[tuple[str, str]]:
    return [(model, case) for model, cases in report.items() for case in cases if not cases[case]["agree"]]
