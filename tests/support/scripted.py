"""Scripted stand-ins for servers, in memory. Their replies are made up, in the shapes that real ones use."""

import json
import unittest
from unittest import mock

from adapter_tools.canned import CannedResponse, CannedTransport
from adapter_wire.apis import NATIVE, OPENAI
from adapter_wire.transport import HttpRequest
from adapters import ADAPTERS, AdapterError, Tool
from tests.support.loopback import http

MODEL = "tiny"
WEATHER = Tool("get_weather", "The weather.", {"type": "object"})
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


def scripted(status, document, headers=None):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return CannedResponse(status, [body], headers)


class ScriptedServer(CannedTransport):
    """Answers chat on any path, and 404 to all else. `routes` maps a path to a document or a function."""

    replayable = False

    def __init__(self, routes=None, **settings):
        super().__init__(self.answer)
        self.routes = routes or {}
        self.requests = []
        self.counts = (20, 5)
        self.thinking = ""
        self.text = "Hello."
        vars(self).update(settings)

    def adapter(self, api=OPENAI, url="http://127.0.0.1:1", **settings):
        return ADAPTERS[api](url, transport=self, **settings)

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def answer(self, request):
        self.requests.append(request)
        route = self.routes.get(request.path, self.chat if request.purpose == "call" else None)
        found = route(request) if callable(route) else route
        if found is None:
            return scripted(404, b"404 page not found")
        return found if isinstance(found, CannedResponse) else scripted(200, found)

    def script(self, request):
        """The same server, for a Loopback. Whatever is posted to a format's path counts as a call."""
        api = next((name for name, format in ADAPTERS.items() if format.path == request.path), "")
        purpose = "call" if api else "look-up"
        response = self.answer(
            HttpRequest(request.method, None, request.path, (), request.body, api, purpose=purpose)
        )
        return http(response.read(0), response.status)

    def chat(self, request, counts=None):
        read, written = counts or self.counts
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
        """What has been asked since the last look: "chat", the subject of a check, or a look-up's path."""
        requests, self.requests = self.requests, []
        return ["chat" if r.api else r.subject if r.purpose == "check" else r.path for r in requests]

    def last_chat(self):
        return json.loads(next(request for request in reversed(self.requests) if request.api).body)


