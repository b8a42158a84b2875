"""Probes of tools and thinking, which depend on the model as well as the server."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from adapter_wire.apis import ANTHROPIC, OPENAI
from adapter_wire.profiles import PLAIN
from adapters import Tool

from ..cases import CASES, WEATHER
from .comparing import by_turns, steady_pair
from .findings import Finding
from .session import (
    FieldRefused,
    ProbeReply,
    ProbeSession,
    Undecided,
    control,
    with_control,
)

_CLOCK = Tool("get_time", "Get the time in a city.", WEATHER.parameters)
_WEATHER_QUESTION = "What is the weather in Paris?"


_COMES_AND_GOES = "thinking comes and goes between equal requests"


def _room(session: ProbeSession) -> int:
    return 64 + session.thinking_allowance


def _offer(session: ProbeSession, question: object, choice: str = "auto") -> ProbeReply:
    tools = (WEATHER, _CLOCK)  # the same every time, so that the server's prompt cache holds them
    settings: dict[str, Any] = {"messages": question, "max_tokens": _room(session)}
    if choice == "auto":
        return session.attempt({"tools": tools}, **settings)
    return session.attempt({"tool_choice": choice}, tools=tools, **settings)


def tools(session: ProbeSession) -> Finding:
    reply = _offer(session, _WEATHER_QUESTION)
    has_call = bool({WEATHER.name, _CLOCK.name} & set(reply.tools_called))
    with control():
        without = session.ask(messages=_WEATHER_QUESTION, max_tokens=_room(session) if has_call else 1)
    if has_call:
        if without.tools_called:
            raise Undecided("the reply has a call even when no tool is offered")
        return Finding("supported", "the reply has a call to a tool that was offered")
    if without.input_tokens is None or reply.input_tokens != without.input_tokens:
        raise Undecided("the tools may have reached the prompt, but the model called none")
    return Finding("ignored", f"no call, and {reply.input_tokens} input tokens with or without the tools")


def _not_forced(reply: ProbeReply, evidence: str) -> Finding:
    if reply.at_limit and not reply.tools_called:
        raise Undecided("the reply reached its limit before any call")
    return Finding("ignored", evidence)


def tool_choice(session: ProbeSession) -> Finding:
    session.build_on("tools")
    names = _CLOCK.name, WEATHER.name
    for side, reply in by_turns(*(partial(_offer, session, _WEATHER_QUESTION, name) for name in names)):
        if set(reply.tools_called) != {names[side]}:
            return _not_forced(reply, "the named tool was not the one called")
    return Finding("supported", "for one question, each of two tools was called whenever it was named")


def tool_choice_required(session: ProbeSession) -> Finding:
    session.build_on("tools")
    question = CASES["tool-result"].request.messages  # the tool has answered, so no call is needed

    def unforced() -> ProbeReply:
        with control():
            return _offer(session, question)

    for is_control, reply in by_turns(partial(_offer, session, question, "required"), unforced):
        if is_control and reply.tools_called:
            raise Undecided("the model calls the tool even when it need not")
        if not (is_control or reply.tools_called):
            return _not_forced(reply, "the reply ended with no call")
    return Finding("supported", "the reply has a call, and the control has none")


def _think(session: ProbeSession, think: bool | None, fields: dict[str, Any] | None = None) -> bool:
    # Anthropic's own rules, which Ollama and llama-server do not have: a limit over the least budget.
    is_strict = think and session.adapter.name == ANTHROPIC and not session.profile.lookups
    settings: dict[str, Any] = {"max_tokens": 1100, "temperature": None} if is_strict else {"max_tokens": 16}
    settings["messages"] = "What is the capital of France?"
    with with_control(lambda: session.ask(think=None, **settings)):
        return session.ask(fields, think=think, **settings).thought


def _switched_on(session: ProbeSession) -> Callable[[], bool]:
    if session.adapter.name == OPENAI and session.dialect.effort_on is None and not _think(session, True):
        return partial(_think, session, True, {"reasoning_effort": PLAIN.effort_on})  # no switch was sent yet
    return partial(_think, session, True)


def thinking(session: ProbeSession) -> Finding:
    def switched_off() -> bool:
        with suppress(FieldRefused):
            return _think(session, False)
        with control():
            return _think(session, None)

    match steady_pair(_switched_on(session), switched_off):
        case True, False:
            return Finding("supported", "switched on, the reply has thinking, and the control has none")
        case False, _:
            return Finding("ignored", "switched on, the reply has no thinking")
        case True, True:
            raise Undecided("the model thinks whether or not it is switched on")
    raise Undecided(_COMES_AND_GOES)


def thinking_off(session: ProbeSession) -> Finding:
    if _think(session, False):
        return Finding("ignored", "switched off, the reply still has thinking")
    with control():
        is_switchable = session.states.get("thinking") == "supported"
        left_on = _switched_on(session) if is_switchable else partial(_think, session, None)
        pair = steady_pair(partial(_think, session, False), left_on)
    if pair == (False, False):
        raise Undecided("the switch is accepted, but this model shows no thinking to switch off")
    if pair != (False, True):
        raise Undecided(_COMES_AND_GOES)
    return Finding("supported", "switched off, the reply has no thinking, and the control has some")
