"""Current Ollama, cloud and MLX models, templates, and an Ollama that shows only /v1. All is scripted."""

import json
from dataclasses import replace

from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapters import ADAPTERS, ChatRequest, Message, ToolCall
from tests.support.scripted import MODEL, WEATHER, ScriptedCase, ScriptedOllama, scripted

HELLO = ChatRequest("Hello")
BRIEFED = ChatRequest([("system", "Be brief."), ("user", "Hello")])
CALL = ToolCall("call_1", "get_weather", {})


def history(size):
    return ChatRequest([("user", "7" * size), ("assistant", "Hi"), ("user", "So?")])


class CurrentOllama(ScriptedCase):
    def setUp(self):
        super().setUp()
        self.server = ScriptedOllama(version="0.32.14", counts=None, window=300)

    def ask(self, request, api=NATIVE):
        return self.server.adapter(api).complete(MODEL, request)

    def test_a_prompt_that_fits_the_runner_and_not_the_window(self):
        for parameters in ("", "num_ctx 300"):
            self.server.declare(parameters=parameters)
            for request in (history(350), ChatRequest("7" * 350)):
                self.assertEqual(self.ask(request).evidence.unchecked, ())
                for api in (OPENAI, ANTHROPIC):
                    self.failure("context_overflow", self.ask, request, api)

    def test_the_runners_error_is_unwrapped(self):
        error = self.failure("context_overflow", self.ask, ChatRequest("7" * 596))
        self.assertIn("HTTP 400: request (600 tokens) exceeds", error.message)
        self.assertEqual((error.prompt_tokens, error.context_tokens, "{" in error.message), (600, 512, False))

    def test_a_call_that_the_limit_cut_is_incomplete(self):
        for cause, reason in (
            ("unexpected end of JSON input", "incomplete"),
            ("invalid character", "invalid_output"),
        ):
            said = f'llama-server returned invalid tool call arguments for "get_weather": {cause}'
            self.server.routes["/api/chat"] = scripted(500, {"error": said})
            error = self.failure(reason, self.ask, HELLO)
            self.assertEqual(
                (error.kind, "raise max_tokens" in error.message), ("protocol", reason == "incomplete")
            )

    def test_thinking_with_a_schema_keeps_its_counts_where_it_is_one_run(self):
        self.server.text, self.server.thinking = "{}", "Hm"
        for template, counts in (("{% if think %}", (9, 5)), ("{{ if .Think }}", (None, None))):
            self.server.declare("thinking", template=template)
            result = self.ask(replace(HELLO, think=True, schema={}))
            self.assertEqual((result.input_tokens, result.output_tokens), counts)

    def test_the_release_that_leaves_out_cached_tokens_gives_no_count_and_no_false_alarm(self):
        vars(self.server).update(version="0.30.0", counts=(1, 5), checked_count=250)
        result = self.ask(ChatRequest("a b " * 99), OPENAI)
        self.assertEqual((result.input_tokens, result.evidence.unchecked), (None, ("context_overflow",)))

    def test_declared_thinking_values_decide(self):
        for values, taken in (
            (["low", "high"], (None, True, "low", "high")),
            ([False, "medium", "max"], (None, False, True, "medium", "max")),
            ([True, False], (None, False, True)),
            ([False], (None, False)),
        ):
            self.server.declare("thinking", thinking={"values": values})
            for think in (None, False, True, "low", "medium", "high", "max"):
                with self.subTest(values=values, think=think):
                    if think in taken:
                        self.assertEqual(self.ask(replace(HELLO, think=think)).evidence.unchecked, ())
                    else:
                        error = self.failure("unsupported", self.ask, replace(HELLO, think=think))
                        self.assertEqual(
                            (error.feature, "think=None" in error.message), ("think", think is False)
                        )

    def test_a_level_goes_as_an_effort_on_the_anthropic_format(self):
        self.server.declare("thinking", thinking={"values": ["low"]})
        self.ask(replace(HELLO, think="low"), ANTHROPIC)
        body = self.server.last_chat()
        self.assertEqual((body["output_config"], "thinking" in body), ({"effort": "low"}, False))
        self.server.version = "0.23.3"
        self.failure("unsupported", self.ask, replace(HELLO, think="low"), ANTHROPIC)


