"""The file behind `--history`: a JSON list of turns, in any shape that a request takes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from adapters import ChatRequest, Message, validate

from ..files import check_writable, locked, read_json, write_json


class History:
    def __init__(self, path: str) -> None:
        check_writable(path)
        self._path = Path(path)
        self._earlier = self._read()
        self._opening: list[Any] = []

    def leading_to(self, question: Message, system: str | None) -> list[Any]:
        """The turns to send. A system prompt is given once, and stays with the conversation."""
        try:
            first = validate(ChatRequest([*self._earlier, question])).messages[0]
        except ValueError as error:
            raise ValueError(f"{self._path} cannot be continued: {error}") from None
        if system and first.role == "system" and first.text != system:
            raise ValueError(f"{self._path} has another system prompt; leave out --system, or use a new file")
        self._opening = [Message("system", system).to_dict()] if system and first.role != "system" else []
        return [*self._opening, *self._earlier, question]

    def add(self, question: Message, answer: Message) -> None:
        with locked(self._path):
            now = self._read()  # another command may have added its turns meanwhile
            opening = self._opening if now[:1] != self._opening else []
            write_json(self._path, [*opening, *now, question.to_dict(), answer.to_dict()])

    def _read(self) -> list[Any]:
        if not (self._path.is_file() and self._path.stat().st_size):  # mktemp makes an empty one
            return []
        turns = read_json(self._path)
        if not isinstance(turns, list):
            raise ValueError(f"{self._path} must hold a JSON list of turns")
        return turns
