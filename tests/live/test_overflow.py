"""A prompt that the server would cut, before or during its reply, is never passed off as whole."""

import asyncio
import json
from contextlib import closing
from dataclasses import replace
from itertools import product

from adapter_tools.canned import CannedResponse
from adapters import AdapterError, ChatRequest, Message, ToolCall
from lab import processes, servers
from tests.support.live import (
    APIS,
    CALLER,
    NATIVE,
    NEARLY_FULL,
    OPENAI,
    PLAIN,
    QUESTION,
    SCHEMA_APIS,
    SMALL,
    SMALL_URL,
    THINKER,
    V1_APIS,
    WAYS,
    WEATHER,
    WINDOW,
    LiveCase,
    Watched,
    cats,
    complete,
    on_llama_server,
    on_ollama,
    runners,
    stream,
)

SHIFTING = ChatRequest(NEARLY_FULL, 32)
TOO_LONG = {
    "one message": cats(300),
    "system": [("system", cats(300)), ("user", QUESTION)],
    "history": [*[("user", cats(30)), ("assistant", cats(30))] * 5, ("user", QUESTION)],
    "dense text": "龘靐齉爨" * 30,  # 120 characters
}


def history(tokens):
    """Ollama drops the first turn of this when it is too long, and nothing in the reply shows it."""
    return [("user", cats(tokens)), ("assistant", "Hi."), ("user", QUESTION)]


class LongPrompts(LiveCase):
    def test_every_kind_is_refused(self):
        for api, kind, way in product(APIS, TOO_LONG, WAYS):
            with self.subTest(api, kind=kind, way=way.__name__):
                adapter = self.adapter(api, SMALL_URL)
                with self.fails("context_overflow", kind="http", partial=None):
                    way(adapter, SMALL, ChatRequest(TOO_LONG[kind], 4))

    def test_every_kind_is_refused_after_a_short_prompt(self):
        for api in V1_APIS:
            for kind, messages in TOO_LONG.items():
                with self.subTest(api, kind=kind):
                    adapter = self.adapter(api, SMALL_URL)
                    adapter.complete(SMALL, ChatRequest("Hi", 1))
                    with self.fails("context_overflow", context_tokens=WINDOW):
                        adapter.complete(SMALL, ChatRequest(messages, 4))

    @on_ollama
    def test_the_server_cuts_it_when_that_is_allowed(self):
        for api in APIS:
            with self.subTest(api):
                adapter, wire = self.watched(api)
                result = adapter.complete(SMALL, ChatRequest(history(300), 2, allow_truncation=True))
                self.assertLess(result.input_tokens, 50)
                self.assertEqual(wire.checks, 0)

    @on_ollama
    def test_context_tokens_makes_room_for_that_request_alone(self):
        request = ChatRequest(history(240), 2)
        result = self.adapter(NATIVE).complete(SMALL, replace(request, context_tokens=1024))
        self.assertGreater(result.input_tokens, WINDOW)
        for api in reversed(APIS):  # /api/ps now shows 1024, which the next request will not get
            with self.subTest(api), self.fails("context_overflow"):
                self.adapter(api).complete(SMALL, request)

    @on_ollama
    def test_a_server_wide_window_under_256(self):
        url = self.enterContext(servers.ollama(env={"OLLAMA_CONTEXT_LENGTH": "64"})).url
        for api in APIS:
            with self.subTest(api), self.fails("context_overflow", context_tokens=64):
                self.adapter(api, url).complete(PLAIN, ChatRequest("Write a long story about a dragon.", 70))

    @on_ollama
    def test_behind_a_proxy_that_passes_only_v1(self):
        class OnlyV1(Watched):
            def open(self, request, deadline):
                return (
                    super().open(request, deadline)
                    if request.path.startswith("/v1/")
                    else CannedResponse(404, [])
                )

        for api in V1_APIS:
            adapter = self.adapter(api, transport=self.enterContext(closing(OnlyV1())))
            result = adapter.complete(SMALL, ChatRequest(history(200), 2))
            self.assertEqual((result.evidence.server, result.input_tokens > 200), ("ollama-v1", True))
            for kind, messages in TOO_LONG.items():
                with self.subTest(api, kind=kind), self.fails("context_overflow", partial=None):
                    adapter.complete(SMALL, ChatRequest(messages, 2))

    @on_ollama
    def test_on_a_server_that_is_not_asked_the_count_shows_it(self):
        with self.fails("context_overflow", kind="protocol"):
            self.adapter(OPENAI, server="generic").complete(SMALL, ChatRequest(history(600), 2))

    @on_ollama
    def test_the_other_engine_is_guarded_too(self):
        url = self.enterContext(servers.ollama(env={"OLLAMA_NEW_ENGINE": "1"})).url
        for api in APIS:
            with self.subTest(api), self.fails("context_overflow"):
                self.adapter(api, url).complete(SMALL, ChatRequest(history(300), 4))

    @on_ollama
    def test_a_prompt_that_outgrows_the_window_when_its_thinking_is_added(self):
        url = self.enterContext(servers.ollama(env={"OLLAMA_CONTEXT_LENGTH": str(WINDOW)})).url
        request = ChatRequest(history(42), 60, think=True, schema={"enum": ["Paris"]})
        with self.fails("empty"):  # so it fits until then
            self.adapter(NATIVE, url).complete(THINKER, replace(request, schema=None, max_tokens=1))
        for api in SCHEMA_APIS:
            with self.subTest(api), self.fails("context_overflow"):
                self.adapter(api, url).complete(THINKER, request)


