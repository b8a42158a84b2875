"""Turns, tools and calls as values, and a history stored as JSON."""

import io
import json
from dataclasses import FrozenInstanceError, replace
from pathlib import Path
from unittest import mock

from adapters import ChatRequest, ChatResult, Message, Partial, Tool, validate
from tests.support.rules import NATIVE, PARIS, PNG, PNG_BASE64, WEATHER, Rules, offline

STATE = {"some-format": {"signature": "opaque"}}


class MessageRules(Rules):
    def test_a_call_is_answered_by_a_tools_turn(self):
        self.assertEqual(PARIS.reply("17"), Message("tool", "17", tool_call_id="a", error=False))
        self.assertIs(Message("user", "Hi").error, False)
        self.assertEqual(PARIS.reply("No", error=True), Message("tool", "No", tool_call_id="a", error=True))

    def test_a_reply_and_a_partial_one_become_the_assistants_turn(self):
        said = {"thinking": "Hm", "tool_calls": (PARIS,), "state": STATE}
        for reply in (ChatResult("Hi", "tool", 5, 2, **said), Partial("Hi", **said)):
            self.assertEqual(reply.message, Message("assistant", "Hi", **said))
            self.assertEqual(reply.message.state, STATE)
        for reply in (ChatResult("", "stop", 5, 2), Partial()):
            self.assertEqual((reply.message, reply.message.state), (Message("assistant", ""), None))

    def test_ids_and_opaque_state_are_left_out_of_equality(self):
        self.assertEqual(PARIS, replace(PARIS, id="other"))
        self.assertNotEqual(PARIS, replace(PARIS, arguments={}))
        for value in (Message("assistant", "Hi"), Partial("Hi"), ChatResult("Hi", "stop", 5, 2)):
            signed = replace(value, state=STATE)
            self.assertEqual(signed, value)
            self.assertNotIn("opaque", repr(signed))

    def test_values_are_frozen(self):
        for value in (PARIS, WEATHER, Message("user", "Hi"), Partial(), ChatResult("Hi", "stop", 5, 2)):
            self.assertRaises(FrozenInstanceError, setattr, value, "text", "changed")

    def test_a_turn_takes_attachments_by_keyword_and_does_not_share_the_callers_lists(self):
        self.assertRaises(TypeError, Message, "user", "Hi", [PNG])
        turn = Message("user", "Hi", images=[PNG], tool_calls=[PARIS])
        self.assertEqual((turn.images, turn.tool_calls), ((PNG,), (PARIS,)))

    def test_a_turn_is_stored_whole_as_json(self):
        call = {"id": "a", "name": "weather", "arguments": {"city": "Paris"}}
        for turn, attachments in (
            (Message("user", "Hi"), {}),
            (Message("user", "", images=[PNG]), {"images": [PNG_BASE64]}),
            (
                Message("assistant", "", tool_calls=[PARIS], thinking="Hm", state=STATE),
                {"tool_calls": [call], "thinking": "Hm", "state": STATE},
            ),
            (PARIS.reply("No", error=True), {"tool_call_id": "a", "error": True}),
        ):
            with self.subTest(turn):
                stored = json.loads(json.dumps(turn.to_dict()))
                self.assertEqual(stored, {"role": turn.role, "content": turn.text, **attachments})
                loaded = Message.from_dict(stored)
                self.assertEqual((loaded, loaded.to_dict()), (turn, stored))

    def test_a_dict_may_hold_an_image_as_bytes(self):
        self.assertEqual(Message.from_dict({"role": "user", "content": "", "images": [PNG]}).images, (PNG,))

    def test_a_tool_is_declared_from_a_function(self):
        def weather(city: str):
            """The weather in a city."""

        tool = Tool.from_function(weather)
        self.assertEqual((tool.name, tool.description), (WEATHER.name, WEATHER.description))
        self.assertEqual(tool.parameters["properties"], WEATHER.parameters["properties"])

    def test_an_image_is_read_once_as_a_pipe_cannot_be_read_again(self):
        with mock.patch("builtins.open", side_effect=[io.BytesIO(PNG), io.BytesIO()]):
            body = offline(NATIVE).body("m", ChatRequest([Message("user", "", images=[Path("pipe")])]))
        self.assertEqual(body["messages"][0]["images"], [PNG_BASE64])

    def test_damaged_opaque_state_is_invalid(self):
        turn = {"role": "assistant", "content": "Hi", "state": {"anthropic-compatible": {"blocks": 5}}}
        self.assert_invalid("messages[0]: state: blocks", validate, ChatRequest([turn, ("user", "Hi")]))
