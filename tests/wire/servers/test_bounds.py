"""Each term of the bounds on a prompt, at the size where it decides. No server takes part."""

import unittest

from adapter_wire.features import ModelInfo
from adapter_wire.servers.ollama.bounds import Bounds, most_tokens
from adapters import ChatRequest, Message, Tool, ToolCall, validate

LONG = "x" * 484  # 500 tokens at most, as a turn
ASK, ANSWER = ("user", "Why?"), ("assistant", "So.")
TOOL = Tool("f", "", {})
TOOL_BYTES = len('[{"type":"function","function":{"name":"f","description":"","parameters":{}}}]')


def bounds(*turns, tools=(), **info):
    return Bounds(validate(ChatRequest(turns, tools=tools)), ModelInfo(**info))


def least_safe_window(bounds, input_tokens=10):
    return next(window for window in range(10_000) if bounds.rules_out_cut(input_tokens, window))


class Turns(unittest.TestCase):
    def test_every_byte_may_be_a_token(self):
        call = ToolCall("id", "f", {"a": "<&>X"})
        spelled = 128 + len('["f","f","id",{"a":"\\u003c\\u0026\\u003eX"}]')
        for fields, most in (
            ({}, 16 + 4),
            ({"thinking": "été"}, 16 + 4 + 16 + 5),
            ({"tool_calls": [call, call]}, 16 + 4 + 2 * spelled),
        ):
            self.assertEqual(most_tokens(Message("assistant", "東x", **fields)), most, fields)

    def test_a_prompt_is_its_turns_its_tools_and_its_template(self):
        self.assertEqual(bounds(("system", LONG), ASK).most_prompt_tokens(), 520)
        self.assertEqual(bounds(ASK, tools=[TOOL], template_tokens=7).most_prompt_tokens(), 27 + TOOL_BYTES)


class RulingOutACut(unittest.TestCase):
    def test_with_no_turn_to_drop_two_fifths_of_the_window_is_safe(self):
        for turns in ([("user", LONG)], [("system", LONG), ("user", LONG)]):
            self.assertEqual(least_safe_window(bounds(*turns, template_tokens=999), 100), 250)

    def test_the_window_must_have_had_room_for_the_longest_turn_that_could_be_dropped(self):
        for turns in (
            [("user", LONG), ANSWER, ASK],
            [ASK, ("assistant", LONG), ASK],
            [("system", LONG * 2), ("user", LONG), ("user", LONG * 2)],
        ):
            self.assertEqual(least_safe_window(bounds(*turns)), 2 * 10 + 2 * 500, turns)

    def test_the_template_and_the_tools_take_room_too(self):
        found = bounds(("user", LONG), ASK, tools=[TOOL], template_tokens=7, text_copies=3)
        self.assertEqual(least_safe_window(found), 2 * 10 + 3 * 500 + 7 + TOOL_BYTES)

    def test_a_models_own_turns_could_be_dropped(self):
        self.assertEqual(least_safe_window(bounds(ASK, has_own_turns=True, template_tokens=300)), 320)

    def test_an_image_in_any_turn_rules_out_nothing(self):
        pictured = Message("user", "This", images=[b"GIF89a"])
        for turns in ([pictured], [pictured, ANSWER, ASK]):
            self.assertFalse(bounds(*turns).rules_out_cut(10, 10**6))
