import unittest
from dataclasses import dataclass

from adapter_tools.cases import WEATHER
from adapter_tools.contract.call_modes import MODES, STREAMED, run
from adapter_tools.scripted import ScriptedAdapter
from adapters import AdapterError, ChatRequest, ChatResult, Delta, Partial, ToolCall

ASK = ChatRequest("Hi")


class Scripted(unittest.TestCase):
    def test_steps_come_in_order_on_every_way(self):
        call = ToolCall("", "get_weather", {"city": "Oslo"})
        busy = AdapterError("http", "busy", reason="unavailable", status=503)
        whole = ChatResult("Cut", "length", 4, 1, thinking="Hm")
        request = ChatRequest("Hi", tools=[WEATHER])
        for way in MODES:
            adapter = ScriptedAdapter(["Hello", [call, call], busy, whole])
            text, calls, error, exact = (run(way, adapter, "m", request).ending for _ in range(4))
            self.assertEqual((text, exact), (ChatResult("Hello", "stop", None, None), whole))
            self.assertEqual((calls.finish, calls.tool_calls), ("tool", (call, call)))
            self.assertEqual(len({each.id for each in calls.tool_calls}), 2)
            self.assertIs(error, busy)
            self.assertEqual(adapter.requests, [request] * 4)

    def test_a_stream_gives_words_and_then_any_error(self):
        lost = AdapterError("connection", "lost", reason="cut", partial=Partial("So far"))
        for way in STREAMED:
            adapter = ScriptedAdapter([" One two\n", lost])
            self.assertEqual([d.text for d in run(way, adapter, "m", ASK).deltas], [" One", " two", "\n"])
            self.assertEqual(run(way, adapter, "m", ASK), (lost, [Delta("So", ""), Delta(" far", "")]))

    def test_it_obeys_validate_and_result(self):
        @dataclass
        class Count:
            n: int

        adapter = ScriptedAdapter(['{"n": 1}', '{"n": "one"}', " ", ToolCall("a", "undeclared", {})])
        with self.assertRaisesRegex(ValueError, "max_tokens"):
            adapter.complete("m", ChatRequest("Hi", 0))
        counting = ChatRequest("Hi", schema=Count)
        self.assertEqual(adapter.complete("m", counting).data, Count(1))
        reasons = [run("complete", adapter, "m", request).ending.reason for request in (counting, ASK, ASK)]
        self.assertEqual(reasons, ["invalid_output", "empty", "invalid_output"])

    def test_a_kept_request_does_not_grow_with_the_callers_history(self):
        adapter, history = ScriptedAdapter(["Hello"]), [("user", "Hi")]
        history.append(adapter.complete("m", ChatRequest(history)).message)
        self.assertEqual(adapter.requests[0].messages, [("user", "Hi")])

    def test_a_kept_turn_does_not_change_with_the_callers(self):
        adapter, turn = ScriptedAdapter(["Hello"]), {"role": "user", "content": "Hi"}
        adapter.complete("m", ChatRequest((turn,)))
        turn["content"] = "Bye"
        self.assertEqual(adapter.requests[0].messages[0]["content"], "Hi")

    def test_a_body_is_no_request(self):
        adapter = ScriptedAdapter([])
        self.assertEqual((adapter.body("m", ASK), adapter.requests), ({"model": "m"}, []))

    def test_a_step_can_name_the_model_that_answers(self):
        adapter = ScriptedAdapter([ChatResult("Hello", "stop", 1, 1, model="other"), "Hello"])
        self.assertEqual([adapter.complete("m", ASK).model for _ in range(2)], ["other", "m"])

    def test_running_out_of_steps_fails_the_test(self):
        with self.assertRaisesRegex(AssertionError, "no step for call 1"):
            ScriptedAdapter([]).complete("m", ASK)