@on_ollama
class PromptCheck(LiveCase):
    def test_a_sweep_across_the_boundary_catches_every_cut_and_refuses_nothing_else(self):
        call = ToolCall("call_1", "get_weather", {"city": "<&>"})
        tool_round = [("user", "Hi"), Message("assistant", "", tool_calls=[call])]
        # A digit is one byte and one token, which leaves an estimate no slack.
        shapes = {
            "one message": lambda digits: [("user", f"{digits}. Say hello.")],
            "system": lambda digits: [("system", digits), ("user", "Hi")],
            "history": lambda digits: [("user", digits), ("assistant", "Hi."), ("user", "Hi")],
            "tool result": lambda digits: [*tool_round, call.reply(digits), ("user", "Hi")],
        }
        url = self.own_ollama().url
        self.create(url, "narrow", CALLER, parameters={"num_ctx": WINDOW})
        adapters = [self.adapter(api, url) for api in APIS]

        def count(adapter, messages, digits):
            return adapter.complete("narrow", ChatRequest(messages("7" * digits), 1)).input_tokens

        for shape, messages in shapes.items():
            (overhead,) = {count(adapter, messages, 1) - 1 for adapter in adapters}
            for tokens, adapter in product((WINDOW - 2, WINDOW - 1), adapters):
                with self.subTest(adapter.name, shape=shape, tokens=tokens):
                    self.assertEqual(count(adapter, messages, tokens - overhead), tokens)
            for excess, adapter in product((1, 2, 3, 16, 64), adapters):
                refusal = self.fails("context_overflow", partial=None)
                with self.subTest(adapter.name, shape=shape, excess=excess), refusal:
                    count(adapter, messages, WINDOW + excess - overhead)

    def test_a_warm_short_prompt_is_sent_once(self):
        for api in V1_APIS:
            with self.subTest(api):
                adapter, wire = self.watched(api)
                results = [
                    adapter.complete(PLAIN, ChatRequest(messages, 2)) for messages in ("Hi", history(50))
                ]
                self.assertEqual((wire.chats, wire.checks, results[1].evidence.unchecked), (2, 1, ()))

    def test_a_template_that_writes_tools_only_for_the_users_turn(self):
        url = self.own_ollama().url
        template = (
            "{{ range $i, $_ := .Messages }}<|im_start|>{{ .Role }}\n"
            '{{ if and $.Tools (eq .Role "user") (eq (len (slice $.Messages $i)) 1) }}{{ $.Tools }}{{ end }}'
            "{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
        )
        self.create(url, "late-tools", SMALL, template=template)
        tools, call = [replace(WEATHER, description=cats(150))], ToolCall("call_1", "get_weather", {})
        answered = [("user", "Hi"), Message("assistant", "", tool_calls=[call]), call.reply("Foggy")]
        adapter = self.adapter(OPENAI, url)
        adapter.complete("late-tools", ChatRequest(answered, 2, tools=tools))
        with self.fails("context_overflow", partial=None):
            messages = [("user", "7" * 90), ("assistant", "Hi."), ("user", "Hi")]
            adapter.complete("late-tools", ChatRequest(messages, 2, tools=tools))

    def test_it_never_reloads_the_model(self):
        for model in (SMALL, THINKER):
            self.adapter(OPENAI).complete(model, ChatRequest("Hi", 1, allow_truncation=True))
            before = runners()
            for api in V1_APIS:
                with self.subTest(api, model=model):
                    adapter, wire = self.watched(api)
                    adapter.complete(model, ChatRequest(history(100), 2))
                    with self.fails("context_overflow"):
                        adapter.complete(model, ChatRequest(cats(9000), 2))
                    self.assertEqual((wire.checks, len(before), runners()), (2, len(before) or 1, before))


