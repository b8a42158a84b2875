"""`diff`: what moved between two recordings or two manifests."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from adapter_wire.redaction import one_line

from ..diff import Diff, of_files
from .terminal import table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW")


def run(arguments: Namespace) -> int:
    found = of_files(arguments.old, arguments.new)
    print(render(found))
    return 1 if found.regressions else 0


def render(diff: Diff) -> str:
    lines = [one_line(part) for part in diff.moved]
    if diff.changes:
        colours = {"REGRESSION": "red", "improved": "green", "changed": "yellow"}
        lines.append(table([["", "model", "api", "what", "old", "new"], *diff.changes], colours))
    return "\n".join([*lines, f"changes: {len(diff.changes)}, regressions: {len(diff.regressions)}"])