class Mlx(ScriptedCase):
    def setUp(self):
        super().setUp()
        self.server = ScriptedOllama(version="0.32.14", window=4096, counts=(5000, 50))
        self.server.declare(details={"format": "safetensors"})

    def test_a_reply_past_the_advisory_size_is_whole(self):
        for api in ADAPTERS:
            self.assertEqual(self.server.adapter(api).complete(MODEL, HELLO).evidence.unchecked, ())
            self.assertNotIn("prompt check", self.server.sent())

    def test_what_its_runner_does_not_read_is_refused_first(self):
        adapter = self.server.adapter(NATIVE)
        for name, value in (("stop", "x"), ("context_tokens", 512)):
            self.assertEqual(
                self.failure("unsupported", adapter.complete, MODEL, replace(HELLO, **{name: value})).feature,
                name,
            )
        self.assertNotIn("chat", self.server.sent())
        found = adapter.capabilities(MODEL)
        self.assertEqual(
            [found[name] for name in ("stop", "schema", "seed")], ["unsupported", "unknown", "supported"]
        )


class Cloud(ScriptedCase):
    NAMES = ("big:cloud", "big:120b-cloud", "big:120B-Cloud ", "alias", "alias:latest", "ALIAS")

    def setUp(self):
        super().setUp()
        self.server = ScriptedOllama(version="0.32.14")
        self.server.models["alias"] = {"remote_host": "https://cloud.example", "remote_model": "big"}

    def test_nothing_is_forwarded_without_leave(self):
        for api in ADAPTERS:
            for name in self.NAMES:
                with self.subTest(api, name=name):
                    error = self.failure("unsupported", self.server.adapter(api).complete, name, BRIEFED)
                    self.assertIn("allow_remote=True", error.message)
                    self.assertEqual(set(self.server.sent()), {"/api/version", "/api/tags"})

    def test_with_leave_the_prompt_is_sent_once(self):
        for api in ADAPTERS:
            for name in self.NAMES:
                result = self.server.adapter(api, allow_remote=True).complete(name, BRIEFED)
                self.assertIn("context_overflow", result.evidence.unchecked)
                self.assertEqual([each for each in self.server.sent() if not each.startswith("/")], ["chat"])

    def test_a_local_name_that_becomes_an_alias(self):
        adapter = self.server.adapter()
        adapter.complete(MODEL, HELLO)
        self.server.models[MODEL] = self.server.models["alias"]
        self.wait(0.1)
        self.failure("unsupported", adapter.complete, MODEL, HELLO)

    def test_a_name_that_only_mentions_a_cloud_is_local(self):
        for name in ("cloud", "my-cloud", "my-cloud:latest", "host:5000/my-cloud"):
            self.server.models[name] = {}
            self.assertEqual(self.server.adapter().complete(name, HELLO).text, "Hello.")


class Templates(ScriptedCase):
    def test_turns_that_would_be_left_out_are_refused(self):
        answered = ChatRequest(
            [("user", "Hi"), Message("assistant", "", tool_calls=[CALL]), CALL.reply("Foggy")]
        )
        for role, request, words in (
            ("system", BRIEFED, "the system text"),
            ("assistant", history(1), "the assistant's turns"),
            ("tool", answered, "tool results"),
        ):
            server = ScriptedOllama(left_out=[role]).declare("tools")
            for api in ADAPTERS:
                error = self.failure("unsupported", server.adapter(api).complete, MODEL, request)
                self.assertEqual((error.feature, words in error.message), ("messages", True))
                self.assertNotIn("chat", server.sent())
            self.assertEqual(server.adapter().complete(MODEL, HELLO).text, "Hello.")

    def test_a_call_that_is_left_out_beside_text_is_named(self):
        adapter = ScriptedOllama().declare("tools").adapter()
        for text, unchecked in (("", ()), ("Let me look.", ("messages",))):
            turns = [("user", "Hi"), Message("assistant", text, tool_calls=[CALL]), CALL.reply("Foggy")]
            self.assertEqual(adapter.complete(MODEL, ChatRequest(turns)).evidence.unchecked, unchecked)

    def test_a_render_that_failed_is_named_and_tried_again(self):
        server = ScriptedOllama(left_out=["system"])
        adapter, render, server.render = server.adapter(), server.render, lambda turns: scripted(500, b"")
        self.assertEqual(adapter.complete(MODEL, BRIEFED).evidence.unchecked, ("messages",))
        server.render = render
        self.failure("unsupported", adapter.complete, MODEL, BRIEFED)
        self.failure("unsupported", adapter.count_tokens, MODEL, BRIEFED)

    def test_it_is_rendered_once_a_digest_and_never_with_the_callers_text(self):
        server = ScriptedOllama()
        adapter = server.adapter(NATIVE)
        for _ in range(3):
            adapter.complete(MODEL, BRIEFED)
            self.wait(1)
        (check,) = (request for request in server.requests if request.subject == "template check")
        self.assertNotIn(b"brief", check.body)
        server.declare().left_out = ["system"]
        self.failure("unsupported", adapter.complete, MODEL, BRIEFED)

    def test_a_replaced_models_old_stop_strings_are_never_sent(self):
        server = ScriptedOllama()
        adapter = server.adapter()
        for own in ("<old>", "<new>"):
            server.declare(parameters=f'stop "{own}"')
            adapter.complete(MODEL, replace(HELLO, stop="mine"))
            self.assertEqual(server.last_chat()["stop"], ["mine", own])


