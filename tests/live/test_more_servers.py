"""The servers that the lab does not install, and the vision model. Run this file alone, under each:

python3 lab/run.py --server NAME -- python3 -m unittest tests.live.test_more_servers
"""

import json
import math
import re
import unittest
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from adapter_tools.cases import RED_PIXEL
from adapter_wire.apis import ANTHROPIC, OPENAI
from adapters import ChatRequest, Message
from lab import python_servers, vision
from tests.support.live import APIS, LAB, PLAIN, QUESTION, WAYS, WEATHER, LiveCase, cats

ASK = ChatRequest(QUESTION, 12)
# Long enough that a penalty has a close choice to tip.
STORY = ChatRequest("Write a long story about a dragon.", 64)
BOTH = (OPENAI, ANTHROPIC)


def only_on(*servers):
    return unittest.skipUnless(LAB in servers, f"only for {' and '.join(servers)}")


class Sampling(LiveCase):
    def assert_each_has_its_effect(self, *penalties):
        adapter, hot = self.adapter(OPENAI), replace(STORY, temperature=2, seed=1)
        greedy = adapter.complete(PLAIN, STORY).text
        self.assertNotEqual(adapter.complete(PLAIN, hot).text, greedy)
        for narrowed in ({"top_k": 1}, {"min_p": 1}):
            self.assertEqual(adapter.complete(PLAIN, replace(hot, **narrowed)).text, greedy, narrowed)
        for name in penalties:
            self.assertNotEqual(adapter.complete(PLAIN, replace(STORY, **{name: 2})).text, greedy, name)

    @only_on("vllm", "llama-cpp-python")
    def test_every_field_and_logprobs(self):
        self.assert_each_has_its_effect("repeat_penalty", "presence_penalty", "frequency_penalty")
        for way in WAYS[::2]:
            for wanted in (0, 2):
                reply = way(self.adapter(OPENAI), PLAIN, replace(ASK, max_tokens=4, logprobs=wanted))
                self.assertEqual("".join(each.token for each in reply.logprobs), reply.text)
                self.assertEqual({len(each.alternatives) for each in reply.logprobs}, {wanted})

    @only_on("transformers")
    def test_the_fields_that_go_in_a_generation_config(self):
        self.assert_each_has_its_effect("repeat_penalty")


@only_on("vllm")
class Vllm(LiveCase):
    def test_the_limit_that_the_error_gives_is_the_largest_that_works(self):
        for api in BOTH:
            for limit in (1024, 1530, 2000):  # it words each of these in another way
                adapter, request = self.adapter(api), ChatRequest(cats(600), limit, stop=(" ", "\n", "a"))
                with self.fails("context_overflow", feature="max_tokens", context_tokens=1536) as caught:
                    adapter.complete(PLAIN, request)
                largest = int(re.search(r"set max_tokens to (\d+) or less", str(caught.exception))[1])
                self.assertEqual(largest, 1536 - caught.exception.prompt_tokens)
            self.assertEqual(self.status_at(adapter, request, largest), 200)
            self.assertEqual(self.status_at(adapter, request, largest + 1), 400)
            with self.fails("context_overflow", feature=None):
                adapter.complete(PLAIN, ChatRequest(cats(2000)))

    def status_at(self, adapter, request, limit):
        return adapter.send(adapter.path, adapter.body(PLAIN, replace(request, max_tokens=limit))).status

    def test_a_count_is_the_calls_own(self):
        history = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello."), ("user", QUESTION)]
        weather = ChatRequest("What is the weather in Paris?", 60, tools=[WEATHER])
        for api in BOTH:
            adapter = self.adapter(api)
            for request in (
                ASK,
                replace(ASK, messages=history),
                ChatRequest(QUESTION, 80, think=True),
                weather,
            ):
                expected = adapter.complete(PLAIN, request).input_tokens, 1536, True
                self.assertEqual(tuple(adapter.count_tokens(PLAIN, request)), expected, (api, request))
            self.assertIs(adapter.count_tokens(PLAIN, ChatRequest(cats(2000))).fits, False)

    def test_a_chat_model_does_not_embed(self):
        with self.fails("unsupported", feature="model"):
            self.adapter(OPENAI).embed(PLAIN, "a cat")

    def test_embeddings(self):
        reference = json.loads((Path(__file__).parents[1] / "support/minilm_reference.json").read_text())
        adapter = self.adapter(
            OPENAI, self.enterContext(python_servers.vllm(*python_servers.VLLM_EMBEDDING_FLAGS)).url
        )
        found = adapter.embed("minilm", reference["texts"])
        self.assertEqual((found.input_tokens, found.evidence.unchecked), (sum(reference["tokens"]), ()))
        for vector, expected in zip(found.vectors, reference["vectors"], strict=True):
            self.assertGreater(math.fsum(a * b for a, b in zip(vector, expected, strict=True)), 0.999)
        with self.fails("context_overflow", index=1):
            adapter.embed("minilm", ["a cat", cats(600)])
        with self.fails("unsupported", feature="dimensions"):
            adapter.embed("minilm", "a cat", dimensions=64)
        with self.fails("unsupported", feature="model"):
            adapter.complete("minilm", ASK)


