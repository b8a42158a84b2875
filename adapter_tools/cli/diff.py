"""`diff`: what moved between two recordings or two manifests."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from adapter_wire.json_text import dump_json

from ..diff import Change, Diff, Narrowing, of_files
from .matrix import STATES
from .prose import counted, legend, paragraphs, wrapped

_COLOURS = {"REGRESSION": "red", "changed": "yellow", "improved": "green", "added": None}
_MEANINGS = {
    "REGRESSION": "It worked in the old file, and is worse or gone in the new one.",
    "changed": "It is different, and neither better nor worse.",
    "improved": "It works better in the new file.",
    "added": "Only the new file has it.",
    "(all)": "Everything of that model on that format.",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD")
    add("new", metavar="NEW")
    add("--model", action="append", default=[], help="only this model; may be repeated")
    add("--api", action="append", default=[], help="only this format; likewise")
    add("--probe", "--case", action="append", default=[], metavar="NAME", help="only this one; likewise")
    add("--json", action="store_true", help="print one line of JSON")


def run(arguments: Namespace) -> int:
    found = of_files(arguments.old, arguments.new, Narrowing(arguments.model, arguments.api, arguments.probe))
    if arguments.json:
        changes = [each._asdict() | {"kind": each.kind.lower()} for each in found.changes]
        print(dump_json({"regressions": len(found.regressions), "moved": found.moved, "changes": changes}))
    else:
        print(render(found))
    return 1 if found.regressions else 0


def render(diff: Diff) -> str:
    total = counted(len(diff.changes), "change")
    if diff.regressions:
        summary = wrapped(f"FAIL: {counted(len(diff.regressions), 'regression')} in {total}.", colour="red")
    else:
        summary = wrapped(
            f"OK: no regression in {total}." if diff.changes else "OK: no change.", colour="green"
        )
    groups: dict[str, list[str]] = {}
    for change in sorted(diff.changes, key=lambda each: list(_COLOURS).index(each.kind)):
        subject = f"{change.model} on {change.api}"
        groups.setdefault(subject, [wrapped(subject)]).extend(_lines(change))
    terms = {term for each in diff.changes for term in (each.kind, each.name, each.old, each.new)}
    return paragraphs(
        [
            "\n".join([summary, *(wrapped(f"Compared: {part}") for part in diff.moved)]),
            *map("\n".join, groups.values()),
            legend(_MEANINGS | STATES, terms),
        ]
    )


def _lines(change: Change) -> list[str]:
    lines = [wrapped(f"{change.kind} {change.name}: {change.old} -> {change.new}", 2, _COLOURS[change.kind])]
    return [*lines, wrapped(f"Why: {change.why}", 4)] if change.kind == "REGRESSION" and change.why else lines
