"""Send the cases to a live server, and save the traffic."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

from adapters import ADAPTERS, Adapter, AdapterError

from .cases import CASES, INTERRUPTED, ask
from .files import StrPath
from .recording import Recorder
from .terminal import show_progress

_OUTAGES = ("unreachable", "tls", "cut", "timeout", "auth", "rate_limited", "unavailable", "wrong_path")


def record(
    path: StrPath,
    models: Sequence[str],
    formats: Sequence[type[Adapter]] = (),
    *,
    cases: Sequence[str] = (),
    interrupt: Sequence[str] = (),
    **settings: Any,
) -> int:
    """Record `cases` through `formats`, by default all that apply. A failed run writes nothing.

    `interrupt` is a command that kills the server's runner, and `settings` go to each adapter.
    Returns the number of rows.
    """
    if INTERRUPTED in cases and not interrupt:
        raise ValueError(f"the case {INTERRUPTED} needs --interrupt COMMAND")
    recorder = Recorder(path)
    direct = [format(**settings) for format in dict.fromkeys(formats or ADAPTERS.values())]
    try:
        found = [direct[0].provenance(model) for model in dict.fromkeys(models)]
        server, digests = found[0].server, {each.model: each.digest for each in found}
        recorder.environment = {"server": server, server: found[0].server_version, "digests": digests}
        steps = list(_steps(direct, list(digests), cases, bool(formats), bool(interrupt)))
        if not steps:
            raise ValueError(f"{', '.join(models)} cannot chat, so there is nothing to record")
        for done, (model, name, adapter) in enumerate(steps):
            show_progress(done, len(steps), f"{model} {name} {adapter.name}")
            if name != INTERRUPTED:
                ask(adapter, model, CASES[name])  # text at temperature 0 can differ on a cold prompt cache
            # A new adapter knows nothing, so every look-up that this case needs goes on the record.
            _record_case(recorder, type(adapter)(transport=recorder, **settings), model, name, interrupt)
        show_progress(len(steps), len(steps), "")
    finally:
        recorder.close()
        for adapter in direct:
            adapter.close()
    recorder.save()
    return recorder.rows_so_far()


def _steps(
    adapters: Sequence[Adapter],
    models: Sequence[str],
    names: Sequence[str],
    chosen: bool,
    can_interrupt: bool,
) -> Iterator[tuple[str, str, Adapter]]:
    for model in models:
        declared = {adapter: adapter.capabilities(model) for adapter in adapters}
        served = [adapter for adapter in adapters if chosen or declared[adapter]["chat"] != "unsupported"]
        for name in dict.fromkeys(names or CASES):
            needs = CASES[name].needs
            is_lacking = needs and all(support[needs] == "unsupported" for support in declared.values())
            if names or not (is_lacking or (name == INTERRUPTED and not can_interrupt)):
                yield from ((model, name, adapter) for adapter in served)


def _record_case(
    recorder: Recorder, adapter: Adapter, model: str, name: str, interrupt: Sequence[str]
) -> None:
    def kill() -> None:
        if subprocess.run(interrupt, check=False).returncode:
            raise ValueError(f"the interrupt command failed: {' '.join(interrupt)}")

    rows_before = recorder.rows_so_far()
    recorder.labels = {"model": model, "adapter": adapter.name, "case": name}
    recorder.labels["mapping_version"] = adapter.mapping_version
    ending = ask(adapter, model, CASES[name], midway=kill if name == INTERRUPTED else None)
    if not isinstance(ending, AdapterError):
        return
    if ending.reason in _OUTAGES and ending.reason not in CASES[name].expects:
        raise ending
    if recorder.rows_so_far() == rows_before:
        stopped = {"error": ending.kind, "reason": ending.reason, "message": ending.message}
        recorder.unsent.append(recorder.labels | stopped)
