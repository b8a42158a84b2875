"""What the probes find."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from adapters import Provenance

State = Literal["supported", "ignored", "rejected", "unknown"]


class Finding(NamedTuple):
    state: State
    evidence: str


class Manifest(NamedTuple):
    provenance: Provenance
    observed_at: str
    probes: Mapping[str, Finding]


def effect(shown: object, evidence: str) -> Finding:
    return Finding("supported" if shown else "ignored", evidence)
