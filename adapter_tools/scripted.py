"""An adapter for unit tests, which says what it is told to."""

from __future__ import annotations

import json
import re
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import date, time
from decimal import Decimal
from enum import Enum
from itertools import count
from math import isfinite
from pathlib import PurePath
from typing import Any, TypeGuard, TypeVar
from uuid import UUID

from adapter_wire.embeddings import checked_texts
from adapter_wire.features import OPTIONAL_FIELDS
from adapter_wire.json_text import dump_json
from adapter_wire.transport import HttpRequest
from adapters import (
    PROFILES,
    Adapter,
    ChatRequest,
    ChatResult,
    CheckedRequest,
    Dialect,
    Embeddings,
    Reply,
    TokenCount,
    TokenLogprob,
    ToolCall,
)

from .canned import CannedResponse, CannedTransport

_Function = Callable[[Any], object]
_Answer = ChatResult[Any] | Exception
_NUMBER = "scripted_call"
_SCRIPT = PROFILES["generic"]._replace(invents_counts=True)


@dataclass(frozen=True)
class _Data:
    json: str


_Step = _Answer | _Data | Embeddings | TokenCount
_T = TypeVar("_T")
_MEASURES = ("load_ms", "prompt_ms", "generate_ms", "cached_tokens", "thinking_tokens")


class ScriptedAdapter(Adapter):
    """Answers each call with the next step.

    A step is a text, tool calls, data for the request's schema, a whole ChatResult, an error to raise, or a
    function that is given the request and returns one of those. For `embed` it is a vector for each text, or
    Embeddings, and for `count_tokens` a number or a TokenCount.
    Requests and replies are checked as on a real adapter. A stream gives a text word by word, and an
    AdapterError's partial output before the error.
    """

    name = "scripted"
    path = "/scripted"
    carries = OPTIONAL_FIELDS
    framing = "ndjson"

    def __init__(self, steps: Iterable[object]) -> None:
        super().__init__("127.0.0.1", server=_SCRIPT, transport=CannedTransport(self._answer))
        if isinstance(steps, str):
            raise ValueError("steps: expected a list, such as ScriptedAdapter(['Hello'])")
        self.remaining = deque(step if _is_function(step) else _as_answer(step) for step in steps)
        #: Every request that was sent, in order.
        self.requests: list[ChatRequest[Any]] = []
        #: The texts of each `embed`, and the request of each `count_tokens`.
        self.embedded: list[list[str]] = []
        self.counted: list[ChatRequest[Any]] = []
        # Calls may overlap, so each body says which request it stands for.
        self._numbers = count()
        self._unanswered: dict[int, ChatRequest[Any]] = {}

    def write(self, model: str, checked: CheckedRequest, dialect: Dialect, stream: bool) -> dict[str, Any]:
        number, request = next(self._numbers), _as_it_is_now(checked.request)
        self.requests.append(request)
        self._unanswered[number] = request
        return {"model": model, _NUMBER: number}

    def body(self, model: str, request: ChatRequest[Any], *, stream: bool = False) -> dict[str, Any]:
        # Nothing is sent, so it is written by an adapter whose `requests` nobody reads.
        body = Adapter.body(ScriptedAdapter(()), model, request, stream=stream)
        del body[_NUMBER]
        return body

    def embed(self, model: str, texts: str | Iterable[str], **options: Any) -> Embeddings:
        """One step answers the whole call, however many batches it takes."""
        given = checked_texts(texts)
        batches = _Batches(lambda: self._next_vectors(given), len(given))
        with _Embedder("127.0.0.1", server="generic", transport=CannedTransport(batches.answer)) as adapter:
            found = adapter.embed(model, given, **options)
        step = batches.step or found
        return replace(found, input_tokens=step.input_tokens, model=step.model or model)

    async def aembed(self, model: str, texts: str | Iterable[str], **options: Any) -> Embeddings:
        return self.embed(model, texts, **options)

    def count_tokens(self, model: str, request: ChatRequest[Any]) -> TokenCount:
        self.body(model, request)  # it raises what a real adapter would
        self.counted.append(request := _as_it_is_now(request))
        step = self._next_step(request, f"count {len(self.counted)}")
        if isinstance(step, _Data) and step.json.isdecimal():
            return TokenCount(int(step.json), None, None)
        return _expected(step, TokenCount, "count_tokens")

    async def acount_tokens(self, model: str, request: ChatRequest[Any]) -> TokenCount:
        return self.count_tokens(model, request)

    def _next_vectors(self, texts: list[str]) -> Embeddings:
        self.embedded.append(texts)
        step = self._next_step(texts, f"embedding {len(self.embedded)}")
        if isinstance(step, _Data) and step.json.startswith("[["):
            return Embeddings(json.loads(step.json))
        return _expected(step, Embeddings, "embed")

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
        ending["logprobs"] = [_logprob_entry(each) for each in step.logprobs or ()]
        ending["measures"] = [getattr(step.evidence, name) for name in _MEASURES]
        if request.stream:
            return CannedResponse(200, [*_deltas(step.text, step.thinking), _line(ending)])
        return CannedResponse(200, [_line(ending | {"text": step.text, "thinking": step.thinking})])

    def _next_step(self, asked: object, name: str) -> _Step:
        try:
            step = self.remaining.popleft()
        except IndexError:
            raise AssertionError(f"the script has no step for {name}: {asked}") from None
        return _as_answer(step(asked) if _is_function(step) else step)

    def _next_answer(self, request: ChatRequest[Any]) -> _Answer:
        answer = self._next_step(request, f"call {len(self.requests)}")
        if isinstance(answer, _Data):
            if request.schema is None:
                raise AssertionError(
                    f"the step {answer.json} is data, but its request has no schema: {request}"
                )
            return ChatResult(answer.json, "stop", None, None)
        return answer if isinstance(answer, Exception) else _expected(answer, ChatResult, "a chat call")

    def read_event(self, event: Any, reply: Reply) -> None:
        reply.add_thinking(event.get("thinking"))
        reply.add_text(event.get("text"))
        if "finish" in event:
            for call_id, name, arguments in event["calls"]:
                reply.start_call(None, call_id, name, arguments)
            reply.set_finish(event["finish"])
            reply.set_model(event["model"])
            load, prompt, generate, cached, thinking = event["measures"]
            reply.set_counts(
                input=event["counts"][0], output=event["counts"][1], cached=cached, thinking=thinking
            )
            reply.set_timings(load=load, prompt=prompt, generate=generate)
            reply.add_logprobs(event["logprobs"])

    def read_whole(self, document: Any, reply: Reply) -> None:
        self.read_event(document, reply)


