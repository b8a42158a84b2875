"""Counting a prompt. All replies are scripted."""

import asyncio

from adapter_wire.apis import NATIVE, OPENAI
from adapters import ADAPTERS, ChatRequest, Message
from tests.support.scripted import MODEL, PNG, ScriptedCase, ScriptedOllama, ScriptedServer


class Counting(ScriptedCase):
    def test_a_count_and_a_prompt_that_is_too_long_on_every_format(self):
        for version, long_count in (("0.24.0", None), ("0.32.14", 2004)):
            for api in ADAPTERS:
                server = ScriptedOllama(version=version, counts=None)
                adapter = server.adapter(api)
                self.assertEqual(adapter.count_tokens(MODEL, ChatRequest("Hello")), (9, 1000, True))
                size = asyncio.run(adapter.acount_tokens(MODEL, ChatRequest("7" * 2000)))
                self.assertEqual(size, (long_count, 1000, False))
                self.assertNotIn("chat", server.sent())

    def test_one_that_only_the_runners_rounded_window_takes_does_not_fit(self):
        server = ScriptedOllama(version="0.32.14", counts=None, window=300)
        for parameters in ("", "num_ctx 300"):
            size = server.declare(parameters=parameters).adapter().count_tokens(MODEL, ChatRequest("7" * 350))
            self.assertEqual(size, (354, 300, False))

    def test_images_that_would_cost_a_turn_do_not_fit(self):
        server = ScriptedOllama(counts=None, window=2048).declare("vision")
        server.chat = lambda request, chat=server.chat: chat(request._replace(api=OPENAI))
        turns = [Message("user", "This?", images=[PNG]), ("assistant", "A cat.")] * 3
        fits = [server.adapter().count_tokens(MODEL, ChatRequest(turns[start:-1])).fits for start in (2, 0)]
        self.assertEqual(fits, [True, False])

    def test_where_it_could_only_be_an_estimate_it_is_refused(self):
        for server in (ScriptedServer(), ScriptedOllama(version="0.12.5")):
            error = self.failure("unsupported", server.adapter().count_tokens, MODEL, ChatRequest("Hello"))
            self.assertEqual(
                (error.feature, {r.purpose for r in server.requests}), ("count_tokens", {"look-up"})
            )

    def test_what_a_call_would_be_refused_is_not_counted(self):
        adapter = ScriptedOllama().adapter(NATIVE)
        self.assertEqual(
            self.failure("unsupported", adapter.count_tokens, MODEL, ChatRequest("Hi", think=True)).feature,
            "think",
        )
