"""Scripted stand-ins for servers, in memory. Their replies are made up, in the shapes that real ones use."""

import json
import unittest
from unittest import mock

from adapter_tools.canned import CannedResponse, CannedTransport
from adapter_wire.profiles import NATIVE, OPENAI
from adapters import ADAPTERS, AdapterError, Tool

MODEL = "tiny"
WEATHER = Tool("get_weather", "The weather.", {"type": "object"})
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


def scripted(status, document, headers=None):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return CannedResponse(status, [body], headers)


class ScriptedServer:
    """Answers chat on any path, and 404 to all else. `routes` maps a path to a document or a function."""

    def __init__(self, **settings):
        self.routes = {}
        self.requests = []
        self.counts = (20, 5)
        self.thinking = ""
        self.text = "Hello."
        vars(self).update(settings)

    def adapter(self, api=OPENAI, url="http://127.0.0.1:1", **settings):
        transport = CannedTransport(self.answer)
        transport.replayable = False
        return ADAPTERS[api](url, transport=transport, **settings)

    def answer(self, request):
        self.requests.append(request)
        route = self.routes.get(request.path, self.chat if request.api else None)
        found = route(request) if callable(route) else route
        if found is None:
            return scripted(404, b"404 page not found")
        return found if isinstance(found, CannedResponse) else scripted(200, found)

    def chat(self, request):
        read, written = self.counts
        if request.api == NATIVE:
            message = {"content": self.text, "thinking": self.thinking}
            counts = {"prompt_eval_count": read, "eval_count": written}
            return {"message": message, "done": True, "done_reason": "stop", **counts}
        if request.api == OPENAI:
            choice = {"message": {"content": self.text, "reasoning": self.thinking}, "finish_reason": "stop"}
            return {"choices": [choice], "usage": {"prompt_tokens": read, "completion_tokens": written}}
        usage = {"input_tokens": read, "output_tokens": written}
        return {"content": self.text, "stop_reason": "end_turn", "usage": usage}

    def sent(self):
        """What has been asked since the last look: "chat", "prompt check", "load" or a look-up's path."""
        requests, self.requests = self.requests, []
        return ["chat" if r.api else r.subject if r.path == "/api/chat" else r.path for r in requests]

    def last_chat(self):
        return json.loads(next(request for request in reversed(self.requests) if request.api).body)


class ScriptedOllama(ScriptedServer):
    def __init__(self, **settings):
        self.version, self.digest, self.window = "0.24.0", "digest-1", 1000
        self.shown = {
            "capabilities": ["completion"],
            "template": "{{ .Prompt }}",
            "details": {"family": "llama"},
            "model_info": {"general.architecture": "llama", "llama.context_length": 8192},
        }
        #: What the prompt check counts. Over the window, it refuses.
        self.checked_count = 20
        self.is_loaded = True
        super().__init__(**settings)
        self.routes = {
            "/api/version": lambda _: {"version": self.version},
            "/api/tags": lambda _: {"models": [{"name": f"{MODEL}:latest", "digest": self.digest}]},
            "/api/show": lambda request: self.shown if json.loads(request.body)["model"] == MODEL else None,
            "/api/ps": self.running,
            "/api/chat": self.native,
        }

    def running(self, request):
        return {"models": [{"name": f"{MODEL}:latest", "context_length": self.window}] * self.is_loaded}

    def native(self, request):
        if request.api:
            return self.chat(request)
        if request.subject == "load":
            self.is_loaded = True
        elif self.checked_count > self.window:
            return scripted(400, {"error": "the input length exceeds the context length"})
        return {"done": True, "prompt_eval_count": self.checked_count}


class ScriptedCase(unittest.TestCase):
    """The clock that memory goes by stands still until `wait`."""

    def setUp(self):
        self.now = 0.0
        for module in ("servers.cache", "servers.ollama.window"):
            self.enterContext(mock.patch(f"adapter_wire.{module}.monotonic", lambda: self.now))

    def wait(self, seconds):
        self.now += seconds

    def failure(self, reason, function, *arguments):
        with self.assertRaises(AdapterError) as caught:
            function(*arguments)
        self.assertEqual(caught.exception.reason, reason, caught.exception)
        return caught.exception
