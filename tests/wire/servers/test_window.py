"""The prompt check, its skip rule and the window after a reply, against a scripted Ollama."""

import json
from dataclasses import replace

from adapter_wire.profiles import ANTHROPIC, NATIVE, OPENAI
from adapters import ChatRequest, Message, ToolCall
from tests.support.scripted import MODEL, PNG, WEATHER, ScriptedCase, ScriptedOllama, scripted

HELLO = ChatRequest("Hello")
CALL = ToolCall("call_1", "get_weather", {})
ANSWERED = [("user", "Hello"), Message("assistant", "", tool_calls=[CALL]), CALL.reply("Foggy")]
ROOM = 1000 - 20 - 16  # the window, less the checked prompt and one turn


class WindowCase(ScriptedCase):
    api = OPENAI

    def setUp(self):
        super().setUp()
        self.server = ScriptedOllama()
        self.server.shown["capabilities"] += ["tools", "thinking", "vision"]
        self.adapter = self.server.adapter(self.api)

    def ask(self, request=HELLO):
        return self.adapter.complete(MODEL, request)

    def checks_for(self, request):
        self.server.sent()
        self.ask(request)
        return self.server.sent().count("prompt check")


class PromptCheck(WindowCase):
    def test_it_forbids_cutting_and_sets_nothing_that_would_reload_the_model(self):
        self.ask(replace(HELLO, seed=3, max_tokens=99))
        (check,) = (json.loads(r.body) for r in self.server.requests if r.subject == "prompt check")
        prompt = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}], "think": False}
        self.assertEqual(check, {**prompt, "stream": False, "truncate": False, "options": {"num_predict": 1}})

    def test_a_prompt_that_fails_it_is_not_sent(self):
        self.server.checked_count = 1001
        for api in (OPENAI, ANTHROPIC):
            error = self.failure("context_overflow", self.server.adapter(api).complete, MODEL, HELLO)
            self.assertEqual(error.context_tokens, 1000)
            self.assertNotIn("chat", self.server.sent())

    def test_it_is_not_needed_on_the_native_format_or_when_cutting_is_allowed(self):
        self.assertEqual(self.checks_for(replace(HELLO, allow_truncation=True)), 0)
        self.adapter = self.server.adapter(NATIVE)
        self.assertEqual(self.checks_for(HELLO), 0)

    def test_where_a_proxy_hides_it_the_evidence_says_so(self):
        del self.server.routes["/api/chat"]
        self.assertEqual(self.ask().evidence.unchecked, ("context_overflow",))

    def test_an_outage_during_it_fails_the_call(self):
        self.server.routes["/api/chat"] = scripted(503, {"error": "server busy"})
        self.failure("unavailable", self.ask)
        self.assertNotIn("chat", self.server.sent())


