"""The cases that `record_wire.py record` sends. Recordings name them, so a changed case needs a new name."""

from __future__ import annotations

from binascii import a2b_base64
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from adapter_wire.reply import over_limit
from adapters import Adapter, AdapterError, ChatRequest, ChatResult, Message, Tool, ToolCall

Ending = ChatResult[Any] | AdapterError


class Case(NamedTuple):
    request: ChatRequest[Any]
    #: What a sound server gives: "result", or an error's reason. Any one of them will do.
    expects: tuple[str, ...] = ("result",)
    stream: bool = False
    #: By default it is not recorded for a model that declares that it lacks this.
    needs: str | None = None
    #: Asked for instead of the model being recorded.
    model: str | None = None
    #: No answer to it fits in its max_tokens.
    must_be_cut: bool = False
    #: Its question is there to get a tool call.
    must_call: bool = False


WEATHER = Tool(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
RED_PIXEL = a2b_base64(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
_CALL = ToolCall("call_1", "get_weather", {"city": "Paris"})

_ASK = ChatRequest((("system", "Answer in one short sentence."), ("user", "What does HTTP stand for?")), 48)
_CAPITAL = ChatRequest("What is the capital of France?", 512, think=True)
_ONE_CALL = ChatRequest("What is the weather in Paris?", 100, tools=(WEATHER,))
_TWO_CALLS = replace(_ONE_CALL, messages="What is the weather in Paris and Cairo?")
_ROUND = (
    ("user", "What is the weather in Paris?"),
    Message("assistant", "", tool_calls=(_CALL,)),
    _CALL.reply("17 degrees and foggy"),
)
_SCHEMA = ChatRequest("Ada is 36. Give her name and age as JSON.", 100, schema=PERSON)
# The adapter is right to report a server that rejects the choice, or a model that does not keep to it.
_FORCED = ("result", "unsupported", "invalid_output", "incomplete")
# A server may lack these fields, as long as it says so.
_OPTIONAL = ("result", "unsupported")

INTERRUPTED = "stream-killed"
CASES = {
    "complete": Case(_ASK),
    "output-limit": Case(replace(_ASK, max_tokens=3), must_be_cut=True),
    "missing-model": Case(_ASK, ("model_not_found",), model="no-such-model"),
    # A model that thinks spends all 8 tokens on it; any other just answers.
    "thinking-left-on": Case(replace(_CAPITAL, max_tokens=8, think=None), ("empty", "result")),
    "stream": Case(_ASK, stream=True),
    "stop": Case(replace(_ASK, stop=(" for",))),
    "seed": Case(replace(_ASK, temperature=0.8, seed=7)),
    "top-p": Case(replace(_ASK, top_p=0.5)),
    "top-k": Case(replace(_ASK, top_k=20), _OPTIONAL),
    "min-p": Case(replace(_ASK, min_p=0.1), _OPTIONAL),
    "penalties": Case(replace(_ASK, presence_penalty=0.5, frequency_penalty=0.25), _OPTIONAL),
    "repeat-penalty": Case(replace(_ASK, repeat_penalty=1.2), _OPTIONAL),
    "logprobs": Case(replace(_ASK, max_tokens=4, logprobs=2), _OPTIONAL),
    "logprobs-stream": Case(replace(_ASK, max_tokens=4, logprobs=2), _OPTIONAL, stream=True),
    "schema": Case(_SCHEMA),
    "image": Case(
        ChatRequest([Message("user", "What colour is this?", images=(RED_PIXEL,))], 16),
        ("result", "unsupported"),
    ),
    "thinking": Case(_CAPITAL, needs="think"),
    "thinking-stream": Case(_CAPITAL, stream=True, needs="think"),
    "tool-call": Case(_ONE_CALL, needs="tools", must_call=True),
    "tool-call-stream": Case(_ONE_CALL, stream=True, needs="tools", must_call=True),
    "two-tool-calls": Case(_TWO_CALLS, needs="tools", must_call=True),
    "two-tool-calls-stream": Case(_TWO_CALLS, stream=True, needs="tools", must_call=True),
    "tool-required": Case(replace(_ONE_CALL, tool_choice="required"), _FORCED, needs="tools"),
    "tool-named": Case(replace(_ONE_CALL, tool_choice=WEATHER.name), _FORCED, needs="tools"),
    "tool-result": Case(replace(_ONE_CALL, messages=_ROUND), needs="tools"),
    # These limits fall inside the first and the second call of the lab's model. Others may be done by then.
    "tool-call-cut": Case(replace(_ONE_CALL, max_tokens=22), ("incomplete", "result"), needs="tools"),
    "second-call-cut": Case(replace(_TWO_CALLS, max_tokens=50), ("incomplete", "result"), needs="tools"),
    # It loads the model with another context, so it comes after the rest.
    "context": Case(replace(_ASK, context_tokens=2048)),
    INTERRUPTED: Case(
        ChatRequest("Write a long story about a dragon.", 400),
        ("server_error", "incomplete", "cut"),
        stream=True,
    ),
}


def ask(adapter: Adapter, model: str, case: Case, midway: Callable[[], None] | None = None) -> Ending:
    """Run a case, and return how it ended. `midway` is called a few deltas into a stream."""
    try:
        if not case.stream:
            return adapter.complete(case.model or model, case.request)
        with adapter.stream(case.model or model, case.request) as stream:
            for number, _ in enumerate(stream):
                if number == 3 and midway:
                    midway()
        return stream.result
    except AdapterError as error:
        return error


def escaped_limit(name: str, ending: Ending) -> bool:
    """Whether a case that must be cut was not. That shows even where the server gives no count."""
    if not (name in CASES and CASES[name].must_be_cut and isinstance(ending, ChatResult)):
        return False
    if ending.output_tokens is None and ending.finish == "stop":
        return True
    return over_limit(ending.output_tokens or len(ending.text.split()), CASES[name].request.max_tokens)


def lacks_call(name: str, ending: Ending) -> bool:
    """Whether a case that is there to get a tool call got an answer with none."""
    return (
        name in CASES and CASES[name].must_call and isinstance(ending, ChatResult) and not ending.tool_calls
    )


def is_not_served(ending: object) -> bool:
    """Whether the server has no such endpoint at all: a bare 404, a 405 or a 501."""
    return isinstance(ending, AdapterError) and (ending.reason == "wrong_path" or ending.status == 501)


def is_crash(ending: object) -> bool:
    """Whether it is a 500 that names no cause, which some servers give for any field that they lack."""
    return isinstance(ending, AdapterError) and (ending.reason, ending.status) == ("server_error", 500)
