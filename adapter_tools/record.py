"""Send the cases to a live server, and save the traffic."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from adapter_wire.servers.identify import profile_of
from adapters import ADAPTERS, Adapter, AdapterError

from . import provenance
from .cases import CASES, INTERRUPTED, Ending, ask, is_crash, is_not_served
from .files import StrPath
from .measures import MEASURES, Measured, measure
from .names import check_known
from .progress import Progress, silent
from .provenance import NOTHING_STATED, Stated
from .recording import Recorder
from .recording.player import Player

_OUTAGES = ("unreachable", "tls", "cut", "timeout", "auth", "rate_limited", "unavailable", "wrong_path")


def record(
    path: StrPath,
    models: Sequence[str],
    formats: Sequence[type[Adapter]] = (),
    *,
    cases: Sequence[str] = (),
    interrupt: Sequence[str] = (),
    stated: Stated = NOTHING_STATED,
    progress: Progress = silent,
    not_served: Callable[[str], None] = silent,
    crashed: Callable[[str], None] = silent,
    **settings: Any,
) -> int:
    """Record `cases` through `formats`, by default all that apply. A failed run writes nothing.

    `interrupt` is a command that kills the server's runner, and `settings` go to each adapter.
    `not_served` is told each format that the server turns out to lack, and `crashed` each case that it
    answers with a 500 while a plain request works. Returns the number of rows, counts and embeddings.
    """
    check_known("case", cases, [*CASES, *MEASURES])
    stated.check_models(models)
    if INTERRUPTED in cases and not interrupt:
        raise ValueError(f"the case {INTERRUPTED} needs --interrupt COMMAND")
    recorder = Recorder(path)
    direct = [format(**settings) for format in dict.fromkeys(formats or ADAPTERS.values())]
    try:
        found = {model: provenance.live(direct[0], model) for model in dict.fromkeys(models)}
        first, digests = found[models[0]], {model: each.digest for model, each in found.items()}
        recorder.environment = {
            "server": first.server,
            first.server: first.server_version,
            "digests": digests,
        }
        if stated != NOTHING_STATED:
            stated.fill(first)  # it raises if the server gives what is stated
            recorder.environment["stated"] = stated._asdict()
        steps = list(_steps(direct, list(digests), cases, bool(formats), bool(interrupt)))
        if not steps:
            raise ValueError(f"{', '.join(models)} can neither chat nor embed, so there is nothing to record")
        # A generic server declares no formats, so its first answer on each has to tell.
        unproven = set() if formats else {adapter for _, _, adapter in steps}
        served = {adapter for _, _, adapter in steps}
        for done, (model, name, adapter) in enumerate(steps):
            if adapter not in served:
                continue
            progress(done, len(steps), label := f"{model} {name} {adapter.name}")
            warmed: Ending | Measured | None = None
            if name != INTERRUPTED:
                # Text at temperature 0 can differ on a cold cache.
                warmed = (
                    measure(adapter, model, name) if name in MEASURES else ask(adapter, model, CASES[name])
                )
                if adapter in unproven and is_not_served(warmed) and len(served) > 1:
                    served.remove(adapter)
                    not_served(adapter.name)
                    continue
                if not isinstance(warmed, AdapterError) or warmed.status:
                    unproven.discard(adapter)
            # A new adapter knows nothing, so every look-up that this case needs goes on the record.
            recorded = type(adapter)(transport=recorder, **settings)
            ending = _record_case(recorder, recorded, model, name, interrupt)
            if is_crash(warmed) and is_crash(ending):
                _raise_if_down(adapter, model, name)
                crashed(label)
            elif isinstance(ending, AdapterError) and _spoils_the_run(
                (MEASURES.get(name) or CASES[name]).expects, ending
            ):
                raise ending
        progress(len(steps), len(steps), "")
    finally:
        recorder.close()
        for adapter in direct:
            adapter.close()
    saved = recorder.save()
    return len(saved.rows) + len(Player(saved).measures())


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
        usable = [adapter for adapter in adapters if chosen or _is_served(adapter)]
        embeds = not names and any(_embeds(adapter, model) for adapter in usable)
        if embeds and served and _only_embeds(served[0], model):
            served = []
        for name in dict.fromkeys(names or [*CASES, *MEASURES]):
            if name in MEASURES:
                if not MEASURES[name].embeds:
                    yield from ((model, name, adapter) for adapter in served)
                elif names or embeds:
                    yield from ((model, name, adapter) for adapter in usable)
                continue
            needs = CASES[name].needs
            is_lacking = needs and all(support[needs] == "unsupported" for support in declared.values())
            if names or not (is_lacking or (name == INTERRUPTED and not can_interrupt)):
                yield from ((model, name, adapter) for adapter in served)


def _embeds(adapter: Adapter, model: str) -> bool:
    """Most servers do not declare it, so it is tried."""
    declared = adapter.capabilities(model)["embed"]
    if declared != "unknown":
        return declared != "unsupported"
    return not isinstance(measure(adapter, model, "embed"), AdapterError)


def _only_embeds(adapter: Adapter, model: str) -> bool:
    if adapter.capabilities(model)["chat"] == "unsupported":
        return True
    ending = ask(adapter, model, CASES["complete"])
    if not isinstance(ending, AdapterError):
        return False
    if ending.retryable:  # an outage says nothing of the model
        raise ending
    return True


def _is_served(adapter: Adapter) -> bool:
    return adapter.name not in profile_of(adapter.server(), None).lacks


def _record_case(
    recorder: Recorder, adapter: Adapter, model: str, name: str, interrupt: Sequence[str]
) -> Ending | Measured:
    def kill() -> None:
        if subprocess.run(interrupt, check=False).returncode:
            raise ValueError(f"the interrupt command failed: {' '.join(interrupt)}")

    recorder.labels = {"model": model, "adapter": adapter.name, "case": name}
    recorder.labels["mapping_version"] = adapter.mapping_version
    if name in MEASURES:
        return measure(adapter, model, name)
    return ask(adapter, model, CASES[name], midway=kill if name == INTERRUPTED else None)


def _raise_if_down(adapter: Adapter, model: str, name: str) -> None:
    embeds = name in MEASURES and MEASURES[name].embeds
    control = measure(adapter, model, "embed") if embeds else ask(adapter, model, CASES["complete"])
    if isinstance(control, AdapterError):
        raise control


def _spoils_the_run(expects: Sequence[str], error: AdapterError) -> bool:
    """Whether a failure is about the server's health or the command's arguments, and not about the case."""
    if error.reason == "server_error":  # it is also how some servers turn down an image or a cut tool call
        return expects == ("result",)
    return error.reason in (*_OUTAGES, "model_not_found") and error.reason not in expects
