"""Whether a server said the same thing again, apart from its clock and the ids that it draws at random."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Collection, Iterable
from typing import Any

from ..wire_file import Entry, Recording
from .bodies import parts_of
from .matching import key_of

_CLOCK = re.compile(r"created|(?:created|completed|expires)_at|\w+_duration|timings")
_IDS = ("id", "item_id", "call_id")
# What the model wrote, where any name may mean anything.
_MODELS_OWN = ("arguments", "input")
_INCIDENTAL = ("body", "chunks", "client_ms", "times", "case")
_AUTOMATIC_CASE = re.compile(r"call-\d+")
_QUOTED_WORD = re.compile(r'"([\w-]+)"')


def without_repeats(lookups: Iterable[Entry]) -> list[Entry]:
    """Count an answer that is the same as the last one to that question, instead of storing it again."""
    kept: list[Entry] = []
    latest: dict[object, Entry] = {}
    for entry in lookups:
        before = latest.get(key := key_of(entry))
        if before is not None and _is_repeat(before, entry):
            before["times"] = before.get("times", 1) + 1
        else:
            kept.append(entry)
            latest[key] = entry
    return kept


def _is_repeat(before: Entry, entry: Entry) -> bool:
    if before | {"times": 0} == entry | {"times": 0}:
        return True
    return "adapter" not in entry and _gist(before) == _gist(entry)  # a caller may read the clock and the ids


def is_same(old: Recording, new: Recording) -> bool:
    """Whether `old` serves as well as `new`. Only the order of equal requests counts."""
    return setting_of(old) == setting_of(new) and _outline(old) == _outline(new)


def setting_of(recording: Recording) -> dict[str, Any]:
    """What the environment says of the server and the library, and not of the machine."""
    return {key: value for key, value in recording.environment.items() if key not in ("python", "platform")}


def _outline(recording: Recording) -> dict[str, list[object]]:
    entries = [*recording.rows, *recording.unsent, *recording.lookups]
    echoed = _echoed_ids(entries)
    outline: dict[str, list[object]] = {}
    for entry in entries:
        asked = " ".join(key_of(entry))
        if echoed:
            asked = _QUOTED_WORD.sub(lambda word: "ID" if word[1] in echoed else word[0], asked)
        case = entry.get("case", "")
        label = "" if _AUTOMATIC_CASE.fullmatch(case) else case
        outline.setdefault(asked, []).append(
            (label, entry.get("times"), _gist(entry | {"request": "request" in entry}))
        )
    return outline


def with_old_entries(old: Recording, new: Recording) -> Recording:
    """`new`, with the old entry wherever it says the same, so that a diff shows only what changed."""
    # A later request quotes these, so the reply that gave one cannot be swapped for a reply with another.
    echoed = _echoed_ids([*new.rows, *new.lookups])
    spare: dict[str, deque[Entry]] = {}
    for entry in (*old.rows, *old.lookups):
        spare.setdefault(_gist(entry, echoed), deque()).append(entry)

    def steady(entry: Entry) -> Entry:
        alike = spare.get(_gist(entry, echoed))
        if not alike:
            return entry
        kept = {key: value for key, value in alike.popleft().items() if key != "times"}
        return kept | {key: entry[key] for key in ("case", "times") if key in entry}

    return new._replace(rows=list(map(steady, new.rows)), lookups=list(map(steady, new.lookups)))


def _echoed_ids(entries: Collection[Entry]) -> set[str]:
    quoted = {word for entry in entries for word in _QUOTED_WORD.findall(key_of(entry)[2])}
    pattern = rf'"(?:{"|".join(_IDS)})": ?"([\w-]+)"'
    given = (re.findall(pattern, entry.get("body", "")) for entry in entries if "request" in entry)
    return {each for ids in given for each in ids} & quoted


def _gist(entry: Entry, kept_ids: Collection[str] = ()) -> str:
    is_listing = not entry.get("request")  # its ids are names, and Ollama varies its order

    def steady(value: Any, depth: int = 0) -> Any:
        if type(value) is list and depth < 8:
            items = [steady(item, depth + 1) for item in value]
            return sorted(items, key=json.dumps) if is_listing and depth == 1 else items
        if type(value) is not dict or depth >= 8:
            return value
        return {
            name: item if name in _MODELS_OWN else steady(item, depth + 1)
            for name, item in value.items()
            if not _CLOCK.fullmatch(name) and (is_listing or name not in _IDS or str(item) in kept_ids)
        }

    said = [steady(part.document) if part.json else part.text for part in parts_of(entry.get("body", ""))]
    rest = {key: value for key, value in entry.items() if key not in _INCIDENTAL}
    return json.dumps([rest, said], sort_keys=True)