@on_ollama
class WindowShift(LiveCase):
    def small_by_default(self, **env):
        return self.enterContext(servers.ollama(env={"OLLAMA_CONTEXT_LENGTH": str(WINDOW), **env})).url

    def assert_shifted(self, adapter, model, request=SHIFTING, way=complete):
        with self.fails("context_overflow", kind="protocol", context_tokens=WINDOW) as caught:
            way(adapter, model, request)
        self.assertTrue(caught.exception.partial.text)

    def test_it_is_detected_on_every_format(self):
        for api in APIS:
            for way in (complete, stream):
                with self.subTest(api, way=way.__name__):
                    self.assert_shifted(self.adapter(api), SMALL, way=way)

    def test_in_a_window_that_was_asked_for(self):
        self.assert_shifted(self.adapter(NATIVE), PLAIN, replace(SHIFTING, context_tokens=WINDOW))

    def test_when_the_model_is_unloaded_at_once(self):
        self.assert_shifted(self.adapter(NATIVE), SMALL, replace(SHIFTING, keep_alive=0))
        self.assert_shifted(
            self.adapter(NATIVE, self.small_by_default()), PLAIN, replace(SHIFTING, keep_alive=0)
        )

    def test_when_the_model_is_gone_before_the_stream_has_been_read(self):
        url = self.small_by_default(OLLAMA_KEEP_ALIVE="0")
        for api in (NATIVE, OPENAI):
            opened = self.adapter(api, url).stream(PLAIN, SHIFTING)
            with self.subTest(api), self.fails("context_overflow", context_tokens=WINDOW), opened:
                processes.wait_until(lambda: not self.manage(url, "/api/ps")["models"], "the unload")
                list(opened)

    def test_when_another_caller_has_loaded_a_larger_window_since(self):
        for model, request in ((SMALL, SHIFTING), (PLAIN, replace(SHIFTING, context_tokens=WINDOW))):
            opened = self.adapter(NATIVE).stream(model, request)
            with self.subTest(model), self.fails("context_overflow", context_tokens=WINDOW), opened:
                self.adapter(NATIVE).complete(PLAIN, ChatRequest("Hi", 1))  # it waits its turn
                list(opened)

    def test_a_smaller_window_loaded_since_is_no_false_alarm(self):
        adapter = self.adapter(NATIVE)
        with adapter.stream(PLAIN, replace(SHIFTING, context_tokens=512)) as opened:
            adapter.complete(SMALL, ChatRequest("Hi", 1))
            list(opened)
        self.assertGreater(opened.result.input_tokens + opened.result.output_tokens, WINDOW)

    def test_when_the_runner_is_listed_under_another_model(self):
        url = self.small_by_default()
        self.adapter(NATIVE, url).complete(THINKER, ChatRequest("Hi", 1))
        for api in APIS:
            with self.subTest(api):
                self.assert_shifted(self.adapter(api, url), PLAIN)
        self.assertEqual([m["name"] for m in self.manage(url, "/api/ps")["models"]], [f"{THINKER}:latest"])


