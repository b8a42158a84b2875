"""What the rule tests share: assertions, sample values and adapters that open nothing."""

import re
import unittest

from adapters import (
    AdapterError,
    AnthropicCompatibleAdapter,
    OllamaChatAdapter,
    OpenAICompatibleAdapter,
    Tool,
    ToolCall,
)
from tests.support.scripted import ScriptedOllama, ScriptedServer

FORMATS = NATIVE, OPENAI, ANTHROPIC = OllamaChatAdapter, OpenAICompatibleAdapter, AnthropicCompatibleAdapter
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = Tool("weather", "The weather in a city.", CITY)
CLOCK = Tool("clock", "The time.", {"type": "object"})
PARIS = ToolCall("a", "weather", {"city": "Paris"})
NOW = ToolCall("b", "clock", {})
PNG, PNG_BASE64 = b"\x89PNG", "iVBORw=="

#: The least that each format accepts as a whole reply. It says "Hi", with 5 tokens in and 2 out.
SCRIPTED_HI = {
    NATIVE: {
        "message": {"content": "Hi"},
        "done": True,
        "done_reason": "stop",
        "prompt_eval_count": 5,
        "eval_count": 2,
    },
    OPENAI: {
        "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 5, "completion_tokens": 2},
    },
    ANTHROPIC: {
        "content": [{"type": "text", "text": "Hi"}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 5, "output_tokens": 2},
    },
}


def scripted_ollama(*declared, version="0.24.0", **shown):
    """An Ollama with one model, named "m", which says "Hi"."""
    server = ScriptedOllama(version=version, digest="d1", models={"m": {}}, text="Hi", counts=(5, 2))
    server.shown = {"capabilities": list(declared), "details": {"family": "scripted"}, **shown}
    return server


def offline(format, server="generic", transport=None, base_url="127.0.0.1:1", **settings):
    return format(base_url, server=server, transport=transport or ScriptedServer(), **settings)


class Rules(unittest.TestCase):
    maxDiff = None

    def assert_says(self, error, words):
        self.assertRegex(str(error), rf"(?<!\w){re.escape(words)}(?!\w)")

    def assert_invalid(self, start, function, /, *args, **kwargs):
        """The call raises a ValueError whose message begins with the words `start`."""
        with self.assertRaisesRegex(ValueError, rf"^{re.escape(start)}(?!\w)"):
            function(*args, **kwargs)

    def assert_fails(self, outcome, function, /, *args, **kwargs):
        """The call raises an AdapterError of this "kind/reason", which is returned."""
        with self.assertRaises(AdapterError) as caught:
            function(*args, **kwargs)
        error = caught.exception
        self.assertEqual(f"{error.kind}/{error.reason}", outcome, error)
        return error
