"""A prompt in Ollama's native shape. The native format sends it, and the prompt check of any other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...images import to_base64
from ...messages import Message, Tool
from ..prompts import function_tools


def native_prompt(model: str, messages: Sequence[Message], tools: Sequence[Tool]) -> dict[str, Any]:
    turns = []
    tool_names = {}
    for message in messages:
        turn: dict[str, Any] = {"role": message.role, "content": message.text}
        if message.thinking:
            turn["thinking"] = message.thinking
        if message.images:
            turn["images"] = [to_base64(image) for image in message.images]
        if message.tool_calls:
            tool_names.update({call.id: call.name for call in message.tool_calls})
            turn["tool_calls"] = [
                {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
                for call in message.tool_calls
            ]
        if message.tool_call_id:
            turn["tool_name"] = tool_names[message.tool_call_id]
            turn["tool_call_id"] = message.tool_call_id
        turns.append(turn)
    body: dict[str, Any] = {"model": model, "messages": turns}
    if tools:
        body["tools"] = function_tools(tools)
    return body
