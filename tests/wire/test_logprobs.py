"""Logprobs, sampling fields and timings. All replies are scripted."""

import json
from math import inf

from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapters import ChatRequest
from tests.support.scripted import MODEL, WEATHER, ScriptedCase, ScriptedOllama, ScriptedServer

ENTRY = {
    "token": "Hi",
    "logprob": -1,
    "top_logprobs": [{"token": "Hi", "logprob": -1.0}, {"token": "Ho", "logprob": None}],
}


class Logprobs(ScriptedCase):
    def ask(self, entries, wanted=2, message=None, **fields):
        choice = {
            "message": message or {"content": "Hi"},
            "finish_reason": "stop",
            "logprobs": {"content": entries},
        }
        server = ScriptedServer({"/v1/chat/completions": {"choices": [choice]}})
        return server.adapter().complete(MODEL, ChatRequest("Hello", logprobs=wanted, **fields))

    def test_no_more_alternatives_than_were_asked_for(self):
        for wanted, alternatives in ((0, ()), (1, (("Hi", -1),)), (20, (("Hi", -1), ("Ho", -inf)))):
            self.assertEqual(self.ask([ENTRY], wanted).logprobs, (("Hi", -1, alternatives),))
        self.assertIsNone(self.ask([ENTRY], None).logprobs)

    def test_a_server_that_ignores_them_is_an_error(self):
        for entries in (None, [], [ENTRY | {"top_logprobs": []}]):
            self.assertEqual(self.failure("unsupported", self.ask, entries).feature, "logprobs")

    def test_a_token_without_an_entry_is_named(self):
        for entries, is_named in (
            ([ENTRY] * 2, False),
            ([ENTRY], True),
            ([ENTRY, ENTRY | {"token": ""}], True),
        ):
            choice = {"message": {"content": "Hi"}, "finish_reason": "stop", "logprobs": {"content": entries}}
            server = ScriptedServer(
                {"/v1/chat/completions": {"choices": [choice], "usage": {"completion_tokens": 3}}}
            )
            evidence = server.adapter().complete(MODEL, ChatRequest("Hello", logprobs=1)).evidence
            self.assertEqual("logprobs" in evidence.unchecked, is_named)

    def test_odd_ones_are_malformed(self):
        for entry in (
            7,
            {},
            ENTRY | {"token": 7},
            ENTRY | {"logprob": "-1"},
            ENTRY | {"logprob": float("nan")},
            ENTRY | {"top_logprobs": [1]},
        ):
            self.failure("malformed", self.ask, [entry])

    def test_a_reply_of_calls_alone_may_have_none_and_says_so(self):
        message = {"tool_calls": [{"id": "a", "function": {"name": WEATHER.name, "arguments": "{}"}}]}
        result = self.ask(None, message=message, tools=[WEATHER])
        self.assertEqual((result.logprobs, "logprobs" in result.evidence.unchecked), (None, True))


class Sampling(ScriptedCase):
    def test_each_is_carried_or_refused_on_ollama(self):
        fields = {
            "top_k": 7,
            "min_p": 0.25,
            "presence_penalty": 0.5,
            "frequency_penalty": 0.75,
            "repeat_penalty": 1.5,
        }
        for api, carried in (
            (NATIVE, fields),
            (OPENAI, ("presence_penalty", "frequency_penalty")),
            (ANTHROPIC, ("top_k",)),
        ):
            for name, value in fields.items():
                for version in ("0.24.0", "0.32.14"):
                    server, request = ScriptedOllama(version=version), ChatRequest("Hi", **{name: value})
                    if name not in carried:
                        self.assertEqual(
                            self.failure("unsupported", server.adapter(api).complete, MODEL, request).feature,
                            name,
                        )
                        continue
                    unchecked = server.adapter(api).complete(MODEL, request).evidence.unchecked
                    self.assertIn(f'"{name}": {value}', json.dumps(server.last_chat()))
                    self.assertEqual(unchecked, (name,) if "penalty" in name and version == "0.24.0" else ())

    def test_an_ollama_from_before_logprobs(self):
        adapter = ScriptedOllama(version="0.12.10").adapter()
        self.assertIn(
            "0.12.11",
            self.failure("unsupported", adapter.complete, MODEL, ChatRequest("Hi", logprobs=0)).message,
        )


class Timings(ScriptedCase):
    def test_they_are_the_servers_own_or_none(self):
        times = {"load_duration": 2_500_000, "prompt_eval_duration": "slow", "prompt_eval_cached_count": 3}
        reply = {"message": {"content": "Hi"}, "done": True, "prompt_eval_count": 9, **times}
        adapter = ScriptedServer({"/api/chat": reply}).adapter(NATIVE)
        with self.assertLogs("adapters") as logs:
            evidence = adapter.complete(MODEL, ChatRequest("Hi")).evidence
        self.assertEqual(evidence[-6:], (None, 2.5, None, None, 3, None))
        self.assertIn("load_ms=2.5 cached_tokens=3", logs.output[0])
        with adapter.stream(MODEL, ChatRequest("Hi")) as stream:
            list(stream)
        self.assertTrue(0 < stream.result.evidence.first_token_ms < stream.result.evidence.total_ms)
