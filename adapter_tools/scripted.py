"""An adapter for unit tests, which says what it is told to."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import date, time
from decimal import Decimal
from enum import Enum
from itertools import count
from pathlib import PurePath
from typing import Any, TypeGuard
from uuid import UUID

from adapter_wire.features import OPTIONAL_FIELDS
from adapter_wire.json_text import dump_json
from adapter_wire.transport import HttpRequest
from adapters import Adapter, ChatRequest, ChatResult, CheckedRequest, Dialect, Reply, ToolCall

from .canned import CannedResponse, CannedTransport

_Function = Callable[[ChatRequest[Any]], object]
_Answer = ChatResult[Any] | Exception
_NUMBER = "scripted_call"


@dataclass(frozen=True)
class _Data:
    json: str


class ScriptedAdapter(Adapter):
    """Answers each call with the next step.

    A step is a text, tool calls, data for the request's schema, a whole ChatResult, an error to raise, or a
    function that is given the request and returns one of those.
    Requests and replies are checked as on a real adapter. A stream gives a text word by word, and an
    AdapterError's partial output before the error.
    """

    name = "scripted"
    path = "/scripted"
    carries = OPTIONAL_FIELDS
    framing = "ndjson"

    def __init__(self, steps: Iterable[object]) -> None:
        super().__init__("127.0.0.1", server="generic", transport=CannedTransport(self._answer))
        if isinstance(steps, str):
            raise ValueError("steps: expected a list, such as ScriptedAdapter(['Hello'])")
        self.remaining = deque(step if _is_function(step) else _as_answer(step) for step in steps)
        #: Every request that was sent, in order.
        self.requests: list[ChatRequest[Any]] = []
        # Calls may overlap, so each body says which request it stands for.
        self._numbers = count()
        self._unanswered: dict[int, ChatRequest[Any]] = {}

    def write(self, model: str, checked: CheckedRequest, dialect: Dialect, stream: bool) -> dict[str, Any]:
        # A caller's turns may grow or change, so they are kept as they are now.
        turns = checked.request.messages
        if not isinstance(turns, str):
            copies = [dict(turn) if isinstance(turn, Mapping) else copy(turn) for turn in turns]
            turns = tuple(copies) if isinstance(turns, tuple) else copies
        number, request = next(self._numbers), replace(checked.request, messages=turns)
        self.requests.append(request)
        self._unanswered[number] = request
        return {"model": model, _NUMBER: number}

    def body(self, model: str, request: ChatRequest[Any], *, stream: bool = False) -> dict[str, Any]:
        # Nothing is sent, so it is written by an adapter whose `requests` nobody reads.
        body = Adapter.body(ScriptedAdapter(()), model, request, stream=stream)
        del body[_NUMBER]
        return body

    def _answer(self, request: HttpRequest) -> CannedResponse:
        if not request.api:
            return CannedResponse(200, [b'{"data": [{"id": "scripted"}]}'])
        sent = json.loads(request.body)
        step = self._next_answer(self._unanswered.pop(sent[_NUMBER]))
        if isinstance(step, Exception):
            partial = getattr(step, "partial", None)
            if partial is None or not request.stream:
                raise step
            return CannedResponse(200, _deltas(partial.text, partial.thinking), failure=step)
        calls = [[call.id, call.name, call.arguments] for call in step.tool_calls]
        model = step.model or sent["model"]
        counts = [step.input_tokens, step.output_tokens]
        ending = {"calls": calls, "finish": step.finish, "counts": counts, "model": model}
        if request.stream:
            return CannedResponse(200, [*_deltas(step.text, step.thinking), _line(ending)])
        return CannedResponse(200, [_line(ending | {"text": step.text, "thinking": step.thinking})])

    def _next_answer(self, request: ChatRequest[Any]) -> _Answer:
        try:
            step = self.remaining.popleft()
        except IndexError:
            raise AssertionError(f"the script has no step for call {len(self.requests)}: {request}") from None
        answer = _as_answer(step(request) if _is_function(step) else step)
        if isinstance(answer, _Data):
            if request.schema is None:
                raise AssertionError(
                    f"the step {answer.json} is data, but its request has no schema: {request}"
                )
            return ChatResult(answer.json, "stop", None, None)
        return answer

    def read_event(self, event: Any, reply: Reply) -> None:
        reply.add_thinking(event.get("thinking"))
        reply.add_text(event.get("text"))
        if "finish" in event:
            for call_id, name, arguments in event["calls"]:
                reply.start_call(None, call_id, name, arguments)
            reply.set_finish(event["finish"])
            reply.set_model(event["model"])
            reply.set_counts(input=event["counts"][0], output=event["counts"][1])

    def read_whole(self, document: Any, reply: Reply) -> None:
        self.read_event(document, reply)


def _is_function(step: object) -> TypeGuard[_Function]:
    return callable(step) and not isinstance(step, type)


def _as_answer(step: object) -> _Answer | _Data:
    if isinstance(step, ChatResult | Exception | _Data):
        return step
    if isinstance(step, str) and not isinstance(step, Enum):
        return ChatResult(step, "stop", None, None)
    calls = tuple(step) if isinstance(step, list | tuple) else (step,)
    are_calls = [isinstance(call, ToolCall) for call in calls]
    if calls and all(are_calls):
        return ChatResult("", "tool", None, None, tool_calls=calls)
    with suppress(TypeError, ValueError):
        if step is not None and not any(are_calls):  # None is a function that forgot to return
            return _Data(json.dumps(_plain(step), ensure_ascii=False, allow_nan=False))
    raise ValueError(
        f"steps: expected a text, ToolCalls, data, a ChatResult, an exception or a function, not {step!r}"
    )


def _plain(value: Any) -> Any:
    """An instance of a schema's type, as the JSON that a model would write for it."""
    if isinstance(value, type):
        raise TypeError
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, Enum):
        return _plain(value.value)
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value) if field.init}
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        items = value.items() if isinstance(value, Mapping) else value._asdict().items()
        return {_plain(key): _plain(item) for key, item in items}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal | UUID | PurePath) else value


def _deltas(text: str, thinking: str) -> list[bytes]:
    parts = {"thinking": thinking, "text": text}
    return [_line({key: word}) for key, part in parts.items() for word in re.findall(r"\s*\S+|\s+", part)]


def _line(event: object) -> bytes:
    return dump_json(event).encode() + b"\n"
