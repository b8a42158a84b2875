import unittest
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from importlib.util import find_spec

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

    def test_made_up_counts_do_not_change_a_scripted_result(self):
        step = ChatResult("Yes", "stop", 5, 5)
        for request in (ChatRequest("Hi", max_tokens=5), ChatRequest("a long retrieved text " * 300)):
            for way in MODES:
                self.assertEqual(run(way, ScriptedAdapter([step]), "m", request).ending, step)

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

    def test_a_step_may_be_an_instance_of_the_schema(self):
        class Level(Enum):
            HIGH = "high"

        @dataclass
        class Ticket:
            level: Level
            due: date
            price: Decimal
            tags: frozenset[str]
            counts: dict[str, int]

        ticket = Ticket(Level.HIGH, date(2026, 3, 1), Decimal("1.10"), frozenset("é"), {"a": 1})
        for schema, value in (
            (Ticket, ticket),
            (list[Ticket], [ticket]),
            (list[int], []),
            (Level, Level.HIGH),
        ):
            for mode in MODES:
                ending = run(mode, ScriptedAdapter([value]), "m", ChatRequest("Hi", schema=schema)).ending
                self.assertEqual(ending.data, value)
        with self.assertRaisesRegex(AssertionError, "no schema"):
            ScriptedAdapter([ticket]).complete("m", ASK)
        for wrong in (None, Ticket, object(), [ToolCall("a", "b", {}), "text"]):
            self.assertRaisesRegex(ValueError, "^steps", ScriptedAdapter, [wrong])

    @unittest.skipUnless(find_spec("pydantic"), "needs pydantic")
    def test_a_step_may_be_a_pydantic_model(self):
        import pydantic

        class Person(pydantic.BaseModel):
            name: str = pydantic.Field(alias="fullName")

        ada = Person(fullName="Ada")
        self.assertEqual(ScriptedAdapter([ada]).complete("m", ChatRequest("Hi", schema=Person)).data, ada)

    def test_a_step_may_be_a_function_of_its_own_request(self):
        adapter = ScriptedAdapter([lambda request: request.messages.upper()] * 200)
        questions = [f"q{number}" for number in range(200)]
        with ThreadPoolExecutor(8) as pool:
            answers = pool.map(lambda question: adapter.complete("m", ChatRequest(question)).text, questions)
        self.assertEqual(list(answers), [question.upper() for question in questions])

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
