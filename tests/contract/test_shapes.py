"""Turns and tools as other APIs write them: carried, harmless to lose, or refused by name."""

import json
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from enum import Enum
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import NamedTuple
from unittest import skipUnless

from adapters import AdapterError, ChatRequest, Message, Tool, ToolCall, result, validate
from tests.support.rules import (
    ANTHROPIC,
    CITY,
    FORMATS,
    NATIVE,
    OPENAI,
    PARIS,
    PNG,
    PNG_BASE64,
    WEATHER,
    Rules,
    offline,
)

CACHE = {"cache_control": {"type": "ephemeral"}}
DATA_URL = f"data:image/png;base64,{PNG_BASE64}"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_BASE64}}
USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Paris"}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "17"}
SIGNED = {"type": "thinking", "thinking": "Hm", "signature": "s"}
ASK = {"role": "user", "content": "Hi"}
NAMED = {"name": WEATHER.name, "description": WEATHER.description}


class ScriptedSdkObject:
    def __init__(self, **fields):
        self.fields = fields

    def model_dump(self, **options):
        return self.fields


def text(words):
    return {"type": "text", "text": words}


def turn(role, *content, **fields):
    return {"role": role, "content": list(content), **fields}


def read(*turns):
    return list(validate(ChatRequest(turns)).messages)


def body(format, *turns, server="generic", **settings):
    """What is sent, which must be the same once the turns have been read, stored and loaded."""
    adapter = offline(format, server)
    sent = adapter.body("m", ChatRequest(turns, **settings))
    stored = json.loads(json.dumps([message.to_dict() for message in read(*turns)]))
    if adapter.body("m", ChatRequest(stored, **settings)) != sent:
        raise AssertionError(f"storing changes what is sent: {stored}")
    return sent


def unnamed_call(name, **arguments):
    return {"function": {"name": name, "arguments": arguments}}


