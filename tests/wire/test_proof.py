"""What a reply proves on any server, and what is left unchecked. All replies are scripted."""

import random
import string
from dataclasses import replace

from adapter_wire.apis import ANTHROPIC, NATIVE, OPENAI
from adapters import (
    ADAPTERS,
    PROFILES,
    ChatRequest,
    Dialect,
    Message,
    OpenAICompatibleAdapter,
    Profile,
    ToolCall,
)
from tests.support.scripted import MODEL, WEATHER, ScriptedCase, ScriptedOllama, ScriptedServer

HELLO = ChatRequest("Hello")
ALWAYS = ("model", "context_overflow", "temperature")
CALL = ToolCall("call_1", "get_weather", {})


def drawn(alphabet, count, spacing):
    rng = random.Random(0)
    return spacing.join("".join(rng.choices(alphabet, k=5)) for _ in range(count))


class InputCount(ScriptedCase):
    def ask(self, text, read, api=OPENAI, **fields):
        return ScriptedServer(counts=(read, 5)).adapter(api).complete(MODEL, ChatRequest(text, **fields))

    def test_far_fewer_tokens_than_words_is_a_cut(self):
        for text in (
            drawn(string.ascii_lowercase, 3000, " "),
            "the same words again. " * 750,
            drawn("абвгдежзик", 3000, " "),
            drawn("日本語中文字한국어", 3000, ""),
            drawn(string.digits, 3000, ","),
        ):
            for api in ADAPTERS:
                with self.subTest(api, text=text[:12]):
                    self.assertEqual(
                        self.failure("context_overflow", self.ask, text, 512, api).partial.text, "Hello."
                    )
                    self.assertEqual(self.ask(text, 2000, api).text, "Hello.")
                    self.assertIn(
                        "context_overflow", self.ask(text, 512, api, allow_truncation=True).evidence.unchecked
                    )

    def test_text_that_a_tokenizer_can_pack_is_not(self):
        for text in (
            "a" * 10**5,
            "Hi" + " " * 10**5,
            "Hi" + "\r\n" * 10**4,
            "|---|:--:|\n" * 9999,
            "0" * 10**5,
            "-=" * 10**4,
        ):
            with self.subTest(text[:12]):
                self.assertEqual(self.ask(text, 9).input_tokens, 9)

    def test_nor_is_thinking_that_a_template_takes_out_of_the_history(self):
        turns = [("user", "Hi"), ("assistant", f"<think>{'one two ' * 999}</think>Hello"), ("user", "So?")]
        self.assertEqual(self.ask(turns, 30).input_tokens, 30)

    def test_nor_are_cached_tokens_that_the_count_leaves_out(self):
        server, request = ScriptedServer(), ChatRequest("one two " * 1500)
        choices = [{"message": {"content": "Hi"}, "finish_reason": "stop"}]
        for cached in ({"prompt_tokens_details": {"cached_tokens": 3000}}, {"cache_read_input_tokens": 3000}):
            usage = {"prompt_tokens": 1, "completion_tokens": 1, **cached}
            server.routes["/v1/chat/completions"] = {"choices": choices, "usage": usage}
            self.assertEqual(server.adapter().complete(MODEL, request).text, "Hi")


class Finish(ScriptedCase):
    def test_a_stop_exactly_on_the_limit_is_believed_only_of_a_server_that_is_known(self):
        for server, name, limit, finish in (
            (ScriptedServer(), "auto", 5, "length"),
            (ScriptedServer(), "openai", 5, "length"),
            (ScriptedServer(), "ollama", 5, "length"),
            (ScriptedServer(), "auto", 6, "stop"),
            (ScriptedOllama(), "auto", 5, "stop"),
        ):
            result = server.adapter(server=name).complete(MODEL, replace(HELLO, max_tokens=limit))
            self.assertEqual((result.finish, result.evidence.raw_finish), (finish, "stop"))

    def test_a_schema_reply_that_ends_there_is_not_passed_off_as_whole(self):
        adapter = ScriptedServer(text="12").adapter()
        self.failure("incomplete", adapter.complete, MODEL, ChatRequest("Hi", 5, schema={"type": "integer"}))


