"""Official SDKs and curl record a real Ollama through `serve`, and get the same once it is stopped."""

import os
import shutil
import subprocess
import sys
import unittest
from importlib.util import find_spec
from json import dumps, loads

import record_wire
from adapter_tools import wire_file
from adapter_tools.report import make_report
from lab import servers
from lab.models import EMBEDDING_MODEL
from tests.support import evidence
from tests.support.live import ANTHROPIC, APIS, CALLER, PLAIN, QUESTION, WEATHER, LiveCase, on_ollama
from tests.support.serving import ROOT, Serving

KEY = "sk-live-test-0123456789"
TURNS = [{"role": "user", "content": QUESTION}]


def needs(package):
    return unittest.skipUnless(find_spec(package), f"needs the {package} SDK")


def with_ollama_sdk(url):
    import ollama

    client, asked = ollama.Client(url), {"model": PLAIN, "options": {"num_predict": 12, "temperature": 0}}
    try:
        client.chat("absent", TURNS)
    except ollama.ResponseError as error:
        missing = error.status_code, error.error
    whole, chunks = (
        client.chat(messages=TURNS, **asked),
        list(client.chat(messages=TURNS, stream=True, **asked)),
    )
    others = (
        missing,
        client.list(),
        client.embed(EMBEDDING_MODEL, ["a cat", "a dog"]),
        client.show(PLAIN),
        list(client.generate(prompt="Hi", stream=True, **asked)),
    )
    client.close()
    return whole.message.content, "".join(each.message.content for each in chunks), whole, chunks, others


def with_openai_sdk(url):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        create, asked = client.chat.completions.create, {"model": PLAIN, "max_tokens": 12, "temperature": 0}
        whole, chunks = create(messages=TURNS, **asked), list(create(messages=TURNS, stream=True, **asked))
        turns = [{"role": "user", "content": "What is the weather in Paris?"}]
        tools = [{"type": "function", "function": {"name": WEATHER.name, "parameters": WEATHER.parameters}}]
        calling = {"model": CALLER, "tools": tools, "temperature": 0, "max_tokens": 60}
        turns.append(message := create(messages=turns, **calling).choices[0].message)
        turns.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "17 degrees"})
        vectors = client.embeddings.create(model=EMBEDDING_MODEL, input=["a cat", "a dog"])
        others = create(messages=turns, **calling), client.models.list().data, vectors
    streamed = "".join(each.choices[0].delta.content or "" for each in chunks)
    return whole.choices[0].message.content, streamed, whole, chunks, others


def with_anthropic_sdk(url):
    import anthropic

    with anthropic.Anthropic(base_url=url, api_key=KEY) as client:
        asked = {"model": PLAIN, "max_tokens": 12, "messages": TURNS, "extra_body": {"temperature": 0}}
        whole, beta = client.messages.create(**asked), client.beta.messages.create(**asked)
        with client.messages.stream(**asked) as stream:
            texts, final = list(stream.text_stream), stream.get_final_message()
    return whole.content[0].text, "".join(texts), whole, texts, (beta, final.model_dump())


def with_curl(url):
    def curl(path, **fields):
        body = ["-d", dumps({"model": PLAIN, "messages": TURNS, **fields})] if fields else []
        command = ["curl", "-fsSN", "--noproxy", "*", url + path, *body]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    options = {"num_predict": 12, "temperature": 0}
    whole, lines = (
        curl("/api/chat", options=options, stream=False),
        curl("/api/chat", options=options).splitlines(),
    )
    events = curl("/v1/chat/completions", max_tokens=12, temperature=0, stream=True)
    texts = [loads(each)["message"]["content"] for each in (whole, *lines)]
    return texts[0], "".join(texts[1:]), whole, lines, (events, curl("/api/version"))


@on_ollama
class Serve(LiveCase, evidence.FileTest):
    def check(self, client):
        """`client(url)` gives a reply's text, a stream's, the reply, the stream's parts and the rest."""
        path, again = self.folder / "traffic.json", self.folder / "again.json"
        with servers.ollama() as real:
            client(real.url)  # text at temperature 0 can differ on a cold cache
            with Serving(path, "--record-from", real.url) as recording:
                live = client(recording.url)
            shutil.copy(path, again)
            with Serving(again, "--record-from", real.url) as repeating:
                client(repeating.url)
        with Serving(path) as replaying:
            self.assertEqual(client(replaying.url), live)
        self.assertEqual((recording.status, repeating.status, replaying.status), (0, 0, 0), replaying.said)
        self.assertGreater(len(live[3]), 3)
        self.assertNotIn(KEY, path.read_text())
        self.assertEqual(again.read_text(), path.read_text())
        cases = make_report(wire_file.load(path))[PLAIN].values()
        texts = [outcome["text"] for case in cases for api, outcome in case.items() if api in APIS]
        self.assertEqual((texts[0], live[1] in texts[1:]), (live[0], True))
        self.assertEqual(self.command(record_wire.main, "diff", path, again)[0], 0)

    @needs("ollama")
    def test_the_ollama_sdk(self):
        self.check(with_ollama_sdk)

    @needs("openai")
    def test_the_openai_sdk(self):
        self.check(with_openai_sdk)

    @needs("anthropic")
    @unittest.skipUnless(ANTHROPIC in APIS, "this Ollama lacks the format")
    def test_the_anthropic_sdk(self):
        self.check(with_anthropic_sdk)

    @unittest.skipUnless(shutil.which("curl"), "needs curl")
    def test_curl(self):
        self.check(with_curl)

    @needs("openai")
    def test_an_application_on_the_openai_sdk_passes_its_tests_with_ollama_stopped(self):
        folder = shutil.copytree(ROOT / "examples" / "testing" / "openai_app", self.folder / "app")

        def run_tests(*words):
            with Serving(self.folder / "app.json", *words) as serving:
                env = os.environ | {"OPENAI_BASE_URL": f"{serving.url}/v1", "OPENAI_API_KEY": KEY}
                done = subprocess.run(
                    [sys.executable, "test_headline.py"], cwd=folder, env=env, capture_output=True, text=True
                )
            self.assertEqual(serving.status, 0, serving.said)
            self.assertRegex(done.stderr, r"Ran 2 tests.*\n\nOK\n")

        with servers.ollama() as real:
            run_tests("--record-from", real.url)
        run_tests()
