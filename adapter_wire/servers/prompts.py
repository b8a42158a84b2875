"""A prompt in the OpenAI shape, for servers that render or count only that, whatever the call's format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ..images import media_type, to_base64
from ..messages import Message, Tool


def function_tools(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """Tool declarations, which the native and OpenAI formats spell alike."""
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
        }
        for tool in tools
    ]


def openai_prompt(model: str, messages: Sequence[Message], tools: Sequence[Tool]) -> dict[str, Any]:
    body = {"model": model, "messages": [openai_turn(message, "reasoning") for message in messages]}
    return body | {"tools": function_tools(tools)} if tools else body


def openai_turn(message: Message, thinking_field: str | None) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.images:
        urls = [f"data:{media_type(image)};base64,{to_base64(image)}" for image in message.images]
        turn["content"] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        if message.text.strip():
            turn["content"].append({"type": "text", "text": message.text})
    if message.tool_call_id:
        turn["tool_call_id"] = message.tool_call_id
    if message.thinking and thinking_field:
        turn[thinking_field] = message.thinking
    if message.tool_calls:
        turn["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
            }
            for call in message.tool_calls
        ]
    return turn
