"""What the rule tests share: assertions, sample values and a scripted server."""

import json
import re
import unittest

from adapter_tools.canned import CannedResponse, CannedTransport
from adapters import (
    AdapterError,
    AnthropicCompatibleAdapter,
    OllamaChatAdapter,
    OpenAICompatibleAdapter,
    Tool,
    ToolCall,
)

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


class ScriptedServer(CannedTransport):
    """Answers a path with its JSON document or CannedResponse, and any other path with 404."""

    def __init__(self, routes=None):
        super().__init__(self._route)
        self.routes = routes or {}
        self.requests = []

    def _route(self, request):
        self.requests.append(request)
        answer = self.routes.get(request.path, CannedResponse(404, []))
        return answer if isinstance(answer, CannedResponse) else scripted(200, answer)

    @property
    def paths(self):
        return [request.path for request in self.requests]


def scripted(status, document, headers=None):
    return CannedResponse(status, [json.dumps(document).encode()], headers)


def scripted_ollama(*declared, version="0.24.0", **shown):
    """An Ollama with one model, named "m"."""
    return ScriptedServer(
        {
            "/api/version": {"version": version},
            "/api/tags": {"models": [{"name": "m:latest", "digest": "d1"}]},
            "/api/show": {"capabilities": list(declared), "details": {"family": "scripted"}, **shown},
            "/api/chat": SCRIPTED_HI[NATIVE],
        }
    )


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
