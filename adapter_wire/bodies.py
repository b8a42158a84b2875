"""A chat body as bytes. Encoding its turns is most of what a long conversation costs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .json_text import dig, dump_json


class SharedTurns:
    """Encodes the bodies of a prompt check and of its call, and the turns only once if they are equal."""

    def __init__(self) -> None:
        self._turns: list[Any] = []
        self._encoded = memoryview(b"")

    def encode(self, body: Mapping[str, Any]) -> bytes:
        turns = body.get("messages")
        if type(turns) is not list or len(body) < 2 or not turns:
            return dump_json(body).encode()
        # One format keeps the system text apart from the turns.
        start = int(len(turns) > 1 and dig(turns, 0, "role") == "system")
        first, later = turns[:start], turns[start:]
        if later != self._turns:
            self._turns, self._encoded = later, memoryview(dump_json(later).encode())[1:]
        others = dump_json({name: value for name, value in body.items() if name != "messages"})
        opening = f'{others[:-1]},"messages":[{"".join(dump_json(turn) + "," for turn in first)}'
        return b"".join([opening.encode(), self._encoded, b"}"])
