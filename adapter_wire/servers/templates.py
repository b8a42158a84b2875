"""Finds the turns that a model's chat template leaves out, by having the server render made-up ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..checks import is_blank
from ..driver import Plan
from ..features import refused
from ..messages import Message, Tool, ToolCall
from .base import Guard

#: The prompt that the server makes of these turns and tools: "" if that failed, None if it shows none.
Render = Callable[[Sequence[Message], Sequence[Tool]], Plan[str | None]]

_TOOL = Tool("look_up", "Look it up.", {"type": "object", "properties": {"key": {"type": "string"}}})
_SPEECH, _ARGUMENT = "qzspeech", "qzargument"
_CALL = ToolCall("call00001", _TOOL.name, {"key": _ARGUMENT})
#: Each made-up text, and what it stands for.
_NEEDED = {
    "qzsystem": "the system text",
    "qzearlier": "earlier turns",
    "qzassistant": "the assistant's turns",
    "qzresult": "tool results",
}


class _Shape(NamedTuple):
    """What a template can branch on."""

    has_system: bool
    has_history: bool
    has_results: bool
    speaks_with_calls: bool
    has_tools: bool
    thinks: bool


def check_template(guard: Guard, render: Render) -> Plan[None]:
    """Refuse a request with turns that would not reach the model. Each shape is rendered once a digest."""
    settings, known = guard.settings, guard.cached.left_out
    if len(settings.messages) == 1:
        return
    roles = {message.role for message in settings.messages}
    shape = _Shape(
        has_system="system" in roles and not is_blank(settings.messages[0].text),
        has_history="assistant" in roles,
        has_results="tool" in roles,
        speaks_with_calls="tool" in roles
        and any(turn.tool_calls and turn.text for turn in settings.messages),
        has_tools=bool(settings.tools),
        thinks=bool(settings.think),
    )
    if shape not in known:
        turns = _turns(shape)
        prompt = yield from render(turns, [_TOOL] if shape.has_tools else [])
        if prompt == "":
            guard.doubts.append("messages")
            return
        sent = repr(turns)
        known[shape] = [
            mark
            for mark in (*_NEEDED, _SPEECH, _ARGUMENT)
            if prompt and mark in sent and mark not in prompt.lower()
        ]
    for mark in known[shape]:
        if mark in _NEEDED:
            fix = "put that text in the last turn, or choose another model"
            raise refused(
                "messages", f"the chat template of {guard.model} has no place for {_NEEDED[mark]}; {fix}"
            )
        # Common templates print a turn's text or its calls, not both. Their tool rounds still work.
        guard.doubts.append("messages")


def _turns(shape: _Shape) -> list[Message]:
    system, earlier, assistant, result = _NEEDED
    turns = [Message("system", system)] if shape.has_system else []
    if shape.has_history and not shape.has_results:
        turns += [Message("user", earlier), Message("assistant", assistant)]
    turns.append(Message("user", "Hello"))
    if shape.has_results:
        calling = Message("assistant", _SPEECH if shape.speaks_with_calls else "", tool_calls=(_CALL,))
        turns += [calling, _CALL.reply(result)]
    return turns