@on_ollama
class ReplacedModel(LiveCase):
    def setUp(self):
        self.url = self.own_ollama().url

    def become(self, source):
        self.manage(self.url, "/api/copy", {"source": source, "destination": "app"})

    def test_a_smaller_window_is_noticed_at_once(self):
        for api in APIS:
            with self.subTest(api):
                self.become(PLAIN)
                adapter = self.adapter(api, self.url)
                adapter.complete("app", ChatRequest(QUESTION, 1))
                self.become(SMALL)
                with self.fails("context_overflow"):
                    adapter.complete("app", ChatRequest(history(300), 1))

    def test_a_larger_window_is_no_false_alarm_and_the_evidence_follows(self):
        self.become(SMALL)
        adapter = self.adapter(NATIVE, self.url)
        before = adapter.complete("app", ChatRequest(QUESTION, 1)).evidence.digest
        self.become(PLAIN)
        after = adapter.complete("app", SHIFTING).evidence.digest
        self.assertEqual([before, after], [adapter.provenance(model).digest for model in (SMALL, PLAIN)])

    def test_abilities_are_lost_and_gained_at_once(self):
        for api in APIS:
            with self.subTest(api):
                adapter, thinking = self.adapter(api, self.url), ChatRequest(QUESTION, 60, think=True)
                self.become(PLAIN)
                adapter.complete("app", ChatRequest(QUESTION, 1))
                self.become(THINKER)
                self.assertTrue(adapter.complete("app", thinking).thinking)
                self.become(PLAIN)
                with self.fails("unsupported", feature="think"):
                    adapter.complete("app", thinking)


@on_llama_server
class LlamaServerWindow(LiveCase):
    def test_a_refusal_gives_both_sizes(self):
        with self.fails("context_overflow", context_tokens=WINDOW) as caught:
            self.adapter(OPENAI, SMALL_URL).complete(SMALL, ChatRequest(cats(300)))
        self.assertGreater(caught.exception.prompt_tokens, 300)

    def test_a_reply_ends_with_the_window(self):
        for api in APIS:
            with self.subTest(api):
                result = self.adapter(api, SMALL_URL).complete(SMALL, SHIFTING)
                self.assertEqual(
                    (result.finish, result.input_tokens + result.output_tokens), ("length", WINDOW)
                )

    def test_with_context_shift_the_shift_is_detected(self):
        url = self.enterContext(servers.llama_server(*servers.SMALL_FLAGS, "--context-shift")).url
        for api in APIS:
            for way in (complete, stream):
                with self.subTest(api, way=way.__name__):
                    with self.fails("context_overflow", kind="protocol", context_tokens=WINDOW):
                        way(self.adapter(api, url), SMALL, SHIFTING)
                    with self.fails("context_overflow", kind="http"):
                        way(self.adapter(api, url), SMALL, ChatRequest(history(300)))

    def test_a_context_used_up_by_two_requests_is_an_error_in_the_stream(self):
        flags = (*servers.SMALL_FLAGS, "--parallel", "2", "--kv-unified")

        async def read(adapter, start):
            numbers = ", ".join(map(str, range(start, start + 19)))
            request = ChatRequest(f"Count: {numbers}. Go on counting up to 200.", 100)
            async with adapter.astream(SMALL, request) as opened:
                return [delta async for delta in opened]

        async def both(adapter):
            return await asyncio.gather(read(adapter, 10), read(adapter, 50), return_exceptions=True)

        for api in APIS:
            with self.subTest(api), servers.llama_server(*flags) as server:
                errors = [
                    e for e in asyncio.run(both(self.adapter(api, server.url))) if type(e) is AdapterError
                ]
                self.assertEqual(
                    {(e.reason, e.retryable, e.status) for e in errors}, {("unavailable", True, 200)}
                )
                self.assertIsInstance(json.loads(errors[0].raw), dict)
