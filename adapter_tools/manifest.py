"""Manifests: what was measured for one exact server, format and model, and the check at start-up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

from adapter_wire.features import OPTIONAL_FIELDS, Feature
from adapter_wire.profiles import Profile
from adapter_wire.redaction import one_line
from adapters import Adapter, Provenance

from . import provenance
from .files import StrPath, check_kind, read_json, write_json
from .names import plain_model, suggestion
from .probe.catalogue import PROBES, is_good
from .probe.findings import Finding, State
from .probe.findings import Manifest as Manifest
from .provenance import NOTHING_STATED, Stated
from .traces import Traces

FORMAT_VERSION = 1
_TEXT_OR_NULL = (str, type(None))
_KEYS: dict[str, tuple[type, ...]] = {
    "api": (str,),
    "server": (str,),
    "server_version": _TEXT_OR_NULL,
    "model": (str,),
    "digest": _TEXT_OR_NULL,
    "adapter_version": (str,),
    "mapping_version": (int,),
    "observed_at": (str,),
    "probes": (dict,),
}
# Every format has these, so `Adapter.carries` does not list them.
_ALWAYS_MAPPED = ("max_tokens", "temperature", "stream", "model_name", "context_overflow", "context_guard")

Problem = Literal["unsupported", "unknown", "stale"]


class CapabilityError(Exception):
    """The start-up check failed. `names` are the features at fault, or the parts of the tuple."""

    def __init__(self, problem: Problem, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(problem, message, names)
        self.problem = problem
        self.message = one_line(message, 2000)
        self.names = tuple(names)

    def __str__(self) -> str:
        return f"{self.problem}: {self.message}"


def require(
    adapter: Adapter,
    model: str,
    path: StrPath,
    *features: str,
    allow_unidentified: bool = False,
    stated: Stated = NOTHING_STATED,
) -> Manifest:
    """Check that the live server is one that `path` measured, and that it has `features` (probe names).

    It makes look-ups only. `allow_unidentified` accepts a server that gives no version or digest,
    and `stated` supplies them.
    """
    manifests = load(path)
    live = provenance.live(adapter, model, stated)
    manifest = find(manifests, live)
    if manifest is None:
        message = f"{path} has no manifest for {live.model} on {live.api}; run `adapters probe`"
        raise CapabilityError("unknown", message, features)
    if (absent := provenance.missing(live)) and not allow_unidentified:
        message = f"the server gives no {' or '.join(absent)}, so a change to it cannot be seen"
        raise CapabilityError("unknown", f"{message}; pass stated=, or allow_unidentified=True", absent)
    profile = adapter.describe(model).profile
    for name in features:
        # What the contract has no field for can still be sent through `extra` or `send`.
        is_field = feature_of(name).partition(".")[0] in OPTIONAL_FIELDS and name in PROBES
        if is_field and (why := unmapped(type(adapter), profile, name)):
            raise CapabilityError("unsupported", why, [name])
    check(manifest, features)
    return manifest


def find(manifests: Iterable[Manifest], wanted: Provenance) -> Manifest | None:
    """The manifests for exactly `wanted`, as one. Raises if its format and model have only others."""
    subject = wanted.api, plain_model(wanted.model)
    alike = [m for m in manifests if (m.provenance.api, plain_model(m.provenance.model)) == subject]
    alike.sort(key=lambda manifest: manifest.observed_at)
    nearest = min(reversed(alike), key=lambda m: len(provenance.moved(m.provenance, wanted)), default=None)
    if nearest is not None and (changes := provenance.moved(nearest.provenance, wanted)):
        message = (
            f"since the manifest of {nearest.observed_at}: {', '.join(changes)}; run `adapters probe` again"
        )
        raise CapabilityError("stale", message, [change.partition(" ")[0] for change in changes])
    return nearest and _merged([each for each in alike if not provenance.moved(each.provenance, wanted)])


def _merged(manifests: Sequence[Manifest]) -> Manifest:
    """Each probe's latest finding. Of two from one day the worse stands, so their order does not matter."""
    findings = sorted(
        (each.observed_at, not is_good(name, finding.state), finding, name)
        for each in manifests
        for name, finding in each.probes.items()
    )
    latest = max(manifests, key=lambda each: each.observed_at)
    return latest._replace(probes={**latest.probes, **{name: finding for *_, finding, name in findings}})


