"""A prompt in Ollama's native shape. The native format sends it, and the prompt check of any other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .images import to_base64
from .text import dig, dump_json


class SpelledTurns:
    """Encodes bodies that have turns in common. JSON is most of a long call's cost, so each is done once."""

    def __init__(self) -> None:
        self._spelled: dict[tuple[str, str], bytes] = {}

    def encode(self, body: dict[str, Any]) -> bytes:
        turns = body.get("messages")
        if type(turns) is not list or not turns or len(body) < 2:
            return dump_json(body).encode()
        rest = dump_json({name: value for name, value in body.items() if name != "messages"}).encode()
        pieces = list(map(self._turn, turns))
        pieces[0] = rest[:-1] + b',"messages":[' + pieces[0]
        pieces[-1] += b"]}"
        return b",".join(pieces)

    def _turn(self, turn: Any) -> bytes:
        key = role, text = dig(turn, "role"), dig(turn, "content")
        if type(role) is not str or type(text) is not str or len(turn) != 2:
            return dump_json(turn).encode()
        if key not in self._spelled:
            self._spelled[key] = f'{{"role":{dump_json(role)},"content":{dump_json(text)}}}'.encode()
        return self._spelled[key]


def function_tools(tools: Sequence[Any]) -> list[dict[str, Any]]:
    """Tool declarations, which the native and OpenAI formats spell alike."""
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
        }
        for tool in tools
    ]


def native_prompt(model: str, messages: Sequence[Any], tools: Sequence[Any]) -> dict[str, Any]:
    turns = []
    tool_names = {}
    for message in messages:
        turn = {"role": message.role, "content": message.text}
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
