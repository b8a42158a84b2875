"""The probes. Each decides by a count, a key, a finish reason or a control request, never by wording."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from adapter_wire.json_text import dig, dump_json, load_json, positive
from adapter_wire.profiles import ANTHROPIC, NATIVE, OPENAI, PLAIN
from adapter_wire.reply import over_limit
from adapters import AdapterError, Message, Tool

from ..cases import CASES, WEATHER, is_not_served
from .findings import Finding, State
from .session import (
    FieldRefused,
    ProbeReply,
    ProbeSession,
    RequestRefused,
    Undecided,
    control,
    repeats,
    with_control,
)


def _effect(shown: object, evidence: str) -> Finding:
    return Finding("supported" if shown else "ignored", evidence)


# Limits

# Its answer is over the limit, and still ends soon on a server that ignores the limit.
_SHORT = (("system", "Answer in one short sentence."), ("user", "What does HTTP stand for?"))
_LIMIT = 3
_LONGEST_TOKEN = 20


def _limit(session: ProbeSession, field: str | None = None) -> Finding:
    body = session.body(messages=_SHORT, max_tokens=_LIMIT)
    if field:
        body[field] = body.pop(session.dialect.limit_field)
    # The control has the usual field. If that is refused, it is for the value: the plain request has it too.
    with with_control(lambda: session.ask(messages=_SHORT, max_tokens=_LIMIT)):
        reply = session.send(body)
    count = reply.output_tokens
    size = f"{count} tokens" if count else f"{len(reply.output)} characters"
    if over_limit(count or 0, _LIMIT) or len(reply.output) > _LIMIT * _LONGEST_TOKEN:
        return Finding("ignored", f"a limit of {_LIMIT} gave {size}")
    if not reply.at_limit:
        raise Undecided(f"the reply ended after {size}, and not for the limit of {_LIMIT}")
    return Finding("supported", f"a limit of {_LIMIT} gave {size}, ended by the limit")


def _stop(session: ProbeSession) -> Finding:
    settings: dict[str, Any] = {"messages": _SHORT, "max_tokens": 16 + session.thinking_allowance}
    with control():
        session.warm(**settings)
        whole = session.ask(**settings)
    words = re.findall(r"\w+", whole.text)[:-1]
    stop = next((word for word in words if whole.text.strip().find(word) > 0), None)
    if stop is None:
        raise Undecided("the control reply is too short to take a stop string from")
    reply = session.attempt({"stop": (stop,)}, **settings)
    if reply.text.partition(stop)[2].strip():
        return Finding("ignored", "the reply went on past the stop string")
    if reply.at_limit or not whole.output.startswith(reply.output.rstrip()):
        raise Undecided("the reply left the control's wording before the stop string")
    return Finding("supported", "the reply ended where the control has the stop string")


_LARGEST_WINDOW = 32768


def _context_overflow(session: ProbeSession) -> Finding:
    window = session.adapter.context_window(session.model)
    if window is None:
        raise Undecided("the server does not say how large the context is")
    if window > _LARGEST_WINDOW:
        raise Undecided(
            f"a context of {window} is too large to overflow cheaply; the most is {_LARGEST_WINDOW}"
        )
    # The bulk is in an old turn, so a server that cuts drops it and has nearly nothing to evaluate.
    words = window + window // 4
    turns = (("user", "word " * words), ("assistant", "Noted."), ("user", "Say yes."))
    try:
        counted = session.ask(messages=turns, max_tokens=1).input_tokens
    except RequestRefused as refusal:
        if refusal.error.reason != "context_overflow":
            raise Undecided(f"the request was refused, but not for the context: {refusal}") from None
        return Finding("rejected", str(refusal))
    if counted is None:
        raise Undecided("the reply has no input count to show whether the prompt was cut")
    if counted >= words:
        raise Undecided(f"the server read {counted} tokens, though it declares a context of {window}")
    return Finding(
        "ignored", f"{words} words for a context of {window} got HTTP 200, with {counted} tokens read"
    )


def _model_name(session: ProbeSession) -> Finding:
    try:
        session.ask({"model": "no-such-model"}, max_tokens=1)
        return Finding("ignored", "an unknown name was answered")
    except RequestRefused as refusal:
        if "model" not in str(refusal).lower():
            raise Undecided(f"the request was refused, but not for its model: {refusal}") from None
        error = refusal.error
    except AdapterError as failure:
        if failure.reason not in ("model_not_found", "wrong_path") and failure.status != 403:
            raise
        error = failure
    if error.reason != "model_not_found":
        with control():
            session.ask(max_tokens=1)
    return Finding("supported", f"an unknown name is refused: {RequestRefused(error)}")


# Sampling

_NOT_REPEATABLE = "replies differ even at temperature 0, so they cannot be compared"
_NOT_RANDOM = "replies are the same even at temperature 1, so there is no randomness to control"


def _sample(session: ProbeSession, name: str, value: object, temperature: float, **changes: Any) -> str:
    return session.attempt_raw({name: value}, is_option=True, temperature=temperature, **changes).output


def _check_comparable(session: ProbeSession, needs_randomness: bool) -> None:
    with control():
        if not session.is_repeatable:
            raise Undecided(_NOT_REPEATABLE)
        if needs_randomness and not session.is_random:
            raise Undecided(_NOT_RANDOM)


def _begin_sampling(session: ProbeSession, name: str, value: object, temperature: float) -> None:
    """One token shows a refusal, even where replies cannot be compared, and warms the prompt cache."""
    _sample(session, name, value, temperature, max_tokens=1)
    _check_comparable(session, needs_randomness=temperature > 0)


def _temperature(session: ProbeSession) -> Finding:
    if not session.is_repeatable:
        raise Undecided("replies differ at temperature 0: it is ignored, or the server is not deterministic")
    if not session.is_random:
        raise Undecided("replies are the same at temperature 1: it is ignored, or the seed is fixed")
    return Finding("supported", "replies repeat at 0 and differ at 1")


def _seed(session: ProbeSession) -> Finding:
    _begin_sampling(session, "seed", 1, 1.0)
    first, second = (_sample(session, "seed", seed, 1.0) for seed in (1, 2))
    if _sample(session, "seed", 1, 1.0) != first or _sample(session, "seed", 2, 1.0) != second:
        return Finding("ignored", "the same seed gave different replies")
    if first == second:
        raise Undecided("two seeds gave the same reply")
    return Finding("supported", "each of two seeds repeated its own reply")


def _narrowing(name: str, value: float, session: ProbeSession) -> Finding:
    """For a value that leaves one token to choose from."""
    _begin_sampling(session, name, value, 1.0)
    equal = repeats(lambda: _sample(session, name, value, 1.0))
    return _effect(equal, f"at {value}, replies at temperature 1 {'repeat' if equal else 'still differ'}")


def _shifting(name: str, one: object, other: object, session: ProbeSession) -> Finding:
    """For two values that pull the likeliest tokens in opposite directions."""
    _begin_sampling(session, name, one, 0.0)
    differ = _sample(session, name, one, 0.0) != _sample(session, name, other, 0.0)
    values = f"{dump_json(one)} and {dump_json(other)}"
    return _effect(differ, f"{values} gave {'different replies' if differ else 'the same reply'}")


# The shape of a reply


def _two_choices(document: Any) -> Finding:
    choices = dig(document, "choices")
    count = len(choices) if type(choices) is list else 0
    return _effect(count == 2, f"asked for 2 choices and got {count}")


def _n(session: ProbeSession) -> Finding:
    return _two_choices(session.attempt_raw({"n": 2}, max_tokens=2, temperature=1.0).document)


def _has_logprobs(document: Any) -> Finding:
    found = dig(document, "logprobs") or dig(document, "choices", 0, "logprobs")
    found = any(found.values()) if type(found) is dict else found
    return _effect(found, f"the reply has {'' if found else 'no '}logprobs")


def _logprobs(session: ProbeSession) -> Finding:
    return _has_logprobs(
        session.attempt_raw({"logprobs": True}, max_tokens=4 + session.thinking_allowance).document
    )


# The prompt never mentions these, so only the schema can put them in a reply.
_KEY, _VALUE = "k7", "v3"
_SCHEMA = {
    "type": "object",
    "properties": {_KEY: {"type": "string", "enum": [_VALUE]}},
    "required": [_KEY],
    "additionalProperties": False,
}


def _json_schema(session: ProbeSession) -> Finding:
    reply = session.attempt({"schema": _SCHEMA}, messages=_SHORT, max_tokens=40 + session.thinking_allowance)
    with suppress(ValueError):
        if load_json(reply.text) == {_KEY: _VALUE}:
            return Finding("supported", "the reply is the one value that the schema allows")
    if reply.at_limit and f'{{"{_KEY}":"{_VALUE}"}}'.startswith("".join(reply.text.split())):
        raise Undecided("the reply reached its limit before it could fit or break the schema")
    return Finding("ignored", "the reply does not fit the schema")


def _plain_stream(session: ProbeSession) -> ProbeReply:
    body = session.body(stream=True, max_tokens=4)
    body.pop("stream_options", None)
    return session.send(body)


def _stream(session: ProbeSession) -> Finding:
    with with_control(lambda: session.ask(max_tokens=4)):
        streamed = _plain_stream(session).events > 1
    return _effect(streamed, "the reply came as several events" if streamed else "the reply came whole")


def _stream_usage(session: ProbeSession) -> Finding:
    _build_on(session, "stream")
    asked = {"stream_options": {"include_usage": True}} if session.adapter.name == OPENAI else None
    with with_control(lambda: _plain_stream(session)):
        reply = session.ask(asked, stream=True, max_tokens=4)
    counted = reply.input_tokens and reply.output_tokens
    return _effect(counted, "the stream has both counts" if counted else "the stream lacks a count")


def _build_on(session: ProbeSession, probe: str) -> None:
    if (state := session.states.get(probe)) in ("ignored", "rejected"):
        raise Undecided(f"it needs {probe}, which is {state}")


# What depends on the model

_CLOCK = Tool("get_time", "Get the time in a city.", WEATHER.parameters)
_WEATHER_QUESTION = "What is the weather in Paris?"


def _offer(session: ProbeSession, question: object, choice: str = "auto") -> ProbeReply:
    tools = (WEATHER, _CLOCK)  # the same every time, so that the server's prompt cache holds them
    settings: dict[str, Any] = {"messages": question, "max_tokens": 64 + session.thinking_allowance}
    if choice == "auto":
        return session.attempt({"tools": tools}, **settings)
    return session.attempt({"tool_choice": choice}, tools=tools, **settings)


def _tools(session: ProbeSession) -> Finding:
    reply = _offer(session, _WEATHER_QUESTION)
    if {WEATHER.name, _CLOCK.name} & set(reply.tools_called):
        return Finding("supported", "the reply has a call to a tool that was offered")
    with control():
        without = session.ask(messages=_WEATHER_QUESTION, max_tokens=1).input_tokens
    if without is None or reply.input_tokens != without:
        raise Undecided("the tools may have reached the prompt, but the model called none")
    return Finding("ignored", f"no call, and {without} input tokens with or without the tools")


def _forced_call(reply: ProbeReply, obeyed: bool, evidence: str) -> Finding:
    if reply.at_limit and not reply.tools_called:
        raise Undecided("the reply reached its limit before any call")
    return _effect(obeyed, evidence)


def _tool_choice(session: ProbeSession) -> Finding:
    _build_on(session, "tools")
    reply = _offer(session, _WEATHER_QUESTION, choice=_CLOCK.name)
    obeyed = set(reply.tools_called) == {_CLOCK.name}
    evidence = (
        f"the named tool, which does not suit the question, was {'' if obeyed else 'not '}the one called"
    )
    return _forced_call(reply, obeyed, evidence)


def _tool_choice_required(session: ProbeSession) -> Finding:
    _build_on(session, "tools")
    question = CASES["tool-result"].request.messages  # the tool has answered, so no call is needed
    reply = _offer(session, question, choice="required")
    if not reply.tools_called:
        return _forced_call(reply, False, "the reply ended with no call")
    with control():
        if _offer(session, question).tools_called:
            raise Undecided("the model calls the tool even when it need not")
    return Finding("supported", "the reply has a call, and the control has none")


def _think(session: ProbeSession, think: bool | None, fields: dict[str, Any] | None = None) -> bool:
    # Anthropic's own rules, which Ollama and llama-server do not have: a limit over the least budget.
    is_strict = think and session.adapter.name == ANTHROPIC and not session.profile.lookups
    settings: dict[str, Any] = {"max_tokens": 1100, "temperature": None} if is_strict else {"max_tokens": 16}
    settings["messages"] = "What is the capital of France?"
    with with_control(lambda: session.ask(think=None, **settings)):
        return session.ask(fields, think=think, **settings).thought


def _thinking(session: ProbeSession) -> Finding:
    thought = _think(session, True)
    if not thought and session.adapter.name == OPENAI and session.dialect.effort_on is None:
        thought = _think(session, True, {"reasoning_effort": PLAIN.effort_on})  # no switch was sent yet
    return _effect(thought, f"switched on, the reply has {'' if thought else 'no '}thinking")


def _thinking_off(session: ProbeSession) -> Finding:
    if _think(session, False):
        return Finding("ignored", "switched off, the reply still has thinking")
    with control():
        if session.states.get("thinking") != "supported" and not _think(session, None):
            raise Undecided("the switch is accepted, but this model shows no thinking to switch off")
    return Finding("supported", "switched off, the reply has no thinking, and the control has some")


_IMAGE_SIDE = 448
# More than a text placeholder such as [img-0] adds, and less than vision models make of that size.
_IMAGE_TOKENS = 32


def _square(colour: bytes) -> bytes:
    """A PNG of one colour. Some vision models fail on a tiny one."""
    header = struct.pack(">IIBBBBB", _IMAGE_SIDE, _IMAGE_SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + colour * _IMAGE_SIDE) * _IMAGE_SIDE)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
    )


def _images(session: ProbeSession) -> Finding:
    def show(*images: bytes) -> ProbeReply:
        return session.ask(messages=[Message("user", "Name this colour.", images=images)], max_tokens=16)

    red, blue = _square(b"\xff\0\0"), _square(b"\0\0\xff")
    with control():
        without = show().input_tokens
    with with_control(None):
        counted = show(red).input_tokens
    added = None if counted is None or without is None else counted - without
    if added is not None and added >= _IMAGE_TOKENS:
        return Finding("supported", f"the image added {added} input tokens")
    # Some servers count a whole image as one token, or not at all.
    first, second = show(red), show(blue)
    if first.output != second.output:
        _check_comparable(session, needs_randomness=False)
        return Finding("supported", "two images gave different replies")
    if added is None:
        raise Undecided("two images gave the same reply, and there is no input count")
    return Finding("ignored", f"the image added {added} input tokens, and another gave the same reply")


# Other endpoints

_PROMPT = "One, two, three,"
_STRINGS = ("one", "two")


def _complete(session: ProbeSession, **fields: Any) -> Any:
    _build_on(session, "completions")
    post = partial(session.post, "/v1/completions", prompt=_PROMPT, max_tokens=_LIMIT)
    # With no field it is the endpoint that is probed, and the control takes the same limit to chat.
    with with_control(post if fields else lambda: session.ask(max_tokens=_LIMIT)):
        return post(**fields)


def _completions(session: ProbeSession) -> Finding:
    found = type(dig(_complete(session), "choices", 0, "text")) is str
    return _effect(found, f"the reply has {'a' if found else 'no'} choice with text")


def _echo(session: ProbeSession) -> Finding:
    echoed = _PROMPT in str(dig(_complete(session, echo=True), "choices", 0, "text"))
    return _effect(echoed, f"the text {'has' if echoed else 'lacks'} the prompt")


def _best_of(session: ProbeSession) -> Finding:
    count = positive(dig(_complete(session, best_of=3), "usage", "completion_tokens")) or 0
    if over_limit(count, _LIMIT):
        return Finding("supported", f"3 candidates of {_LIMIT} tokens were counted as {count}")
    try:
        _complete(session, best_of="many")
    except FieldRefused:
        raise Undecided("the server reads the field, but its counts show no other candidate") from None
    return Finding("ignored", "no other candidate is counted, and a value that is no number is accepted")


def _embeddings(given: object, session: ProbeSession) -> Finding:
    def embed_strings() -> None:
        try:
            session.post("/v1/embeddings", input=_STRINGS)
        except RequestRefused as refusal:
            if not is_not_served(refusal.error):  # with no endpoint, every kind of input is rejected
                raise

    with with_control(None if given is _STRINGS else embed_strings):
        vectors = dig(session.post("/v1/embeddings", input=given), "data")
    count = sum(bool(dig(each, "embedding")) for each in vectors) if type(vectors) is list else 0
    return _effect(count == 2, f"2 inputs gave {count} vectors")


class Probe(NamedTuple):
    decide: Callable[[ProbeSession], Finding]
    #: The formats that it is sent on. None is any format.
    apis: tuple[str, ...] | None = None
    #: What an adapter must carry for an application to use it, where that is not the probe's name.
    feature: str | None = None
    good: tuple[State, ...] = ("supported",)


# Servers often take a sampler's options on a format that does not define them, so all three are asked.
_BUILT_IN = (NATIVE, OPENAI, ANTHROPIC)
PROBES = {
    "max_tokens": Probe(_limit),
    "max_completion_tokens": Probe(partial(_limit, field="max_completion_tokens"), (OPENAI,)),
    "stop": Probe(_stop),
    "temperature": Probe(_temperature),
    "seed": Probe(_seed, _BUILT_IN),
    "top_p": Probe(partial(_narrowing, "top_p", 0.0001), _BUILT_IN),
    "top_k": Probe(partial(_narrowing, "top_k", 1), _BUILT_IN),
    "frequency_penalty": Probe(partial(_shifting, "frequency_penalty", -2, 2), _BUILT_IN),
    "presence_penalty": Probe(partial(_shifting, "presence_penalty", -2, 2), _BUILT_IN),
    "repeat_penalty": Probe(partial(_shifting, "repeat_penalty", 0.5, 2), _BUILT_IN),
    "logit_bias": Probe(partial(_shifting, "logit_bias", {"2000": -100}, {"2000": 100}), (OPENAI,)),
    "n": Probe(_n, (OPENAI,)),
    "logprobs": Probe(_logprobs, _BUILT_IN),
    "json_schema": Probe(_json_schema, feature="schema"),
    "stream": Probe(_stream),
    "stream_usage": Probe(_stream_usage),
    "tools": Probe(_tools),
    "tool_choice": Probe(_tool_choice, (OPENAI, ANTHROPIC), "tool_choice.name"),
    "tool_choice_required": Probe(_tool_choice_required, (OPENAI, ANTHROPIC), "tool_choice"),
    "thinking": Probe(_thinking, feature="think"),
    "thinking_off": Probe(_thinking_off, feature="think.off"),
    "images": Probe(_images),
    "model_name": Probe(_model_name),
    "context_overflow": Probe(_context_overflow, good=("rejected",)),
    "completions": Probe(_completions, (OPENAI,)),
    "completions_echo": Probe(_echo, (OPENAI,)),
    "completions_best_of": Probe(_best_of, (OPENAI,)),
    "completions_n": Probe(lambda session: _two_choices(_complete(session, n=2)), (OPENAI,)),
    "completions_logprobs": Probe(lambda session: _has_logprobs(_complete(session, logprobs=1)), (OPENAI,)),
    "embeddings": Probe(partial(_embeddings, _STRINGS), (OPENAI,)),
    "embeddings_tokens": Probe(partial(_embeddings, [[100, 200, 300], [400, 500]]), (OPENAI,)),
}


def is_good(name: str, state: str) -> bool:
    """Whether an application can rely on a probe's field. A probe from a later release has the default."""
    return state in (PROBES[name].good if name in PROBES else ("supported",))
