"""Embeddings, counts, sampling fields, logprobs and timings on real servers."""

import json
import math
from dataclasses import replace
from pathlib import Path

from adapters import ChatRequest, Message, ToolCall
from lab import servers
from tests.support.live import (
    ANTHROPIC,
    APIS,
    CALLER,
    IS_LLAMA,
    LAB,
    NATIVE,
    OPENAI,
    PLAIN,
    QUESTION,
    SMALL,
    SMALL_URL,
    THINKER,
    URL,
    WAYS,
    WEATHER,
    WINDOW,
    LiveCase,
    cats,
    complete,
    stream,
)

REFERENCE = json.loads((Path(__file__).parents[1] / "support" / "minilm_reference.json").read_bytes())
CALL = ToolCall("call_1", "get_weather", {"city": "Paris"})


def cosine(one, other):
    return sum(a * b for a, b in zip(one, other, strict=True)) / math.hypot(*one) / math.hypot(*other)


class Embeddings(LiveCase):
    @classmethod
    def setUpClass(cls):
        cls.url = (
            cls.enterClassContext(servers.llama_server(*servers.EMBEDDING_FLAGS)).url if IS_LLAMA else URL
        )

    def test_the_vectors_are_the_references(self):
        # This Ollama's tokenizer does not strip accents; the lab's page has the cause.
        pairs = [
            pair
            for pair in zip(REFERENCE["texts"], REFERENCE["vectors"], strict=True)
            if LAB != "ollama-0.24.0" or pair[0].isascii()
        ]
        for api in APIS:
            found = self.adapter(api, self.url).embed("minilm", [text for text, _ in pairs], batch_size=2)
            self.assertEqual((found.evidence.unchecked, found.input_tokens > 50), ((), True))
            for vector, (text, expected) in zip(found.vectors, pairs, strict=True):
                self.assertGreater(cosine(vector, expected), 0.9999, text)

    def test_a_text_is_whole_or_named(self):
        for api in APIS:
            adapter = self.adapter(api, self.url)
            counted = 510 if LAB == "ollama-0.12.10" else 512  # it leaves out the start and end tokens
            self.assertEqual(adapter.embed("minilm", cats(510)).input_tokens, counted)
            for size in (511, 512, 600, 3000):
                with self.subTest(api, size=size), self.fails("context_overflow", index=2):
                    adapter.embed("minilm", ["A cat.", "international " * 220, cats(size), "A dog."])

    def test_dimensions(self):
        adapter = self.adapter(OPENAI, self.url)
        for dimensions in (64, 1000) if IS_LLAMA else (1000,):
            with self.fails("unsupported", feature="dimensions"):
                adapter.embed("minilm", "A cat.", dimensions=dimensions)
        if not IS_LLAMA:
            self.assertEqual(len(adapter.embed("minilm", "A cat.", dimensions=64).vectors[0]), 64)

    def test_a_chat_model_and_a_missing_one(self):
        for api in APIS:
            with self.fails("unsupported", feature="embed"):
                self.adapter(api).embed(PLAIN, "A cat.")
            with self.fails("model_not_found"):
                self.adapter(api, self.url).embed("no-such-model", "A cat.")


class Counts(LiveCase):
    def test_it_is_the_real_calls_input_count(self):
        answered = [("user", "Paris?"), Message("assistant", "", tool_calls=[CALL]), CALL.reply("Foggy")]
        thought = [("user", "Hi"), Message("assistant", "Hello.", thinking="A greeting."), ("user", QUESTION)]
        for model, request in (
            (PLAIN, ChatRequest([("system", "Be brief, é."), ("user", QUESTION)], 2)),
            (CALLER, ChatRequest(answered, 60, tools=[WEATHER])),
            (THINKER, ChatRequest(thought, 60, think=True)),
        ):
            for api in APIS:
                with self.subTest(api, model=model):
                    adapter = self.adapter(api)
                    size = adapter.count_tokens(model, request)
                    self.assertEqual(
                        size,
                        (adapter.complete(model, request).input_tokens, adapter.context_window(model), True),
                    )

    def test_whether_it_fits_is_what_a_call_finds(self):
        for api in APIS:
            adapter = self.adapter(api, SMALL_URL)
            overhead = adapter.count_tokens(SMALL, ChatRequest(cats(1))).input_tokens - 1
            self.assertEqual(
                adapter.count_tokens(SMALL, ChatRequest(cats(WINDOW - 1 - overhead))),
                (WINDOW - 1, WINDOW, True),
            )
            size = adapter.count_tokens(SMALL, ChatRequest(cats(WINDOW + 1 - overhead)))
            self.assertEqual(size, (WINDOW + 1 if IS_LLAMA else None, WINDOW, False))


class Sampling(LiveCase):
    def test_each_field_that_is_carried_has_its_effect(self):
        request = ChatRequest("Invent a strange sentence out of thirty random, unrelated words.", 20)
        for api in APIS:
            adapter = self.adapter(api)
            carried = {
                name for name, support in adapter.capabilities(PLAIN).items() if support != "unsupported"
            }

            def text(adapter=adapter, **fields):
                return adapter.complete(PLAIN, replace(request, **fields)).text

            text()  # a cold cache alone can change the text
            for name, value in {"top_k": 1, "min_p": 1.0}.items():
                if name in carried:
                    self.assertEqual(text(temperature=1.5, **{name: value}), text(), (api, name))
            for name, low in {"presence_penalty": -2, "frequency_penalty": -2, "repeat_penalty": 0.5}.items():
                if name in carried:
                    self.assertNotEqual(text(**{name: low}), text(**{name: 2}), (api, name))

    def test_logprobs_are_alike_whole_and_streamed(self):
        request = ChatRequest(QUESTION, 5, logprobs=3)
        for api in APIS:
            if api == ANTHROPIC or LAB == "ollama-0.12.10":
                self.assert_refused(api, PLAIN, request, "logprobs")
                continue
            for way in WAYS:
                for wanted in (0, 3):
                    with self.subTest(api, way=way.__name__, wanted=wanted):
                        result = way(self.adapter(api), PLAIN, replace(request, logprobs=wanted))
                        self.assertEqual("".join(each.token for each in result.logprobs), result.text)
                        self.assertEqual({len(each.alternatives) for each in result.logprobs}, {wanted})
                        self.assertEqual(result.evidence.unchecked, ())
                        self.assertTrue(all(-20 < each.logprob <= 0 for each in result.logprobs))


class Timings(LiveCase):
    def test_what_each_format_gives(self):
        for api in APIS:
            for way in (complete, stream):
                with self.subTest(api, way=way.__name__):
                    evidence = way(self.adapter(api), PLAIN, ChatRequest(QUESTION, 4)).evidence
                    self.assertEqual(evidence.first_token_ms is not None, way is stream)
                    self.assertEqual(evidence.cached_tokens is not None, IS_LLAMA)
                    if api == (OPENAI if IS_LLAMA else NATIVE):
                        self.assertTrue(0 < evidence.prompt_ms + evidence.generate_ms < evidence.total_ms)
                    else:
                        self.assertIsNone(evidence.generate_ms)
