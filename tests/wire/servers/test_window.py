"""The prompt check, the counts that save it and the window after a reply, against a scripted Ollama."""

import json
import random
from dataclasses import replace

from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapters import ADAPTERS, PROFILES, AdapterError, ChatRequest, Message, ToolCall
from tests.support.scripted import MODEL, PNG, WEATHER, ScriptedCase, ScriptedOllama, scripted

HELLO = ChatRequest("Hello")
CALL = ToolCall("call_1", "get_weather", {})
ANSWERED = [("user", "Hello"), Message("assistant", "", tool_calls=[CALL]), CALL.reply("Foggy")]
V1 = (OPENAI, ANTHROPIC)


def history(size):
    return ChatRequest([("user", "7" * size), ("assistant", "Hi"), ("user", "So?")])


class WindowCase(ScriptedCase):
    api = OPENAI
    settings = ()

    def setUp(self):
        super().setUp()
        self.server = ScriptedOllama(**dict(self.settings)).declare("tools", "thinking")
        self.adapter = self.server.adapter(self.api)

    def ask(self, request=HELLO):
        return self.adapter.complete(MODEL, request)

    def sent_for(self, request=HELLO):
        self.server.sent()
        self.ask(request)
        return self.server.sent()

    def checks_for(self, request):
        return self.sent_for(request).count("prompt check")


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
        for status in (403, 404):
            self.server.routes["/api/chat"] = scripted(status, b"")
            self.assertEqual(
                self.server.adapter().complete(MODEL, history(900)).evidence.unchecked, ("context_overflow",)
            )

    def test_an_outage_during_it_fails_the_call(self):
        self.server.routes["/api/chat"] = scripted(503, {"error": "server busy"})
        self.failure("unavailable", self.ask)
        self.assertNotIn("chat", self.server.sent())

    def test_a_checked_call_sends_the_same_body_as_an_unchecked_one(self):
        system, last = ("system", 'Say "é"'), ("user", 'é"\n😀')
        for api in V1:
            for turns in (
                [last],
                [system, last],
                [system, last, ("assistant", "Hi"), last],
                [system, *ANSWERED],
            ):
                self.adapter, request = self.server.adapter(api), ChatRequest(turns)
                self.ask(request)
                self.assertEqual(self.server.last_chat(), self.adapter.body(MODEL, request))
                self.assertIn("prompt check", self.server.sent())

    def test_the_reply_must_have_its_count(self):
        for api in V1:
            self.server.checked_count = 21
            error = self.failure("context_overflow", self.server.adapter(api).complete, MODEL, HELLO)
            self.assertEqual((error.prompt_tokens, error.partial.text), (21, "Hello."))
            self.server.checked_count = 19
            self.assertEqual(
                self.server.adapter(api).complete(MODEL, HELLO).evidence.unchecked, ("context_overflow",)
            )

    def test_what_a_format_itself_changes_is_no_cut_while_the_window_has_room(self):
        self.adapter, request = self.server.adapter(ANTHROPIC), ChatRequest(ANSWERED, tools=[WEATHER])
        self.server.counts, self.server.checked_count = (500, 1), 504
        self.assertEqual(self.ask(request).evidence.unchecked, ())
        self.server.counts, self.server.checked_count = (990, 1), 994
        self.failure("context_overflow", self.ask, request)

    def test_thinking_that_the_server_adds_for_a_second_run_is_checked_if_it_may_not_fit(self):
        request = replace(HELLO, think=True, schema={})
        self.server.text, self.server.thinking = "{}", "a" * 100
        self.assertEqual(self.checks_for(request), 1)
        self.server.thinking = "a" * 1000
        self.assertEqual(self.checks_for(request), 2)
        check = self.server.routes["/api/chat"]
        too_long = {"error": "the input length exceeds the context length"}
        self.server.routes["/api/chat"] = lambda r: scripted(400, too_long) if b"aaaa" in r.body else check(r)
        self.failure("context_overflow", self.ask, request)


