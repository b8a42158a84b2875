"""`adapters verdict`: judge a recording against manifests."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from adapter_wire.json_text import dump_json
from adapter_wire.redaction import one_line

from .. import manifest, wire_file
from ..verdict import Verdict, judge, to_json
from .terminal import table


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", metavar="RECORDING", help="written by `record-wire record` or a Recorder")
    add("--manifest", action="append", required=True, metavar="FILE", help="may be repeated")
    add("--require", action="extend", nargs="+", default=[], metavar="NAME", help="names of probes")
    add("--model", action="append", help="only this model's exchanges; may be repeated")
    add("--api", action="append", help="only this format's; may be repeated")
    add("--json", action="store_true", help="one line for each verdict, with the error and the raw exchange")


def run(arguments: Namespace) -> int:
    recording = wire_file.load(arguments.recording)
    manifests = [each for path in arguments.manifest for each in manifest.load(path)]
    verdicts = judge(recording, manifests, arguments.require)
    for key, chosen in (("model", arguments.model), ("adapter", arguments.api)):
        if absent := set(chosen or ()) - {each.raw[key] for each in verdicts}:
            raise ValueError(f"{arguments.recording} has no exchanges for {', '.join(sorted(absent))}")
        verdicts = [each for each in verdicts if not chosen or each.raw[key] in chosen]
    if not any("status" in each.raw for each in verdicts):
        raise ValueError(f"{arguments.recording} has no exchanges to judge")
    print("\n".join(dump_json(to_json(each)) for each in verdicts) if arguments.json else render(verdicts))
    return 0 if all(each.expected for each in verdicts) else 1


def render(verdicts: Sequence[Verdict]) -> str:
    rows = [["", "model", "api", "case", "state", "gate"]]
    # A reason that many exchanges share is given once, below the table.
    reasons: dict[str, int] = {}
    for each in verdicts:
        labels = [each.provenance.model, each.provenance.api, each.case]
        note = "" if each.expected else f" [{reasons.setdefault(each.why, len(reasons) + 1)}]"
        rows.append(["ok" if each.expected else "FAIL", *labels, each.state, each.gate + note])
    lines = [table(rows, {"ok": "green", "FAIL": "red"})]
    lines += [one_line(f"[{number}] {why or 'this case should fail'}") for why, number in reasons.items()]
    return "\n".join([*lines, f"{sum(each.expected for each in verdicts)} of {len(verdicts)} as expected"])
