"""What the mock is asked."""

import json
from random import Random
from typing import Any

from bench.drivers import SERIAL, Ask
from bench.hosted import EMBEDDER
from bench.replies import MODEL, words

QUESTION = "What does HTTP stand for?"
SMALL = Ask(MODEL, [{"role": "user", "content": QUESTION}])
_VOCABULARY = (*words(500), " café", " 東京", ' "so"', "\n")
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_PLACE = {"city": {"type": "string"}, "floor": {"type": ["integer", "null"]}}
#: A field's schema, and a value that fits it.
_KINDS: list[tuple[dict[str, Any], object]] = [
    ({"type": "string", "maxLength": 40}, "Paris"),
    ({"type": "integer", "minimum": 0}, 17),
    ({"type": "array", "items": {"enum": ["red", "green"]}}, ["red", "green"]),
    ({"type": "object", "properties": _PLACE, "required": list(_PLACE)}, {"city": "Lyon", "floor": None}),
]


def prose(size: int) -> str:
    """`size` bytes, with the line breaks and quotes that JSON has to escape."""
    line = "".join(words(12)).strip() + ' "quoted".\n'
    return (line * (size // len(line) + 1))[: size - 1] + "."


def conversation(turns: int, size: int) -> Ask:
    """About `size` bytes in all. The user speaks first and last, so an even `turns` gains one."""
    roles = ["user", "assistant"] * (turns // 2) + ["user"]
    messages = [{"role": role, "content": prose(size // len(roles))} for role in roles]
    messages[-1]["content"] += SERIAL
    return Ask(MODEL, messages)


def _sentence(random: Random, least: int, most: int) -> str:
    return "".join(random.choices(_VOCABULARY, k=random.randint(least, most))).strip() + "."


def passages(count: int) -> Ask:
    random = Random(count)
    return Ask(EMBEDDER, [], texts=[_sentence(random, 10, 80) for _ in range(count)])


def agent_history(rounds: int, shape: str) -> Ask:
    """Four turns a round, as the SDK named by `shape` takes them: ask, call, result and answer."""
    random = Random(rounds)
    turns: list[dict[str, Any]] = []
    for number in range(rounds):
        question, found, answer = (_sentence(random, 5, most) for most in (30, 120, 60))
        call_id, arguments = f"call_{number:08}", {"query": _sentence(random, 2, 6), "limit": 5}
        turns.append({"role": "user", "content": question})
        if shape != "anthropic":
            function = {
                "name": "search",
                "arguments": json.dumps(arguments) if shape == "openai" else arguments,
            }
            call = {"id": call_id, "type": "function", "function": function}
            turns += [
                {"role": "assistant", "content": None, "refusal": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call_id, "content": found},
                {"role": "assistant", "content": answer, "refusal": None, "annotations": []},
            ]
        else:
            use = {"type": "tool_use", "id": call_id, "name": "search", "input": arguments}
            result = {"type": "tool_result", "tool_use_id": call_id, "content": found}
            turns += [
                {"role": "assistant", "content": [use]},
                {"role": "user", "content": [result]},
                {"role": "assistant", "content": [{"type": "text", "text": answer, "citations": None}]},
            ]
    return Ask(MODEL, [*turns, *SMALL.messages])


def record_schema(fields: int, prefix: str = "field") -> tuple[dict[str, Any], str]:
    """A schema, and JSON that fits it."""
    chosen = {f"{prefix}_{n}": _KINDS[n % len(_KINDS)] for n in range(fields)}
    properties = {name: kind for name, (kind, _) in chosen.items()}
    value = {name: example for name, (_, example) in chosen.items()}
    return {"type": "object", "properties": properties, "required": list(properties)}, json.dumps(value)


def mcp_tools(count: int) -> tuple[list[dict[str, Any]], str]:
    """Tools as an MCP server lists them, no two alike, and arguments for the last."""
    random = Random(count)
    tools, arguments = [], ""
    for number in range(count):
        schema, arguments = record_schema(random.randint(1, 6), f"option{number}")
        described = {
            name: kind | {"description": _sentence(random, 2, 8)}
            for name, kind in schema["properties"].items()
        }
        schema |= {"properties": described, "additionalProperties": False, "$schema": _DRAFT_7}
        about = {"description": _sentence(random, 5, 25), "annotations": {"readOnlyHint": number % 2 == 0}}
        tools.append({"name": f"tool_{number}", "inputSchema": schema} | about)
    return tools, arguments
