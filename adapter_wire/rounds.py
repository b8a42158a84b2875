"""A tool round: the assistant's calls, and then one result for each.

Chat templates show no ids, so a model pairs calls and results by position. A result that is missing, doubled
or out of order would be read as the answer to another call.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from .apis import NATIVE
from .json_text import dig
from .messages import Message, ToolCall


class Round:
    """The calls that wait for results. Each call and result is held with its turn's place, for errors."""

    def __init__(self) -> None:
        self.calls: dict[str, tuple[int, ToolCall]] = {}
        self.results: list[tuple[int, Message]] = []

    def add_calls(self, place: int, calls: Sequence[ToolCall]) -> None:
        for call in calls:
            if call.id in self.calls:
                raise at(place, f"two calls have the id {call.id!r}, so their results cannot be told apart")
            self.calls[call.id] = place, call

    def in_call_order(self) -> list[Message]:
        """One result for each call. Results without ids, as Ollama has them, pair by name and then order."""
        answers: dict[str, Message] = {}
        by_name: defaultdict[str | None, deque[tuple[int, Message]]] = defaultdict(deque)
        for place, result in self.results:
            if result.tool_call_id is None:
                by_name[_tool_name(result)].append((place, result))
            else:
                answers[self._answered(place, result, answers)] = result
        unanswered = []
        for place, call in self.calls.values():
            if call.id in answers:
                continue
            if waiting := by_name[call.name] or by_name[None]:
                answers[call.id] = replace(waiting.popleft()[1], tool_call_id=call.id)
            else:
                unanswered.append((place, call))
        for name, waiting in by_name.items():
            if waiting:
                raise at(waiting[0][0], f"no call{f' to {name}' if name else ''} is waiting for this result")
        if unanswered:
            place, call = unanswered[0]
            raise at(place, f"{_named(call)} has no result; put call.reply(...) straight after this turn")
        return [answers[call_id] for call_id in self.calls]

    def _answered(self, place: int, result: Message, answers: dict[str, Message]) -> str:
        call_id = result.tool_call_id
        if not isinstance(call_id, str) or call_id not in self.calls:
            raise at(place, f"no call with the id {call_id!r} is waiting for this result")
        call = self.calls[call_id][1]
        if call_id in answers:
            raise at(place, f"{_named(call)} has two results")
        if (name := _tool_name(result)) not in (None, call.name):
            raise at(place, f"this result of {name} has the id of {_named(call)}")
        return call_id


def at(place: int, problem: object) -> ValueError:
    return ValueError(f"messages[{place}]: {problem}")


def _named(call: ToolCall) -> str:
    return f"the call {call.id!r} to {call.name}"


def _tool_name(result: Message) -> str | None:
    name = dig(result.state, NATIVE, "tool_name")
    return name if isinstance(name, str) else None
