"""`adapters matrix`: manifests side by side, in colour on a terminal and as Markdown elsewhere."""

from __future__ import annotations

import re
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Sequence

from adapter_wire.redaction import one_line

from ..manifest import Manifest, load
from ..matrix import as_text, column_labels, markdown, rows_of
from ..names import check_known, plain_model
from ..probe.catalogue import is_good
from ..probe.findings import Finding
from ..provenance import stated_parts
from .prose import counted, legend, paragraphs, wrapped
from .terminal import table

_COLOURS = {"supported": "green", "ignored": "red", "rejected": "yellow", "unknown": "dim"}
STATES = {
    "supported": "The feature had its effect.",
    "ignored": "The server answered as if all were well, without the effect.",
    "rejected": "The server answered with an error.",
    "unknown": "No request could tell. Do not rely on it.",
}
_MARKS = {
    "good": "Safe to rely on. That is supported, or rejected for a prompt that is too long.",
    "dash": "It was not probed, or the format has no such feature.",
    "probe": "A few live requests that try one feature, with one model on one API format.",
    "stated": "The server gives no version or digest, so the user's word stands for it.",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="written by `adapters probe`")
    parser.add_argument("--model", action="append", help="only this model; may be repeated")
    parser.add_argument(
        "--probe", action="append", default=[], metavar="NAME", help="only this row; likewise"
    )


def run(arguments: Namespace) -> int:
    manifests = [manifest for path in arguments.files for manifest in load(path)]
    models = [plain_model(model) for model in arguments.model or ()]
    check_known("probed model", models, _by_model(manifests))
    manifests = [each for each in manifests if not models or plain_model(each.provenance.model) in models]
    check_known("measured probe", arguments.probe, (name for each in manifests for name in each.probes))
    print((for_people if sys.stdout.isatty() else for_markdown)(manifests, arguments.probe))
    return 0


def for_people(manifests: Sequence[Manifest], names: Sequence[str] = ()) -> str:
    parts = [wrapped(_summary(manifests, names), hang=0)]
    for own in _by_model(manifests).values():
        reasons = [wrapped(reason, 2) for reason in _reasons(own, names)]
        parts += [_tables(own, names), "\n".join(["Why not supported:", *reasons]) if reasons else ""]
    return paragraphs([*parts, legend(STATES | _MARKS, _terms(manifests, names))])


def for_markdown(manifests: Sequence[Manifest], names: Sequence[str] = ()) -> str:
    parts = [wrapped(_summary(manifests, names), hang=0), markdown(manifests, names)]
    for model, own in _by_model(manifests).items():
        if reasons := _reasons(own, names):
            parts += [f"Why not supported, for {as_text(model)}:", _bullets(reasons)]
    terms = _terms(manifests, names)
    meanings = (f"{term}: {meaning}" for term, meaning in (STATES | _MARKS).items() if term in terms)
    return paragraphs([*parts, "Legend:", _bullets(meanings)])


def _bullets(items: Iterable[str]) -> str:
    lines = "\n".join(wrapped(f"- {as_text(item)}") for item in items)
    return re.sub(r"(?m)^(  \d*)([-+=.)])", r"\1\\\2", lines)  # a wrapped line must not start a list


def _by_model(manifests: Sequence[Manifest]) -> dict[str, list[Manifest]]:
    groups: dict[str, list[Manifest]] = {}
    for manifest in manifests:
        groups.setdefault(plain_model(manifest.provenance.model), []).append(manifest)
    return groups


def _findings(manifest: Manifest, names: Sequence[str]) -> list[tuple[str, Finding]]:
    return [(name, found) for name, found in manifest.probes.items() if not names or name in names]


def _summary(manifests: Sequence[Manifest], names: Sequence[str]) -> str:
    found = [each for manifest in manifests for each in _findings(manifest, names)]
    others: Counter[str] = Counter(state for name, (state, _) in found if not is_good(name, state))
    rest = "".join(f", {others[state]} {state}" for state in STATES if others[state])
    return f"{counted(len(found), 'probe')}: {len(found) - others.total()} good{rest}."


def _reasons(manifests: Sequence[Manifest], names: Sequence[str]) -> list[str]:
    """Each once, with its columns if the probe has other reasons too."""
    columns: dict[str, dict[Finding, list[str]]] = {row[0]: {} for row in rows_of(manifests, names)}
    labels = [label[:3] + label[4:] for label in column_labels(manifests)]
    common = {part for part in labels[0] if all(part in label for label in labels)}
    for manifest, label in zip(manifests, labels, strict=True):
        for name, found in _findings(manifest, names):
            if not is_good(name, found.state):
                heading = " ".join(part for part in label if part not in common)
                columns[name].setdefault(found, []).append(heading)
    lines = []
    for name, reasons in columns.items():
        for (state, evidence), headings in reasons.items():
            places = f" on {', '.join(headings)}" if len(reasons) > 1 and all(headings) else ""
            lines.append(f"{name} is {state}{places}: {evidence}")
    return lines


def _terms(manifests: Sequence[Manifest], names: Sequence[str]) -> set[str]:
    cells = {
        word.replace("-", "dash")
        for _, *row in rows_of(manifests, names)
        for cell in row
        for word in cell.split()
    }
    return {"probe", "good", *cells, *("stated" for each in manifests if stated_parts(each.provenance))}


def _tables(manifests: Sequence[Manifest], names: Sequence[str]) -> str:
    """One model's table, or several where one would be wider than the terminal."""
    width = shutil.get_terminal_size().columns
    headings = zip(*(label[:3] + label[4:] for label in column_labels(manifests)), strict=True)
    first, *columns = zip(*(["", *parts] for parts in headings), *rows_of(manifests, names), strict=True)
    groups = [[first, columns[0]]]
    for column in columns[1:]:
        if _width([*groups[-1], column]) > width:
            groups.append([first])
        groups[-1].append(column)
    title = wrapped(plain_model(manifests[0].provenance.model), colour="bold")
    return paragraphs(f"{title}\n{table(list(zip(*group, strict=True)), _COLOURS)}" for group in groups)


def _width(columns: Sequence[Sequence[str]]) -> int:
    return len("  ".join(max(map(one_line, column), key=len) for column in columns))
