"""An adapter for unit tests, which says what it is told to."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from adapter_wire.features import OPTIONAL_FIELDS
from adapter_wire.json_text import dump_json
from adapter_wire.transport import HttpRequest
from adapters import Adapter, ChatRequest, ChatResult, CheckedRequest, Dialect, Reply, ToolCall

from .canned import CannedResponse, CannedTransport

Step = str | ToolCall | Sequence[ToolCall] | ChatResult[Any] | Exception


class ScriptedAdapter(Adapter):
    """Answers each call with the next step: a text, tool calls, a whole ChatResult, or an error to raise.

    Requests and replies are checked as on a real adapter. A stream gives a text word by word, and an
    AdapterError's partial output before the error.
    """

    name = "scripted"
    path = "/scripted"
    carries = OPTIONAL_FIELDS
    framing = "ndjson"

    def __init__(self, steps: Iterable[Step]) -> None:
        super().__init__("127.0.0.1", server="generic", transport=CannedTransport(self._answer))
        if isinstance(steps, str):
            raise ValueError("steps: expected a list, such as ScriptedAdapter(['Hello'])")
        self.remaining = deque(map(_as_result, steps))
        #: Every request that was sent, in order.
        self.requests: list[ChatRequest[Any]] = []

    def write(self, model: str, checked: CheckedRequest, dialect: Dialect, stream: bool) -> dict[str, Any]:
        # A caller's turns may grow or change, so they are kept as they are now.
        turns = checked.request.messages
        if not isinstance(turns, str):
            copies = [dict(turn) if isinstance(turn, Mapping) else copy(turn) for turn in turns]
            turns = tuple(copies) if isinstance(turns, tuple) else copies
        self.requests.append(replace(checked.request, messages=turns))
        return {"model": model}

    def body(self, model: str, request: ChatRequest[Any], *, stream: bool = False) -> dict[str, Any]:
        # Nothing is sent, so it is written by an adapter whose `requests` nobody reads.
        return Adapter.body(ScriptedAdapter(()), model, request, stream=stream)

    def _answer(self, request: HttpRequest) -> CannedResponse:
        if not request.api:
            return CannedResponse(200, [b'{"data": [{"id": "scripted"}]}'])
        if not self.remaining:
            raise AssertionError(f"the script has no step for call {len(self.requests)}: {self.requests[-1]}")
        step = self.remaining.popleft()
        if isinstance(step, Exception):
            partial = getattr(step, "partial", None)
            if partial is None or not request.stream:
                raise step
            return CannedResponse(200, _deltas(partial.text, partial.thinking), failure=step)
        calls = [[call.id, call.name, call.arguments] for call in step.tool_calls]
        model = step.model or json.loads(request.body)["model"]
        counts = [step.input_tokens, step.output_tokens]
        ending = {"calls": calls, "finish": step.finish, "counts": counts, "model": model}
        if request.stream:
            return CannedResponse(200, [*_deltas(step.text, step.thinking), _line(ending)])
        return CannedResponse(200, [_line(ending | {"text": step.text, "thinking": step.thinking})])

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


def _as_result(step: Step) -> ChatResult[Any] | Exception:
    if isinstance(step, ChatResult | Exception):
        return step
    if isinstance(step, str):
        return ChatResult(step, "stop", None, None)
    calls = tuple(step) if isinstance(step, list | tuple) else (step,)
    if not all(isinstance(call, ToolCall) for call in calls):
        raise ValueError(f"steps: expected a text, ToolCalls, a ChatResult or an exception, not {step!r}")
    return ChatResult("", "tool", None, None, tool_calls=calls)


def _deltas(text: str, thinking: str) -> list[bytes]:
    parts = {"thinking": thinking, "text": text}
    return [_line({key: word}) for key, part in parts.items() for word in re.findall(r"\s*\S+|\s+", part)]


def _line(event: object) -> bytes:
    return dump_json(event).encode() + b"\n"
