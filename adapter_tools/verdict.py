"""Decide each recorded exchange by five gates. The first that fails decides."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from adapter_wire.servers.identify import profile_of
from adapters import Adapter, AdapterError, Provenance

from . import manifest, wire_file
from .cases import CASES, Ending, escaped_limit
from .manifest import CapabilityError, Manifest
from .provenance import Recorded, missing
from .recording.player import Player
from .report import named_entries, outcome_of
from .wire_file import Entry, Recording

Gate = Literal["provenance", "mapping", "capability", "terminal", "usage"]


class Verdict(NamedTuple):
    case: str
    state: str
    #: The gate that decided. A pass has been through all five, so it is the last.
    gate: Gate
    why: str
    #: Whether this is what the case should give: a pass, or a negative case's own failure.
    expected: bool
    #: What a pass holds for, and nothing else.
    provenance: Provenance
    required: tuple[str, ...]
    #: The exchange as the adapter reads it, whichever gate decided. None if the format is not known.
    ending: Ending | None
    #: The recording's own entry, with the request, status, body and chunk sizes.
    raw: Entry

    @property
    def error(self) -> AdapterError | None:
        return self.ending if isinstance(self.ending, AdapterError) else None


def judge(
    recording: Recording,
    manifests: Sequence[Manifest],
    required: Iterable[str] = (),
    formats: Iterable[type[Adapter]] = (),
) -> list[Verdict]:
    """A verdict for each entry. No I/O. `formats` are the adapter classes beyond the built-in ones."""
    player, names = Player(recording, formats), tuple(dict.fromkeys(required))
    recorded, verdicts = Recorded(player), []
    for entry, case in named_entries(player.entries()):
        provenance, format = recorded.of(entry), player.formats.get(entry["adapter"])
        ending = player.ending(entry) if format else None
        decided, expected = _first_gates(provenance, format, manifests, names), False
        if decided is None:
            assert ending is not None  # the mapping gate stops a format that is not known
            decided, expected = (
                _last_gates(entry, ending),
                is_expected(entry, ending) or (player.case_of(entry) is not None and _refused(entry, ending)),
            )
        verdicts.append(Verdict(case, *decided, expected, provenance, names, ending, entry))
    return verdicts


def _first_gates(
    provenance: Provenance, format: type[Adapter] | None, manifests: Sequence[Manifest], names: Sequence[str]
) -> tuple[str, Gate, str] | None:
    if absent := missing(provenance):
        return "INCOMPLETE_PROVENANCE", "provenance", f"the recording gives no {', '.join(absent)}"
    try:
        measured = manifest.find(manifests, provenance)
    except CapabilityError as error:
        return "STALE", "provenance", error.message
    if format is None:
        return "UNSUPPORTED", "mapping", f"there is no adapter named {provenance.api}"
    if provenance.mapping_version != format.mapping_version:
        versions = f"{provenance.mapping_version}, and this release has {format.mapping_version}"
        return "STALE", "mapping", f"it was recorded with mapping {versions}; record again"
    for name in names:
        if why := manifest.unmapped(format, profile_of(provenance.server, provenance.server_version), name):
            return "UNSUPPORTED", "mapping", why
    if measured is None:
        return "UNKNOWN", "capability", f"there is no manifest for {provenance.model} on {provenance.api}"
    try:
        manifest.check(measured, names)
    except CapabilityError as error:
        return error.problem.upper(), "capability", error.message
    return None


def _last_gates(entry: Entry, ending: Ending) -> tuple[str, Gate, str]:
    if escaped_limit(entry["case"], ending):
        return "FAILED", "terminal", "the reply was not cut by its output limit"
    if not isinstance(ending, AdapterError):
        if ending.input_tokens is None or ending.output_tokens is None:
            return "PASS_USAGE_UNKNOWN", "usage", "the server did not give both token counts"
        return "PASS", "usage", ""
    if ending.partial and entry.get("status") == 200 and wire_file.is_stream(entry):
        state = "STREAM_FAILED_AFTER_PARTIAL"
    else:
        state = ending.kind.upper() if ending.kind in ("model_not_found", "unsupported") else "FAILED"
    return state, "terminal", f"{ending.kind}/{ending.reason}: {ending.message}"


def is_expected(entry: Entry, ending: Ending) -> bool:
    """Whether a sound server ends this entry's case so. A user's own case expects a result."""
    expects = CASES[entry["case"]].expects if entry["case"] in CASES else ("result",)
    ended_so = (ending.reason if isinstance(ending, AdapterError) else "result") in expects
    return ended_so and not escaped_limit(entry["case"], ending)


def _refused(entry: Entry, ending: Ending) -> bool:
    """The adapter declined a case, so it is no exchange. Requiring the feature makes that a failure."""
    return "status" not in entry and isinstance(ending, AdapterError) and ending.kind == "unsupported"


def to_json(verdict: Verdict) -> dict[str, Any]:
    outcome = verdict.ending and outcome_of(verdict.ending)
    if outcome and (error := verdict.error):
        outcome |= {"status": error.status, "partial_text": error.partial and error.partial.text}
    fields = {name: value for name, value in verdict._asdict().items() if name != "ending"}
    return fields | {"provenance": verdict.provenance._asdict(), "outcome": outcome}
