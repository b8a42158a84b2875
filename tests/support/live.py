"""What the live tests share. They run inside the lab:

python3 lab/run.py --server NAME -- python3 -m unittest discover -s tests/live -t .
"""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
import unittest
from contextlib import contextmanager
from pathlib import Path

from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapter_wire.http.client import HttpTransport
from adapters import ADAPTERS, AdapterError, Tool
from lab import models, programs, servers

LAB = os.environ.get("ADAPTER_LAB", "")
URL = os.environ.get("ADAPTER_BASE_URL") if LAB else None
SMALL_URL = os.environ.get("ADAPTER_LAB_SMALL_URL")
IS_LLAMA = LAB == "llama-server"


def _served_formats():
    if IS_LLAMA:
        return (OPENAI, ANTHROPIC)
    if not LAB:
        return ()
    with ADAPTERS[NATIVE](URL) as adapter:
        is_served = adapter.send("/v1/messages", {}).status != 404
    return (NATIVE, OPENAI, ANTHROPIC) if is_served else (NATIVE, OPENAI)


APIS = _served_formats()
V1_APIS = tuple(api for api in APIS if api != NATIVE)
SCHEMA_APIS = SEED_APIS = tuple(api for api in APIS if api != ANTHROPIC)

PLAIN = "smollm2-135m"
THINKER = PLAIN if IS_LLAMA else "smollm2-135m-think"
CALLER = PLAIN if IS_LLAMA else "smollm2-135m-tools"
SMALL = "smollm2-135m-ctx256"
WINDOW = 256

QUESTION = "What is the capital of France?"
# A little under 256 tokens, and the model counts on for more than the rest.
NEARLY_FULL = f"Count: {', '.join(map(str, range(1, 56)))}. Go on counting up to 200."
WEATHER = Tool(
    "get_weather",
    "The weather in a city now.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)

on_ollama = unittest.skipIf(IS_LLAMA, "only Ollama does this")
on_llama_server = unittest.skipUnless(IS_LLAMA, "only llama-server does this")


def cats(count):
    """Text of exactly `count` tokens."""
    return " cat" * count


def complete(adapter, model, request):
    return adapter.complete(model, request)


def acomplete(adapter, model, request):
    return asyncio.run(adapter.acomplete(model, request))


def stream(adapter, model, request):
    with adapter.stream(model, request) as opened:
        return _matching(list(opened), opened.result)


def astream(adapter, model, request):
    async def read():
        async with adapter.astream(model, request) as opened:
            return _matching([delta async for delta in opened], opened.result)

    return asyncio.run(read())


def _matching(deltas, result):
    joined = "".join(delta.text for delta in deltas), "".join(delta.thinking for delta in deltas)
    assert joined == (result.text, result.thinking), (joined, result)
    return result


WAYS = (complete, acomplete, stream, astream)


class Watched(HttpTransport):
    """Real HTTP that keeps a list of its requests."""

    def __init__(self):
        super().__init__()
        self.requests = []

    def open(self, request, deadline):
        self.requests.append(request)
        return super().open(request, deadline)

    async def aopen(self, request, deadline):
        self.requests.append(request)
        return await super().aopen(request, deadline)

    @property
    def chats(self):
        return sum(bool(request.api) for request in self.requests)

    @property
    def checks(self):
        return sum(request.subject == "prompt check" for request in self.requests)


@unittest.skipUnless(LAB, "needs a real server: run it under lab/run.py")
class LiveCase(unittest.TestCase):
    def adapter(self, api, url=URL, **settings):
        return self.enterContext(ADAPTERS[api](url, **{"timeout": 120, **settings}))

    def watched(self, api, url=URL, **settings):
        wire = Watched()
        self.addCleanup(wire.close)
        return self.adapter(api, url, transport=wire, **settings), wire

    @contextmanager
    def fails(self, reason, **attributes):
        with self.assertRaises(AdapterError) as caught:
            yield caught
        expected = {"reason": reason, **attributes}
        actual = {name: getattr(caught.exception, name) for name in expected}
        self.assertEqual(actual, expected, caught.exception)

    def assert_refused(self, api, model, request, feature, url=URL):
        adapter, wire = self.watched(api, url)
        with self.fails("unsupported", feature=feature):
            adapter.complete(model, request)
        self.assertEqual((wire.chats, wire.checks), (0, 0))

    def assert_all_equal(self, values):
        values = list(values)
        self.assertEqual(values, values[:1] * len(values))

    def own_ollama(self, **env):
        """An Ollama whose models this test may change, as the lab's own store is shared."""
        source = models.ollama_store(programs.pinned_ollama()) / "models"
        store = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(source / "manifests", store / "manifests")
        shutil.copytree(source / "blobs", store / "blobs", copy_function=os.symlink)
        return self.enterContext(servers.ollama(env={"OLLAMA_MODELS": str(store), **env}))

    def manage(self, url, path, body=None):
        """A request outside the contract, which must succeed. Returns its JSON."""
        with ADAPTERS[OPENAI](url) as adapter:
            answer = adapter.send(path, body)
        self.assertEqual(answer.status, 200, answer.body)
        return json.loads(answer.body or "null")

    def create(self, url, name, source, **fields):
        self.manage(url, "/api/create", {"model": name, "from": source, "stream": False, **fields})


def runners():
    """The process ids of the lab's Ollama runners. A reload changes them."""
    server = Path(os.environ["ADAPTER_LAB_PID_FILE"]).read_text().strip()
    return subprocess.run(["pgrep", "-P", server], capture_output=True, text=True).stdout.split()
