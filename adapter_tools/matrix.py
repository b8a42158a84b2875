"""`adapters matrix`: manifests side by side, in colour on a terminal and as Markdown elsewhere."""

from __future__ import annotations

import re
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from adapter_wire.redaction import one_line

from .manifest import Manifest, load
from .probes import PROBES, is_good
from .terminal import table

_COLOURS = {"supported": "green", "ignored": "red", "rejected": "yellow", "unknown": "dim"}
# What could start markup or a link. An underscore inside a word cannot.
_MARKUP = r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."


def render(manifests: Sequence[Manifest], names: Sequence[str] = ()) -> str:
    return (for_terminal if sys.stdout.isatty() else markdown)(manifests, names)


def markdown(manifests: Sequence[Manifest], names: Sequence[str] = ()) -> str:
    labels = _labels(manifests)
    models = {manifest.provenance.model for manifest in manifests}
    corner = models.pop() if len(models) == 1 else ""
    header = [corner or "Probe", *(" ".join(parts[:3] + parts[4:] if corner else parts) for parts in labels)]
    rows = [header, ["---"] * len(header), *_rows(manifests, names)]
    escaped = ([re.sub(_MARKUP, r"\\\g<0>", one_line(cell), flags=re.I) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)


def for_terminal(manifests: Sequence[Manifest], names: Sequence[str] = ()) -> str:
    """A table for each model, or several where one would be wider than the terminal."""
    width, tables = shutil.get_terminal_size().columns, []
    for model in dict.fromkeys(manifest.provenance.model for manifest in manifests):
        own = [manifest for manifest in manifests if manifest.provenance.model == model]
        headings = zip(*(label[:3] + label[4:] for label in _labels(own)), strict=True)
        header = [["" if number else model, *parts] for number, parts in enumerate(headings)]
        first, *columns = zip(*header, *_rows(own, names), strict=True)
        groups = [[first, columns[0]]]
        for column in columns[1:]:
            if _width([*groups[-1], column]) > width:
                groups.append([first])
            groups[-1].append(column)
        tables += [table(list(zip(*group, strict=True)), _COLOURS) for group in groups]
    return "\n\n".join(tables)


def _width(columns: Sequence[Sequence[str]]) -> int:
    return len("  ".join(max(map(one_line, column), key=len) for column in columns))


def _labels(manifests: Sequence[Manifest]) -> list[tuple[str, ...]]:
    """A heading for each column, with as much of the tuple as it takes to tell them apart."""
    labels: list[tuple[str, ...]] = [
        (
            p.server,
            p.server_version or "?",
            p.api.removeprefix("ollama-").removesuffix("-compatible"),
            p.model,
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


def _rows(manifests: Sequence[Manifest], names: Sequence[str]) -> list[list[str]]:
    measured = dict.fromkeys(name for manifest in manifests for name in manifest.probes)
    ordered = names or [name for name in dict.fromkeys([*PROBES, *measured]) if name in measured]
    return [[name, *(_cell(manifest, name) for manifest in manifests)] for name in ordered]


def _cell(manifest: Manifest, name: str) -> str:
    if name not in manifest.probes:
        return "-"
    state = manifest.probes[name].state
    return f"{state} (good)" if state != "supported" and is_good(name, state) else state


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="written by `adapters probe`")
    parser.add_argument("--model", action="append", help="only this model; may be repeated")
    parser.add_argument(
        "--probe", action="append", default=[], metavar="NAME", help="only this row; likewise"
    )


def run(arguments: Namespace) -> int:
    manifests = [manifest for path in arguments.files for manifest in load(path)]
    models = dict.fromkeys(manifest.provenance.model for manifest in manifests)
    names = dict.fromkeys(name for manifest in manifests for name in manifest.probes)
    for what, asked, known in (("model", arguments.model, models), ("probe", arguments.probe, names)):
        if absent := [each for each in asked or () if each not in known]:
            raise ValueError(f"no manifest has the {what} {absent[0]}; they have {', '.join(known)}")
    print(
        render([m for m in manifests if m.provenance.model in (arguments.model or models)], arguments.probe)
    )
    return 0
