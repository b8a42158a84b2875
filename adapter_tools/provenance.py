"""The tuple that a manifest holds for: reading it from a server or a recording, and comparing two."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, cast

from adapter_wire.json_text import dig
from adapters import Adapter, AdapterError, Provenance, __version__

from .names import plain_model
from .recording.player import Player
from .recording.replay import UNRECORDED_VERSION, ReplayMiss
from .wire_file import Entry

_STATED = "stated:"
_ROOT = r"(?:[A-Za-z]:[\\/]|\\\\|~?/(?!v1/|api/))"
# A path runs to its closing quote if it has one, as it may hold spaces.
_PLACE = rf"""(?<=["'`]){_ROOT}[^"'`\n]+|\b\w+://[^\s"'`]+|(?<![\w./]){_ROOT}[^\s"'`]+"""


def without_places(text: str) -> str:
    """A server's words without the paths and addresses of the machine that it runs on."""
    return re.sub(_PLACE, "[path]", text)


def model_label(model: str) -> str:
    """Some servers name a model by its path, of which only the last part is kept."""
    return re.split(r"[/\\]", model.rstrip("/\\"))[-1] if re.match(_ROOT, model) else model


class Stated(NamedTuple):
    """What a user says of a server that does not say it. It is marked, so it never equals what one says."""

    server_version: str | None = None
    digest: str | None = None

    def fill(self, found: Provenance) -> Provenance:
        for part, value in self._asdict().items():
            if value is None:
                continue
            if not value.strip():
                raise ValueError(f"the stated {part} is blank")
            if (given := getattr(found, part)) not in (None, _STATED + value):
                raise ValueError(f"the {part} is known to be {given}, so it cannot be stated as {value}")
            found = found._replace(**{part: _STATED + value})
        return found

    def check_models(self, models: Iterable[str]) -> None:
        if self.digest is not None and len(set(map(plain_model, models))) > 1:
            raise ValueError("a stated digest is one model's, so choose one model")


NOTHING_STATED = Stated()


def stated_parts(provenance: Provenance) -> list[str]:
    return [part for part in Stated._fields if str(getattr(provenance, part)).startswith(_STATED)]


def live(adapter: Adapter, model: str, stated: Stated = NOTHING_STATED) -> Provenance:
    """What stands behind `model` now, as a manifest spells it."""
    return stated.fill(adapter.provenance(model)._replace(model=model_label(model)))


def missing(provenance: Provenance) -> list[str]:
    return [name for name, part in provenance._asdict().items() if part is None or part == ""]


def moved(old: Provenance, new: Provenance) -> list[str]:
    """Each part that differs, as "name old -> new"."""
    return [
        f"{name} {_short(before, after)} -> {_short(after, before)}"
        for name, before, after in zip(Provenance._fields, old, new, strict=True)
        if before != after and not (name == "model" and plain_model(old.model) == plain_model(new.model))
    ]


def _short(part: object, other: object) -> str:
    text = "unknown" if part is None else str(part)
    is_hash = re.search("[0-9a-f]{32}$", text) and text[:24] != str(other)[:24]
    return f"{text[:24]}..." if is_hash else text


class Recorded:
    """The provenance of a recording's entries. A part that the recording does not give is None."""

    def __init__(self, player: Player) -> None:
        self._player = player
        self._looked_up = cache(self._look_up)

    def of(self, entry: Entry) -> Provenance:
        environment, api, model = self._player.recording.environment, entry["adapter"], entry["model"]
        server = _text(environment.get("server")) or ("ollama" if "ollama" in environment else None)
        digests, plain = environment.get("digests", {}), plain_model(model)
        digest = digests.get(model) or digests.get(plain) or digests.get(f"{plain}:latest")
        parts = server, _text(environment.get(server or "")), _text(digest)
        if server not in environment:  # a user's Recorder leaves this to the look-ups that it saw
            parts = self._looked_up(api, model)
        release = _text(environment.get("adapter_version"))
        mapping = entry.get("mapping_version")
        if mapping is None and release == __version__ and api in self._player.formats:
            mapping = self._player.formats[api].mapping_version
        mapping = mapping if type(mapping) is int else None
        found: Any = (api, *parts[:2], model_label(model), parts[2], release, mapping)
        stated = Stated(*(_text(dig(environment, "stated", part)) for part in Stated._fields))
        return stated.fill(Provenance(*found))

    def _look_up(self, api: str, model: str) -> tuple[str | None, str | None, str | None]:
        recording, formats = self._player.recording, self._player.formats.values()
        # Read from both ends: what changed while it was recording cannot be tied to any one exchange.
        seen: list[tuple[str | None, ...]] = []
        for lookups in (recording.lookups, recording.lookups[::-1]):
            with suppress(AdapterError, ReplayMiss, ValueError):
                adapter = Player(recording._replace(lookups=lookups), formats).adapter({"adapter": api})
                found = adapter.provenance(model)
                version = None if found.server_version == UNRECORDED_VERSION else found.server_version
                seen.append((found.server, version, found.digest))
        if len(seen) < 2 or not recording.lookups:
            return None, None, None
        agreed = tuple(first if first == last else None for first, last in zip(*seen, strict=True))
        return cast("tuple[str | None, str | None, str | None]", agreed)


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value.strip() else None