class _Embedder(Adapter):
    """The real `embed`, so that scripted vectors are checked as a server's are."""

    name = ScriptedAdapter.name
    path = ScriptedAdapter.path


class _Batches:
    """Deals one step's vectors out to a call's batches. The step is taken when the first is sent."""

    def __init__(self, take_step: Callable[[], Embeddings], texts: int) -> None:
        self._take_step, self._texts, self._dealt = take_step, texts, 0
        self.step: Embeddings | None = None

    def answer(self, request: HttpRequest) -> CannedResponse:
        self.step = self.step or self._take_step()
        start, self._dealt = self._dealt, self._dealt + len(json.loads(request.body)["input"])
        vectors = self.step.vectors[start : self._dealt if self._dealt < self._texts else None]
        return CannedResponse(200, [json.dumps({"embeddings": [[*map(float, v)] for v in vectors]}).encode()])


def _as_it_is_now(request: ChatRequest[Any]) -> ChatRequest[Any]:
    """A caller's turns may grow or change."""
    turns = request.messages
    if not isinstance(turns, str):
        copies = [dict(turn) if isinstance(turn, Mapping) else copy(turn) for turn in turns]
        turns = tuple(copies) if isinstance(turns, tuple) else copies
    return replace(request, messages=turns)


def _expected(step: _Step, kind: type[_T], caller: str) -> _T:
    if isinstance(step, Exception):
        raise step
    if not isinstance(step, kind):
        shown = step.json if isinstance(step, _Data) else repr(step)
        raise AssertionError(f"the next step cannot answer {caller}: {shown}")
    return step


def _logprob_entry(given: TokenLogprob) -> dict[str, Any]:
    own, *others = (
        {"token": token, "logprob": logprob if isfinite(logprob) else None}
        for token, logprob in (given[:2], *given.alternatives)
    )
    return own | {"top_logprobs": others}


def _is_function(step: object) -> TypeGuard[_Function]:
    return callable(step) and not isinstance(step, type)


def _as_answer(step: object) -> _Step:
    if isinstance(step, ChatResult | Exception | _Data | Embeddings | TokenCount):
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
    if isinstance(value, list | tuple | set | frozenset | array):
        return [_plain(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal | UUID | PurePath) else value


def _deltas(text: str, thinking: str) -> list[bytes]:
    parts = {"thinking": thinking, "text": text}
    return [_line({key: word}) for key, part in parts.items() for word in re.findall(r"\s*\S+|\s+", part)]


def _line(event: object) -> bytes:
    return dump_json(event).encode() + b"\n"