class Warm(WindowCase):
    """The adapter has made a call before, and this server cuts prompts."""

    settings = (("counts", None),)

    def setUp(self):
        super().setUp()
        self.ask()

    def test_a_short_prompt_is_sent_once_and_its_look_ups_are_its_own(self):
        self.wait(0.05)
        self.assertEqual(self.sent_for(), ["/api/tags", "chat", "/api/ps"])

    def test_small_calls_in_a_burst_share_their_look_ups(self):
        self.wait(0.04)
        self.assertEqual(self.sent_for(), ["chat"])
        self.assertEqual(self.sent_for(ChatRequest("7" * 150)), ["chat", "/api/ps", "load", "/api/ps"])
        self.assertEqual(self.sent_for(ChatRequest("7" * 150)), ["chat", "/api/ps"])

    def test_a_prompt_that_may_not_fit_is_checked_first(self):
        self.server.declare("vision")
        for request in (
            ChatRequest("7" * 990),
            history(500),
            ChatRequest([Message("user", "Hi", images=[PNG])]),
        ):
            self.wait(1)
            sent = self.sent_for(request)
            self.assertLess(sent.index("prompt check"), sent.index("chat"))

    def test_one_that_turns_out_longer_than_it_looked_is_checked_afterwards(self):
        sent = self.sent_for(ChatRequest("7" * 500))
        self.assertEqual((sent[0], sent[-1]), ("chat", "prompt check"))

    def test_a_wordy_template_hides_no_dropped_turn(self):
        self.server.turn_tokens = 330
        self.failure("context_overflow", self.ask, history(100))

    def test_nor_does_a_template_that_is_wordy_only_in_the_turn_that_was_dropped(self):
        self.server.declare(template="{{ if .Response }}" + "a" * 990 + "{{ end }}")
        self.wait(1)
        self.assertEqual(self.checks_for(history(1)), 1)

    def test_the_models_own_turns_can_be_dropped_too(self):
        self.server.declare(messages=[{"role": "user", "content": "a" * 990}])
        self.wait(1)
        self.assertEqual(self.checks_for(HELLO), 1)

    def test_a_window_that_has_shrunk_is_noticed_however_small(self):
        for api in ADAPTERS:
            for window, request in ((300, history(300)), (32, history(20)), (8, ChatRequest("Hi"))):
                with self.subTest(api, window=window):
                    self.adapter, self.server.window = self.server.adapter(api), 1000
                    self.ask()
                    self.wait(0.3)
                    self.server.window = window
                    self.failure("context_overflow", self.ask, request)

    def test_a_window_that_has_grown_is_no_false_alarm(self):
        self.server.window = 4000
        self.assertEqual(self.ask(history(2000)).evidence.unchecked, ())

    def test_turns_that_are_dropped_for_images_that_would_fit(self):
        self.server.declare("vision").window = 2048
        turns = [Message("user", "This?", images=[PNG]), ("assistant", "A cat.")] * 3
        for api in V1:
            adapter = self.server.adapter(api)
            self.assertEqual(adapter.complete(MODEL, ChatRequest(turns[2:-1])).evidence.unchecked, ())
            self.failure("context_overflow", adapter.complete, MODEL, ChatRequest(turns[:-1]))

    def test_where_cutting_is_allowed_the_evidence_says_whether_it_may_have_happened(self):
        for api in ADAPTERS:
            self.adapter = self.server.adapter(api)
            for size, expected in ((10, ()), (2000, ("context_overflow",))):
                self.assertEqual(
                    self.ask(replace(history(size), allow_truncation=True)).evidence.unchecked, expected
                )

    def test_no_cut_is_missed_and_no_whole_prompt_refused(self):
        rng, endings = random.Random(1), []
        for version in ("0.24.0", "0.32.14"):
            server = ScriptedOllama(version=version, counts=None)
            adapters = [server.adapter(api) for api in ADAPTERS]
            for _ in range(400):
                if rng.random() < 0.3:
                    server.window, server.turn_tokens = (
                        rng.choice([40, 256, 300, 512, 1000]),
                        rng.choice([1, 4, 60]),
                    )
                    server.declare(template="a" * server.turn_tokens)
                    self.wait(0.3)
                roles = ["user", "assistant"] * rng.randrange(3) + ["user"]
                turns = [
                    {"role": role, "content": "7" * rng.choice([1, 30, rng.randrange(1, 600)])}
                    for role in roles
                ]
                adapter, size = rng.choice(adapters), server.tokens(turns)
                runner = server.window + -server.window % (256 if server.is_current else 1)
                fits = size + 5 <= runner and (adapter.name == NATIVE or size <= server.window)
                try:
                    result = adapter.complete(MODEL, ChatRequest(turns))
                    ending = result.input_tokens, result.evidence.unchecked
                except AdapterError as error:
                    ending = error.reason
                self.assertEqual(
                    ending,
                    (size, ()) if fits else "context_overflow",
                    (adapter.name, vars(server)["window"], size),
                )
                endings.append(fits)
        self.assertGreater(min(endings.count(True), endings.count(False)), 200)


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
        self.server.declare(parameters="num_ctx 100000")
        self.assertEqual(self.window_for(), 8192)
        self.server.declare("vision", parameters="num_ctx 512")
        self.assertEqual(self.window_for(), 2048)

    def test_a_size_that_would_be_raised_is_refused(self):
        self.server.declare("vision")
        error = self.failure("unsupported", self.ask, replace(HELLO, context_tokens=512))
        self.assertEqual((error.feature, "2048" in error.message), ("context_tokens", True))

    def test_a_size_that_another_caller_has_loaded_since_is_not_taken_for_the_default(self):
        native = self.server.routes["/api/chat"]

        def reloading(request):
            self.server.window = others if request.api else 1000
            return native(request)

        self.server.routes["/api/chat"] = reloading
        for others in (256, 8000, 20000):
            with self.subTest(others):
                self.adapter, self.server.counts = self.server.adapter(NATIVE), (600, 5)
                self.assertEqual(self.ask().evidence.unchecked, ())
                self.assertEqual(self.window_for(), 1000)

    def test_nor_is_one_that_a_small_call_saw(self):
        self.server.window = 8000
        self.ask()
        native = self.server.routes["/api/chat"]

        def loading(request):
            self.server.window = 1000 if request.subject == "load" else self.server.window
            return native(request)

        self.server.routes["/api/chat"] = loading
        self.server.counts = (1200, 5)
        self.assertEqual(self.failure("context_overflow", self.ask).context_tokens, 1000)

    def test_a_size_in_extra_is_the_window(self):
        self.assertEqual(self.window_for(replace(HELLO, extra={"options": {"num_ctx": 2000}})), 2000)

    def test_a_model_replaced_during_the_call_is_named_and_keeps_the_first_digest(self):
        self.ask()
        self.wait(1)
        native, digest = self.server.routes["/api/chat"], self.server.digest

        def replacing(request):
            self.server.declare(parameters="num_ctx 4000").window = 4000
            return native(request)

        self.server.routes["/api/chat"] = replacing
        evidence = self.ask().evidence
        self.assertEqual((evidence.digest, evidence.unchecked), (digest, ("context_overflow", "model")))

    def test_a_model_that_was_unloaded_once_keeps_the_servers_keep_alive(self):
        self.server.is_loaded = False
        for _ in range(2):
            self.ask()
            self.wait(1)
        self.assertEqual([r for r in self.server.requests if b"keep_alive" in r.body], [])

    def test_a_model_that_has_gone_is_loaded_to_see_its_window(self):
        self.server.is_loaded = False
        self.assertEqual(self.window_for(), 1000)
        self.assertEqual(self.server.sent()[-4:], ["chat", "/api/ps", "load", "/api/ps"])

    def test_one_that_always_goes_is_loaded_once_a_call_and_read_first(self):
        native = self.server.routes["/api/chat"]

        def unloading(request):
            answer, self.server.is_loaded = native(request), b"keep_alive" in request.body
            return answer

        self.server.routes["/api/chat"] = unloading
        self.ask()
        self.wait(1)
        self.assertEqual(self.sent_for(), ["/api/tags", "load", "/api/ps", "chat"])

    def test_a_server_that_never_shows_it_is_made_to_load_for_one_call_only(self):
        self.server.routes["/api/ps"], self.server.counts = {"models": []}, (300, 5)
        self.assertEqual({self.ask().evidence.unchecked for _ in range(3)}, {("context_overflow",)})
        self.assertEqual(self.server.sent().count("load"), 2)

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

    def test_naming_the_profile_does_not_make_it_a_new_one(self):
        for named in ("ollama", PROFILES["ollama"]._replace(name="mine")):
            self.failure(
                "unsupported", self.server.adapter(server=named).complete, MODEL, ChatRequest("a" * 2100)
            )

    def test_an_upgrade_is_noticed(self):
        self.failure("unsupported", self.ask, ChatRequest("a" * 2100))
        self.server.version = "0.12.6"
        self.assertEqual(self.checks_for(ChatRequest("a" * 2100)), 1)
