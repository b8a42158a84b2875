"""The LiteLLM proxy in front of the lab's Ollama: what it loses is an error, or is named as unchecked."""

import unittest
from dataclasses import replace

from adapter_wire.apis import ANTHROPIC, OPENAI
from adapters import ChatRequest
from lab import interrupt, programs, python_servers
from lab.python_servers import BY_GENERATE, BY_V1
from tests.support.live import (
    CALLER,
    LAB,
    NEARLY_FULL,
    PLAIN,
    QUESTION,
    SMALL,
    THINKER,
    URL,
    WAYS,
    WEATHER,
    WINDOW,
    LiveCase,
    cats,
)

ASK = ChatRequest(QUESTION, 8)
STORY = ChatRequest("Write a long story about a dragon.", 400)


@unittest.skipUnless(f"ollama-{programs.PINNED_OLLAMA}" == LAB, "one Ollama behind the proxy is enough")
class ThroughLiteLlm(LiveCase):
    @classmethod
    def setUpClass(cls):
        cls.proxy, cls.key = cls.enterClassContext(python_servers.litellm(URL))

    def proxied(self, api=OPENAI):
        return self.adapter(api, self.proxy.url, api_key=self.key)

    def test_it_is_known_and_gives_what_ollama_gives(self):
        direct = self.adapter(OPENAI).complete(PLAIN, ASK)
        for api in (OPENAI, ANTHROPIC):
            for way in WAYS:
                reply = way(self.proxied(api), PLAIN, ASK)
                self.assertEqual(reply, direct, (api, way))
                self.assertEqual(
                    (reply.evidence.server, reply.evidence.server_version), ("litellm", "1.108.22")
                )

    def test_thinking_and_tools(self):
        for api in (OPENAI, ANTHROPIC):
            adapter = self.proxied(api)
            self.assertTrue(adapter.complete(THINKER, ChatRequest(QUESTION, 80, think=True)).thinking)
            self.assertFalse(adapter.complete(THINKER, ASK).thinking)
            reply = adapter.complete(
                CALLER, ChatRequest("What is the weather in Paris?", 60, tools=[WEATHER])
            )
            self.assertEqual([call.arguments for call in reply.tool_calls], [{"city": "Paris"}])

    def test_a_reply_that_it_says_stopped_at_the_limit_was_cut(self):
        for way in WAYS:
            reply = way(self.proxied(), BY_GENERATE, replace(ASK, max_tokens=3))
            self.assertEqual((reply.evidence.raw_finish, reply.finish), ("stop", "length"))

    def test_a_prompt_cut_to_a_fraction_is_an_error_and_one_cut_a_little_is_unchecked(self):
        with self.fails("context_overflow"):
            self.proxied().complete(SMALL, ChatRequest(cats(3000), 2))
        reply = self.proxied().complete(SMALL, ChatRequest(cats(60) + NEARLY_FULL, 2))
        self.assertLessEqual(reply.input_tokens, WINDOW)
        self.assertIn("context_overflow", reply.evidence.unchecked)

    def read_while_killed(self, model):
        with self.proxied().stream(model, STORY) as stream:
            for number, _ in enumerate(stream):
                if number == 3:
                    interrupt.interrupt()
        return stream.result

    def test_a_killed_stream_is_an_error_or_has_a_finish_that_is_unchecked(self):
        with self.fails("server_error"):
            self.read_while_killed(PLAIN)
        self.assertIn("finish", self.read_while_killed(BY_V1).evidence.unchecked)

    def test_a_missing_model(self):
        for api in (OPENAI, ANTHROPIC):
            with self.fails("model_not_found"):
                self.proxied(api).complete("no-such-model", ASK)

    def test_it_embeds_with_no_word_on_a_cut_and_does_not_count(self):
        found = self.proxied().embed("minilm", ["a cat", "a dog"])
        self.assertEqual([len(vector) for vector in found.vectors], [384, 384])
        self.assertIn("context_overflow", found.evidence.unchecked)
        with self.fails("unsupported", feature="count_tokens"):
            self.proxied().count_tokens(PLAIN, ASK)
