"""Manifests side by side: a column for each, and a row for each probe."""

from __future__ import annotations

import re
from collections.abc import Sequence

from adapter_wire.redaction import one_line

from .manifest import Manifest
from .names import plain_model
from .probe.catalogue import PROBES, is_good

# What could start markup or a link. An underscore inside a word cannot.
_MARKUP = r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."


def markdown(manifests: Sequence[Manifest], names: Sequence[str] = ()) -> str:
    labels = column_labels(manifests)
    models = {plain_model(manifest.provenance.model) for manifest in manifests}
    corner = models.pop() if len(models) == 1 else ""
    header = [corner or "Probe", *(" ".join(parts[:3] + parts[4:] if corner else parts) for parts in labels)]
    rows = [header, ["---"] * len(header), *rows_of(manifests, names)]
    return "\n".join(f"| {' | '.join(map(as_text, row))} |" for row in rows)


def as_text(text: str) -> str:
    """On one line, and with nothing that Markdown would act on."""
    return re.sub(_MARKUP, r"\\\g<0>", one_line(text), flags=re.I)


def column_labels(manifests: Sequence[Manifest]) -> list[tuple[str, ...]]:
    """A heading for each column, with as much of the tuple as it takes to tell them apart."""
    labels: list[tuple[str, ...]] = [
        (
            p.server,
            p.server_version or "?",
            p.api.removeprefix("ollama-").removesuffix("-compatible"),
            plain_model(p.model),
        )
        for p, _, _ in manifests
    ]
    for extras in (
        [(p.digest or "?").rpartition(":")[2][:12] for p, _, _ in manifests],
        [f"adapter {p.adapter_version}/{p.mapping_version}" for p, _, _ in manifests],
        [manifest.observed_at for manifest in manifests],
    ):
        longer = [(*label, extra) for label, extra in zip(labels, extras, strict=True)]
        if len(set(longer)) > len(set(labels)):
            labels = longer
    return labels


def rows_of(manifests: Sequence[Manifest], names: Sequence[str]) -> list[list[str]]:
    measured = dict.fromkeys(name for manifest in manifests for name in manifest.probes)
    ordered = names or [name for name in dict.fromkeys([*PROBES, *measured]) if name in measured]
    return [[name, *(_cell(manifest, name) for manifest in manifests)] for name in ordered]


def _cell(manifest: Manifest, name: str) -> str:
    if name not in manifest.probes:
        return "-"
    state = manifest.probes[name].state
    return f"{state} (good)" if state != "supported" and is_good(name, state) else state