class Turns(Rules):
    def test_a_tool_round_means_the_same_in_every_shape(self):
        function = {"name": "weather", "arguments": '{"city": "Paris"}'}
        call = {"id": "a", "type": "function", "function": function}
        empty = {"content": None, "refusal": None, "annotations": [], "audio": {"data": "", "expires_at": 0}}
        answer = {"role": "tool", "tool_call_id": "a", "content": [text("17")], "name": "weather"}
        for shaped in (
            [{"role": "assistant", "tool_calls": [call], **empty}, answer],
            [ScriptedSdkObject(role="assistant", tool_calls=[call]), answer],
            [{"role": "assistant", "tool_calls": [PARIS]}, ("tool", "17")],
            [turn("assistant", ScriptedSdkObject(**USE, caller={"type": "direct"})), turn("user", RESULT)],
            [turn("assistant", USE, id="msg", usage={"input_tokens": 1}), turn("user", RESULT)],
        ):
            for format in FORMATS:
                own = Message("assistant", "", tool_calls=[PARIS]), PARIS.reply("17")
                self.assertEqual(body(format, *shaped), body(format, *own), shaped)

    def test_calls_without_ids_are_paired_by_name_and_then_by_order(self):
        calls = [
            unnamed_call("weather", city="Oslo"),
            unnamed_call("clock"),
            unnamed_call("weather", city="Rome"),
        ]
        said = (("clock", "noon"), ("weather", "cold"), ("weather", "hot"))
        round = [turn("assistant", tool_calls=calls), *(turn("tool", s, tool_name=n) for n, s in said)]
        asked, *results = read(*round)
        self.assertEqual(results, [*map(ToolCall.reply, asked.tool_calls, ("cold", "noon", "hot"))])
        longer = read(*round, *round)
        self.assertEqual(longer[1:4], results)  # the same ids, so a server's cache still matches
        self.assertEqual(len({call.id for message in longer for call in message.tool_calls}), 6)
        self.assertEqual([m.text for m in read(*map(Message.from_dict, round))], ["", "cold", "noon", "hot"])
        self.assert_invalid("messages[0]: the call 'call_0_2' to weather has no result", read, *round[:3])
        self.assert_invalid("messages[4]: no call to clock is waiting", read, *round, round[1])

    def test_a_result_whose_name_and_id_disagree_is_refused(self):
        answer = turn("tool", "17", tool_call_id="a", tool_name="clock")
        self.assert_invalid(
            "messages[1]: this result of clock has the id", read, turn("assistant", USE), answer
        )

    def test_the_older_single_function_call(self):
        asked = {"role": "assistant", "function_call": {"name": "weather", "arguments": '{"city":"Paris"}'}}
        called, answer = read(asked, {"role": "function", "name": "weather", "content": "17"})
        self.assertEqual((called.tool_calls, answer), ((PARIS,), called.tool_calls[0].reply("17")))

    def test_leading_system_turns_become_one(self):
        turns = ("developer", "One"), turn("system", text("Two"), text("Three")), Message("system", "Four")
        self.assertEqual(read(*turns, ASK)[0], Message("system", "One\n\nTwo\nThree\n\nFour"))
        self.assert_invalid("messages[1]: the system's turns must come", read, ASK, ("developer", "Hi"), ASK)

    def test_a_blank_turn_of_the_systems_or_the_assistants_is_kept(self):
        turns = {"role": "system", "content": None}, ASK, {"role": "assistant", "content": ""}, ASK
        self.assertEqual([each.text for each in read(*turns)], ["", "Hi", "", "Hi"])
        self.assertEqual(read(("system", ""), ("system", "One"), ASK)[0], Message("system", "One"))

    def test_a_blank_turn_is_refused_on_the_format_that_would_lose_it(self):
        for turns in ([("system", ""), ASK], [ASK, Message("assistant", "", thinking="Hm"), ASK]):
            self.assertEqual(len(offline(OPENAI).body("m", ChatRequest(turns))["messages"]), len(turns))
            error = self.assert_fails(
                "unsupported/unsupported", offline(ANTHROPIC).body, "m", ChatRequest(turns)
            )
            self.assert_says(error, "blank turn")

    def test_a_role_that_the_openai_stream_helper_joined_from_ollamas_chunks(self):
        self.assertEqual(read(ASK, ("assistant" * 3, "Hello"), ASK)[1], Message("assistant", "Hello"))
        self.assert_invalid("messages[0]: the role must be", read, ("assistantuser", "Hi"))

    def test_an_anthropic_history_is_sent_on_as_it_was(self):
        second = USE | {"id": "b"} | CACHE
        turns = [
            turn("user", text("Look") | CACHE, IMAGE),
            turn("assistant", SIGNED, text("One"), USE, SIGNED, text("Two"), second),
            turn("user", RESULT | {"is_error": True}, RESULT | {"tool_use_id": "b"} | CACHE),
        ]
        system = [text("Rules") | CACHE]
        sent = body(ANTHROPIC, turn("system", *system), *turns)
        self.assertEqual((sent["system"], sent["messages"]), (system, turns))
        for format in (NATIVE, OPENAI):
            self.assertNotRegex(json.dumps(body(format, turn("system", *system), *turns)), "cache_|signature")

    def test_a_cached_text_is_the_same_whatever_follows_it(self):
        sent = body(ANTHROPIC, turn("system", text("Rules") | CACHE), ("system", "Today"), ASK | CACHE)
        self.assertEqual(sent["system"], [text("Rules") | CACHE, text("\n\nToday")])
        self.assertEqual(sent["messages"], [turn("user", text("Hi") | CACHE)])

    def test_an_edited_turn_is_not_overruled_by_its_state(self):
        said = Message.from_dict(turn("assistant", text("One"), SIGNED, USE, text("Two") | CACHE))
        sent = body(ANTHROPIC, replace(said, text="Edited", tool_calls=()), ASK)["messages"][0]
        self.assertEqual(sent, turn("assistant", SIGNED, text("Edited") | CACHE))

    def test_images_keep_their_place_between_texts(self):
        detailed = {"type": "image_url", "image_url": {"url": DATA_URL, "detail": "low"}}
        plain = {"type": "image_url", "image_url": {"url": DATA_URL}}
        given = turn("user", text("Old:"), detailed, text("New:"), IMAGE)
        self.assertEqual(read(given), [Message("user", "Old:\nNew:", images=[PNG, PNG])])
        for format, first, second in ((OPENAI, detailed, plain), (ANTHROPIC, IMAGE, IMAGE)):
            expected = turn("user", text("Old:\n"), first, text("New:"), second)
            self.assertEqual(body(format, given)["messages"], [expected])

    def test_thinking_is_read_under_each_of_its_names(self):
        details = [{"type": "reasoning.text", "text": "Hm", "signature": "s"}]
        for fields in (
            {"thinking": "Hm"},
            {"reasoning": "Hm", "reasoning_content": "Hm"},
            {"reasoning_details": details},
            {"reasoning_content": "Hm", "thinking_blocks": [SIGNED]},
            {"content": [{"type": "thinking", "thinking": [text("Hm")]}, text("Yes")]},
        ):
            given = {"role": "assistant", "content": "Yes", **fields}
            self.assertEqual(read(given, ASK)[0], Message("assistant", "Yes", thinking="Hm"))
            self.assertEqual(body(OPENAI, given, ASK, server="ollama")["messages"][0]["reasoning"], "Hm")
        given = {
            "role": "assistant",
            "content": "Yes",
            "reasoning_content": "Hm",
            "reasoning_details": details,
        }
        self.assertEqual(body(OPENAI, given, ASK)["messages"][0], given)

    def test_what_would_be_lost_is_refused_by_name(self):
        remote = "https://example.com/cat.png"
        for given, name in (
            (turn("user", {"type": "input_audio", "input_audio": {"data": "AA=="}}), "'input_audio'"),
            (turn("user", {"type": "document", "source": {}}), "'document'"),
            (turn("user", {"type": "image_url", "image_url": remote}), "remote URL"),
            (turn("user", {"type": "image", "source": {"type": "url", "url": remote}}), "remote URL"),
            (turn("user", {"type": "image", "source": {"type": "file", "file_id": "f"}}), "'file_id'"),
            (turn("user", "Hi", images=[__file__]), "pass a Path"),
            (turn("user", RESULT | {"content": [IMAGE]}), "images"),
            (turn("assistant", "Hi", audio={"id": "a"}), "'audio'"),
            (turn("assistant", "Hi", prefix=True), "'prefix'"),
            (turn("assistant", tool_calls=[{"type": "custom", "custom": {"name": "sh"}}]), "'custom'"),
        ):
            with self.subTest(given), self.assertRaises(ValueError) as caught:
                read(given, ASK)
            self.assert_says(caught.exception, name)

    def test_any_damage_to_a_turn_is_read_or_is_a_value_error(self):
        signed = {"id": "b", "extra_content": {"s": 1}, **unnamed_call("clock")}
        turns = [
            turn("system", text("Rules") | CACHE),
            turn(
                "user", text("Hi"), IMAGE, {"type": "image_url", "image_url": {"url": DATA_URL}}, images=[PNG]
            ),
            turn(
                "assistant",
                SIGNED,
                {"type": "other"},
                USE,
                tool_calls=[signed],
                reasoning_details=[{"text": "a"}],
            ),
            turn("user", RESULT | {"content": [text("17")]}),
            turn(
                "tool",
                "Noon",
                tool_name="clock",
                state={ANTHROPIC.name: {"blocks": [{"slot": "text", "length": 1}]}},
            ),
        ]
        offline(ANTHROPIC).body("m", ChatRequest(turns))
        refused = 0
        for damaged in _damaged(turns):
            try:
                json.dumps(offline(ANTHROPIC).body("m", ChatRequest(damaged)))
            except (ValueError, AdapterError) as error:
                refused += 1
                self.assertRegex(str(error), r"^messages\b")
                self.assertNotIn("__init__", str(error))
        self.assertGreater(refused, 200)

    def test_one_message_cannot_hold_several_results(self):
        self.assert_invalid("this turn's tool results", Message.from_dict, turn("user", RESULT, text("So?")))


