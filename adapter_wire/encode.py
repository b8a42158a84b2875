"""A chat body as bytes. JSON is most of what a long conversation costs."""

from __future__ import annotations

import json
from typing import Any

from .text import dump_json

#: A turn's text and its JSON, by the text's id. It spares a call what its prompt check has encoded.
Spelled = dict[int, tuple[str, bytes]]
_LONG_TURNS = 8
_LONG_TEXT = 4096
_quote = json.JSONEncoder(ensure_ascii=False).encode


def encode_body(body: dict[str, Any], spelled: Spelled) -> bytes:
    """A long one goes turn by turn, in UTF-8: one wide character then cannot widen all the rest."""
    turns = body.get("messages")
    if type(turns) is not list or len(body) < 2 or not _is_long(turns):
        return dump_json(body).encode()
    rest = dump_json({name: value for name, value in body.items() if name != "messages"})
    pieces = [rest[:-1].encode(), b',"messages":[']
    for turn in turns:
        text = turn.get("content")
        if type(text) is str and len(turn) == 2 and turn.get("role") in ("user", "assistant", "system"):
            if id(text) not in spelled:
                spelled[id(text)] = text, _quote(text).encode("utf-8", "backslashreplace")
            pieces += b'{"role":"%b","content":' % turn["role"].encode(), spelled[id(text)][1], b"}", b","
        else:
            pieces += dump_json(turn).encode(), b","
    pieces[-1] = b"]}"
    return b"".join(pieces)


def _is_long(turns: list[Any]) -> bool:
    if len(turns) > _LONG_TURNS:
        return True
    for turn in turns:  # noqa: SIM110  # any() over a generator would double what a small call pays here
        if len(turn.get("content") or "") > _LONG_TEXT:
            return True
    return False