class Unchecked(ScriptedCase):
    def unchecked(self, request=HELLO, api=OPENAI, **settings):
        return (
            ScriptedOllama(**settings)
            .declare("tools")
            .adapter(api)
            .complete(MODEL, request)
            .evidence.unchecked
        )

    def test_a_profiles_name_proves_nothing(self):
        for profile in (*PROFILES, Profile("mine", {OPENAI: Dialect()}, obeys=True)):
            evidence = (
                ScriptedServer().adapter(server=profile).complete(MODEL, replace(HELLO, top_p=0.5)).evidence
            )
            self.assertEqual(evidence.unchecked[:4], (*ALWAYS, "top_p"), profile)

    def test_nor_does_a_version_number(self):
        server = ScriptedServer(routes={"/api/version": {"version": "2.4.1"}})
        evidence = server.adapter().complete(MODEL, replace(HELLO, seed=1)).evidence
        self.assertEqual((evidence.server, evidence.unchecked), ("generic", (*ALWAYS, "seed")))
        self.assertEqual(set(map(type, evidence.unchecked)), {str})
        self.assertNotIn("prompt check", server.sent())

    def test_a_fourth_format_has_the_servers_refusals_and_none_of_its_credit(self):
        class Fourth(OpenAICompatibleAdapter):
            name = "fourth"

        server = ScriptedOllama().declare("tools")
        server.chat = lambda request: ScriptedOllama.chat(server, request._replace(api=OPENAI))
        adapter = Fourth("127.0.0.1:1", transport=server)
        self.failure("unsupported", adapter.complete, MODEL, replace(HELLO, tools=[WEATHER], schema={}))
        self.assertEqual(
            adapter.complete(MODEL, replace(HELLO, seed=1)).evidence.unchecked, ("temperature", "seed")
        )

    def test_what_is_left_in_the_text(self):
        for text in ("<think>hm</think>Hi", "hm</think>Hi", "<think>hm", "[THINK]hm[/THINK]Hi"):
            self.assertEqual(self.unchecked(text=text), ("think",))
        self.assertEqual(self.unchecked(replace(HELLO, stop="France"), text="It is in France"), ("stop",))
        self.assertEqual(self.unchecked(replace(HELLO, stop="France"), text="I think so"), ())

    def test_thinking_that_is_only_counted(self):
        usage = {"completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 8}}
        reply = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage}
        adapter = ScriptedServer(routes={"/v1/chat/completions": reply}).adapter()
        self.assertEqual(adapter.complete(MODEL, HELLO).evidence.unchecked, (*ALWAYS, "think"))

    def test_an_unknown_finish(self):
        adapter = ScriptedServer(routes={"/api/chat": {"message": {"content": "Hi"}, "done": True}}).adapter(
            NATIVE
        )
        self.assertEqual(adapter.complete(MODEL, HELLO).evidence.unchecked, (*ALWAYS, "max_tokens"))

    def test_extra(self):
        self.assertEqual(self.unchecked(replace(HELLO, extra={"n": 1})), ("extra",))

    def test_a_failed_result_that_the_model_is_not_told_of(self):
        turns = [("user", "Hi"), Message("assistant", "", tool_calls=[CALL]), CALL.reply("No", error=True)]
        for api in ADAPTERS:
            self.assertEqual(self.unchecked(ChatRequest(turns), api), ("error",))
            unchecked = ScriptedServer().adapter(api).complete(MODEL, ChatRequest(turns)).evidence.unchecked
            self.assertEqual("error" in unchecked, api != ANTHROPIC)


class OwnProfiles(ScriptedCase):
    def adapter(self, **fields):
        return ScriptedServer().adapter(server=PROFILES["generic"]._replace(**fields))

    def test_a_refusal_of_a_default_holds(self):
        for feature, field in (("think.off", "think"), ("temperature", "temperature")):
            for fields in ({"dialects": {OPENAI: Dialect({feature: "no"})}}, {"refuses": {feature: "no"}}):
                adapter = self.adapter(**fields)
                self.assertEqual(self.failure("unsupported", adapter.complete, MODEL, HELLO).feature, field)
                self.assertEqual(adapter.complete(MODEL, replace(HELLO, **{field: None})).text, "Hello.")

    def test_a_name_that_would_match_nothing_is_an_error(self):
        for fields, words in (
            ({"dialects": {OPENAI: Dialect({"sead": "no"})}}, "'sead' cannot be refused"),
            ({"refuses": {"max_tokens": "no"}}, "'max_tokens' cannot be refused"),
            ({"dialects": {"openai-compatibel": Dialect()}}, "try 'openai-compatible'"),
            ({"dialects": {"anthropic": Dialect()}}, "try 'anthropic-compatible'"),
            ({"lookups": "olama"}, "lookups must be"),
        ):
            self.assertRaisesRegex(ValueError, words, self.adapter, **fields)
        self.assertEqual(self.adapter(dialects={"openai-responses": Dialect()}).server(), "generic")
