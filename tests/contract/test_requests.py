"""What validate accepts, and how it names what it does not."""

from collections import UserList
from dataclasses import FrozenInstanceError, asdict, dataclass
from math import inf, nan
from pathlib import Path
from types import MappingProxyType

from adapters import ChatRequest, Message, Tool, ToolCall, validate
from tests.support.rules import CITY, CLOCK, PARIS, PNG, WEATHER, Rules

LARGEST = 2**31 - 1
#: Field: values at its limits, and values just beyond them.
LIMITS = {
    "max_tokens": ((1, LARGEST), (0, LARGEST + 1, 1.0, None, "1")),
    "temperature": ((None, 0, 0.5, 2), (-0.001, 2.001, "1")),
    "top_p": ((None, 0, 0.5, 1), (-0.001, 1.001, "1")),
    "top_k": ((None, 1, LARGEST), (0, LARGEST + 1, 1.0)),
    "min_p": ((None, 0, 0.5, 1), (-0.001, 1.001)),
    "presence_penalty": ((None, -2, 0.5, 2), (-2.001, 2.001)),
    "frequency_penalty": ((None, -2, 0.5, 2), (-2.001, 2.001)),
    "repeat_penalty": ((None, 0.01, 1, 10), (0, 0.009, 10.001)),
    "logprobs": ((None, 0, 20), (-1, 21, 1.0)),
    "seed": ((None, 0, LARGEST), (-1, LARGEST + 1, 1.0, "1")),
    "context_tokens": ((None, 256, LARGEST), (255, LARGEST + 1, 256.0, "256")),
    "keep_alive": ((None, -LARGEST, 0, 0.5, LARGEST), (-LARGEST - 1, LARGEST + 1)),
}


def check(messages="Hi", **settings):
    return validate(ChatRequest(messages, **settings))


def calling(*calls):
    return Message("assistant", "", tool_calls=calls)