def _damaged(value):
    yield from (None, 7, True, "x", [], [7], {}, {"x": [1]}, b"x")
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (value | {key: other} for other in _damaged(inner))
    elif isinstance(value, list):
        for place, inner in enumerate(value):
            yield from ([*value[:place], other, *value[place + 1 :]] for other in _damaged(inner))


class Unit(Enum):
    CELSIUS = "c"


def forecast(day: date, unit: Unit):
    """The weather to come."""
    return {"day": day.day, "unit": unit.name}


class Tools(Rules):
    def test_a_tool_means_the_same_in_every_shape(self):
        for declared in (
            {"type": "function", "function": NAMED | {"parameters": CITY, "strict": None}},
            {"type": "function", **NAMED, "parameters": CITY},
            NAMED | {"input_schema": CITY},
            NAMED | {"inputSchema": CITY, "title": "Weather", "annotations": {"readOnlyHint": True}},
            ScriptedSdkObject(**NAMED, inputSchema=CITY),
        ):
            self.assertEqual(Tool.from_dict(declared), WEATHER)
            for format in FORMATS:
                self.assertEqual(body(format, ASK, tools=[declared]), body(format, ASK, tools=[WEATHER]))

    def test_a_hint_goes_to_the_format_that_it_was_written_for(self):
        for own, declared in (
            (OPENAI, {"type": "function", "function": NAMED | {"parameters": CITY, "strict": True}}),
            (ANTHROPIC, NAMED | {"input_schema": CITY, "strict": True} | CACHE),
        ):
            for format in FORMATS:
                expected = [declared] if format is own else body(format, ASK, tools=[WEATHER])["tools"]
                self.assertEqual(body(format, ASK, tools=[declared])["tools"], expected)

    def test_what_a_tool_would_lose_is_refused_by_name(self):
        for declared, why in (
            ({"type": "web_search_20250305", "name": "search"}, "a tool of type 'web_search_20250305'"),
            ({"name": "t", "paramaters": CITY}, "'paramaters' in the tool t"),
            ({"description": "Nameless"}, "a tool needs a name"),
        ):
            self.assert_invalid(f"tools: {why}", validate, ChatRequest("Hi", tools=[declared]))

    def test_a_function_is_invoked_with_its_own_types(self):
        tool, call = (
            Tool.from_function(forecast),
            ToolCall("a", "forecast", {"day": "2030-01-02", "unit": "c"}),
        )
        self.assertEqual(call.reply(tool.invoke(call)).text, '{"day": 2, "unit": "CELSIUS"}')
        self.assert_invalid("this call is to weather", tool.invoke, PARIS)
        self.assert_invalid("weather has no function", WEATHER.invoke, PARIS)

    def test_a_call_must_build_to_the_functions_types_and_fit_an_edited_schema(self):
        narrowed = replace(
            Tool.from_function(forecast), parameters={"properties": {"day": {"const": "never"}}}
        )
        for tool, day in ((forecast, "next tuesday"), (narrowed, "2030-01-02")):
            call = ToolCall("a", "forecast", {"day": day, "unit": "c"})
            held = {"tool_calls": [call], "request": ChatRequest("Hi", tools=[tool])}
            error = self.assert_fails("protocol/invalid_output", result, "", "tool", 5, 2, **held)
            self.assertIn("day", error.problems["a"])

    def test_one_good_call_and_one_bad_can_both_be_answered_from_the_problems(self):
        held = {
            "tool_calls": [PARIS, ToolCall("b", "weather", {})],
            "request": ChatRequest("Hi", tools=[WEATHER]),
        }
        error = self.assert_fails("protocol/invalid_output", result, "", "tool", 5, 2, **held)
        self.assertEqual((list(error.problems), error.problems.get("a")), (["b"], None))
        answers = [call.reply(error.problems[call.id], error=True) for call in error.partial.tool_calls]
        good, bad = read(error.partial.message, *answers)[1:]
        self.assertIn("was not run", good.text)
        self.assertIn("city", bad.text)

    def test_a_result_is_text_or_json(self):
        @dataclass
        class Place:
            city: str

        for value, sent in (("17", "17"), (None, "null"), ([Place("Zürich")], '[{"city": "Zürich"}]')):
            self.assertEqual(PARIS.reply(value).text, sent)
        loop = []
        loop.append(loop)
        for value in (float("nan"), b"17", {1: "a", "1": "b"}, {(1, 2): 3}, Place, loop, iter([1])):
            self.assert_invalid("the result of weather: expected text or JSON", PARIS.reply, value)

    def test_a_result_may_hold_what_an_argument_may(self):
        class Reading(NamedTuple):
            sky: Enum
            price: Decimal

        value = {
            date(2031, 5, 6): Reading(Enum("Sky", {"FOG": "fog"}).FOG, Decimal("0.10")),
            None: ({"c", "a", "b"}, {"z": 1, "y": 2}.keys(), PurePosixPath("a/b")),
        }
        sent = {"2031-05-06": {"sky": "fog", "price": "0.10"}, "null": [["a", "b", "c"], ["z", "y"], "a/b"]}
        self.assertEqual(json.loads(PARIS.reply(value).text), sent)

    def test_the_result_of_an_async_tool_must_be_awaited(self):
        async def forecast(): ...

        with closing(forecast()) as pending, self.assertRaisesRegex(ValueError, "await it first"):
            PARIS.reply(pending)

    def test_the_unset_fields_of_a_dumped_ollama_tool_are_left_out(self):
        city = {"type": "string", "items": None, "description": None, "enum": None, "default": None}
        dumped = {"type": "object", "defs": None, "items": None, "required": None, "properties": {"a": city}}
        tool = Tool.from_dict({"type": "function", "function": NAMED | {"parameters": dumped}})
        kept = {"type": "object", "properties": {"a": {"type": "string", "default": None}}}
        self.assertEqual(validate(ChatRequest("Hi", tools=[tool])).tools[0].parameters, kept)

    @skipUnless(find_spec("anthropic"), "anthropic is not installed")
    def test_a_function_under_anthropics_decorator(self):
        from anthropic import beta_tool

        @beta_tool
        def forecast(city: str):
            """Look ahead."""

        [tool] = validate(ChatRequest("Hi", tools=[forecast])).tools
        self.assertEqual((tool.name, tool.parameters["required"]), ("forecast", ["city"]))


