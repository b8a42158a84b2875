"""`report`: replay a recording offline, and compare the formats."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from adapter_wire.json_text import dump_json
from adapters import ChatResult

from .. import wire_file
from ..files import make_room, write_json
from ..report import Report, answers, disagreements, make_report, timed_replies
from ..speed import tokens_a_second
from .options import RECORDING, REPORT
from .prose import counted, wrapped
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
        raise ValueError(f"{source} has no rows or other exchanges to report on")
    make_room(arguments.out)
    write_json(arguments.out, compared)
    print(render(compared, timed_replies(recording)))
    print(wrapped(f"Wrote {arguments.out}"))
    return 1 if disagreements(compared) else 0


def render(report: Report, timed: Mapping[str, Mapping[str, ChatResult[Any]]] | None = None) -> str:
    parts = []
    for model, cases in report.items():
        apis = list(dict.fromkeys(api for outcomes in cases.values() for api in outcomes if api != "agree"))
        rows = [
            [case, *(_summary(outcomes.get(api)) for api in apis), _mark(outcomes)]
            for case, outcomes in cases.items()
        ]
        head = [model, *(api.removesuffix("-compatible") for api in apis), ""]
        grid = table([head, *rows], {"agree": "green", "DISAGREE": "red", "refused": "dim"})
        parts.append("\n".join([grid, *(_timings(*each) for each in (timed or {}).get(model, {}).items())]))
    for model, case in disagreements(report):
        shown = [
            wrapped(f"{api}: {dump_json(outcome)}", 2)
            for api, outcome in report[model][case].items()
            if api != "agree"
        ]
        parts.append("\n".join([wrapped(f"{model}, {case}"), *shown]))
    return "\n\n".join([*parts, "\n".join(map(wrapped, _conclusion(report)))])


def _mark(outcomes: dict[str, Any]) -> str:
    return "" if len(answers(outcomes)) < 2 else "agree" if outcomes["agree"] else "DISAGREE"


def _conclusion(report: Report) -> Iterator[str]:
    every = [answers(outcomes) for cases in report.values() for outcomes in cases.values()]
    if any("finish" in outcome for each in every for outcome in each):
        yield "A reply is shown as its finish, and its tokens in/out."
    alone = [each for each in every if len(each) < 2]
    if compared := len(every) - len(alone):
        yield f"{compared - len(disagreements(report))} of {compared} cases agree across formats."
    if alone and compared:
        yield f"Not compared, for want of a second format: {counted(len(alone), 'case')}."
    elif alone:
        yield f"Read {counted(len(alone), 'case')} and compared none, as none has answers in two formats."
    if failed := sum("error" in outcome for each in alone for outcome in each):
        yield f"Of those, {failed} ended in an error."


def _timings(api: str, reply: ChatResult[Any]) -> str:
    times = ((name, getattr(reply.evidence, f"{name}_ms")) for name in ("load", "prompt", "generate"))
    parts = [f"{name} {value:.0f} ms" for name, value in times if value is not None]
    if speed := tokens_a_second(reply):
        parts.append(f"{speed:.1f} tokens/s")
    return wrapped(f"complete on {api}: {', '.join(parts)}")


def _summary(outcome: dict[str, Any] | None) -> str:
    if outcome is None:
        return "-"
    if "error" in outcome:
        return "refused" if "refused" in outcome else outcome["reason"]
    if "status" in outcome:
        return f"HTTP {outcome['status']}"
    shown = {key: "?" if value is None else value for key, value in outcome.items()}
    if "fits" in outcome:
        words = "tokens" if outcome["context_tokens"] is None else "of {context_tokens}"
        return f"{{input_tokens}} {words}".format_map(shown)
    if "vectors" in outcome:
        return "{vectors} x {dimensions}, {input_tokens} in".format_map(shown)
    if "logprobs" in outcome:
        return counted(len(outcome["logprobs"]), "logprob")
    return "{finish} {input_tokens}/{output_tokens}".format_map(shown)
