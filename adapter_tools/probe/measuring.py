"""Run the probes on one model through one format."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

from adapter_wire.redaction import one_line
from adapters import Adapter, AdapterError

from .. import provenance
from ..cases import is_not_served
from ..names import check_known
from ..progress import Progress, silent
from ..provenance import NOTHING_STATED, Stated
from .catalogue import PROBES
from .findings import Finding, Manifest
from .session import FieldRefused, ProbeSession, RequestRefused, Undecided

_EVIDENCE_LIMIT = 200


class NotServed(AdapterError):
    """The server does not have this format at all."""


def measure(
    adapter: Adapter,
    model: str,
    names: Sequence[str] = (),
    *,
    stated: Stated = NOTHING_STATED,
    progress: Progress = silent,
) -> Manifest:
    """Run the probes in `names`, by default all that the format has. A failed run raises AdapterError."""
    if not (chosen := probes_for(adapter.name, names)):
        raise ValueError(f"{adapter.name} has no probe named {' or '.join(names)}")
    before = provenance.live(adapter, model, stated)
    findings = {}
    try:
        session = _begin(adapter, model)
        for done, name in enumerate(chosen):
            progress(done, len(chosen), f"{model} {adapter.name} {name}")
            state, evidence = _decide(session, name)
            session.states[name] = state
            findings[name] = Finding(state, one_line(provenance.without_places(evidence), _EVIDENCE_LIMIT))
    finally:
        progress(len(chosen), len(chosen), "")
    if changes := provenance.moved(before, provenance.live(adapter, model, stated)):
        raise AdapterError("protocol", f"the server changed while it was probed: {', '.join(changes)}")
    return Manifest(before, date.today().isoformat(), findings)


def probes_for(api: str, names: Sequence[str]) -> list[str]:
    check_known("probe", names, PROBES)
    return [
        name
        for name, probe in PROBES.items()
        if (name in names or not names) and (probe.apis is None or api in probe.apis)
    ]


def _begin(adapter: Adapter, model: str) -> ProbeSession:
    try:
        return ProbeSession(adapter, model)
    except AdapterError as error:
        if not is_not_served(error):
            raise
        raise NotServed(error.kind, error.message, reason=error.reason, status=error.status) from None


def _decide(session: ProbeSession, name: str) -> Finding:
    try:
        return PROBES[name].decide(session)
    except Undecided as why:
        return Finding("unknown", str(why))
    except FieldRefused as refusal:
        return Finding("rejected", str(refusal))
    except RequestRefused as refusal:
        return Finding("unknown", f"a request was refused, and perhaps not for this field: {refusal}")
    except AdapterError as error:
        error.message = f"while probing {name} on {session.adapter.name}: {error.message}"
        raise
