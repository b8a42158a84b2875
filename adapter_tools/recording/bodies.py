"""The JSON in a reply's body, whole or streamed, without knowing its format."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, NamedTuple

from adapter_wire.json_text import load_json

_AROUND_JSON = re.compile(r"(\ufeff?(?:data:)?\s*)([\[{].*[\]}])(\s*)", re.DOTALL)


class Part(NamedTuple):
    """A whole body, or one line of a stream. The parts' texts add up to the body."""

    before: str
    json: str = ""
    after: str = ""
    #: None where the part holds no JSON.
    document: Any = None

    @property
    def text(self) -> str:
        return self.before + self.json + self.after


def parts_of(body: str) -> list[Part]:
    whole = _part(body)
    return [whole] if whole.json else [_part(line) for line in re.findall(r"[^\r\n]+[\r\n]*|[\r\n]+", body)]


def _part(text: str) -> Part:
    if found := _AROUND_JSON.fullmatch(text):
        with suppress(ValueError):
            return Part(found[1], found[2], found[3], load_json(found[2], lenient=True))
    return Part(text)