class RoundedNumbers(ScriptedCase):
    def ask(self, value, messages="Hello", tool=WEATHER):
        server, call = (
            ScriptedOllama().declare("tools"),
            {"name": "get_weather", "arguments": {"ids": [{"id": value}]}},
        )
        server.chat = lambda request: {
            "message": {"tool_calls": [{"id": "a", "function": call}]},
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": 20,
            "eval_count": 5,
        }
        return server.adapter(NATIVE).complete(MODEL, ChatRequest(messages, tools=[tool]))

    def test_a_whole_number_that_a_float_may_not_hold_is_not_returned(self):
        for value in (2**53, -(2**53), 1190283746501928400):
            self.assertIn(str(value), self.failure("invalid_output", self.ask, value).problems["a"])

    def test_nor_is_one_so_long_that_it_is_written_as_a_float(self):
        ids = {"items": {"properties": {"id": {"type": "integer"}}}}
        self.failure(
            "invalid_output",
            self.ask,
            9.4e21,
            "Hi",
            replace(WEATHER, parameters={"properties": {"ids": ids}}),
        )

    def test_one_that_it_holds_is(self):
        result = self.ask(2**53 - 1)
        self.assertEqual(
            (result.tool_calls[0].arguments["ids"], result.evidence.unchecked), ([{"id": 2**53 - 1}], ())
        )

    def test_a_large_float_or_a_large_number_in_the_history_is_named(self):
        call = replace(CALL, arguments={"id": 2**60 + 1})
        earlier = [("user", "Hi"), Message("assistant", "", tool_calls=[call]), call.reply("Foggy")]
        self.assertEqual(
            [self.ask(6e23).evidence.unchecked, self.ask(1, earlier).evidence.unchecked], [("tools",)] * 2
        )


class OnlyV1(ScriptedCase):
    def setUp(self):
        super().setUp()
        self.server = ScriptedOllama(counts=None, window=256)
        self.server.routes = {
            path: route for path, route in self.server.routes.items() if path.startswith("/v1/")
        }

    def test_a_prompt_that_would_be_cut_is_not_sent(self):
        for api in (OPENAI, ANTHROPIC):
            for request in (
                history(250),
                ChatRequest("7" * 260),
                ChatRequest([("system", "7" * 260), ("user", "qzx")]),
            ):
                self.failure("context_overflow", self.server.adapter(api).complete, MODEL, request)
                self.assertNotIn("chat", self.server.sent())

    def test_one_that_fits_is_sent_as_it_is_and_the_window_stays_unchecked(self):
        evidence = self.server.adapter().complete(MODEL, history(200)).evidence
        self.assertEqual((evidence.server, "context_overflow" in evidence.unchecked), ("ollama-v1", True))
        self.assertEqual(len(self.server.last_chat()["messages"]), 3)

    def test_a_server_that_does_not_render_costs_one_token_and_refuses_nothing(self):
        self.server.routes["/v1/chat/completions"] = self.server.chat
        self.assertEqual(self.server.adapter().complete(MODEL, HELLO).text, "Hello.")
        (check,) = (json.loads(r.body) for r in self.server.requests if r.purpose == "check")
        self.assertEqual(check["max_tokens"], 1)

    def test_a_cloud_name_needs_leave_here_too(self):
        self.failure("unsupported", self.server.adapter().complete, "big:cloud", HELLO)
        self.assertEqual(self.server.sent(), ["/api/version", "/v1/models"])


class Names(ScriptedCase):
    def test_a_model_is_found_in_the_listings_under_any_name_that_ollama_takes_for_it(self):
        for key in ("name", "model"):
            server = ScriptedOllama()
            listed = {key: "Tiny:latest", "digest": "its-own", "context_length": 900}
            listing = {"models": [None, {key: "tiny:1b", "digest": "another"}, listed]}
            server.routes |= {"/api/tags": listing, "/api/ps": listing, "/api/show": server.shown}
            for name in ("tiny", "TINY:latest", "library/tiny", "registry.ollama.ai/library/tiny:latest"):
                adapter = server.adapter()
                found = adapter.provenance(name).digest, adapter.context_window(name)
                self.assertEqual(found, ("its-own", 900), (key, name))
