"""Finds the turns that a model's chat template leaves out, by having the server render made-up ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..driver import Plan
from ..features import Settings, refused
from ..messages import Message, Tool, ToolCall
from .base import CachedModel

#: Gives the prompt that the server makes of these turns and tools, or None if it will not show that.
Render = Callable[[Sequence[Message], Sequence[Tool]], Plan[str | None]]

_TOOL = Tool("look_up", "Look it up.", {"type": "object", "properties": {"key": {"type": "string"}}})
_CALL = ToolCall("call00001", _TOOL.name, {"key": "value"})
_MARKS = {
    "the system text": "qzsystem",
    "earlier turns": "qzearlier",
    "the assistant's turns": "qzassistant",
    "tool results": "qzresult",
}


class _Shape(NamedTuple):
    """What a template can branch on."""

    has_system: bool
    has_history: bool
    has_results: bool
    has_tools: bool
    thinks: bool


def check_template(cached: CachedModel, model: str, settings: Settings, render: Render) -> Plan[None]:
    """Refuse a request with turns that would not reach the model. Each shape is rendered once a digest."""
    if len(settings.messages) == 1:
        return
    roles = [message.role for message in settings.messages]
    shape = _Shape(
        "system" in roles, "assistant" in roles, "tool" in roles, bool(settings.tools), bool(settings.think)
    )
    if shape not in cached.left_out:
        turns = _turns(shape)
        prompt = yield from render(turns, [_TOOL] if shape.has_tools else [])
        sent = {turn.text for turn in turns}
        lost = (
            what for what, mark in _MARKS.items() if prompt and mark in sent and mark not in prompt.lower()
        )
        cached.left_out[shape] = next(lost, None)
    if what := cached.left_out[shape]:
        fix = "put that text in the last turn, or choose another model"
        raise refused("messages", f"the chat template of {model} has no place for {what}; {fix}")


def _turns(shape: _Shape) -> list[Message]:
    system, earlier, assistant, result = _MARKS.values()
    turns = [Message("system", system)] if shape.has_system else []
    if shape.has_history and not shape.has_results:
        turns += [Message("user", earlier), Message("assistant", assistant)]
    turns.append(Message("user", "Hello"))
    if shape.has_results:
        turns += [Message("assistant", "", tool_calls=(_CALL,)), _CALL.reply(result)]
    return turns
