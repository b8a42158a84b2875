"""What a contract test runs on: the formats under test, and their entries in the recording."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any
from unittest import TestCase

from adapter_wire.faults import Fault
from adapter_wire.transport import HttpRequest
from adapters import Adapter, AdapterError, ChatResult

from .. import wire_file
from ..canned import CannedResponse
from ..cases import CASES, Ending
from ..files import StrPath
from ..measures import MEASURES, Measured, measure
from ..recording.player import Player
from ..recording.replay import response_of
from ..wire_file import Entry
from .call_modes import STREAMED, WHOLE, Run, measure_async, run
from .samples import (
    LOST,
    NEEDED_CASES,
    events_of,
    label,
)


@cache
def _player(path: str, adapter: type[Adapter] | None) -> Player:
    return Player(wire_file.load(path), [adapter] if adapter else [])


class Subject:
    """Kept out of the mixin, where a subclass could make a helper give an empty list and pass any test."""

    def __init__(
        self, test: TestCase, recording: StrPath, adapter: type[Adapter] | None, carries: Iterable[str] | None
    ) -> None:
        self._test, self.recording, self.adapter, self.carries = test, recording, adapter, carries

    def player(self) -> Player:
        return _player(os.path.abspath(self.recording), self.adapter)  # type: ignore[arg-type]

    def formats(self) -> list[type[Adapter]]:
        names = dict.fromkeys(entry["adapter"] for entry in (*self.entries(), *self.measures()))
        return [self.player().format_of(name) for name in names]

    def carried(self, format: type[Adapter]) -> set[str]:
        return set(format.carries if self.carries is None else self.carries)

    def formats_with(self, feature: str) -> list[type[Adapter]]:
        return [format for format in self.formats() if feature in self.carried(format)]

    def beginning(self, row: Entry) -> tuple[bytes, bool]:
        """A stream as far as its first text but short of its end, and whether it has text by then."""
        begun = b""
        for event in events_of(row):
            ending, deltas = self.replay("stream", row, [begun + event], LOST)
            if isinstance(ending, ChatResult):
                break
            begun += event
            if any(delta.text for delta in deltas):
                return begun, True
        return begun, False

    def entries(self, case: str | None = None) -> list[Entry]:
        player = self.player()
        entries = [
            entry
            for entry in player.entries()
            if player.case_of(entry) is not None
            and case in (None, entry["case"])
            and (self.adapter is None or entry["adapter"] == self.adapter.name)
        ]
        if not (entries or self._only_embeds()):
            self._test.fail(self.lacking())
        return entries

    def measures(self, case: str | None = None) -> list[Entry]:
        """The count and embedding cases. A recording from before they existed has none."""
        self.entries()  # it fails if the recording has nothing of this adapter
        return self._measures(case)

    def _measures(self, case: str | None = None) -> list[Entry]:
        return [
            entry
            for entry in self.player().measures()
            if case in (None, entry["case"])
            and (self.adapter is None or entry["adapter"] == self.adapter.name)
        ]

    def _only_embeds(self) -> bool:
        """Whether it is a whole recording of an embedding model, which has no chat cases to lack."""
        embeddings = {name for name, case in MEASURES.items() if case.embeds}
        return not self.player().entries() and {entry["case"] for entry in self._measures()} == embeddings

    def measure(self, entry: Entry, sent: list[HttpRequest] | None = None, awaited: bool = False) -> Measured:
        adapter = self.player().measuring_adapter(entry, sent)
        return (measure_async if awaited else measure)(adapter, entry["model"], entry["case"])

    def lacking(self) -> str:
        """A message that names the cases which the suite needs and the recording does not have, if any."""
        if self._only_embeds():
            return ""
        player = self.player()
        names = [self.adapter.name] if self.adapter else [entry["adapter"] for entry in player.entries()]
        gaps = []
        for name in dict.fromkeys(names or ["any format"]):
            own = [entry for entry in player.entries() if entry["adapter"] == name]
            usable = {entry["case"] for entry in own if player.case_of(entry)}
            present = {entry["case"] for entry in own}
            if absent := [case for case in NEEDED_CASES if case not in present]:
                gaps.append(f"lacks these cases for {name}: {', '.join(absent)}")
            if foreign := [case for case in NEEDED_CASES if case in present - usable]:
                gaps.append(f"has these for {name} from another recorder: {', '.join(foreign)}")
        advice = "Make it with `record-wire record`, and no --case"
        return f"{self.recording} {'; it '.join(gaps)}. {advice}" if gaps else ""

    def rows(self, case: str) -> list[Entry]:
        entries = self.entries(case)
        for entry in entries:
            self._test.assertEqual(
                entry.get("status"), 200, f"{label(entry)}: {entry.get('message', entry.get('body'))}"
            )
        return entries

    def streams(self) -> list[Entry]:
        return [row for row in self.entries() if row.get("status") == 200 and CASES[row["case"]].stream]

    def modes(self, entry: Entry) -> tuple[str, str]:
        return STREAMED if CASES[entry["case"]].stream else WHOLE

    def replay(
        self,
        mode: str,
        entry: Entry,
        pieces: list[bytes] | None = None,
        failure: Mapping[str, Any] | None = None,
        sent: list[HttpRequest] | None = None,
    ) -> Run:
        """Run an entry's case against its recorded server. `pieces` stand in for the reply."""

        def chat(request: HttpRequest) -> CannedResponse:
            if sent is not None:
                sent.append(request)
            if pieces is None:
                return response_of(entry) if "status" in entry else CannedResponse(500, [])
            return CannedResponse(200, pieces, failure=Fault(**failure) if failure else None)

        case = CASES[entry["case"]]
        return run(mode, self.player().adapter(entry, chat), case.model or entry["model"], case.request)

    def result(self, row: Entry, pieces: list[bytes] | None = None) -> ChatResult[Any]:
        ending = self.replay(self.modes(row)[0], row, pieces).ending
        if isinstance(ending, AdapterError):
            self._test.fail(f"{label(row)}: {ending.kind}/{ending.reason}: {ending}")
        return ending

    def error(self, ending: Ending | Measured, reason: str, context: object) -> AdapterError:
        if not isinstance(ending, AdapterError):
            self._test.fail(f"{context}: expected {reason}, and got {ending}")
        self._test.assertEqual(ending.reason, reason, f"{context}: {ending}")
        return ending
