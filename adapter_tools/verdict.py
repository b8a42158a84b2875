"""Decide each recorded exchange by five gates. The first that fails decides."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from adapter_wire.servers.identify import profile_of
from adapters import Adapter, AdapterError, ChatResult, Provenance

from . import manifest, wire_file
from .cases import CASES, Case, Ending, escaped_limit, lacks_call
from .manifest import CapabilityError, Manifest
from .names import plain_model
from .provenance import NOTHING_STATED, Recorded, Stated, missing
from .recording.player import Player
from .report import named_entries, outcome_of
from .traces import Traces
from .wire_file import Entry, Recording

Gate = Literal["provenance", "mapping", "capability", "terminal", "usage"]
# These are true of a call as a whole, so any exchange uses them.
_IN_EVERY_CALL = ("model_name", "context_overflow", "context_guard")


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
    #: For a pass, the required names that this exchange really used.
    used: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.gate == "usage" and self.expected

    @property
    def error(self) -> AdapterError | None:
        return self.ending if isinstance(self.ending, AdapterError) else None


def judge(
    recording: Recording,
    manifests: Sequence[Manifest],
    required: Iterable[str] = (),
    formats: Iterable[type[Adapter]] = (),
    *,
    stated: Stated = NOTHING_STATED,
    only: Callable[[Entry], bool] = bool,
) -> list[Verdict]:
    """A verdict for each entry that `only` keeps. No I/O.

    `formats` are the adapter classes beyond the built-in ones.
    The run passes if every one is `expected`, and `shortfalls` finds nothing.
    """
    player, names = Player(recording, formats), tuple(dict.fromkeys(required))
    stated.check_models(entry["model"] for entry in player.entries() if only(entry))
    recorded, verdicts = Recorded(player), []
    for entry, case in named_entries(player.entries()):
        format = player.formats.get(entry["adapter"])
        ending = player.ending(entry) if format else None  # even if it is left out: look-ups replay in order
        if not only(entry):
            continue
        provenance = stated.fill(recorded.of(entry))
        decided = _first_gates(provenance, format, manifests, names, entry, player.case_of(entry))
        expected = False
        if decided is None:
            assert ending is not None  # the mapping gate stops a format that is not known
            decided, expected = (
                _last_gates(entry, ending),
                is_expected(entry, ending) or (player.case_of(entry) is not None and _refused(entry, ending)),
            )
        verdict = Verdict(case, *decided, expected, provenance, names, ending, entry)
        if format and verdict.passed and isinstance(ending, ChatResult):
            traces = Traces(format, profile_of(provenance.server, provenance.server_version))
            verdict = verdict._replace(
                used=tuple(each for each in names if _uses(each, traces, entry, ending))
            )
        verdicts.append(verdict)
    return verdicts


def by_subject(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    """By model and format, since a pass on one says nothing about another."""
    groups: dict[str, list[Verdict]] = {}
    for each in verdicts:
        groups.setdefault(f"{plain_model(each.provenance.model)} on {each.provenance.api}", []).append(each)
    return groups


def shortfalls(verdicts: Iterable[Verdict]) -> list[str]:
    """Why a model and format whose exchanges all ended as expected has still not shown what is required."""
    found = []
    for subject, own in by_subject(verdicts).items():
        if not all(each.expected for each in own):
            continue
        if not any(each.passed for each in own):
            found.append(f"{subject}: no exchange passed")
        elif unused := [name for name in own[0].required if not any(name in each.used for each in own)]:
            found.append(
                f"{subject}: no exchange that passed used {' or '.join(unused)}; record one that does"
            )
    return found


def _uses(name: str, traces: Traces, row: Entry, reply: ChatResult[Any]) -> bool:
    """Whether the request had it, and the reply its effect where that can be seen."""
    if name in ("stream", "stream_usage"):
        is_counted = None not in (reply.input_tokens, reply.output_tokens)
        return wire_file.is_stream(row) and (is_counted or name == "stream")
    feature = manifest.feature_of(name)
    effects = {"think": reply.thinking, "think.off": not reply.thinking}
    has_effect = reply.tool_calls if feature.startswith("tool") else effects.get(feature, True)
    return name in _IN_EVERY_CALL or (bool(has_effect) and traces.is_in(feature, row["request"]))


def _first_gates(
    provenance: Provenance,
    format: type[Adapter] | None,
    manifests: Sequence[Manifest],
    names: Sequence[str],
    entry: Entry,
    case: Case | None,
) -> tuple[str, Gate, str] | None:
    if absent := missing(provenance):
        advice = "; what a server does not give can be stated" * bool(set(absent) & set(Stated._fields))
        return "INCOMPLETE_PROVENANCE", "provenance", f"the recording gives no {', '.join(absent)}{advice}"
    try:
        measured = manifest.find(manifests, provenance)
    except CapabilityError as error:
        return "STALE", "provenance", error.message
    if format is None:
        return "UNSUPPORTED", "mapping", f"there is no adapter named {provenance.api}"
    if provenance.mapping_version != format.mapping_version:
        versions = f"{provenance.mapping_version}, and this release has {format.mapping_version}"
        return "STALE", "mapping", f"it was recorded with mapping {versions}; record again"
    profile = profile_of(provenance.server, provenance.server_version)
    for name in names:
        if why := manifest.unmapped(format, profile, name):
            return "UNSUPPORTED", "mapping", why
    if case and "status" in entry and (lost := Traces(format, profile).lost(case.request, entry["request"])):
        return "UNSUPPORTED", "mapping", f"the request that was sent lacks this case's {', '.join(lost)}"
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
    if lacks_call(entry["case"], ending):
        return "FAILED", "terminal", "the reply has no tool call"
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
    return ended_so and not (escaped_limit(entry["case"], ending) or lacks_call(entry["case"], ending))


def _refused(entry: Entry, ending: Ending) -> bool:
    """The adapter declined a case, so it is no exchange. Requiring the feature makes that a failure."""
    return "status" not in entry and isinstance(ending, AdapterError) and ending.kind == "unsupported"


def to_json(verdict: Verdict) -> dict[str, Any]:
    outcome = verdict.ending and outcome_of(verdict.ending)
    if outcome and (error := verdict.error):
        outcome |= {"status": error.status, "partial_text": error.partial and error.partial.text}
    fields = {name: value for name, value in verdict._asdict().items() if name != "ending"}
    return fields | {"provenance": verdict.provenance._asdict(), "outcome": outcome}