class SkipRule(WindowCase):
    def setUp(self):
        super().setUp()
        self.ask()

    def test_a_conversation_that_goes_on_is_bound_by_its_new_turns_alone(self):
        start = [("user", "a" * 5000)]
        self.server.checked_count = 900
        room = 1000 - 900 - 2 * 16 - 1
        for history, size, checks in ((start, room, 0), (start, room + 1, 1), ([("user", "b" * 5000)], 1, 1)):
            self.ask(ChatRequest(start))
            later = ChatRequest([*history, ("assistant", "a"), ("user", "a" * size)])
            self.assertEqual(self.checks_for(later), checks)

    def test_a_checked_call_sends_the_same_body_as_an_unchecked_one(self):
        request = ChatRequest([("system", 'Say "é"'), *ANSWERED, ("user", 'é"\n😀' * 5000)], tools=[WEATHER])
        for api in (OPENAI, ANTHROPIC):
            self.adapter = self.server.adapter(api)
            self.ask(request)
            self.assertEqual(self.server.last_chat(), self.adapter.body(MODEL, request))
            self.assertIn("prompt check", self.server.sent())

    def test_the_bound_is_utf8_bytes_and_sixteen_a_turn(self):
        for messages, checks in (
            ("a" * ROOM, 0),
            ("a" * (ROOM + 1), 1),
            ("é" * (ROOM // 2), 0),
            ("é" * (ROOM // 2 + 1), 1),
            ([("user", "a")] * 57, 0),
            ([("user", "a")] * 58, 1),
            ([("user", "a"), Message("assistant", "a", thinking="a" * ROOM), ("user", "a")], 1),
            ([Message("user", "a", images=[PNG])], 1),
        ):
            with self.subTest(str(messages)[:40], size=len(messages)):
                self.assertEqual(self.checks_for(ChatRequest(messages)), checks)

    def test_arguments_count_as_go_would_write_them(self):
        for text, checks in (("a" * 200, 0), ("<" * 200, 1)):
            call = replace(CALL, arguments={"city": text})
            messages = [Message("assistant", "", tool_calls=[call]), call.reply("Foggy"), ("user", "So?")]
            self.assertEqual(self.checks_for(ChatRequest(messages)), checks)

    def test_each_setting_that_changes_the_template_has_a_check_of_its_own(self):
        for request in (
            replace(HELLO, think=True),
            replace(HELLO, think=None),
            replace(HELLO, tools=[WEATHER]),
            replace(HELLO, tools=[replace(WEATHER, description="Other words.")]),
            ChatRequest([("system", "One"), ("user", "Hello")]),
            ChatRequest([("system", "Two"), ("user", "Hello")]),
            ChatRequest(ANSWERED),
        ):
            with self.subTest(request):
                self.assertEqual([self.checks_for(request), self.checks_for(request)], [1, 0])

    def test_a_check_lasts_a_minute(self):
        self.wait(59)
        self.assertEqual(self.checks_for(HELLO), 0)
        self.wait(1)
        self.assertEqual(self.checks_for(HELLO), 1)

    def test_a_window_that_has_shrunk_since_is_noticed_after_the_reply(self):
        self.wait(1)
        self.server.window, self.server.checked_count = 300, 500
        error = self.failure("context_overflow", self.ask, ChatRequest("a" * 500))
        self.assertEqual(error.partial.text, "Hello.")

    def test_a_count_above_the_bound_is_checked_after_all(self):
        self.server.counts, self.server.checked_count = (200, 5), 1001
        self.failure("context_overflow", self.ask)

    def test_thinking_that_the_server_adds_for_a_second_run_is_checked_if_it_may_not_fit(self):
        request = replace(HELLO, think=True, schema={})
        self.server.text, self.server.thinking = "{}", "a" * 100
        self.assertEqual([self.checks_for(request), self.checks_for(request)], [1, 0])
        self.server.thinking, self.server.checked_count = "a" * 1000, 1001
        self.failure("context_overflow", self.ask, request)
        last_check = [r for r in self.server.requests if r.subject == "prompt check"][-1]
        self.assertEqual(json.loads(last_check.body)["messages"][-1]["thinking"], self.server.thinking)


class AfterTheReply(WindowCase):
    api = NATIVE

    def setUp(self):
        super().setUp()
        self.server.shown["capabilities"] = ["completion"]

    def window_for(self, request=HELLO):
        """The window that a reply which overflows any is held to."""
        self.wait(1)
        self.server.counts = (100, 9000)
        error = self.failure("context_overflow", self.ask, replace(request, max_tokens=9000))
        return error.context_tokens

    def test_the_boundary(self):
        self.server.counts = (990, 10)
        self.assertEqual(self.ask().evidence.unchecked, ())
        self.server.counts = (990, 11)
        error = self.failure("context_overflow", self.ask)
        self.assertEqual((error.kind, error.prompt_tokens, error.context_tokens), ("protocol", 990, 1000))

    def test_a_size_that_was_set_beats_what_another_caller_has_loaded(self):
        for size in (500, 2000):
            self.server.shown["parameters"] = ""
            self.assertEqual(self.window_for(replace(HELLO, context_tokens=size)), size)
            self.server.shown["parameters"] = f"num_ctx {size}"
            self.assertEqual(self.window_for(), size)

    def test_a_size_is_adjusted_as_ollama_does(self):
        self.server.shown["parameters"] = "num_ctx 100000"
        self.assertEqual(self.window_for(), 8192)
        self.server.shown["capabilities"].append("vision")
        self.assertEqual(self.window_for(replace(HELLO, context_tokens=512)), 2048)

    def test_a_replaced_model_that_lowers_the_size_is_noticed(self):
        request = replace(HELLO, context_tokens=4000)
        self.ask(request)
        self.server.digest, self.server.shown["model_info"]["llama.context_length"] = "digest-2", 1000
        self.assertEqual(self.window_for(request), 1000)

    def test_a_default_seen_earlier_beats_a_larger_one_and_stands_in_for_none(self):
        for change in ({"window": 8000}, {"is_loaded": False}):
            with self.subTest(change):
                vars(self.server).update(window=1000, is_loaded=True, counts=(300, 5))
                self.ask()
                vars(self.server).update(change)
                self.assertEqual(self.window_for(), 1000)
                self.assertNotIn("load", self.server.sent())

    def test_a_window_too_small_for_the_prompt_was_another_callers(self):
        self.server.counts = (600, 5)
        self.ask()
        self.wait(1)
        self.server.window = 256
        self.assertEqual(self.ask().evidence.unchecked, ())

    def test_a_model_that_has_gone_is_loaded_to_see_its_window(self):
        self.server.is_loaded = False
        self.assertEqual(self.window_for(), 1000)
        self.assertEqual(self.server.sent()[-4:], ["chat", "/api/ps", "load", "/api/ps"])

    def test_a_server_that_never_shows_it_is_made_to_load_only_once(self):
        self.server.routes["/api/ps"], self.server.counts = {"models": []}, (300, 5)
        self.assertEqual({self.ask().evidence.unchecked for _ in range(3)}, {("context_overflow",)})
        self.assertEqual(self.server.sent().count("load"), 1)

    def test_a_shared_runner_is_found_under_another_name(self):
        runners = [
            {"name": "unrelated", "context_length": 300, "details": {"family": "gemma"}},
            {"name": "sibling", "context_length": 700, "details": {"family": "llama"}},
        ]
        self.server.routes["/api/ps"] = {"models": runners}
        self.assertEqual(self.window_for(), 700)

    def test_a_failed_look_up_costs_the_check_and_not_the_reply(self):
        self.server.counts = (300, 5)
        for status in (404, 503):
            self.server.routes["/api/ps"] = scripted(status, b"")
            self.assertEqual(self.ask().evidence.unchecked, ("context_overflow",))
        self.assertNotIn("load", self.server.sent())


class OldOllama(WindowCase):
    def setUp(self):
        super().setUp()
        self.server.version, self.server.window = "0.12.5", 4096

    def test_only_a_prompt_that_is_sure_to_fit_is_sent(self):
        long = ChatRequest("a" * 2100)
        for api in (NATIVE, OPENAI):
            with self.subTest(api):
                self.adapter = self.server.adapter(api)
                error = self.failure("unsupported", self.ask, long)
                self.assertRegex(str(error), r"Ollama 0\.12\.5 .* 0\.12\.6 or later")
                self.assertNotIn("chat", self.server.sent())
                self.assertEqual(self.checks_for(ChatRequest("a" * 1900)), 0)
                self.assertEqual(self.ask(replace(long, allow_truncation=True)).text, "Hello.")
                self.server.sent()

    def test_context_tokens_makes_room(self):
        result = self.server.adapter(NATIVE).complete(MODEL, ChatRequest("a" * 3000, context_tokens=4096))
        self.assertEqual(result.evidence.unchecked, ())

    def test_what_the_model_adds_counts(self):
        for added in (
            {"template": "{{ .Prompt }}" + "a" * 2100},
            {"system": "é" * 1100},
            {"messages": [{"role": "user", "content": "a" * 2100}]},
        ):
            with self.subTest(*added):
                server = ScriptedOllama(version="0.9.6")
                server.shown.update(added)
                self.failure("unsupported", server.adapter().complete, MODEL, HELLO)

    def test_a_default_smaller_than_was_assumed_is_noticed_after_the_reply(self):
        self.server.window = 512
        self.failure("unsupported", self.ask, ChatRequest("a" * 1000))

    def test_an_upgrade_is_noticed(self):
        self.failure("unsupported", self.ask, ChatRequest("a" * 2100))
        self.server.version = "0.12.6"
        self.assertEqual(self.checks_for(ChatRequest("a" * 2100)), 1)
