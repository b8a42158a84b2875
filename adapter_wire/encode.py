"""A chat body as bytes. JSON is most of what a long conversation costs."""

from __future__ import annotations

import io
import json
from typing import Any

from .text import dump_json

#: A turn's text and its JSON, by the text's id. It spares a call what its prompt check has encoded.
Spelled = dict[int, tuple[str, memoryview]]
_LONG_TURNS = 8
_LONG_TEXT = 4096
_quote = json.JSONEncoder(ensure_ascii=False).encode


def encode_body(body: dict[str, Any], spelled: Spelled) -> bytes:
    """A long one goes turn by turn, in UTF-8: one wide character then cannot widen all the rest."""
    turns = body.get("messages")
    if type(turns) is not list or len(body) < 2 or not _is_long(turns):
        return dump_json(body).encode()
    rest = dump_json({name: value for name, value in body.items() if name != "messages"})
    out = io.BytesIO()  # fresh memory costs as much as encoding, so the body is held only once
    out.write(rest[:-1].encode() + b',"messages":')
    places = []
    for number, turn in enumerate(turns):
        out.write(b"," if number else b"[")
        text = turn.get("content")
        if type(text) is not str or len(turn) != 2 or turn.get("role") not in ("user", "assistant", "system"):
            out.write(dump_json(turn).encode())
            continue
        out.write(b'{"role":"%b","content":' % turn["role"].encode())
        start, earlier = out.tell(), spelled.get(id(text))
        size = out.write(earlier[1] if earlier else _quote(text).encode("utf-8", "backslashreplace"))
        places.append((text, start, start + size))
        out.write(b"}")
    out.write(b"]}")
    data = out.getvalue()
    spelled.update({id(text): (text, memoryview(data)[start:end]) for text, start, end in places})
    return data


def _is_long(turns: list[Any]) -> bool:
    if len(turns) > _LONG_TURNS:
        return True
    for turn in turns:  # noqa: SIM110  # any() over a generator would double what a small call pays here
        if len(turn.get("content") or "") > _LONG_TEXT:
            return True
    return False
