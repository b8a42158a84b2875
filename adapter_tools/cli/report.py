"""`report`: replay a recording offline, and compare the formats."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adapter_wire.json_text import dump_json
from adapter_wire.redaction import one_line
from adapters import ChatResult

from .. import wire_file
from ..files import write_json
from ..report import Report, disagreements, make_report, timed_replies
from ..speed import tokens_a_second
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
    compared = make_report(recording := wire_file.load(source))
    if not compared:
        raise ValueError(f"{source} has no rows to report on")
    write_json(arguments.out, compared)
    print(f"{render(compared, timed_replies(recording))}; wrote {arguments.out}")
    return 1 if disagreements(compared) else 0


def render(report: Report, timed: Mapping[str, Mapping[str, ChatResult[Any]]] | None = None) -> str:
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
        grid = table([[model, *apis, ""], *rows], {"agree": "green", "DISAGREE": "red", "refused": "dim"})
        parts.append("\n".join([grid, *(_timings(*each) for each in (timed or {}).get(model, {}).items())]))
    differing = disagreements(report)
    for model, case in differing:
        shown = [[api, dump_json(outcome)] for api, outcome in report[model][case].items() if api != "agree"]
        parts.append(table([[model, case], *shown]))
    return "\n\n".join([*parts, f"{len(every) - len(differing)} of {len(every)} cases agree"])


def _timings(api: str, reply: ChatResult[Any]) -> str:
    times = ((name, getattr(reply.evidence, f"{name}_ms")) for name in ("load", "prompt", "generate"))
    parts = [f"{name} {value:.0f} ms" for name, value in times if value is not None]
    if speed := tokens_a_second(reply):
        parts.append(f"{speed:.1f} tokens/s")
    return one_line(f"complete on {api}: {', '.join(parts)}")


def _summary(outcome: dict[str, Any] | None) -> str:
    if outcome is None:
        return "-"
    if "error" in outcome:
        return "refused" if "refused" in outcome else outcome["reason"]
    shown = {key: "?" if value is None else value for key, value in outcome.items()}
    if "fits" in outcome:
        return "{input_tokens} tokens of {context_tokens}".format_map(shown)
    if "vectors" in outcome:
        return "{vectors} x {dimensions}, {input_tokens} in".format_map(shown)
    if "logprobs" in outcome:
        return "{finish}, {input_tokens} in, {} logprobs".format(len(outcome["logprobs"]), **shown)
    return "{finish}, {input_tokens} in, {output_tokens} out".format_map(shown)