class ResponseFormats(Rules):
    def test_a_schema_is_found_in_each_wrapper_and_judges_the_reply(self):
        named = {"name": "city", "schema": CITY, "strict": True}
        for wrapper in (
            {"type": "json_schema", "json_schema": named},
            {"type": "json_schema", **named},
            {"type": "json_schema", "schema": CITY},
        ):
            request = ChatRequest("Hi", schema=wrapper)
            self.assertEqual(validate(request).schema, CITY)
            self.assertEqual(result('{"city": "Oslo"}', "stop", 1, 1, request=request).data, {"city": "Oslo"})
            self.assert_fails("protocol/invalid_output", result, '{"city": 1}', "stop", 1, 1, request=request)

    def test_a_wrappers_description_is_kept_and_an_unknown_key_is_refused(self):
        wrapper = {"type": "json_schema", "schema": CITY, "description": "A capital."}
        self.assertEqual(validate(ChatRequest("Hi", schema=wrapper)).schema["description"], "A capital.")
        self.assert_invalid("'regex' in schema", validate, ChatRequest("Hi", schema=wrapper | {"regex": "a"}))

    def test_json_mode_takes_any_object_and_nothing_else(self):
        for mode in ("json", {"type": "json_object"}):
            request = ChatRequest("Hi", schema=mode)
            self.assertEqual(result('{"a": [1]}', "stop", 1, 1, request=request).data, {"a": [1]})
            self.assert_fails("protocol/invalid_output", result, "[1]", "stop", 1, 1, request=request)