@only_on("llama-cpp-python")
class LlamaCppPython(LiveCase):
    def test_a_stream_that_a_second_request_ends_is_not_a_result(self):
        other = self.enterContext(ThreadPoolExecutor(1))
        with (
            self.fails("incomplete") as caught,
            self.adapter(OPENAI).stream(PLAIN, replace(STORY, max_tokens=300)) as stream,
        ):
            next(stream)
            second = other.submit(self.adapter(OPENAI).complete, PLAIN, ASK)
            list(stream)
        self.assertTrue(caught.exception.partial.text)
        self.assertTrue(second.result().text)

    def test_a_long_prompt_fails_and_the_next_call_works(self):
        adapter = self.adapter(OPENAI)
        for way, reason in zip(WAYS[::2], ("context_overflow", "incomplete"), strict=True):
            with self.fails(reason):
                way(adapter, PLAIN, ChatRequest(cats(2000)))
            self.assertTrue(adapter.complete(PLAIN, ASK).text)

    def test_a_count_is_the_calls_own(self):
        adapter = self.adapter(OPENAI)
        self.assertEqual(
            adapter.count_tokens(PLAIN, ASK).input_tokens, adapter.complete(PLAIN, ASK).input_tokens
        )
        self.assertIs(adapter.count_tokens(PLAIN, ChatRequest(cats(2000))).fits, False)


@only_on("transformers")
class Transformers(LiveCase):
    def test_the_stop_string_is_left_out(self):
        for stop, text in (
            ("France", "The capital of "),
            ("Fra", "The capital of "),
            ("l of F", "The capita"),
        ):
            for way in WAYS:
                reply = way(self.adapter(OPENAI), PLAIN, replace(ASK, stop=stop))
                self.assertEqual((reply.text, reply.finish), (text, "stop"))

    def test_a_long_prompt(self):
        with self.fails("context_overflow", context_tokens=8192):
            self.adapter(OPENAI).complete(PLAIN, ChatRequest(cats(9000)))


@only_on("ollama-vision", "llama-server-vision")
class Vision(LiveCase):
    def test_a_count_with_an_image_is_the_calls_own(self):
        request = ChatRequest([Message("user", "What colour is this?", images=(RED_PIXEL,))], 8)
        for api in APIS if LAB.startswith("ollama") else BOTH:
            adapter = self.adapter(api, timeout=300)
            reply = adapter.complete(vision.MODEL, request)
            self.assertGreater(reply.input_tokens, 64)
            self.assertEqual(
                adapter.count_tokens(vision.MODEL, request).input_tokens, reply.input_tokens, api
            )
