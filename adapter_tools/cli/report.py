"""`report`: replay a recording offline, and compare the formats."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from adapter_wire.json_text import dump_json

from .. import wire_file
from ..files import write_json
from ..report import Report, disagreements, make_report
from .options import RECORDING, REPORT
from .terminal import table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--record", default=RECORDING, metavar="FILE", help="default: %(default)s")
    parser.add_argument("--out", default=REPORT, metavar="FILE", help="default: %(default)s")


def run(arguments: Namespace) -> int:
    source = Path(arguments.record)
    if not source.exists():
        raise ValueError(
            f"there is no {source}; name one with --record, or make one with `record-wire record`"
        )
    if Path(arguments.out).resolve() == source.resolve():
        raise ValueError("--out names the recording itself, which the report would replace")
    compared = make_report(wire_file.load(source))
    if not compared:
        raise ValueError(f"{source} has no rows to report on")
    write_json(arguments.out, compared)
    print(f"{render(compared)}; wrote {arguments.out}")
    return 1 if disagreements(compared) else 0


def render(report: Report) -> str:
    every = [outcomes for cases in report.values() for outcomes in cases.values()]
    apis = list(dict.fromkeys(api for outcomes in every for api in outcomes if api != "agree"))
    parts = []
    for model, cases in report.items():
        rows = [
            [
                case,
                *(_summary(outcomes.get(api)) for api in apis),
                "agree" if outcomes["agree"] else "DISAGREE",
            ]
            for case, outcomes in cases.items()
        ]
        parts.append(
            table([[model, *apis, ""], *rows], {"agree": "green", "DISAGREE": "red", "refused": "dim"})
        )
    differing = disagreements(report)
    for model, case in differing:
        shown = [[api, dump_json(outcome)] for api, outcome in report[model][case].items() if api != "agree"]
        parts.append(table([[model, case], *shown]))
    return "\n\n".join([*parts, f"{len(every) - len(differing)} of {len(every)} cases agree"])


def _summary(outcome: dict[str, Any] | None) -> str:
    if outcome is None:
        return "-"
    if "error" in outcome:
        return "refused" if "refused" in outcome else outcome["reason"]
    counts = ("?" if outcome[key] is None else outcome[key] for key in ("input_tokens", "output_tokens"))
    return "{}, {} in, {} out".format(outcome["finish"], *counts)