class ScriptedOllama(ScriptedServer):
    """With `counts=None` it reads each prompt, a token to a byte, and cuts it as that `version` does.

    From 0.30 that is: the runner's window is rounded up, one long turn is cut to half of the window, and an
    overflow is the runner's own error as text.
    """

    def __init__(self, **settings):
        self.version, self.digest, self.window = "0.24.0", "digest-1", 1000
        self.shown = {
            "capabilities": ["completion"],
            "template": "{{ .Prompt }}",
            "details": {"family": "llama"},
            "model_info": {"general.architecture": "llama", "llama.context_length": 8192},
        }
        #: By name, what /api/tags adds for each model. One with `capabilities` has those in /api/show.
        self.models = {MODEL: {}}
        #: What the prompt check counts, if that is not what a call does. Over the window, it refuses.
        self.checked_count = None
        self.is_loaded = True
        #: What the template adds to each turn, what an image takes, and the roles that it leaves out.
        self.turn_tokens, self.image_tokens, self.left_out = 4, 100, ()
        self.written = 5
        self.refuses_missing = False
        super().__init__(**settings)
        self.routes = {
            "/api/version": lambda _: {"version": self.version},
            "/api/tags": lambda _: {"models": [self.listed(name) for name in self.models]},
            "/api/show": self.show,
            "/api/ps": self.running,
            "/api/chat": self.native,
            "/v1/models": lambda _: {
                "data": [{"id": f"{name}:latest", "owned_by": "library"} for name in self.models]
            },
            "/v1/chat/completions": self.compatible,
        }

    def declare(self, *capabilities, **shown):
        """Replace the model, as `ollama create` does."""
        self.shown = self.shown | {"capabilities": ["completion", *capabilities]} | shown
        self.digest += "+"
        return self

    def listed(self, name):
        return {"name": name if ":" in name else f"{name}:latest", "digest": self.digest, **self.models[name]}

    def show(self, request):
        entry = self.models.get(json.loads(request.body)["model"].removesuffix(":latest"))
        return None if entry is None else self.shown | {k: v for k, v in entry.items() if k == "capabilities"}

    def running(self, request):
        return {"models": [{"name": f"{MODEL}:latest", "context_length": self.window}] * self.is_loaded}

    @property
    def is_current(self):
        return tuple(map(int, self.version.split(".")[:2])) >= (0, 30)

    def native(self, request):
        body = json.loads(request.body)
        if self.refuses_missing and body["model"] not in self.models:
            return scripted(404, {"error": f"model '{body['model']}' not found"})
        if not body["messages"]:
            self.is_loaded = True
            return {"done": True, "done_reason": "load"}
        if body.get("_debug_render_only"):
            return self.render(body["messages"])
        if self.counts and request.api:
            return self.chat(request)
        whole = self.checked_count or (self.counts[0] if self.counts else self.tokens(body["messages"]))
        runner = self.window + -self.window % (256 if self.is_current else 1)
        if body["truncate"] is False and whole > runner:
            message = f"request ({whole} tokens) exceeds the available context size ({runner} tokens)"
            nested = json.dumps({"error": {"message": message, "n_prompt_tokens": whole, "n_ctx": runner}})
            return scripted(
                400, {"error": nested if self.is_current else "the input length exceeds the context length"}
            )
        if not request.api:
            return {"done": True, "prompt_eval_count": whole}
        return self.chat(request, None if body["truncate"] else (whole, self.written))

    def compatible(self, request):
        body = json.loads(request.body)
        return (
            self.render(self.kept(body["messages"])) if body.get("_debug_render_only") else self.chat(request)
        )

    def chat(self, request, counts=None):
        if not (counts or self.counts):
            body = json.loads(request.body)
            system = [{"role": "system", "content": body["system"]}] if "system" in body else []
            read = self.tokens(self.kept(system + body["messages"]))
            if read > self.window:
                read = self.window // 2 + 2 if self.is_current else self.window
            counts = read, self.written
        return super().chat(request, counts)

    def render(self, turns):
        shown = [
            _text_of(turn) or str(turn.get("tool_calls"))
            for turn in turns
            if turn["role"] not in self.left_out
        ]
        return {"_debug_info": {"rendered_template": "\n".join(shown)}}

    def tokens(self, turns, image_tokens=None):
        images = sum(len(turn.get("images", ())) + len(_parts(turn, "image")) for turn in turns)
        text = sum(self.turn_tokens + len(_text_of(turn).encode()) for turn in turns)
        return text + images * (image_tokens or self.image_tokens)

    def kept(self, turns):
        """The system text, the last turn, and as many before that as fit, with an image reckoned at 768."""
        system, rest = (
            [turn for turn in turns if (turn["role"] == "system") is wanted] for wanted in (True, False)
        )
        while len(rest) > 1 and self.tokens(system + rest, 768) > self.window:
            del rest[0]
        return system + rest


def _parts(turn, kind):
    content = turn["content"]
    return [part for part in content if part["type"].startswith(kind)] if isinstance(content, list) else []


def _text_of(turn):
    content = turn["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in _parts(turn, "text"))


class ScriptedCase(unittest.TestCase):
    """The clock that memory goes by stands still until `wait`."""

    def setUp(self):
        self.now = 0.0
        self.enterContext(mock.patch("adapter_wire.servers.base.monotonic", lambda: self.now))

    def wait(self, seconds):
        self.now += seconds

    def failure(self, reason, function, *arguments):
        with self.assertRaises(AdapterError) as caught:
            function(*arguments)
        self.assertEqual(caught.exception.reason, reason, caught.exception)
        return caught.exception
