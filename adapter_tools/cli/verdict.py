"""`adapters verdict`: judge a recording against manifests."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence

from adapter_wire.json_text import dump_json
from adapter_wire.redaction import one_line

from .. import manifest, wire_file
from ..names import check_known, plain_model
from ..probe.catalogue import PROBES
from ..provenance import stated_parts
from ..verdict import Verdict, by_subject, judge, shortfalls, to_json
from ..wire_file import Entry
from .prose import counted, legend, paragraphs, wrapped
from .stating import add_stating_options, stated_in

_MEANINGS = {
    "exchange": "One recorded request and its reply, named after its case.",
    "PASS": "The adapter sent it and read the reply rightly. That says nothing about the answer's quality.",
    "PASS_USAGE_UNKNOWN": "A pass, but the server did not give both token counts.",
    "INCOMPLETE_PROVENANCE": "The recording does not say exactly which server, model and adapter made it. "
    "See --server-version and --digest.",
    "STALE": "The manifest or the recording is of another version of the server, the model or the adapter.",
    "UNSUPPORTED": "The adapter does not send a setting, or the server does not obey it.",
    "UNKNOWN": "The manifest, from `adapters probe`, does not say whether a required feature works.",
    "MODEL_NOT_FOUND": "The server does not have the model.",
    "STREAM_FAILED_AFTER_PARTIAL": "A stream broke off after some text.",
    "FAILED": "The call ended in another error, or its reply is not what the case must give.",
    "as expected": "The case is there to provoke this, or asks for something that is not required.",
    "gate": "One of five checks, of which the first to fail decides: provenance (the versions match), "
    "mapping (the adapter sends it), capability (the server obeys it), terminal (the call ended well) "
    "and usage (tokens are counted).",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", metavar="RECORDING", help="written by `record-wire record` or a Recorder")
    add("--manifest", action="append", required=True, metavar="FILE", help="may be repeated")
    add("--require", action="extend", nargs="+", default=[], metavar="NAME", help="names of probes")
    add("--model", action="append", help="only this model's exchanges; may be repeated")
    add("--api", action="append", help="only this format's; may be repeated")
    add("--json", action="store_true", help="one line for each verdict, with the error and the raw exchange")
    add_stating_options(parser)


def run(arguments: Namespace) -> int:
    recording = wire_file.load(arguments.recording)
    manifests = [each for path in arguments.manifest for each in manifest.load(path)]
    # A manifest may hold probes that this release lacks.
    check_known("probe", arguments.require, [*PROBES, *(name for each in manifests for name in each.probes)])
    for key, what, names in (("model", "model", arguments.model), ("adapter", "format", arguments.api)):
        if chosen := [plain_model(name) for name in names or ()]:
            recorded = (plain_model(entry[key]) for entry in (*recording.rows, *recording.unsent))
            check_known(f"recorded {what}", chosen, recorded)
    verdicts = judge(
        recording, manifests, arguments.require, stated=stated_in(arguments), only=_chosen(arguments)
    )
    if not any("status" in each.raw for each in verdicts):
        raise ValueError(f"{arguments.recording} has no exchanges to judge")
    lacking = shortfalls(verdicts)
    if arguments.json:
        print("\n".join(dump_json(to_json(each)) for each in verdicts))
        sys.stderr.writelines(one_line(each) + "\n" for each in lacking)
    else:
        print(render(verdicts))
    return 0 if all(each.expected for each in verdicts) and not lacking else 1


def _chosen(arguments: Namespace) -> Callable[[Entry], bool]:
    models, apis = [plain_model(name) for name in arguments.model or ()], arguments.api
    return lambda entry: (
        (not models or plain_model(entry["model"]) in models) and (not apis or entry["adapter"] in apis)
    )


def render(verdicts: Sequence[Verdict]) -> str:
    groups = sorted(by_subject(verdicts).items(), key=lambda group: all(each.expected for each in group[1]))
    terms = {"exchange", *(each.state for each in verdicts)}
    terms |= {"as expected" if each.expected else "gate" for each in verdicts if not each.passed}
    return paragraphs([_summary(verdicts), *(_group(*group) for group in groups), legend(_MEANINGS, terms)])


def _summary(verdicts: Sequence[Verdict]) -> str:
    total, wrong = counted(len(verdicts), "exchange"), sum(not each.expected for each in verdicts)
    lacking = [wrapped(each, 2) for each in shortfalls(verdicts)]
    if wrong:
        lines = [wrapped(f"FAIL: {wrong} of {total} did not end as expected.", colour="red"), *lacking]
    elif lacking:
        lines = [
            wrapped(f"FAIL: {total} ended as expected, but that shows too little.", colour="red"),
            *lacking,
        ]
    else:
        lines = [wrapped(f"OK: {total} ended as expected.", colour="green")]
    if required := verdicts[0].required:
        lines.append(wrapped(f"Required: {', '.join(required)}"))
    if stated := dict.fromkeys(part for each in verdicts for part in stated_parts(each.provenance)):
        lines.append(wrapped(f"Stated by the user, and not checked: {', '.join(stated)}"))
    return "\n".join(lines)


def _group(subject: str, verdicts: Sequence[Verdict]) -> str:
    """Cases that ended alike are listed together, and failures first."""
    cases: dict[tuple[str, str], list[str]] = {}
    for each in sorted(verdicts, key=lambda each: (each.expected, not each.passed)):
        if each.expected:
            ending = each.state if each.passed else f"{each.state}, as expected", ""
        elif each.gate == "usage":
            ending = f"FAIL ({each.state})", "this case should end in an error"
        else:
            ending = f"FAIL ({each.state} at the {each.gate} gate)", each.why
        cases.setdefault(ending, []).append(each.case)
    lines = [wrapped(subject)]
    for (state, why), names in cases.items():
        lines.append(wrapped(f"{state}: {', '.join(names)}", 2, "red" if why else "green"))
        lines += [wrapped(f"Why: {why}", 4)] if why else []
    return "\n".join(lines)
