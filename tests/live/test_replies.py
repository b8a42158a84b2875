"""Settings are carried or refused, and every format and way of calling gives the same reply."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from adapters import AdapterError, ChatRequest, Message, Tool, ToolCall
from tests.support.live import (
    ANTHROPIC,
    APIS,
    CALLER,
    IS_LLAMA,
    NATIVE,
    OPENAI,
    PLAIN,
    QUESTION,
    SCHEMA_APIS,
    SEED_APIS,
    SMALL,
    SMALL_URL,
    THINKER,
    WAYS,
    WEATHER,
    LiveCase,
    complete,
    on_llama_server,
    on_ollama,
    stream,
)

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b55"
    "0000000a49444154789c636000000002000148afa4710000000049454e44ae426082"
)
PARIS = "What is the weather in Paris?"
TWO_CITIES = "What is the weather in Paris and Cairo?"
PARIS_TURN = ("user", PARIS)
PARIS_CALL = ToolCall("call_1", "get_weather", {"city": "Paris"})


@dataclass(frozen=True)
class Capital:
    city: Literal["Paris", "Cairo"]


class AgreementCase(LiveCase):
    def agreed(self, model, request, apis=APIS, ways=(complete, stream)):
        """The one result that all these formats and ways give."""
        adapters = [self.adapter(api) for api in apis]
        with suppress(AdapterError):  # text can differ between a cold prompt and a cached one
            adapters[0].complete(model, replace(request, max_tokens=1))
        results = [way(adapter, model, request) for adapter in adapters for way in ways]
        self.assert_all_equal(results)
        self.assertEqual({result.evidence.unchecked for result in results}, {()})
        return results[0]


class Text(AgreementCase):
    def test_every_format_and_way_gives_the_same_text_and_counts(self):
        messages = [("system", "Be brief."), ("user", "Héllo 世界"), ("assistant", "Hi."), ("user", QUESTION)]
        result = self.agreed(PLAIN, ChatRequest(messages, 40), ways=WAYS)
        self.assertEqual((result.finish, result.model), ("stop", PLAIN))
        self.assertGreater(result.input_tokens, 30)
        self.assertIn(result.output_tokens, range(1, 40))

    def test_the_limit_ends_a_reply(self):
        result = self.agreed(PLAIN, ChatRequest(QUESTION, 3))
        self.assertEqual((result.finish, result.output_tokens), ("length", 3))

    def test_a_stop_string_ends_a_reply_and_is_left_out(self):
        whole = self.agreed(PLAIN, ChatRequest(QUESTION, 12), ways=[complete]).text
        stop = whole.split()[2]
        result = self.agreed(PLAIN, ChatRequest(QUESTION, 12, stop=stop))
        self.assertEqual((result.text, result.finish), (whole.partition(stop)[0], "stop"))

    @on_ollama
    def test_the_models_own_stop_strings_still_apply(self):
        url = self.own_ollama().url
        self.create(url, "terse", PLAIN, parameters={"stop": [" "]})
        for api in APIS:
            with self.subTest(api):
                result = self.adapter(api, url).complete("terse", ChatRequest(QUESTION, 12, stop="never"))
                self.assertEqual((result.finish, result.text.count(" ")), ("stop", 0))

    def test_cached_tokens_count_as_input(self):
        for api in APIS:
            with self.subTest(api):
                adapter, request = self.adapter(api), ChatRequest(f"{api}: {QUESTION}", 2)
                counts = [way(adapter, PLAIN, request).input_tokens for way in (complete, complete, stream)]
                self.assert_all_equal(counts)
                self.assertGreater(counts[0], 15)


class Sampling(AgreementCase):
    def test_a_seed_gives_the_same_text_on_every_format_that_carries_it(self):
        request = ChatRequest("Write a story about a fox.", 12, temperature=0.8)
        texts = {self.agreed(PLAIN, replace(request, seed=s), SEED_APIS).text for s in (0, 7, 2**31 - 1)}
        self.assertGreater(len(texts), 1)

    def test_top_p_is_carried(self):
        greedy = self.agreed(PLAIN, ChatRequest("Write a story about a fox.", 6), ways=[complete])
        narrow = ChatRequest("Write a story about a fox.", 6, temperature=1.0, top_p=0.001)
        self.assertEqual(self.agreed(PLAIN, narrow, ways=[complete]), greedy)


class Refusals(LiveCase):
    def test_a_field_that_the_format_would_ignore(self):
        for apis, field in (
            ([ANTHROPIC], {"seed": 1}),
            ([ANTHROPIC], {"schema": Capital}),
            ([OPENAI, ANTHROPIC], {"context_tokens": 1024}),
            ([OPENAI, ANTHROPIC], {"keep_alive": 0}),
        ):
            for api in set(apis) & set(APIS):
                with self.subTest(api, **field):
                    self.assert_refused(api, PLAIN, ChatRequest(QUESTION, **field), *field)

    def test_what_the_model_cannot_do(self):
        answered = [PARIS_TURN, Message("assistant", "", tool_calls=[PARIS_CALL]), PARIS_CALL.reply("Foggy")]
        for api in APIS:
            for feature, request in (
                ("images", ChatRequest([Message("user", "What is this?", images=[PNG])])),
                ("think", ChatRequest(QUESTION, think=True)),
                ("tools", ChatRequest(PARIS, tools=[WEATHER])),
                ("tools", ChatRequest(answered)),
            ):
                with self.subTest(api, feature=feature):
                    self.assert_refused(api, SMALL, request, feature, SMALL_URL)

    def test_capabilities_say_the_same(self):
        for api in APIS:
            with self.subTest(api):
                lacking = self.adapter(api, SMALL_URL).capabilities(SMALL)
                self.assertEqual({lacking[name] for name in ("images", "think", "tools")}, {"unsupported"})
                self.assertEqual(self.adapter(api).capabilities(THINKER)["think"], "supported")
                self.assertEqual(self.adapter(api).capabilities(CALLER)["tools"], "supported")

    def test_a_tool_choice_that_would_be_ignored(self):
        for api in APIS:
            for choice in ["get_weather"] if IS_LLAMA else ["get_weather", "required"]:
                with self.subTest(api, choice=choice):
                    request = ChatRequest(PARIS, tools=[WEATHER], tool_choice=choice)
                    self.assert_refused(api, CALLER, request, "tool_choice")

    def test_a_schema_with_tools(self):
        for api in APIS:
            with self.subTest(api):
                self.assert_refused(
                    api, CALLER, ChatRequest(PARIS, tools=[WEATHER], schema=Capital), "schema"
                )

    def test_a_thinking_level_that_would_be_ignored(self):
        for api in [OPENAI] if IS_LLAMA else APIS:
            with self.subTest(api):
                self.assert_refused(api, THINKER, ChatRequest(QUESTION, think="high"), "think")

    @on_ollama
    def test_a_context_that_would_be_lowered(self):
        self.assert_refused(NATIVE, PLAIN, ChatRequest(QUESTION, context_tokens=8193), "context_tokens")

    def test_values_that_servers_take_and_misread(self):
        adapter, wire = self.watched(OPENAI)
        for model, request in (
            ("", ChatRequest(QUESTION)),
            (PLAIN, ChatRequest([])),
            (PLAIN, ChatRequest("")),
            (PLAIN, ChatRequest([("robot", "Hi"), ("user", "Hi")])),
            *((PLAIN, ChatRequest(QUESTION, max_tokens=limit)) for limit in (0, -1)),
            *((PLAIN, ChatRequest(QUESTION, temperature=heat)) for heat in (-1, 9, "hot")),
            *((PLAIN, ChatRequest(QUESTION, seed=seed)) for seed in (-1, 2**32 - 1)),
            (PLAIN, ChatRequest(QUESTION, schema={"type": "nonsense"})),
        ):
            with self.subTest(request), self.assertRaises(ValueError):
                adapter.complete(model, request)
        self.assertEqual(wire.requests, [])


class Schemas(AgreementCase):
    def test_a_schema_is_honoured(self):
        result = self.agreed(PLAIN, ChatRequest(QUESTION, 40, schema=Capital), SCHEMA_APIS, WAYS)
        self.assertEqual(result.data, Capital(**json.loads(result.text)))

    def test_a_keyword_that_the_server_does_not_enforce_is_caught(self):
        impossible = {
            "type": "array",
            "items": {"const": 1},
            "minItems": 2,
            "maxItems": 2,
            "uniqueItems": True,
        }
        for api in SCHEMA_APIS:
            with self.subTest(api):
                with self.fails("invalid_output") as caught:
                    self.adapter(api).complete(PLAIN, ChatRequest(QUESTION, 40, schema=impossible))
                self.assertEqual(json.loads(caught.exception.partial.text), [1, 1])

    def test_a_value_cut_by_the_limit_is_incomplete(self):
        for api in SCHEMA_APIS:
            with self.subTest(api), self.fails("incomplete"):
                self.adapter(api).complete(PLAIN, ChatRequest(QUESTION, 2, schema=Capital))

    @on_ollama
    def test_the_repeat_limit_is_incomplete(self):
        zeros = {"enum": ["0" * 45]}
        for api in SCHEMA_APIS:
            for way in (complete, stream):
                with self.subTest(api, way=way.__name__):
                    with self.fails("incomplete", kind="protocol", status=200) as caught:
                        way(self.adapter(api), PLAIN, ChatRequest(QUESTION, 60, schema=zeros))
                    self.assertIn("0" * 25, caught.exception.partial.text)

    @on_ollama
    def test_the_repeat_limit_is_incomplete_without_a_schema(self):
        url = self.own_ollama().url
        self.create(url, "stuck", PLAIN, template="{{ .Prompt }}", parameters={"repeat_penalty": 1.0})
        for api in APIS:
            for way in (complete, stream):
                with self.subTest(api, way=way.__name__), self.fails("incomplete", status=200):
                    way(self.adapter(api, url), "stuck", ChatRequest("0" * 40, 60))


class Thinking(AgreementCase):
    def test_it_is_kept_apart_from_the_text(self):
        result = self.agreed(THINKER, ChatRequest(QUESTION, 60, think=True))
        self.assertTrue(result.thinking.strip())
        self.assertNotIn("think>", result.text + result.thinking)

    def test_it_can_be_sent_back(self):
        for api in APIS:
            with self.subTest(api):
                adapter = self.adapter(api)
                first = adapter.complete(THINKER, ChatRequest(QUESTION, 60, think=True))
                counts = [
                    adapter.complete(THINKER, ChatRequest([("user", QUESTION), turn, ("user", "Why?")], 2))
                    for turn in (first.message, ("assistant", first.text))
                ]
                self.assertGreater(counts[0].input_tokens, counts[1].input_tokens)

    def test_it_is_off_by_default(self):
        self.assertEqual(self.agreed(THINKER, ChatRequest(QUESTION, 8)).thinking, "")

    def test_left_on_it_can_use_up_the_limit(self):
        for api in APIS:
            with self.subTest(api):
                with self.fails("empty") as caught:
                    self.adapter(api).complete(THINKER, ChatRequest(QUESTION, 8, think=None))
                self.assertTrue(caught.exception.partial.thinking)

    @on_ollama
    def test_counts_that_cover_only_the_second_run_are_unknown(self):
        for api in SCHEMA_APIS:
            with self.subTest(api):
                result = self.adapter(api).complete(
                    THINKER, ChatRequest(QUESTION, 60, think=True, schema=Capital)
                )
                self.assertIsInstance(result.data, Capital)
                self.assertEqual((result.input_tokens, result.output_tokens), (None, None))


class Tools(AgreementCase):
    def test_a_round_completes(self):
        asked = self.agreed(CALLER, ChatRequest(PARIS, 60, tools=[WEATHER]), ways=WAYS)
        self.assertEqual((asked.finish, asked.tool_calls), ("tool", (PARIS_CALL,)))
        messages = [PARIS_TURN, asked.message, asked.tool_calls[0].reply("17 degrees and foggy")]
        answered = self.agreed(CALLER, ChatRequest(messages, 60, tools=[WEATHER]), ways=[complete])
        self.assertEqual((answered.finish, answered.tool_calls), ("stop", ()))
        self.assertIn("17", answered.text)

    def test_two_calls_arrive_whole_with_ids_of_their_own(self):
        calls = self.agreed(CALLER, ChatRequest(TWO_CITIES, 100, tools=[WEATHER]), ways=[stream]).tool_calls
        self.assertEqual([call.arguments for call in calls], [{"city": "Paris"}, {"city": "Cairo"}])
        self.assertNotEqual(calls[0].id, calls[1].id)

    def test_a_cut_call_is_never_a_result(self):
        # In the only call, and in the second of two, where Ollama's /v1 formats report a normal finish.
        cases = ((PARIS, 22, complete), (TWO_CITIES, 42, complete), (TWO_CITIES, 42, stream))
        for (question, limit, way), api in product(cases, APIS):
            with self.subTest(api, limit=limit, way=way.__name__), self.fails("incomplete"):
                way(self.adapter(api), CALLER, ChatRequest(question, limit, tools=[WEATHER]))

    def test_a_loop_recovers_from_wrong_arguments(self):
        # No server enforces `not`. A model this small also has to be given another city.
        city = {"type": "string", "not": {"const": "Bombay"}}
        tools = [replace(WEATHER, parameters={**WEATHER.parameters, "properties": {"city": city}})]
        for api in APIS:
            with self.subTest(api):
                adapter, messages = self.adapter(api), [("user", "What is the weather in Bombay?")]
                with self.fails("invalid_output") as caught:
                    adapter.complete(CALLER, ChatRequest(messages, 60, tools=tools))
                error = caught.exception
                (wrong,) = error.partial.tool_calls
                messages += [error.partial.message, wrong.reply(error.problems[wrong.id], error=True)]
                messages += [("user", f"Not that city. {PARIS}")]
                (right,) = adapter.complete(CALLER, ChatRequest(messages, 60, tools=tools)).tool_calls
                self.assertEqual(right.arguments, {"city": "Paris"})

    @on_ollama
    def test_a_call_to_an_undeclared_tool_that_the_server_hides_is_an_error(self):
        url = self.own_ollama().url
        template = self.manage(url, "/api/show", {"model": CALLER})["template"]
        self.create(
            url, "stubborn", CALLER, template=template.replace(" {{ .Function.Name }}{{ end }}.", "{{ end }}")
        )
        request = ChatRequest(PARIS, 60, tools=[Tool("open_door", "Open the door.", {"type": "object"})])
        for api in APIS:
            with self.subTest(api), self.fails("empty"):
                self.adapter(api, url).complete("stubborn", request)

    def test_none_offers_no_tools(self):
        without = self.agreed(CALLER, ChatRequest(PARIS, 4), ways=[complete])
        request = ChatRequest(PARIS, 4, tools=[WEATHER], tool_choice="none")
        self.assertEqual(self.agreed(CALLER, request, ways=[complete]), without)

    @on_llama_server
    def test_required_gives_a_call_or_an_error(self):
        request = ChatRequest(PARIS, 60, tools=[WEATHER], tool_choice="required")
        self.assertEqual(self.agreed(CALLER, request, ways=[complete]).tool_calls, (PARIS_CALL,))
        for api in APIS:
            with self.subTest(api), self.fails("incomplete"):
                self.adapter(api).complete(CALLER, replace(request, messages="Say hello.", max_tokens=6))
