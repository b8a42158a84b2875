"""Keeps a request's credentials out of what is stored."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from adapter_wire.json_text import dig
from adapter_wire.redaction import DISTINCTIVE_SECRET, REDACTED, redact, secrets_in
from adapter_wire.server_errors import error_in
from adapter_wire.transport import HttpRequest

from .bodies import Part, parts_of

# A reply that is cut inside a key gives most of it away from about here.
_TELLING_START = 16


class Keys(NamedTuple):
    every: list[str]
    #: Those that cannot be ordinary words, so that removing them from prompts and answers loses nothing.
    distinctive: list[str]


class _Piece(NamedTuple):
    """A text in a reply: the number of its part, the object that holds it, and its name there."""

    part: int
    holder: dict[str, Any]
    name: str


def keys_of(request: HttpRequest) -> Keys:
    every = secrets_in([*request.headers, *parse_qsl(request.path.partition("?")[2])])
    return Keys(every, [key for key in every if len(key) >= DISTINCTIVE_SECRET])


def query_without_keys(query: str) -> str:
    pairs = query.split("&")
    return "&".join(
        f"{pair.partition('=')[0]}={REDACTED}" if pair and secrets_in(parse_qsl(pair)) else pair
        for pair in pairs
    )


def body_without_keys(body: str, status: int, keys: Keys) -> str:
    """An error without any key, and an answer without the distinctive ones, even if they came in pieces."""
    if status != 200 or not keys.every:
        return redact(body, keys.every)
    parts = parts_of(redact(body, keys.distinctive))
    for number in _remove_split_keys(parts, keys.distinctive):
        parts[number] = parts[number]._replace(json=json.dumps(parts[number].document, separators=(",", ":")))
    return "".join(redact(part.text, keys.every) if _is_error(part.document) else part.text for part in parts)


def _is_error(document: Any) -> bool:
    return any(map(error_in, (document, dig(document, "choices", 0), dig(document, "response"))))


def _remove_split_keys(parts: Sequence[Part], keys: Sequence[str]) -> set[int]:
    """Join each field's texts as a client would, and cut keys out of them. Gives the parts that changed."""
    fields: dict[object, list[_Piece]] = {}
    for number, part in enumerate(parts if keys else ()):
        for field, holder, name in _texts(part.document):
            fields.setdefault(field, []).append(_Piece(number, holder, name))
    changed = set()
    for pieces in fields.values():
        texts = [holder[name] for _, holder, name in pieces]
        ends = list(accumulate(map(len, texts)))
        for start, end in reversed(_spans("".join(texts), keys)):
            first = bisect_right(ends, start)
            for at in range(first, bisect_right(ends, end - 1) + 1):
                number, holder, name = pieces[at]
                offset, text = ends[at] - len(texts[at]), holder[name]
                mark = REDACTED if at == first else ""
                holder[name] = text[: max(start - offset, 0)] + mark + text[end - offset :]
                if name == "token":  # logprobs spell it twice more
                    holder.update({other: [] for other in ("bytes", "top_logprobs") if other in holder})
                changed.add(number)
    return changed


def _texts(document: Any) -> Iterator[tuple[object, dict[str, Any], str]]:
    """Each text, under a field that is the same in every event: its path, with any `index` on the way."""
    waiting: list[tuple[tuple[object, ...], Any]] = [((), document)]
    while waiting:
        path, value = waiting.pop()
        if type(value) is list:
            waiting += [(path, item) for item in reversed(value) if type(item) in (dict, list)]
        elif type(value) is dict:
            path += (str(value.get("index")),)
            for name, item in value.items():
                if type(item) is str:
                    yield (path, name), value, name
                else:
                    waiting.append(((*path, name), item))


def _spans(text: str, keys: Sequence[str]) -> list[tuple[int, int]]:
    spans = [found.span() for found in re.finditer("|".join(map(re.escape, keys)), text)]
    for key in keys:
        start = text.rfind(key[:_TELLING_START], spans[-1][1] if spans else 0)
        if start >= 0 and key.startswith(text[start:]):
            return [*spans, (start, len(text))]
    return spans
