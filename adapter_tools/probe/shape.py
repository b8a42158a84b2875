"""Probes of the shape of a reply: choices, logprobs, schemas and streams."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from adapter_wire.apis import OPENAI
from adapter_wire.json_text import dig, items_of, load_json

from .findings import Finding, effect
from .session import (
    SHORT_QUESTION,
    ProbeReply,
    ProbeSession,
    Undecided,
    control,
    with_control,
)


def two_choices(document: Any) -> Finding:
    choices = items_of(dig(document, "choices"))
    if len(choices) == 2:
        first, second = (_said(choice) for choice in choices)
        if not (first and second) or first == second:
            raise Undecided("there are two choices, but one is empty or a copy of the other")
    return effect(len(choices) == 2, f"asked for 2 choices and got {len(choices)}")


def _said(choice: Any) -> list[Any]:
    message = dig(choice, "message") or choice
    return [
        text for key in ("content", "text", "reasoning", "reasoning_content") if (text := dig(message, key))
    ]


def n(session: ProbeSession) -> Finding:
    return two_choices(session.attempt_raw({"n": 2}, temperature=1.0).document)


def has_logprobs(document: Any) -> Finding:
    found = dig(document, "logprobs") or dig(document, "choices", 0, "logprobs")
    if not (any(found.values()) if type(found) is dict else found):
        return Finding("ignored", "the reply has no logprobs")
    if not _has_negative(found):
        raise Undecided("the reply has logprobs, but none is below 0, so they may be placeholders")
    return Finding("supported", "the reply has logprobs")


def _has_negative(value: Any) -> bool:
    if type(value) in (dict, list):
        return any(map(_has_negative, value.values() if type(value) is dict else value))
    return type(value) in (int, float) and value < 0


def logprobs(session: ProbeSession) -> Finding:
    return has_logprobs(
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


def json_schema(session: ProbeSession) -> Finding:
    reply = session.attempt(
        {"schema": _SCHEMA}, messages=SHORT_QUESTION, max_tokens=40 + session.thinking_allowance
    )
    with suppress(ValueError):
        if load_json(reply.text) == {_KEY: _VALUE}:
            return Finding("supported", "the reply is the one value that the schema allows")
    if reply.at_limit and f'{{"{_KEY}":"{_VALUE}"}}'.startswith("".join(reply.text.split())):
        raise Undecided("the reply reached its limit before it could fit or break the schema")
    return Finding("ignored", "the reply does not fit the schema")


def _plain_stream(session: ProbeSession, max_tokens: int) -> ProbeReply:
    body = session.body(stream=True, max_tokens=max_tokens)
    body.pop("stream_options", None)
    return session.send(body)


def stream(session: ProbeSession) -> Finding:
    for limit in (4, 64 + session.thinking_allowance):  # a server may send a few tokens together
        with with_control(partial(session.ask, max_tokens=limit)):
            reply = _plain_stream(session, limit)
        if reply.events <= 1:
            return Finding("ignored", "the reply came whole")
        if reply.pieces > 1:
            return Finding("supported", "the reply came as several events")
    raise Undecided("the reply came as events, but with all of its text in one")


def stream_usage(session: ProbeSession) -> Finding:
    session.build_on("stream")
    asked = {"stream_options": {"include_usage": True}} if session.adapter.name == OPENAI else None
    with with_control(lambda: _plain_stream(session, 4)):
        reply = session.ask(asked, stream=True, max_tokens=4)
    if not (reply.input_tokens and reply.output_tokens):
        return Finding("ignored", "the stream lacks a count")
    with control():
        whole = session.ask(max_tokens=4)
    if whole.input_tokens not in (None, reply.input_tokens):
        raise Undecided(
            f"a stream counts {reply.input_tokens} tokens in, and a whole reply {whole.input_tokens}"
        )
    return Finding("supported", "the stream has both counts")
