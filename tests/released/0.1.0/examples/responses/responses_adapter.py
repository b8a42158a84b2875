"""A fourth format, from public names alone: the OpenAI Responses API, as Ollama serves it.

Run this file to record it: python3 examples/responses/responses_adapter.py MODEL...
"""

import json
import sys
from pathlib import Path
from typing import Any

from adapters import Adapter, CheckedRequest, Dialect, Message, Reply, settings_from_env

RECORDING = Path(__file__).with_name("recording.json")


class ResponsesAdapter(Adapter):
    name = "openai-responses"
    path = "/v1/responses"
    # The API has no seed or stop strings, and Ollama ignores its tool_choice.
    carries = frozenset({"top_p", "think", "tools", "schema"})

    def write(self, model: str, checked: CheckedRequest, dialect: Dialect, stream: bool) -> dict[str, Any]:
        request = checked.request
        efforts: dict[object, str] = {True: "medium", False: "none"}
        effort = efforts.get(request.think, request.think)
        schema = {"type": "json_schema", "name": "reply", "schema": checked.schema}
        tools = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters}
            for t in checked.tools
        ]
        body = {
            "model": model,
            "input": [item for message in checked.messages for item in _items(message)],
            "stream": stream,
            "store": False,
            "max_output_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": checked.top_p,
            "reasoning": effort and {"effort": effort},
            "tools": tools or None,
            "text": None if checked.schema is None else {"format": schema},
        }
        return {name: value for name, value in body.items() if value is not None}

    def read_whole(self, document: Any, reply: Reply) -> None:
        for item in document["output"] or ():
            if item["type"] == "reasoning":
                for part in item["summary"]:
                    reply.add_thinking(part["text"])
            elif item["type"] == "message":
                for part in item["content"]:
                    reply.add_text(part["text"])
        _read_ending(document, reply)

    def read_event(self, event: Any, reply: Reply) -> None:
        kind = event["type"]
        if kind == "response.output_text.delta":
            reply.add_text(event["delta"])
        elif kind == "response.reasoning_summary_text.delta":
            reply.add_thinking(event["delta"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            _read_ending(event["response"], reply)
            reply.ended = True


def _items(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": message.text}]
    said = [{"type": "message", "role": message.role, "content": message.text}] if message.text else []
    return said + [
        {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": json.dumps(c.arguments)}
        for c in message.tool_calls
    ]


def _read_ending(response: Any, reply: Reply) -> None:
    for item in response["output"] or ():
        if item["type"] == "function_call":
            reply.start_call(None, item["call_id"], item["name"], item["arguments"])
    usage = response.get("usage") or {}
    reply.set_counts(input=usage.get("input_tokens"), output=usage.get("output_tokens"))
    reply.set_model(response.get("model"))
    status = response["status"]
    if status != "completed":
        reason = (response.get("incomplete_details") or {}).get("reason")
        reply.set_finish("error" if status == "failed" else reason or status)
        return
    # Ollama 0.24.0 says "completed" also when the limit cut the reply, so only the count can tell.
    written, limit = usage.get("output_tokens"), response.get("max_output_tokens")
    reply.set_finish(
        "unknown" if written is None or limit is None else "length" if written >= limit else "stop"
    )


if __name__ == "__main__":
    from adapter_tools.record import record

    record(RECORDING, sys.argv[1:], [ResponsesAdapter], **settings_from_env())
