"""A prompt in the OpenAI shape. That format sends it, and so do the checks that render a prompt."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ..apis import NATIVE, OPENAI
from ..blocks import arranged, blocks_in, unmarked
from ..images import to_data_url
from ..json_text import dig
from ..messages import Message, Tool

_dump_arguments = json.JSONEncoder(ensure_ascii=False).encode


def function_tools(tools: Sequence[Tool], api: str = NATIVE) -> list[dict[str, Any]]:
    """Tool declarations, which the native and OpenAI formats spell alike."""
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            | (dig(tool.state, api) or {}),
        }
        for tool in tools
    ]


def openai_prompt(model: str, messages: Sequence[Message], tools: Sequence[Tool]) -> dict[str, Any]:
    body = {"model": model, "messages": [openai_turn(message, "reasoning") for message in messages]}
    return body | {"tools": function_tools(tools, OPENAI)} if tools else body


def openai_turn(message: Message, thinking_field: str | None) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.images:
        images = [{"url": to_data_url(image)} for image in message.images]
        for place, image in enumerate(images):
            if detail := dig(message.state, OPENAI, "image_details", place):
                image["detail"] = detail
        parts = [{"type": "image_url", "image_url": image} for image in images]
        turn["content"] = arranged(unmarked(blocks_in(message.state)), message.text, parts)
    if message.tool_call_id:
        turn["tool_call_id"] = message.tool_call_id
    if message.thinking and thinking_field:
        turn[thinking_field] = message.thinking
    if message.tool_calls:
        turn["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": _dump_arguments(call.arguments)},
            }
            for call in message.tool_calls
        ]
    return turn
