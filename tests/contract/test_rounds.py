"""Each call has one result, and results are sent in the order of the calls."""

import json
from dataclasses import replace
from itertools import permutations

from adapters import ChatRequest, Message, ToolCall, validate
from tests.support.rules import FORMATS, NATIVE, NOW, PARIS, Rules, offline

OSLO = ToolCall("o", "weather", {"city": "Oslo"})


def calling(*calls):
    return Message("assistant", "", tool_calls=calls)


def checked(*turns):
    return list(validate(ChatRequest([("user", "Hi"), *turns])).messages[1:])


class Rounds(Rules):
    def test_results_are_sent_in_call_order_however_they_came(self):
        results = PARIS.reply("mild"), OSLO.reply("cold"), NOW.reply("noon")
        for format in FORMATS:
            for order in permutations(results):
                body = offline(format).body("m", ChatRequest([calling(PARIS, OSLO, NOW), *order]))
                self.assertRegex(json.dumps(body), "mild.*cold.*noon")

    def test_a_call_without_a_result_is_named(self):
        for rest in (
            [OSLO.reply("cold")],
            [OSLO.reply("cold"), ("user", "So?"), PARIS.reply("mild")],
            [OSLO.reply("cold"), calling(PARIS), PARIS.reply("mild")],
            [("user", "Never mind")],
            [],
        ):
            why = "messages[1]: the call 'a' to weather has no result"
            self.assert_invalid(why, checked, calling(PARIS, OSLO), *rest)

    def test_a_call_with_two_results_is_named(self):
        turns = calling(PARIS, OSLO), PARIS.reply("mild"), PARIS.reply("cold")
        self.assert_invalid("messages[3]: the call 'a' to weather has two results", checked, *turns)

    def test_a_result_needs_a_call_that_is_still_waiting(self):
        done = calling(PARIS), PARIS.reply("mild"), ("user", "So?")
        for result, why in (
            (PARIS.reply("cold"), "no call with the id 'a' is waiting"),
            (Message("tool", "cold", tool_call_id=["a"]), "no call with the id ['a'] is waiting"),
            (("tool", "cold"), "no call is waiting"),
        ):
            self.assert_invalid(f"messages[4]: {why}", checked, *done, result)

    def test_an_id_may_come_again_in_a_later_round_but_not_in_the_same_one(self):
        again = replace(NOW, id=PARIS.id)
        turns = [calling(PARIS), PARIS.reply("mild"), calling(again), again.reply("noon")]
        sent = offline(NATIVE).body("m", ChatRequest(turns))["messages"]
        self.assertEqual([turn.get("tool_name") for turn in sent], [None, "weather", None, "clock"])
        self.assert_invalid("messages[1]: two calls have the id 'a'", checked, calling(PARIS, again))

    def test_calls_may_be_spread_over_several_turns_in_a_row(self):
        turns = [calling(PARIS), calling(OSLO)]
        results = [PARIS.reply("mild"), OSLO.reply("cold")]
        self.assertEqual(checked(*turns, *reversed(results)), turns + results)

    def test_a_result_without_an_id_answers_the_first_call_that_has_none(self):
        turns = checked(calling(PARIS, OSLO, NOW), ("tool", "cold"), ("tool", "noon"), PARIS.reply("mild"))
        self.assertEqual(turns[1:], [PARIS.reply("mild"), OSLO.reply("cold"), NOW.reply("noon")])
