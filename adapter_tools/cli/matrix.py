"""`adapters matrix`: manifests side by side, in colour on a terminal and as Markdown elsewhere."""

from __future__ import annotations

import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from adapter_wire.redaction import one_line

from ..manifest import Manifest, load
from ..matrix import column_labels, markdown, rows_of
from .terminal import table

_COLOURS = {"supported": "green", "ignored": "red", "rejected": "yellow", "unknown": "dim"}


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


def render(manifests: Sequence[Manifest], names: Sequence[str] = ()) -> str:
    return (for_terminal if sys.stdout.isatty() else markdown)(manifests, names)


def for_terminal(manifests: Sequence[Manifest], names: Sequence[str] = ()) -> str:
    """A table for each model, or several where one would be wider than the terminal."""
    width, tables = shutil.get_terminal_size().columns, []
    for model in dict.fromkeys(manifest.provenance.model for manifest in manifests):
        own = [manifest for manifest in manifests if manifest.provenance.model == model]
        headings = zip(*(label[:3] + label[4:] for label in column_labels(own)), strict=True)
        header = [["" if number else model, *parts] for number, parts in enumerate(headings)]
        first, *columns = zip(*header, *rows_of(own, names), strict=True)
        groups = [[first, columns[0]]]
        for column in columns[1:]:
            if _width([*groups[-1], column]) > width:
                groups.append([first])
            groups[-1].append(column)
        tables += [table(list(zip(*group, strict=True)), _COLOURS) for group in groups]
    return "\n\n".join(tables)


def _width(columns: Sequence[Sequence[str]]) -> int:
    return len("  ".join(max(map(one_line, column), key=len) for column in columns))