def check(manifest: Manifest, names: Iterable[str]) -> None:
    """Raise unless each of `names` is in a good state. What is known to be lacking is reported first."""
    problems: dict[Problem, dict[str, str]] = {"unsupported": {}, "unknown": {}}
    for name in names:
        other = PROBES[name].stand_in if name in PROBES else None
        if other and other in manifest.probes and is_good(other, manifest.probes[other].state):
            continue
        if (finding := manifest.probes.get(name)) is None:
            problems["unknown"][name] = f"{name} was never probed{suggestion(name, PROBES)}"
        elif not is_good(name, finding.state):
            problem: Problem = "unknown" if finding.state == "unknown" else "unsupported"
            problems[problem][name] = f"{name} is {finding.state} ({finding.evidence})"
            if other and other not in manifest.probes:
                problems[problem][name] += f", and {other}, which would do as well, was never probed"
    for problem, found in problems.items():
        if found:
            raise CapabilityError(problem, "; ".join(found.values()), list(found))


def unmapped(format: type[Adapter], profile: Profile, name: str) -> str | None:
    """Why this format would not carry the capability `name` to this server, or None if it would."""
    dialect, spelled = profile.dialect(format.name), feature_of(name)
    dropped = f"{format.name} does not map {name}: it writes the same request with it and without"
    if name in (*_ALWAYS_MAPPED, dialect.limit_field) or (name == "stream_usage" and dialect.stream_usage):
        return dropped if Traces(format, profile).is_dropped(spelled) else None
    field = spelled.partition(".")[0] if name in PROBES else spelled
    if field not in format.carries:
        return f"{format.name} does not map {name}{suggestion(name, PROBES)}"
    if field not in OPTIONAL_FIELDS:  # a format's own name for something, of which no profile knows
        return None
    offer = profile.offer(format.name, format.carries)
    if refusal := offer.refusal(Feature(spelled)) or offer.refusal(Feature(field)):
        return f"{format.name} does not map {name}: {refusal}"
    return dropped if Traces(format, profile).is_dropped(spelled) else None


def feature_of(name: str) -> str:
    """What an adapter must carry for the probe `name` to be of use."""
    return (PROBES[name].feature if name in PROBES else None) or name


def save(path: StrPath, manifests: Iterable[Manifest]) -> None:
    entries = [
        manifest.provenance._asdict()
        | {"observed_at": manifest.observed_at}
        | {"probes": {name: finding._asdict() for name, finding in manifest.probes.items()}}
        for manifest in manifests
    ]
    write_json(path, {"format_version": FORMAT_VERSION, "manifests": entries})


def load(path: StrPath) -> list[Manifest]:
    return from_document(read_json(path), path)


def from_document(document: Any, path: StrPath = "the file") -> list[Manifest]:
    check_kind(document, "manifest", FORMAT_VERSION, path)
    entries = document["manifests"]
    if not isinstance(entries, list) or not entries:
        raise ValueError(f"{path} is damaged: manifests must be a list of at least one")
    for number, entry in enumerate(entries):
        if problem := _problem_with(entry):
            raise ValueError(f"{path} is damaged: manifests[{number}] {problem}")
    return [
        Manifest(
            Provenance(*(entry[part] for part in Provenance._fields)),
            entry["observed_at"],
            {
                name: Finding(probe["state"], str(probe["evidence"]))
                for name, probe in entry["probes"].items()
            },
        )
        for entry in entries
    ]


def _problem_with(entry: Any) -> str | None:
    if not isinstance(entry, dict):
        return "is not an object"
    for key, kinds in _KEYS.items():
        if key not in entry:
            return f"has no {key}"
        if type(entry[key]) not in kinds:
            return f"has a {key} of the wrong type"
    for name, probe in entry["probes"].items():
        if not isinstance(probe, dict) or "evidence" not in probe:
            return f"has a probe {name!r} without a state and evidence"
        if probe.get("state") not in get_args(State):
            return f"gives {name!r} the state {probe.get('state')!r}, not one of {', '.join(get_args(State))}"
    return None
