"""Let the model call a function until it has an answer. A wrong call goes back for it to correct.

python3 examples/tool_loop.py "What is the weather in Paris?"
"""

import os
import sys
from typing import Literal

from adapters import Adapter, AdapterError, ChatRequest, Message, Tool, ToolCall, from_env

MOST_ROUNDS = 5
WEATHER = {"Paris": "17 degrees and foggy", "Cairo": "35 degrees and dry", "Mumbai": "30 degrees and wet"}


def get_weather(city: Literal["Paris", "Cairo", "Mumbai"]) -> str:
    """The weather in a city now."""
    return WEATHER[city]


TOOLS = {tool.name: tool for tool in map(Tool.from_function, [get_weather])}


def run(call: ToolCall, problem: str | None = None) -> Message:
    print(f"{call.name}({call.arguments}): {problem or 'ok'}", file=sys.stderr)
    if problem:
        return call.reply(f"Error: {problem}", error=True)
    return call.reply(TOOLS[call.name].invoke(call))  # the name and arguments have been checked


def answer(adapter: Adapter, model: str, question: str) -> str | None:
    messages = [Message("user", question)]
    for _ in range(MOST_ROUNDS):
        try:
            reply = adapter.complete(model, ChatRequest(messages, max_tokens=200, tools=[*TOOLS.values()]))
        except AdapterError as error:
            if not (error.problems and error.partial):
                raise
            calls = error.partial.tool_calls
            messages += [error.partial.message, *(run(call, error.problems.get(call.id)) for call in calls)]
            continue
        if not reply.tool_calls:
            return reply.text
        messages += [reply.message, *map(run, reply.tool_calls)]
    return None


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        with from_env() as adapter:
            text = answer(adapter, os.environ["ADAPTER_MODEL"], sys.argv[1])
    except AdapterError as error:
        sys.exit(f"{error.reason}: {error}")
    if text is None:
        sys.exit(f"no answer after {MOST_ROUNDS} rounds")
    print(text)