class RequestRules(Rules):
    def test_the_defaults(self):
        self.assertEqual(
            asdict(ChatRequest("Hi")),
            {
                "messages": "Hi",
                "max_tokens": 1024,
                "temperature": 0,
                "seed": None,
                "context_tokens": None,
                "top_p": None,
                **dict.fromkeys(
                    ("top_k", "min_p", "presence_penalty", "frequency_penalty", "repeat_penalty")
                ),
                "logprobs": None,
                "stop": (),
                "think": False,
                "tools": (),
                "tool_choice": "auto",
                "schema": None,
                "keep_alive": None,
                "allow_truncation": False,
                "extra": None,
            },
        )

    def test_a_request_is_frozen_and_only_five_fields_are_positional(self):
        request = ChatRequest("Hi", 9, 1, 7, 256)
        self.assertEqual(request, ChatRequest("Hi", max_tokens=9, temperature=1, seed=7, context_tokens=256))
        self.assertRaises(FrozenInstanceError, setattr, request, "seed", 8)
        self.assertRaises(TypeError, ChatRequest, "Hi", 9, 1, 7, 256, 0.5)

    def test_only_a_chat_request_is_a_request(self):
        self.assert_invalid("request: expected a ChatRequest, not str", validate, "Hi")

    def test_a_number_is_within_its_limits_and_never_a_bool_or_nan(self):
        for field, (accepted, refused) in LIMITS.items():
            for value in accepted:
                with self.subTest(field=field, value=value):
                    self.assertEqual(getattr(check(**{field: value}).request, field), value)
            for value in (*refused, True, False, nan, inf):
                with self.subTest(field=field, value=value):
                    self.assert_invalid(f"{field}: expected", check, **{field: value})

    def test_a_wrong_number_is_told_its_range(self):
        self.assert_invalid(f"seed: expected a whole number from 0 to {LARGEST}, not -1", check, seed=-1)
        self.assert_invalid("temperature: expected a number from 0 to 2, not 3", check, temperature=3)

    def test_keep_alive_may_be_a_duration(self):
        for duration in ("0", "5m", "-1s", "250ms", "1.5h", "1h30m"):
            self.assertEqual(check(keep_alive=duration).keep_alive, duration)
        for duration in ("", "5", "5 m", "5M", "5m later", "1d", "forever"):
            self.assert_invalid("keep_alive: expected seconds or a duration", check, keep_alive=duration)

    def test_think_is_a_switch_or_a_level(self):
        for think in (0, 1, "", "yes", "LOW", "most", []):
            self.assert_invalid("think: expected True, False, None or one of", check, think=think)

    def test_allow_truncation_is_a_bool(self):
        for value in (None, 0, 1, "no"):
            self.assert_invalid("allow_truncation: expected True or False", check, allow_truncation=value)

    def test_extra_is_a_json_object(self):
        self.assert_invalid("extra: expected a JSON object (it is a list)", check, extra=[])
        circular = {}
        circular["self"] = circular
        for extra in ({"a": nan}, {"a": b"bytes"}, circular):
            self.assert_invalid("extra: expected a JSON object", check, extra=extra)

    def test_each_setting_is_listed_for_the_format_and_server_to_carry(self):
        for settings, features in (
            ({"think": False}, "think.off"),
            ({"think": None, "temperature": None, "allow_truncation": True, "extra": {"n": 1}}, ""),
            ({"temperature": 1}, "temperature"),
            ({"temperature": 1.001}, "temperature temperature.over_1"),
            ({"top_p": 0, "seed": 0, "keep_alive": 0}, "top_p seed keep_alive"),
            ({"context_tokens": 256}, "context_tokens"),
            ({"think": True, "max_tokens": 1024}, "think think.small_limit"),
            ({"think": True, "max_tokens": 1025, "seed": 1}, "seed think"),
            ({"think": "low", "max_tokens": 1025}, "think think.level"),
            ({"think": "medium", "max_tokens": 1025}, "think think.level"),
            ({"think": "high", "max_tokens": 1025}, "think think.level"),
            ({"stop": list("abcd"), "seed": 1}, "seed stop"),
            ({"stop": list("abcde")}, "stop stop.over_4"),
            ({"tools": [WEATHER]}, "tools"),
            ({"tools": [WEATHER], "tool_choice": "none"}, ""),
            ({"tools": [WEATHER], "tool_choice": "required"}, "tools tool_choice"),
            ({"tools": [WEATHER], "tool_choice": "weather"}, "tools tool_choice tool_choice.name"),
            ({"schema": CITY, "seed": 1}, "seed schema"),
            ({"schema": CITY, "tools": [WEATHER]}, "tools schema schema.with_tools"),
            ({"schema": CITY, "tools": [WEATHER], "tool_choice": "none"}, "schema"),
            ({"messages": [Message("user", "Hi", images=[PNG])]}, "images"),
            ({"messages": [calling(PARIS), PARIS.reply("17")]}, "tools"),
        ):
            with self.subTest(settings):
                unset = {"think": None, "temperature": None}
                self.assertCountEqual(check(**unset | settings).features, features.split())

    # Messages

    def test_every_spelling_of_a_turn_means_the_same(self):
        for messages in (
            "Hi",
            [("user", "Hi")],
            (["user", "Hi"],),
            [{"role": "user", "content": "Hi"}],
            [{"role": "user", "content": "Hi", "images": None}],
            UserList([MappingProxyType({"role": "user", "content": "Hi"})]),
            [Message("user", "Hi")],
        ):
            self.assertEqual(list(check(messages).messages), [Message("user", "Hi")], messages)

    def test_messages_are_a_sequence_that_ends_with_the_user_or_a_tool(self):
        for messages in (None, b"Hi", {"role": "user", "content": "Hi"}, iter([("user", "Hi")])):
            kind = type(messages).__name__
            self.assert_invalid(f"messages: expected a list or tuple, not {kind}", check, messages)
        for messages in ([], [("system", "Hi")], [("user", "Hi"), ("assistant", "Yes?")]):
            self.assert_invalid("messages: the last turn must be the user's or a tool's", check, messages)

    def test_a_wrong_turn_is_named_by_its_place(self):
        not_assistant = "only the assistant's turns can have tool calls or thinking"
        for turn, why in (
            ("Hi", "expected a (role, text) pair, a dict or a Message, not str"),
            (("user", "Hi", "there"), "expected a (role, text) pair"),
            ({"role": "user", "text": "Hi"}, "'text' in a turn cannot be sent"),
            ({"content": "Hi", "name": "Ada"}, "expected a turn, with a role"),
            ({"role": "user", "content": "Hi", "name": "Ada"}, "'name' in a turn cannot be sent"),
            (("User", "Hi"), "the role must be one of system, user, assistant, tool, not 'User'"),
            (("system", "Hi"), "the system's turns must come before all others"),
            (Message("user", None), "text: expected a string, not NoneType"),
            (("user", 7), "content: expected a string or a list of parts, not int"),
            (("user", "é\ud800"), "text: character 1 is not valid Unicode"),
            (("user", ""), "the text is blank"),
            (("user", " \n"), "the text is blank"),
            (Message("user", "Hi", images=PNG), "images: expected a list or tuple"),
            (Message("user", "Hi", images=["cat.png"]), "an image is bytes or a Path"),
            (Message("user", "Hi", images=[PNG, b"text"]), "an image must be PNG, JPEG, GIF or WebP"),
            (Message("user", "Hi", images=[Path(__file__) / "none.png"]), "cannot read the image"),
            (Message("assistant", "Hi", images=[PNG]), "only the user's turns can have images"),
            (Message("user", "Hi", tool_calls=[PARIS]), not_assistant),
            ({"role": "user", "content": "Hi", "thinking": "Hm"}, not_assistant),
            (Message("assistant", "Hi", thinking=7), "thinking: expected a string"),
            (Message("assistant", "Hi", state="signed"), "state: expected a JSON object"),
            (Message("assistant", "Hi", tool_calls=PARIS), "tool_calls: expected a list or tuple"),
            (calling({"id": "a"}), "tool_calls: expected ToolCalls that have ids"),
            (calling(ToolCall("", "clock", {})), "tool_calls: expected ToolCalls that have ids"),
            (calling(ToolCall(7, "clock", {})), "tool_calls: expected ToolCalls that have ids"),
            (calling(ToolCall("b", None, {})), "a tool call's name: expected a string"),
            (calling(ToolCall("b", "clock", "{}")), "a tool call's arguments: expected a JSON object"),
            (Message("user", "Hi", tool_call_id="a"), "only a tool's turn can answer a call"),
            (Message("user", "Hi", error=True), "only a tool's turn can answer a call"),
        ):
            with self.subTest(turn):
                self.assert_invalid(f"messages[1]: {why}", check, [calling(PARIS), turn, ("user", "Hi")])

    def test_text_may_be_blank_beside_images_or_calls_and_in_a_tools_answer(self):
        turns = [Message("user", "", images=[PNG]), calling(PARIS), PARIS.reply("")]
        self.assertEqual(list(check(turns).messages), turns)

    # Stop strings, tools and schemas

    def test_stop_is_one_string_or_several(self):
        self.assertEqual(check(stop="END").stop, ("END",))
        self.assertEqual(check(stop=["END", "\n"]).stop, ("END", "\n"))
        for stop, why in (
            ({"END"}, "expected a list or tuple"),
            ([7], "expected a string"),
            ("", "a stop string cannot be empty"),
            (["END", ""], "a stop string cannot be empty"),
        ):
            self.assert_invalid(f"stop: {why}", check, stop=stop)

    def test_tools_are_well_formed_even_when_none_may_be_called(self):
        for tools, why in (
            (WEATHER, "expected a list or tuple"),
            ([len], "len: parameter 'obj' is positional-only"),
            (["weather"], "expected a Tool, a typed function or a tool's dict, not str"),
            ([Tool(7, "", CITY)], "name: expected a string"),
            ([Tool(" ", "", CITY)], "each needs a name of its own"),
            ([WEATHER, CLOCK, WEATHER], "each needs a name of its own, and 'weather' is not one"),
            ([Tool("t", None, CITY)], "t: description: expected a string"),
            ([Tool("t", "", "{}")], "t: parameters must be a JSON Schema dict"),
            ([Tool("t", "", {"type": "hologram"})], "t:"),
        ):
            for choice in ("auto", "none"):
                with self.subTest(tools=tools, choice=choice):
                    self.assert_invalid(f"tools: {why}", check, tools=tools, tool_choice=choice)

    def test_tool_choice_chooses_among_the_tools_given(self):
        for tools, choice in (
            ([], "required"),
            ([], "weather"),
            ([WEATHER], "clock"),
        ):
            self.assert_invalid(f"tool_choice: {choice!r} is not", check, tools=tools, tool_choice=choice)

    def test_tool_choice_is_read_as_the_sdks_write_it(self):
        for given, read in (
            (None, "auto"),
            ({"type": "auto"}, "auto"),
            ({"type": "none"}, "none"),
            ({"type": "any", "disable_parallel_tool_use": False}, "required"),
            ({"type": "tool", "name": "weather"}, "weather"),
            ({"type": "function", "function": {"name": "weather"}}, "weather"),
            ({"name": "weather"}, "weather"),
        ):
            self.assertEqual(check(tools=[WEATHER], tool_choice=given).tool_choice, read)

    def test_a_tool_choice_that_would_lose_its_meaning_is_refused(self):
        for given, why in (
            (
                {"type": "any", "disable_parallel_tool_use": True},
                "'disable_parallel_tool_use' in tool_choice",
            ),
            ({"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}, "'allowed_tools' in tool_choice"),
            ({"type": "tool", "name": "none"}, "tool_choice: a tool named 'none'"),
            ({"type": "any", "name": "weather"}, "tool_choice: expected auto"),
            ({"type": "function"}, "tool_choice: expected auto"),
            ({}, "tool_choice: expected auto"),
            (True, "tool_choice: expected a dict"),
        ):
            self.assert_invalid(why, check, tools=[WEATHER], tool_choice=given)

    def test_none_is_no_tools_and_no_stop_strings(self):
        checked = check(tools=None, stop=None, tool_choice=None)
        self.assertEqual((checked.tools, checked.stop, checked.features), ((), (), check().features))

    def test_a_schema_is_a_dict_a_dataclass_or_a_model_class(self):
        @dataclass
        class Place:
            city: str

        class Model:
            model_json_schema = staticmethod(lambda: CITY)

        self.assertIsNone(check().schema)
        for source in (CITY, CITY | {"title": "Place"}, Place, Model):
            self.assertEqual(check(schema=source).schema["required"], ["city"])

    def test_a_schema_that_cannot_be_enforced_is_refused(self):
        for schema in ("yaml", 7, {"type": "hologram"}, {"$ref": "other.json"}):
            self.assert_invalid("schema:", check, schema=schema)

    def test_a_tool_choice_needs_tools(self):
        self.assert_invalid("tool_choice", validate, ChatRequest("Hi", tool_choice="required"))
