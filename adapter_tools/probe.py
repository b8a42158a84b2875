"""`adapters probe`: run the probes against a live server, and write its manifests."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from datetime import date

from adapter_wire.redaction import one_line
from adapters import ADAPTERS, Adapter, AdapterError, OpenAICompatibleAdapter

from . import manifest, matrix, provenance
from .cases import is_not_served
from .files import check_writable
from .manifest import Manifest
from .options import add_server_options, choose_model, settings_of
from .probes import PROBES, Finding
from .terminal import show_progress
from .trial import Refused, Rejected, Trial, Undecided

_EVIDENCE_LIMIT = 200


class NotServed(AdapterError):
    """The server does not have this format at all."""


def measure(adapter: Adapter, model: str, names: Sequence[str] = ()) -> Manifest:
    """Run the probes in `names`, by default all that the format has. A failed run raises AdapterError."""
    if not (chosen := _chosen(adapter.name, names)):
        raise ValueError(f"{adapter.name} has no probe named {' or '.join(names)}")
    before = provenance.live(adapter, model)
    findings = {}
    try:
        trial = _begin(adapter, model)
        for done, name in enumerate(chosen):
            show_progress(done, len(chosen), f"{model} {adapter.name} {name}")
            state, evidence = _decide(trial, name)
            trial.states[name] = state
            findings[name] = Finding(state, one_line(provenance.without_places(evidence), _EVIDENCE_LIMIT))
    finally:
        show_progress(len(chosen), len(chosen), "")
    if changes := provenance.moved(before, provenance.live(adapter, model)):
        raise AdapterError("protocol", f"the server changed while it was probed: {', '.join(changes)}")
    return Manifest(before, date.today().isoformat(), findings)


def _chosen(api: str, names: Sequence[str]) -> list[str]:
    return [
        name
        for name, probe in PROBES.items()
        if (name in names or not names) and (probe.apis is None or api in probe.apis)
    ]


def _begin(adapter: Adapter, model: str) -> Trial:
    try:
        return Trial(adapter, model)
    except AdapterError as error:
        if not is_not_served(error):
            raise
        raise NotServed(error.kind, error.message, reason=error.reason, status=error.status) from None


def _decide(trial: Trial, name: str) -> Finding:
    try:
        return PROBES[name].decide(trial)
    except Undecided as why:
        return Finding("unknown", str(why))
    except Rejected as refusal:
        return Finding("rejected", str(refusal))
    except Refused as refusal:
        return Finding("unknown", f"a request was refused, and perhaps not for this field: {refusal}")
    except AdapterError as error:
        error.message = f"while probing {name} on {trial.adapter.name}: {error.message}"
        raise


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", action="append", help="may be repeated")
    add(
        "--probe", action="append", default=[], choices=PROBES, metavar="NAME", help="only these: %(choices)s"
    )
    add("--out", metavar="FILE", help="write the manifests here; without it they are only shown")
    add_server_options(parser, several_apis=True)


def run(arguments: Namespace) -> int:
    if arguments.out:
        check_writable(arguments.out)
    settings = settings_of(arguments)
    formats = [ADAPTERS[api] for api in dict.fromkeys(arguments.api or ADAPTERS)]
    # If no format has any of the probes, the first is kept, for `measure` to say so.
    formats = [format for format in formats if _chosen(format.name, arguments.probe)] or formats[:1]
    with (formats[0] if arguments.api else OpenAICompatibleAdapter)(**settings) as adapter:
        models = dict.fromkeys(arguments.model or [choose_model(adapter)])
    manifests = []
    for model in models:
        absent = []
        for format in formats:
            try:
                with format(**settings) as adapter:
                    manifests.append(measure(adapter, model, arguments.probe))
            except NotServed as error:
                absent.append(error)
                if arguments.api or len(absent) == len(formats):
                    raise
                print(f"the server does not have {format.name}", file=sys.stderr)
    if arguments.out:
        manifest.save(arguments.out, manifests)
    print(matrix.render(manifests))
    findings = dict.fromkeys(finding for each in manifests for finding in each.probes.items())
    for name, (state, why) in findings:
        if state == "unknown":
            print(f"{name} is unknown: {why}", file=sys.stderr)
    if arguments.out:
        print(f"wrote {arguments.out}", file=sys.stderr)
    return 0
