"""A chat body as bytes. Encoding its turns is most of what a long conversation costs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .json_text import dig, dump_json


class SharedTurns:
    """Encodes the bodies of a prompt check and of its call, and the turns only once if they are equal."""

    def __init__(self) -> None:
        self._turns: list[Any] = []
        #: The last body, from the first of those turns to its end. A copy would cost fresh memory.
        self._rest = memoryview(b"")

    def encode(self, body: Mapping[str, Any]) -> bytes:
        turns = body.get("messages")
        if type(turns) is not list or not turns:
            return dump_json(body).encode()
        # One format keeps the system text apart from the turns.
        start = int(len(turns) > 1 and dig(turns, 0, "role") == "system")
        others = {name: value for name, value in body.items() if name != "messages"}
        opening = (dump_json(others | {"messages": turns[:start]}).removesuffix("]}") + "," * start).encode()
        if turns[start:] == self._turns:
            return opening + self._rest
        encoded = dump_json(others | {"messages": turns}).encode()
        self._turns, self._rest = turns[start:], memoryview(encoded)[len(opening) :]
        return encoded
